// RUN: gnn-opt %s --gnn-fuse | gnn-opt | FileCheck %s --implicit-check-not=gnn.aggregate

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!scores = tensor<?x1xf32, ["e"]>

// CHECK-LABEL: @one_head
// CHECK: gnn.aggregate by dst
// CHECK: %[[PEAK:.+]] = gnn.accumulate max
// CHECK-COUNT-2: gnn.accumulate sum %{{.+}} under %[[PEAK]]
func.func @one_head(%g: !g, %scores: !scores, %x: !nodes) -> !nodes {
  %alpha = gnn.edge_softmax dst %g, %scores : !g, !scores -> !scores
  %values = gnn.gather src %g, %x : !g, !nodes -> !edges
  %messages = gnn.map %alpha, %values : (!scores, !edges) -> !edges {
  ^bb0(%weight: f32, %value: f32):
    %product = arith.mulf %weight, %value : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// The dot products are part of the walk. Forward stores nothing on edges, and backward makes the
// weights again from each node's peak.
// CHECK-LABEL: @four_heads_forward
// CHECK-NOT: tensor<{{[^>]+}}"e"]>
// CHECK: gnn.aggregate by dst {{.+}} space ["e", 4, 8]
// CHECK-NOT: tensor<{{[^>]+}}"e"]>
// CHECK: %[[SCORE:.+]] = gnn.across sum %{{.+}} axes [2]
// CHECK: %[[PEAK:[^,]+]]{{.*}} = gnn.accumulate max %[[SCORE]]
// CHECK-COUNT-2: gnn.accumulate sum %{{.+}} under
// CHECK-LABEL: @four_heads_backward
// CHECK-NOT: tensor<{{[^>]+}}"e"]>
// CHECK: gnn.aggregate by dst
// CHECK-NOT: tensor<{{[^>]+}}"e"]>
// CHECK: math.exp
// CHECK: gnn.aggregate by src
// CHECK-NOT: tensor<{{[^>]+}}"e"]>
// CHECK: math.exp
!heads = tensor<?x4x8xf32, ["n"]>
!edge_heads = tensor<?x4x8xf32, ["e"]>
!head_scores = tensor<?x4xf32, ["e"]>
func.func @four_heads(%g: !g, %x: !heads {gnn.differentiable}) -> !heads {
  %keys = gnn.gather src %g, %x : !g, !heads -> !edge_heads
  %queries = gnn.gather dst %g, %x : !g, !heads -> !edge_heads
  %terms = gnn.map %keys, %queries : (!edge_heads, !edge_heads) -> !edge_heads {
  ^bb0(%key: f32, %query: f32):
    %product = arith.mulf %key, %query : f32
    gnn.yield %product : f32
  }
  %scores = gnn.collapse sum %terms axes [2] : !edge_heads -> !head_scores
  %alpha = gnn.edge_softmax dst %g, %scores : !g, !head_scores -> !head_scores
  %weights = gnn.broadcast %alpha axes [0, 1] : !head_scores -> tensor<?x4x1xf32, ["e"]>
  %messages = gnn.map %weights, %keys : (tensor<?x4x1xf32, ["e"]>, !edge_heads) -> !edge_heads {
  ^bb0(%weight: f32, %value: f32):
    %product = arith.mulf %weight, %value : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edge_heads -> !heads
  return %y : !heads
}

// Only what is linear in the weights can be rescaled when the peak grows.
// CHECK-LABEL: @a_maximum_of_weights_needs_a_second_walk
// CHECK: gnn.aggregate by dst
// CHECK: gnn.accumulate sum %{{.+}} under
// CHECK: gnn.aggregate by dst
// CHECK: math.exp
// CHECK: gnn.accumulate max
func.func @a_maximum_of_weights_needs_a_second_walk(%g: !g, %scores: !edges) -> !nodes {
  %alpha = gnn.edge_softmax dst %g, %scores : !g, !edges -> !edges
  %y = gnn.reduce max dst %g, %alpha : !g, !edges -> !nodes
  return %y : !nodes
}
