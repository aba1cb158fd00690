// RUN: gnn-opt %s --gnn-expand | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>

// CHECK-LABEL: @mean_sums_in_f32
// CHECK: %[[TOTAL:.+]] = gnn.reduce sum dst {{.+}} -> tensor<?xf32, ["n"]>
// CHECK: %[[DEGREE:.+]] = gnn.degree dst
// CHECK: gnn.map %[[TOTAL]], %[[DEGREE]]
func.func @mean_sums_in_f32(%g: !g, %e: tensor<?xf16, ["e"]>) -> tensor<?xf16, ["n"]> {
  %mean = gnn.reduce mean dst %g, %e : !g, tensor<?xf16, ["e"]> -> tensor<?xf16, ["n"]>
  return %mean : tensor<?xf16, ["n"]>
}

// CHECK-LABEL: @sum_over_edges_goes_through_nodes
// CHECK: %[[PER_EDGE:.+]] = gnn.collapse sum %{{.+}} axes [1]
// CHECK: %[[PER_NODE:.+]] = gnn.reduce sum dst %{{.+}}, %[[PER_EDGE]]
// CHECK: gnn.collapse sum %[[PER_NODE]] axes [0]
func.func @sum_over_edges_goes_through_nodes(%g: !g, %x: tensor<?x8xf32, ["n"]>) -> tensor<f32> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x8xf32, ["n"]> -> tensor<?x8xf32, ["e"]>
  %total = gnn.collapse sum %rows axes [0, 1] : tensor<?x8xf32, ["e"]> -> tensor<f32>
  return %total : tensor<f32>
}
