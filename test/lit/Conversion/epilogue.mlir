// RUN: gnn-opt %s --gnn-to-gpugraph=target=sm_90 | FileCheck %s

!deep = tensor<?x1024xf16, ["n"]>
!rows = tensor<?x128xf16, ["n"]>
!weight = tensor<1024x128xf16>
!bias = tensor<128xf16>

// CHECK-LABEL: func.func @two_products_and_a_bias
// CHECK: gpugraph.matmul %{{.+}}, %{{.+}} into %[[FIRST:.+]] scratch
// CHECK: gpugraph.matmul %{{.+}}, %{{.+}} plus %{{.+}} bias %{{.+}} into %arg4
// CHECK-NOT: gpugraph.launch
func.func @two_products_and_a_bias(%x: !deep, %h: !deep, %w: !weight, %b: !bias) -> !rows {
  %first = gnn.linear %x, %w : !deep, !weight -> !rows
  %second = gnn.linear %h, %w : !deep, !weight -> !rows
  %y = gnn.map %first, %second, %b : (!rows, !rows, !bias) -> !rows {
  ^bb0(%p: f32, %q: f32, %r: f32):
    %both = arith.addf %p, %q : f32
    %all = arith.addf %both, %r : f32
    gnn.yield %all : f32
  }
  return %y : !rows
}

// CHECK-LABEL: func.func @an_activation_keeps_its_kernel
// CHECK-NOT: bias %
// CHECK: gpugraph.matmul %{{[^ ]+}}, %{{[^ ]+}} into
// CHECK: gpugraph.launch
func.func @an_activation_keeps_its_kernel(%x: !deep, %w: !weight, %b: !bias) -> !rows {
  %product = gnn.linear %x, %w : !deep, !weight -> !rows
  %y = gnn.map %product, %b : (!rows, !bias) -> !rows {
  ^bb0(%p: f32, %r: f32):
    %sum = arith.addf %p, %r : f32
    %zero = arith.constant 0.0 : f32
    %active = arith.maximumf %sum, %zero : f32
    gnn.yield %active : f32
  }
  return %y : !rows
}

// CHECK-LABEL: func.func @tf32_takes_its_weight_transposed
// CHECK: gpugraph.matmul %arg0, %{{[^ ]+}} transposed into
func.func @tf32_takes_its_weight_transposed(%x: tensor<?x512xf32, ["n"]>, %w: tensor<512x256xf32>)
    -> tensor<?x256xf32, ["n"]> attributes {gnn.tf32} {
  %y = gnn.linear %x, %w : tensor<?x512xf32, ["n"]>, tensor<512x256xf32> -> tensor<?x256xf32, ["n"]>
  return %y : tensor<?x256xf32, ["n"]>
}
