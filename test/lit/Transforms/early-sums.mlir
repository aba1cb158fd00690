// RUN: gnn-opt %s --gnn-differentiate | FileCheck %s

!g = !gnn.graph<i32, ["n", "m", "e"]>
!sources = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!nodes = tensor<?x8xf32, ["m"]>

// CHECK-LABEL: @gate_forward
// CHECK: %[[Y:.+]] = gnn.reduce sum dst
// CHECK: %[[EARLY:.+]] = gnn.reduce sum dst
// CHECK: return %[[Y]], %[[EARLY]]
// CHECK-LABEL: @gate_backward
// CHECK-NOT: gnn.reduce
// CHECK: return
func.func @gate(%g: !g, %x: !sources, %gate: !nodes {gnn.differentiable}) -> !nodes {
  %far = gnn.gather src %g, %x : !g, !sources -> !edges
  %near = gnn.gather dst %g, %gate : !g, !nodes -> !edges
  %messages = gnn.map %far, %near : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// This walk gathers nothing from the sources, so it costs less than a sum in memory would.
// CHECK-LABEL: @weighted_backward
// CHECK: gnn.reduce sum dst
func.func @weighted(%g: !g, %weights: !edges, %gate: !nodes {gnn.differentiable}) -> !nodes {
  %near = gnn.gather dst %g, %gate : !g, !nodes -> !edges
  %messages = gnn.map %weights, %near : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}
