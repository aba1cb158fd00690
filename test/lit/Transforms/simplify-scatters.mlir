// RUN: gnn-opt %s --gnn-simplify-scatters | FileCheck %s

!graph = !gnn.graph<i32, ["n", "n", "e"]>
!edges = tensor<?x4xf32, ["e"]>
!nodes = tensor<?x4xf32, ["n"]>
!column = tensor<?x1xf32, ["n"]>

// CHECK-LABEL: @a_mean_divides_by_the_degree
// CHECK-DAG: %[[SUM:.+]] = gnn.reduce sum dst %arg0, %arg1
// CHECK-DAG: gnn.degree dst
// CHECK-NOT: gnn.reduce
// CHECK: gnn.map %[[SUM]], {{.*}}, tensor<?x1xf32, ["n"]>)
func.func @a_mean_divides_by_the_degree(%g: !graph, %m: !edges) -> !nodes {
  %zeros = gnn.map : () -> !nodes {
    %zero = arith.constant 0.0 : f32
    gnn.yield %zero : f32
  }
  %ones = gnn.map : () -> tensor<?x1xf32, ["e"]> {
    %one = arith.constant 1.0 : f32
    gnn.yield %one : f32
  }
  %count = gnn.reduce sum dst %g, %ones : !graph, tensor<?x1xf32, ["e"]> -> !column
  %sum = gnn.reduce sum dst %g, %m : !graph, !edges -> !nodes
  %total = gnn.map %zeros, %sum : (!nodes, !nodes) -> !nodes {
  ^bb0(%a: f32, %b: f32):
    %r = arith.addf %a, %b : f32
    gnn.yield %r : f32
  }
  %counts = gnn.broadcast %count axes [0, 1] : !column -> !nodes
  %mean = gnn.map %total, %counts : (!nodes, !nodes) -> !nodes {
  ^bb0(%a: f32, %b: f32):
    %r = arith.divf %a, %b : f32
    gnn.yield %r : f32
  }
  return %mean : !nodes
}

// The second quotient adds a term that changes its total.
// CHECK-LABEL: @a_softmax_is_found
// CHECK: %[[SOFTMAX:.+]] = gnn.edge_softmax dst %arg0, %arg1
// CHECK-NOT: gnn.edge_softmax
// CHECK: return %[[SOFTMAX]],
func.func @a_softmax_is_found(%g: !graph, %s: !edges) -> (!edges, !edges) {
  %max = gnn.reduce max dst %g, %s : !graph, !edges -> !nodes
  %peaks = gnn.gather dst %g, %max : !graph, !nodes -> !edges
  %shifted = gnn.map %s, %peaks : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %r = arith.subf %a, %b : f32
    gnn.yield %r : f32
  }
  %weights = gnn.map %shifted : (!edges) -> !edges {
  ^bb0(%a: f32):
    %r = math.exp %a : f32
    gnn.yield %r : f32
  }
  %sum = gnn.reduce sum dst %g, %weights : !graph, !edges -> !nodes
  %guarded = gnn.map %sum : (!nodes) -> !nodes {
  ^bb0(%a: f32):
    %guard = arith.constant 1.0e-16 : f32
    %r = arith.addf %a, %guard : f32
    gnn.yield %r : f32
  }
  %damped = gnn.map %sum : (!nodes) -> !nodes {
  ^bb0(%a: f32):
    %term = arith.constant 1.0e-6 : f32
    %r = arith.addf %a, %term : f32
    gnn.yield %r : f32
  }
  %totals = gnn.gather dst %g, %guarded : !graph, !nodes -> !edges
  %softmax = gnn.map %weights, %totals : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %r = arith.divf %a, %b : f32
    gnn.yield %r : f32
  }
  %larger = gnn.gather dst %g, %damped : !graph, !nodes -> !edges
  %other = gnn.map %weights, %larger : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %r = arith.divf %a, %b : f32
    gnn.yield %r : f32
  }
  return %softmax, %other : !edges, !edges
}
