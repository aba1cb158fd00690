// RUN: gnn-opt %s --gnn-move-projections --cse | FileCheck %s
// RUN: gnn-opt %s --gnn-fuse | FileCheck %s --check-prefix=FUSED

!g = !gnn.graph<i32, ["n", "n", "e"]>
!features = tensor<?x5xf32, ["e"]>
!weight = tensor<5x128xf32>
!flat = tensor<?x128xf32, ["e"]>
!heads = tensor<?x4x32xf32, ["e"]>
!nodes = tensor<?x4x32xf32, ["n"]>
!scores = tensor<?x4xf32, ["e"]>
!alphas = tensor<?x4x1xf32, ["e"]>

// The query meets the transposed weight on the nodes. Each head has its own part of that weight.
// CHECK-LABEL: @score
// The features are padded to whole loads.
// CHECK: gnn.collapse sum {{.+}} : tensor<?x4x8x32xf32, ["n"]> -> tensor<?x4x8xf32, ["n"]>
// CHECK: gnn.gather dst {{.+}} -> tensor<?x4x8xf32, ["e"]>
// CHECK: gnn.collapse sum {{.+}} : tensor<?x4x8xf32, ["e"]>
// CHECK-NOT: gnn.linear
func.func @score(%g: !g, %q: !nodes, %a: !features, %w: !weight) -> !scores {
  %flat = gnn.linear %a, %w : !features, !weight -> !flat
  %e = gnn.reshape %flat : !flat -> !heads
  %query = gnn.gather dst %g, %q : !g, !nodes -> !heads
  %terms = gnn.map %query, %e : (!heads, !heads) -> !heads {
  ^bb0(%left: f32, %right: f32):
    %result = arith.mulf %left, %right : f32
    gnn.yield %result : f32
  }
  %y = gnn.collapse sum %terms axes [2] : !heads -> !scores
  return %y : !scores
}

// CHECK-LABEL: @sum
// CHECK-NOT: gnn.linear
// CHECK: gnn.reduce sum dst {{.+}} -> tensor<?x4x8xf32, ["n"]>
// CHECK: gnn.collapse sum {{.+}} : tensor<?x4x32x8xf32, ["n"]> -> tensor<?x4x32xf32, ["n"]>
// CHECK: gnn.degree dst
func.func @sum(%g: !g, %alpha: !alphas, %a: !features, %w: !weight) -> !nodes {
  %flat = gnn.linear %a, %w : !features, !weight -> !flat
  %e = gnn.reshape %flat : !flat -> !heads
  %messages = gnn.map %alpha, %e : (!alphas, !heads) -> !heads {
  ^bb0(%left: f32, %right: f32):
    %result = arith.mulf %left, %right : f32
    gnn.yield %result : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !heads -> !nodes
  return %y : !nodes
}

// Both dot products and both sums share one walk.
// CHECK-LABEL: @attention
// CHECK-NOT: gnn.linear
// FUSED-LABEL: @attention
// FUSED: gnn.aggregate by dst {{.+}} space ["e", 4, 32, 8]
// FUSED-NOT: gnn.aggregate by
// FUSED: return
func.func @attention(%g: !g, %q: !nodes, %x: !nodes, %a: !features, %w: !weight) -> !nodes {
  %flat = gnn.linear %a, %w : !features, !weight -> !flat
  %e = gnn.reshape %flat : !flat -> !heads
  %query = gnn.gather dst %g, %q : !g, !nodes -> !heads
  %from = gnn.gather src %g, %x : !g, !nodes -> !heads
  %key = gnn.map %from, %e : (!heads, !heads) -> !heads {
  ^bb0(%left: f32, %right: f32):
    %result = arith.addf %left, %right : f32
    gnn.yield %result : f32
  }
  %terms = gnn.map %query, %key : (!heads, !heads) -> !heads {
  ^bb0(%left: f32, %right: f32):
    %result = arith.mulf %left, %right : f32
    gnn.yield %result : f32
  }
  %scores = gnn.collapse sum %terms axes [2] : !heads -> !scores
  %softmax = gnn.edge_softmax dst %g, %scores : !g, !scores -> !scores
  %alpha = gnn.broadcast %softmax axes [0, 1] : !scores -> !alphas
  %messages = gnn.map %alpha, %key : (!alphas, !heads) -> !heads {
  ^bb0(%left: f32, %right: f32):
    %result = arith.mulf %left, %right : f32
    gnn.yield %result : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !heads -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @another_use_keeps_it
// CHECK-NEXT: gnn.linear %arg1, %arg2
// CHECK-NOT: gnn.linear
func.func @another_use_keeps_it(%g: !g, %a: !features, %w: !weight) -> (!nodes, !nodes) {
  %flat = gnn.linear %a, %w : !features, !weight -> !flat
  %e = gnn.reshape %flat : !flat -> !heads
  %sum = gnn.reduce sum dst %g, %e : !g, !heads -> !nodes
  %max = gnn.reduce max dst %g, %e : !g, !heads -> !nodes
  return %sum, %max : !nodes, !nodes
}

// CHECK-LABEL: @query_on_edges_keeps_it
// CHECK-NEXT: gnn.linear %arg2, %arg3
func.func @query_on_edges_keeps_it(%g: !g, %query: !heads, %a: !features, %w: !weight) -> !scores {
  %flat = gnn.linear %a, %w : !features, !weight -> !flat
  %e = gnn.reshape %flat : !flat -> !heads
  %terms = gnn.map %query, %e : (!heads, !heads) -> !heads {
  ^bb0(%left: f32, %right: f32):
    %result = arith.mulf %left, %right : f32
    gnn.yield %result : f32
  }
  %y = gnn.collapse sum %terms axes [2] : !heads -> !scores
  return %y : !scores
}

// Features that are as wide as a head would make the walk no narrower.
// CHECK-LABEL: @wide_features_stay
// CHECK-NEXT: gnn.linear %arg1, %arg2
func.func @wide_features_stay(%g: !g, %a: tensor<?x32xf32, ["e"]>, %w: tensor<32x128xf32>) -> !nodes {
  %flat = gnn.linear %a, %w : tensor<?x32xf32, ["e"]>, tensor<32x128xf32> -> !flat
  %e = gnn.reshape %flat : !flat -> !heads
  %y = gnn.reduce sum dst %g, %e : !g, !heads -> !nodes
  return %y : !nodes
}
