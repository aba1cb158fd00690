// RUN: gnn-opt %s --gnn-sink-reshapes | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!heads = tensor<?x4x8xf32, ["e"]>
!edges = tensor<?x32xf32, ["e"]>
!nodes = tensor<?x32xf32, ["n"]>

// CHECK-LABEL: @past_a_map_and_a_reduction
// CHECK: %[[BIAS:.+]] = gnn.reshape %arg2 : tensor<32xf32> -> tensor<1x4x8xf32>
// CHECK: %[[MESSAGES:.+]] = gnn.map %arg1, %[[BIAS]]
// CHECK: %[[LARGEST:.+]] = gnn.reduce max dst %{{.+}}, %[[MESSAGES]]
// CHECK: %[[Y:.+]] = gnn.reshape %[[LARGEST]]
// CHECK: return %[[Y]]
func.func @past_a_map_and_a_reduction(%g: !g, %heads: !heads, %bias: tensor<32xf32>) -> !nodes {
  %flat = gnn.reshape %heads : !heads -> !edges
  %messages = gnn.map %flat, %bias : (!edges, tensor<32xf32>) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @a_collapse_takes_both_axes
// CHECK-NOT: gnn.reshape
// CHECK: gnn.collapse sum %arg0 axes [1, 2]
func.func @a_collapse_takes_both_axes(%heads: !heads) -> tensor<?xf32, ["e"]> {
  %flat = gnn.reshape %heads : !heads -> !edges
  %total = gnn.collapse sum %flat axes [1] : !edges -> tensor<?xf32, ["e"]>
  return %total : tensor<?xf32, ["e"]>
}

// CHECK-LABEL: @splitting_and_regrouping_stay
// CHECK: %[[SPLIT:.+]] = gnn.reshape %arg1
// CHECK: %[[REGROUPED:.+]] = gnn.reshape %arg2
// CHECK: gnn.reduce sum dst %{{.+}}, %[[SPLIT]]
// CHECK: gnn.reduce sum dst %{{.+}}, %[[REGROUPED]]
func.func @splitting_and_regrouping_stay(%g: !g, %flat: !edges, %turned: tensor<?x8x4xf32, ["e"]>)
    -> (tensor<?x4x8xf32, ["n"]>, tensor<?x4x8xf32, ["n"]>) {
  %split = gnn.reshape %flat : !edges -> !heads
  %regrouped = gnn.reshape %turned : tensor<?x8x4xf32, ["e"]> -> !heads
  %first = gnn.reduce sum dst %g, %split : !g, !heads -> tensor<?x4x8xf32, ["n"]>
  %second = gnn.reduce sum dst %g, %regrouped : !g, !heads -> tensor<?x4x8xf32, ["n"]>
  return %first, %second : tensor<?x4x8xf32, ["n"]>, tensor<?x4x8xf32, ["n"]>
}
