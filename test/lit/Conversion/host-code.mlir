// RUN: gnn-opt %s --gnn-to-llvm | FileCheck %s
// RUN: gnn-opt %s --convert-gnn-to-upstream | mlir-opt | FileCheck %s --check-prefix=UPSTREAM

!graph = !gnn.graph<i32, ["n", "n", "e"]>
!rows = tensor<?x2xbf16, ["n"]>

// CHECK-LABEL: func.func @layer(
// CHECK: gpugraph.launch
// UPSTREAM-LABEL: func.func @layer(
// UPSTREAM-SAME: tensor<?xi32>, %{{.+}}: tensor<?xi32>, %{{.+}}: index, %{{.+}}: tensor<?x2xbf16>) -> tensor<?x2xbf16>
// UPSTREAM: arith.constant dense<[1.000000e+00, 2.000000e+00]>
// UPSTREAM: scf.for
func.func @layer(%g: !graph, %x: !rows) -> !rows {
  %bias = arith.constant dense<[1.0, 2.0]> : tensor<2xbf16>
  %messages = gnn.gather src %g, %x : !graph, !rows -> tensor<?x2xbf16>
  %sums = gnn.reduce sum dst %g, %messages : !graph, tensor<?x2xbf16> -> !rows
  %y = gnn.map %sums, %bias : (!rows, tensor<2xbf16>) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  return %y : !rows
}

// Not even its dead code is touched.
// CHECK-LABEL: func.func @unrelated(%arg0: tensor<?xf32>) -> tensor<?xf32> {
// CHECK-NEXT: arith.mulf %arg0, %arg0 : tensor<?xf32>
// CHECK-NEXT: arith.addf %arg0, %arg0 : tensor<?xf32>
// CHECK-NEXT: return
func.func @unrelated(%x: tensor<?xf32>) -> tensor<?xf32> {
  %dead = arith.mulf %x, %x : tensor<?xf32>
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: func.func @host(
// CHECK: call @layer_entry(%arg0, %arg1)
// CHECK: func.func private @layer_entry({{.*}} attributes {gnn.entry = "layer"}
// UPSTREAM-LABEL: func.func @host(
// UPSTREAM: call @layer(%arg0, %arg1, %arg2, %arg3)
// UPSTREAM-NOT: layer_entry
func.func @host(%g: !graph, %x: !rows) -> !rows {
  %y = func.call @layer(%g, %x) : (!graph, !rows) -> !rows
  %z = math.cbrt %y : !rows
  return %z : !rows
}
