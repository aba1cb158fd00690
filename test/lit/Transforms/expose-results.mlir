// RUN: gnn-opt %s --gnn-expose-results --gnn-cut-at-exchanges | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x4xf32, ["n"]>
!edges = tensor<?x4xf32, ["e"]>

// The second stage is passed the product, and gathers it again.
// CHECK-LABEL: func.func @attention(
// CHECK-NEXT: %[[FIRST:.+]]:2 = call @attention_stage0
// CHECK-NEXT: %[[ALPHA:.+]] = gnn.exchange keep %[[FIRST]]#0
// CHECK-NEXT: %[[Y:.+]] = call @attention_stage1(%arg0, %arg1, %arg2, %[[ALPHA]], %[[FIRST]]#1)
// CHECK-NEXT: return %[[Y]], %[[ALPHA]]
// CHECK: func.func @attention_stage1(
// CHECK-NEXT: gnn.gather src %arg0, %arg4
func.func @attention(%g: !g, %x: !nodes {gnn.differentiable}, %w: tensor<4x4xf32>) -> (!nodes, !edges)
    attributes {gnn.exposes_results} {
  %h = gnn.linear %x, %w : !nodes, tensor<4x4xf32> -> !nodes
  %m = gnn.gather src %g, %h : !g, !nodes -> !edges
  %alpha = gnn.edge_softmax dst %g, %m : !g, !edges -> !edges
  %weighted = gnn.map %alpha, %m : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %weighted : !g, !edges -> !nodes
  return %y, %alpha : !nodes, !edges
}

// CHECK-LABEL: func.func @no_gradient_passes(
// CHECK-NOT: call
// CHECK: return
func.func @no_gradient_passes(%g: !g, %x: !nodes {gnn.differentiable}) -> (!nodes, !edges)
    attributes {gnn.exposes_results} {
  %m = gnn.gather src %g, %x : !g, !nodes -> !edges
  %fixed = gnn.stop_gradient %m : !edges -> !edges
  %y = gnn.reduce sum dst %g, %fixed : !g, !edges -> !nodes
  return %y, %m : !nodes, !edges
}

// CHECK-LABEL: func.func @an_argument(
// CHECK-NEXT: %[[SAME:.+]] = gnn.exchange keep %arg0
// CHECK-NEXT: return %[[SAME]]
func.func @an_argument(%x: !nodes {gnn.differentiable}) -> !nodes attributes {gnn.exposes_results} {
  return %x : !nodes
}
