// RUN: gnn-opt %s --gnn-fuse-products=tensor-cores | FileCheck %s
// RUN: gnn-opt %s --gnn-fuse-products | FileCheck %s --check-prefix=PLAIN --implicit-check-not=gnn.fused

!g = !gnn.graph<i32, ["n", "n", "e"]>
!narrow = tensor<?x32xf32, ["e"]>
!wide = tensor<?x128xf32, ["e"]>

// CHECK-LABEL: @thin_matrices_multiply_and_sum
// CHECK-NOT: gnn.linear
// CHECK: %[[TERMS:.+]] = gnn.map {{.+}} -> tensor<?x4x32xf32, ["e"]>
// CHECK: gnn.collapse sum %[[TERMS]] axes [2]
// PLAIN: gnn.collapse sum
func.func @thin_matrices_multiply_and_sum(%g: !g, %e: !narrow, %w: tensor<32x4xf32>) -> tensor<?x4xf32, ["e"]> {
  %y = gnn.linear %e, %w : !narrow, tensor<32x4xf32> -> tensor<?x4xf32, ["e"]>
  return %y : tensor<?x4xf32, ["e"]>
}

// CHECK-LABEL: @small_matrices_on_edges_are_fused
// CHECK: gnn.linear %arg1, %arg3 {gnn.fused}
// CHECK: gnn.linear %arg1, %arg4 :
// CHECK: gnn.linear %arg2, %arg3 :
func.func @small_matrices_on_edges_are_fused(%g: !g, %e: !wide, %x: tensor<?x128xf32, ["n"]>,
    %small: tensor<128x128xf32>, %large: tensor<128x256xf32>) attributes {gnn.tf32} {
  %fused = gnn.linear %e, %small : !wide, tensor<128x128xf32> -> !wide
  %too_large = gnn.linear %e, %large : !wide, tensor<128x256xf32> -> tensor<?x256xf32, ["e"]>
  %on_nodes = gnn.linear %x, %small : tensor<?x128xf32, ["n"]>, tensor<128x128xf32> -> tensor<?x128xf32, ["n"]>
  return
}

// CHECK-LABEL: @float32_is_not_rounded_unasked
// CHECK: gnn.linear %arg1, %arg2 :
// CHECK: gnn.linear %arg3, %arg4 {gnn.fused}
func.func @float32_is_not_rounded_unasked(%g: !g, %e: !narrow, %w: tensor<32x32xf32>,
    %half_e: tensor<?x32xf16, ["e"]>, %half_w: tensor<32x32xf16>) {
  %full = gnn.linear %e, %w : !narrow, tensor<32x32xf32> -> !narrow
  %half = gnn.linear %half_e, %half_w : tensor<?x32xf16, ["e"]>, tensor<32x32xf16> -> tensor<?x32xf16, ["e"]>
  return
}

// CHECK-LABEL: @what_is_stored_is_left_to_blocks
// CHECK: gnn.linear %arg1, %arg2 :
func.func @what_is_stored_is_left_to_blocks(%g: !g, %e: !narrow, %w: tensor<32x32xf32>)
    -> !narrow attributes {gnn.tf32} {
  %y = gnn.linear %e, %w : !narrow, tensor<32x32xf32> -> !narrow
  return %y : !narrow
}

// CHECK-LABEL: @training_fuses_only_narrow_rows
// CHECK: gnn.linear %arg1, %arg3 {gnn.fused}
// CHECK: gnn.linear %arg2, %arg3 transposed :
func.func @training_fuses_only_narrow_rows(%g: !g, %e: !narrow, %f: !wide,
    %w: tensor<32x128xf32> {gnn.differentiable}) -> tensor<?x32xf32, ["n"]> attributes {gnn.tf32} {
  %widened = gnn.linear %e, %w : !narrow, tensor<32x128xf32> -> !wide
  %narrowed = gnn.linear %f, %w transposed : !wide, tensor<32x128xf32> -> !narrow
  %most = gnn.reduce max dst %g, %widened : !g, !wide -> tensor<?x128xf32, ["n"]>
  %y = gnn.reduce max dst %g, %narrowed : !g, !narrow -> tensor<?x32xf32, ["n"]>
  return %y : tensor<?x32xf32, ["n"]>
}

// CHECK-LABEL: @a_chain_is_left_to_blocks
// CHECK-NOT: gnn.fused
// CHECK: return
func.func @a_chain_is_left_to_blocks(%g: !g, %e: !wide, %w: tensor<128x128xf32>)
    -> tensor<?x128xf32, ["n"]> attributes {gnn.tf32} {
  %hidden = gnn.linear %e, %w : !wide, tensor<128x128xf32> -> !wide
  %messages = gnn.linear %hidden, %w : !wide, tensor<128x128xf32> -> !wide
  %y = gnn.reduce max dst %g, %messages : !g, !wide -> tensor<?x128xf32, ["n"]>
  return %y : tensor<?x128xf32, ["n"]>
}
