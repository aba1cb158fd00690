// RUN: gnn-opt %s --gnn-reorder-products | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!narrow = tensor<?x8xf32, ["n"]>
!wide = tensor<?x64xf32, ["n"]>
!narrow_edges = tensor<?x8xf32, ["e"]>
!wide_edges = tensor<?x64xf32, ["e"]>

// CHECK-LABEL: @widening_follows_the_sum
// CHECK: gnn.gather src %{{.+}}, %arg1
// CHECK: %[[MEAN:.+]] = gnn.reduce mean dst
// CHECK: gnn.linear %[[MEAN]]
func.func @widening_follows_the_sum(%g: !g, %x: !narrow, %w: tensor<8x64xf32>) -> !wide {
  %projected = gnn.linear %x, %w : !narrow, tensor<8x64xf32> -> !wide
  %messages = gnn.gather src %g, %projected : !g, !wide -> !wide_edges
  %y = gnn.reduce mean dst %g, %messages : !g, !wide_edges -> !wide
  return %y : !wide
}

// CHECK-LABEL: @narrowing_precedes_the_sum
// CHECK: %[[PROJECTED:.+]] = gnn.linear %arg1
// CHECK: gnn.gather src %{{.+}}, %[[PROJECTED]]
// CHECK-NOT: gnn.linear
func.func @narrowing_precedes_the_sum(%g: !g, %x: !wide, %scale: tensor<?x1xf32, ["e"]>, %w: tensor<64x8xf32>) -> !narrow {
  %rows = gnn.gather src %g, %x : !g, !wide -> !wide_edges
  %messages = gnn.map %rows, %scale : (!wide_edges, tensor<?x1xf32, ["e"]>) -> !wide_edges {
  ^bb0(%a: f32, %factor: f32):
    %product = arith.mulf %a, %factor : f32
    gnn.yield %product : f32
  }
  %total = gnn.reduce sum dst %g, %messages : !g, !wide_edges -> !wide
  %y = gnn.linear %total, %w : !wide, tensor<64x8xf32> -> !narrow
  return %y : !narrow
}

// A node without edges gets 0 even if the weight is NaN. The bias is added once for each edge.
// CHECK-LABEL: @product_on_edges_follows_the_sum
// CHECK: %[[TOTAL:.+]] = gnn.reduce sum dst %{{.+}}, %arg1
// CHECK: %[[PROJECTED:.+]] = gnn.linear %[[TOTAL]]
// CHECK: gnn.degree dst
// CHECK: %[[MASKED:.+]] = gnn.map %[[PROJECTED]], %{{.+}} {gnn.blanks
// CHECK: %[[COUNT:.+]] = gnn.reduce sum dst {{.+}} -> tensor<?x1xf32, ["n"]>
// CHECK: gnn.map %[[MASKED]], %[[COUNT]], %arg3
func.func @product_on_edges_follows_the_sum(%g: !g, %e: !wide_edges, %w: tensor<64x8xf32>, %bias: tensor<8xf32>) -> !narrow {
  %projected = gnn.linear %e, %w : !wide_edges, tensor<64x8xf32> -> !narrow_edges
  %messages = gnn.map %projected, %bias : (!narrow_edges, tensor<8xf32>) -> !narrow_edges {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !narrow_edges -> !narrow
  return %y : !narrow
}

// CHECK-LABEL: @a_maximum_is_not_linear
// CHECK: gnn.linear %arg1
func.func @a_maximum_is_not_linear(%g: !g, %e: !narrow_edges, %w: tensor<8x64xf32>) -> !wide {
  %messages = gnn.linear %e, %w : !narrow_edges, tensor<8x64xf32> -> !wide_edges
  %y = gnn.reduce max dst %g, %messages : !g, !wide_edges -> !wide
  return %y : !wide
}

// CHECK-LABEL: @a_factor_for_each_column_does_not_commute
// CHECK: gnn.linear %arg1
func.func @a_factor_for_each_column_does_not_commute(%g: !g, %e: !narrow_edges, %gate: !wide_edges, %w: tensor<8x64xf32>) -> !wide {
  %projected = gnn.linear %e, %w : !narrow_edges, tensor<8x64xf32> -> !wide_edges
  %messages = gnn.map %projected, %gate : (!wide_edges, !wide_edges) -> !wide_edges {
  ^bb0(%a: f32, %factor: f32):
    %product = arith.mulf %a, %factor : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !wide_edges -> !wide
  return %y : !wide
}

// CHECK-LABEL: @a_shared_product_is_not_repeated
// CHECK: gnn.linear %arg1
// CHECK-NOT: gnn.linear
func.func @a_shared_product_is_not_repeated(%g: !g, %x: !narrow, %w: tensor<8x64xf32>) -> (!wide, !wide) {
  %projected = gnn.linear %x, %w : !narrow, tensor<8x64xf32> -> !wide
  %messages = gnn.gather src %g, %projected : !g, !wide -> !wide_edges
  %y = gnn.reduce sum dst %g, %messages : !g, !wide_edges -> !wide
  return %y, %projected : !wide, !wide
}

// CHECK-LABEL: @a_sampled_block_sums_first
// CHECK: %[[TOTAL:.+]] = gnn.reduce sum dst
// CHECK: gnn.linear %[[TOTAL]]
!block = !gnn.graph<i32, ["n", "m", "e"]>
func.func @a_sampled_block_sums_first(%g: !block, %x: !wide, %w: tensor<64x8xf32>) -> tensor<?x8xf32, ["m"]> {
  %messages = gnn.gather src %g, %x : !block, !wide -> !wide_edges
  %total = gnn.reduce sum dst %g, %messages : !block, !wide_edges -> tensor<?x64xf32, ["m"]>
  %y = gnn.linear %total, %w : tensor<?x64xf32, ["m"]>, tensor<64x8xf32> -> tensor<?x8xf32, ["m"]>
  return %y : tensor<?x8xf32, ["m"]>
}

// CHECK-LABEL: @product_follows_the_sums_at_both_ends
// CHECK: %[[INTO:.+]] = gnn.reduce sum dst %{{.+}}, %arg1
// CHECK: gnn.linear %[[INTO]]
// CHECK: %[[FROM:.+]] = gnn.reduce sum src %{{.+}}, %arg1
// CHECK: gnn.linear %[[FROM]]
func.func @product_follows_the_sums_at_both_ends(%g: !g, %e: !wide_edges, %w: tensor<64x64xf32>) -> (!wide, !wide) {
  %messages = gnn.linear %e, %w : !wide_edges, tensor<64x64xf32> -> !wide_edges
  %into = gnn.reduce sum dst %g, %messages : !g, !wide_edges -> !wide
  %from = gnn.reduce sum src %g, %messages : !g, !wide_edges -> !wide
  return %into, %from : !wide, !wide
}
