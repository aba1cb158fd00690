// RUN: gnn-opt %s --gnn-differentiate | FileCheck %s

!g = !gnn.graph<i32, ["n", "m", "e"]>
!sources = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!nodes = tensor<?x8xf32, ["m"]>

// CHECK-LABEL: @max_saves_winners_forward
// CHECK: %[[Y:.+]], %[[WINNERS:.+]] = gnn.reduce max dst
// CHECK: return %[[Y]], %[[WINNERS]]
// CHECK-LABEL: @max_saves_winners_backward
// CHECK-NOT: gnn.gather src
// CHECK: gnn.iota
// CHECK: arith.cmpi eq
// CHECK: gnn.reduce sum src
func.func @max_saves_winners(%g: !g, %x: !sources {gnn.differentiable}) -> !nodes {
  %messages = gnn.gather src %g, %x : !g, !sources -> !edges
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @messages_are_recomputed_forward
// CHECK: return %{{[^,]+}} :
// CHECK-LABEL: @messages_are_recomputed_backward
// CHECK: gnn.gather src
// CHECK-NOT: gnn.reduce
// CHECK: %[[DW:.+]] = gnn.collapse sum %{{.+}} axes [1]
// CHECK-NOT: gnn.reduce
// CHECK: return
func.func @messages_are_recomputed(%g: !g, %x: !sources, %w: tensor<?x1xf32, ["e"]> {gnn.differentiable}) -> !nodes {
  %rows = gnn.gather src %g, %x : !g, !sources -> !edges
  %messages = gnn.map %rows, %w : (!edges, tensor<?x1xf32, ["e"]>) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @product_backward
// CHECK: gnn.linear %{{.+}}, %{{.+}} transposed
// CHECK: gnn.outer_sum
func.func @product(%x: !nodes {gnn.differentiable}, %w: tensor<8x8xf32> {gnn.differentiable}) -> !nodes {
  %y = gnn.linear %x, %w : !nodes, tensor<8x8xf32> -> !nodes
  return %y : !nodes
}
