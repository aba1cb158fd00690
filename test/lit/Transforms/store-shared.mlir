// RUN: gnn-opt %s --gnn-store-shared | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?xf32, ["n"]>
!edges = tensor<?xf32, ["e"]>

// CHECK-LABEL: @three_hops
// CHECK: gnn.stored
// CHECK: arith.divf
// CHECK-NOT: gnn.stored
func.func @three_hops(%g: !g, %x0: !nodes, %weights: !edges, %degrees: !nodes) -> !nodes {
  %far = gnn.gather src %g, %degrees : !g, !nodes -> !edges
  %shares = gnn.map %weights, %far : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %share = arith.divf %a, %b : f32
    gnn.yield %share : f32
  }
  %rows0 = gnn.gather src %g, %x0 : !g, !nodes -> !edges
  %messages0 = gnn.map %rows0, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x1 = gnn.reduce sum dst %g, %messages0 : !g, !edges -> !nodes
  %rows1 = gnn.gather src %g, %x1 : !g, !nodes -> !edges
  %messages1 = gnn.map %rows1, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x2 = gnn.reduce sum dst %g, %messages1 : !g, !edges -> !nodes
  %rows2 = gnn.gather src %g, %x2 : !g, !nodes -> !edges
  %messages2 = gnn.map %rows2, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x3 = gnn.reduce sum dst %g, %messages2 : !g, !edges -> !nodes
  return %x3 : !nodes
}

// CHECK-LABEL: @two_hops
// CHECK-NOT: gnn.stored
func.func @two_hops(%g: !g, %x0: !nodes, %weights: !edges, %degrees: !nodes) -> !nodes {
  %far = gnn.gather src %g, %degrees : !g, !nodes -> !edges
  %shares = gnn.map %weights, %far : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %share = arith.divf %a, %b : f32
    gnn.yield %share : f32
  }
  %rows0 = gnn.gather src %g, %x0 : !g, !nodes -> !edges
  %messages0 = gnn.map %rows0, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x1 = gnn.reduce sum dst %g, %messages0 : !g, !edges -> !nodes
  %rows1 = gnn.gather src %g, %x1 : !g, !nodes -> !edges
  %messages1 = gnn.map %rows1, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x2 = gnn.reduce sum dst %g, %messages1 : !g, !edges -> !nodes
  return %x2 : !nodes
}

// CHECK-LABEL: @nothing_is_stored_for_an_edge_yet
// CHECK-NOT: gnn.stored
func.func @nothing_is_stored_for_an_edge_yet(%g: !g, %x0: !nodes, %weights: !edges, %degrees: !nodes) -> !nodes {
  %far = gnn.gather src %g, %degrees : !g, !nodes -> !edges
  %near = gnn.gather dst %g, %degrees : !g, !nodes -> !edges
  %shares = gnn.map %near, %far : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %share = arith.divf %a, %b : f32
    gnn.yield %share : f32
  }
  %rows0 = gnn.gather src %g, %x0 : !g, !nodes -> !edges
  %messages0 = gnn.map %rows0, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x1 = gnn.reduce sum dst %g, %messages0 : !g, !edges -> !nodes
  %rows1 = gnn.gather src %g, %x1 : !g, !nodes -> !edges
  %messages1 = gnn.map %rows1, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x2 = gnn.reduce sum dst %g, %messages1 : !g, !edges -> !nodes
  %rows2 = gnn.gather src %g, %x2 : !g, !nodes -> !edges
  %messages2 = gnn.map %rows2, %shares : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %message = arith.mulf %a, %b : f32
    gnn.yield %message : f32
  }
  %x3 = gnn.reduce sum dst %g, %messages2 : !g, !edges -> !nodes
  return %x3 : !nodes
}
