// RUN: gnn-opt %s --gnn-unroll-small-axes=target=sm_90 | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>

// The table swaps two components and drops the third, so one walk reads two and multiplies once.
// CHECK-LABEL: @zeros_of_a_table_cost_nothing
// CHECK: gnn.aggregate by dst
// CHECK-SAME: space ["e", 32]
// CHECK-NEXT: ^bb0(%{{[a-z0-9]+}}: f32, %{{[a-z0-9]+}}: f32):
// CHECK-COUNT-1: arith.mulf
// CHECK-NOT: arith.mulf
// CHECK-COUNT-2: gnn.accumulate sum
// CHECK-NOT: gnn.linear
func.func @zeros_of_a_table_cost_nothing(%g: !g, %x: tensor<?x32x3xf32, ["n"]>,
    %table: tensor<3x2xf32> {gnn.contents = dense<[[0.0, 2.0], [1.0, 0.0], [0.0, 0.0]]> : tensor<3x2xf32>})
    -> tensor<?x32x2xf32, ["n"]> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x32x3xf32, ["n"]> -> tensor<?x32x3xf32, ["e"]>
  %coupled = gnn.linear %rows, %table : tensor<?x32x3xf32, ["e"]>, tensor<3x2xf32> -> tensor<?x32x2xf32, ["e"]>
  %y = gnn.reduce sum dst %g, %coupled : !g, tensor<?x32x2xf32, ["e"]> -> tensor<?x32x2xf32, ["n"]>
  return %y : tensor<?x32x2xf32, ["n"]>
}

!narrow = tensor<?x6xf32, ["e"]>
!wide = tensor<?x64xf32, ["e"]>
!nodes = tensor<?x64xf32, ["n"]>

// CHECK-LABEL: @a_filter_and_its_gradients_share_a_walk
// CHECK-NOT: tensor<?x64xf32, ["e"]>
// CHECK: gnn.aggregate by src
// CHECK: gnn.accumulate sum
// CHECK-COUNT-6: gnn.across sum
// CHECK-NOT: gnn.aggregate
// CHECK-NOT: tensor<?x64xf32, ["e"]>
// CHECK: return
func.func @a_filter_and_its_gradients_share_a_walk(%g: !g, %x: !nodes, %basis: !narrow, %w: tensor<6x64xf32>)
    -> (!nodes, !narrow, tensor<6x64xf32>) {
  %filter = gnn.linear %basis, %w : !narrow, tensor<6x64xf32> -> !wide
  %rows = gnn.gather dst %g, %x : !g, !nodes -> !wide
  %messages = gnn.map %filter, %rows : (!wide, !wide) -> !wide {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum src %g, %messages : !g, !wide -> !nodes
  %narrowed = gnn.linear %messages, %w transposed : !wide, tensor<6x64xf32> -> !narrow
  %total = gnn.outer_sum %basis, %messages : !narrow, !wide -> tensor<6x64xf32>
  return %y, %narrowed, %total : !nodes, !narrow, tensor<6x64xf32>
}

// CHECK-LABEL: @a_stored_product_is_left_to_blocks
// CHECK-NOT: gnn.aggregate
// CHECK: gnn.linear
func.func @a_stored_product_is_left_to_blocks(%g: !g, %basis: !narrow, %w: tensor<6x64xf32>) -> !wide {
  %filter = gnn.linear %basis, %w : !narrow, tensor<6x64xf32> -> !wide
  return %filter : !wide
}

// Each component has 32 weights in registers, so eight of them cannot share a kernel.
// CHECK-LABEL: @registers_bound_a_kernel
// CHECK-COUNT-2: gnn.aggregate by dst
func.func @registers_bound_a_kernel(%g: !g, %basis: tensor<?x32xf32, ["e"]>, %w: tensor<32x512xf32>,
    %scales: tensor<?x8x1xf32, ["e"]>) -> tensor<?x8x64xf32, ["n"]> {
  %flat = gnn.linear %basis, %w : tensor<?x32xf32, ["e"]>, tensor<32x512xf32> -> tensor<?x512xf32, ["e"]>
  %filter = gnn.reshape %flat : tensor<?x512xf32, ["e"]> -> tensor<?x8x64xf32, ["e"]>
  %messages = gnn.map %filter, %scales : (tensor<?x8x64xf32, ["e"]>, tensor<?x8x1xf32, ["e"]>)
      -> tensor<?x8x64xf32, ["e"]> {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, tensor<?x8x64xf32, ["e"]> -> tensor<?x8x64xf32, ["n"]>
  return %y : tensor<?x8x64xf32, ["n"]>
}

// CHECK-LABEL: @a_sum_over_all_edges_is_a_total
// CHECK: gnn.aggregate by dst
// CHECK-SAME: writes [#gnn.at<all,
// CHECK-SAME: -> tensor<1x1x64xf32>
// CHECK: %[[TOTAL:.+]] = gnn.accumulate sum
// CHECK-NEXT: gnn.yield %[[TOTAL]] : f32
// CHECK-NOT: gnn.linear
func.func @a_sum_over_all_edges_is_a_total(%g: !g, %basis: !narrow, %w: tensor<6x64xf32>) -> tensor<64xf32> {
  %filter = gnn.linear %basis, %w : !narrow, tensor<6x64xf32> -> !wide
  %total = gnn.collapse sum %filter axes [0] : !wide -> tensor<64xf32>
  return %total : tensor<64xf32>
}

// A kernel would write each of the 600 sums to an array of its own, more than a launch takes. The
// filter beside them is still unrolled.
// CHECK-LABEL: @a_launch_bounds_the_sums_of_a_kernel
// CHECK: gnn.collapse sum
// CHECK-SAME: tensor<?x20x30x32xf32
// CHECK: gnn.aggregate by dst
!terms = tensor<?x20x30x32xf32, ["n"]>
func.func @a_launch_bounds_the_sums_of_a_kernel(%g: !g, %x: !terms,
    %table: tensor<30x1xf32> {gnn.contents = dense<2.0> : tensor<30x1xf32>}, %basis: !narrow, %w: tensor<6x64xf32>)
    -> (tensor<?x20x30xf32, ["n"]>, !nodes) {
  %scaled = gnn.map %x, %table : (!terms, tensor<30x1xf32>) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %terms = gnn.map %scaled, %x : (!terms, !terms) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %sums = gnn.collapse sum %terms axes [3] : !terms -> tensor<?x20x30xf32, ["n"]>
  %filter = gnn.linear %basis, %w : !narrow, tensor<6x64xf32> -> !wide
  %total = gnn.reduce sum dst %g, %filter : !g, !wide -> !nodes
  return %sums, %total : tensor<?x20x30xf32, ["n"]>, !nodes
}
