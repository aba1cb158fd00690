// RUN: gnn-opt %s --gnn-expand-softmax | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?xf32, ["n"]>
!edges = tensor<?xf32, ["e"]>

// CHECK-LABEL: @softmax_becomes_reductions
// CHECK: %[[PEAK:.+]] = gnn.reduce max dst %{{.+}}, %arg1
// CHECK: gnn.stop_gradient %[[PEAK]]
// CHECK: %[[WEIGHTS:.+]] = gnn.map %arg1,
// CHECK: math.exp
// CHECK: gnn.reduce sum dst %{{.+}}, %[[WEIGHTS]] {{.+}} -> tensor<?xf32, ["n"]>
// CHECK: %[[SCALE:.+]] = gnn.gather dst
// CHECK: gnn.map %[[WEIGHTS]], %[[SCALE]] {{.+}} -> tensor<?xf16, ["e"]>
func.func @softmax_becomes_reductions(%g: !g, %scores: tensor<?xf16, ["e"]>) -> tensor<?xf16, ["e"]> {
  %alpha = gnn.edge_softmax dst %g, %scores : !g, tensor<?xf16, ["e"]> -> tensor<?xf16, ["e"]>
  return %alpha : tensor<?xf16, ["e"]>
}

// CHECK-LABEL: @normaliser_leaves_the_sum
// CHECK: %[[NORMALISER:.+]] = gnn.reduce sum dst %{{.+}}, %arg1
// CHECK-NOT: gnn.gather
// CHECK: %[[TOTAL:.+]] = gnn.reduce sum dst
// CHECK: gnn.map %[[TOTAL]], %[[NORMALISER]]
func.func @normaliser_leaves_the_sum(%g: !g, %w: !edges, %values: !edges) -> !nodes {
  %normaliser = gnn.reduce sum dst %g, %w : !g, !edges -> !nodes
  %spread = gnn.gather dst %g, %normaliser : !g, !nodes -> !edges
  %messages = gnn.map %spread, %values : (!edges, !edges) -> !edges {
  ^bb0(%factor: f32, %value: f32):
    %product = arith.mulf %factor, %value : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @only_a_sum_to_the_same_end_loses_its_factor
// CHECK: %[[SPREAD:.+]] = gnn.gather dst
// CHECK: %[[MESSAGES:.+]] = gnn.map %[[SPREAD]]
// CHECK: gnn.reduce max dst %{{.+}}, %[[MESSAGES]]
// CHECK: gnn.reduce sum src %{{.+}}, %[[MESSAGES]]
func.func @only_a_sum_to_the_same_end_loses_its_factor(%g: !g, %w: !edges) -> (!nodes, !nodes) {
  %normaliser = gnn.reduce sum dst %g, %w : !g, !edges -> !nodes
  %spread = gnn.gather dst %g, %normaliser : !g, !nodes -> !edges
  %messages = gnn.map %spread, %w : (!edges, !edges) -> !edges {
  ^bb0(%factor: f32, %value: f32):
    %product = arith.mulf %factor, %value : f32
    gnn.yield %product : f32
  }
  %largest = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  %sent = gnn.reduce sum src %g, %messages : !g, !edges -> !nodes
  return %largest, %sent : !nodes, !nodes
}

// The total is a term rather than a factor, and the factor needs no walk.
// CHECK-LABEL: @terms_and_plain_factors_stay
// CHECK: %[[TERM:.+]] = gnn.gather dst
// CHECK: %[[FACTOR:.+]] = gnn.gather dst
// CHECK: %[[MESSAGES:.+]] = gnn.map %[[TERM]], %[[FACTOR]]
// CHECK: %[[Y:.+]] = gnn.reduce sum dst %{{.+}}, %[[MESSAGES]]
// CHECK: return %[[Y]]
func.func @terms_and_plain_factors_stay(%g: !g, %w: !edges, %x: !nodes) -> !nodes {
  %total = gnn.reduce sum dst %g, %w : !g, !edges -> !nodes
  %terms = gnn.gather dst %g, %total : !g, !nodes -> !edges
  %factors = gnn.gather dst %g, %x : !g, !nodes -> !edges
  %messages = gnn.map %terms, %factors, %w : (!edges, !edges, !edges) -> !edges {
  ^bb0(%term: f32, %factor: f32, %weight: f32):
    %sum = arith.addf %term, %weight : f32
    %product = arith.mulf %sum, %factor : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}
