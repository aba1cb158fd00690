// RUN: gnn-opt %s --gnn-pair-lookups --split-input-file --verify-diagnostics | FileCheck %s

!from = !gnn.graph<i64, lookup, ["n", 1, "e"]>
!to = !gnn.graph<i64, lookup, ["m", 1, "e"]>
!graph = !gnn.graph<i64, mapped, ["n", "m", "e"]>
!sources = tensor<?xf32, ["n"]>
!messages = tensor<?xf32, ["e"]>
!sums = tensor<?xf32, ["m"]>

// CHECK-LABEL: func.func @scatter_of_gather(
// CHECK: %[[MESSAGES:.+]] = gnn.gather src %arg3, %arg0
// CHECK: gnn.reduce sum dst %arg3, %[[MESSAGES]]
// CHECK: gnn.degree dst %arg3
func.func @scatter_of_gather(%x: !sources, %from: !from, %to: !to,
                             %g: !graph {gnn.pairs = array<i64: 1, 2>})
    -> (!sums, tensor<?xi64, ["m"]>) {
  %messages = gnn.gather src %from, %x axis 0 : !from, !sources -> !messages
  %sums = gnn.reduce sum src %to, %messages axis 0 : !to, !messages -> !sums
  %counts = gnn.degree src %to : !to -> tensor<?xi64, ["m"]>
  return %sums, %counts : !sums, tensor<?xi64, ["m"]>
}

// CHECK-LABEL: func.func @inside_scan(
// CHECK: gnn.scan {{.*}} invariants(%arg0, %arg2, %arg3, %arg4)
// CHECK-NEXT: ^bb0(%{{.+}}: tensor<?xf32, ["m"]>, %[[X:.+]]: tensor<?xf32, ["n"]>, {{.*}}, %[[G:arg[0-9]+]]: !gnn.graph<i64, mapped
// CHECK-NEXT: gnn.gather src %[[G]], %[[X]]
// CHECK-NEXT: gnn.reduce sum dst %[[G]]
func.func @inside_scan(%x: !sources, %first: !sums, %from: !from, %to: !to,
                       %g: !graph {gnn.pairs = array<i64: 2, 3>}) -> !sums {
  %last = gnn.scan length 3 carries(%first) slices() invariants(%x, %from, %to)
      : (!sums, !sources, !from, !to) -> !sums {
  ^bb0(%state: !sums, %rows: !sources, %a: !from, %b: !to):
    %messages = gnn.gather src %a, %rows axis 0 : !from, !sources -> !messages
    %sums = gnn.reduce sum src %b, %messages axis 0 : !to, !messages -> !sums
    gnn.yield %sums : !sums
  }
  return %last : !sums
}

// -----

!from = !gnn.graph<i64, lookup, ["n", 1, "e"]>
!to = !gnn.graph<i64, lookup, ["m", 1, "e"]>

// expected-error @below {{must be on a mapped graph, and name two earlier lookups}}
func.func @ends_swapped(%x: tensor<4xf32>, %from: !from, %to: !to,
    %g: !gnn.graph<i64, mapped, ["n", "m", "e"]> {gnn.pairs = array<i64: 2, 1>}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{must be on a mapped graph, and name two earlier lookups}}
func.func @not_a_graph(%x: tensor<4xf32> {gnn.pairs = array<i64: 7, -1>}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
