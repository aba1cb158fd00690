// RUN: gnn-opt %s --gnn-split-heads | FileCheck %s

!heads = tensor<?x2x32xf32, ["n"]>
!table = tensor<2x32x32xf32>
!terms = tensor<?x2x32x32xf32, ["n"]>

// CHECK-LABEL: @a_matrix_for_each_head
// CHECK-COUNT-2: gnn.linear {{.*}} : tensor<?x32xf32, ["n"]>, tensor<32x32xf32>
// CHECK: gnn.concat
// CHECK-NOT: gnn.collapse
func.func @a_matrix_for_each_head(%x: !heads, %w: !table) -> !heads {
  %across = gnn.broadcast %x axes [0, 1, 3] : !heads -> tensor<?x2x1x32xf32, ["n"]>
  %terms = gnn.map %across, %w : (tensor<?x2x1x32xf32, ["n"]>, !table) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %y = gnn.collapse sum %terms axes [3] : !terms -> !heads
  return %y : !heads
}

// CHECK-LABEL: @the_gradient_of_those_matrices
// CHECK-COUNT-2: gnn.outer_sum {{.*}} -> tensor<32x32xf32>
// CHECK-NOT: gnn.collapse
func.func @the_gradient_of_those_matrices(%x: !heads, %dy: !heads) -> !table {
  %down = gnn.broadcast %x axes [0, 1, 2] : !heads -> tensor<?x2x32x1xf32, ["n"]>
  %across = gnn.broadcast %dy axes [0, 1, 3] : !heads -> tensor<?x2x1x32xf32, ["n"]>
  %terms = gnn.map %down, %across : (tensor<?x2x32x1xf32, ["n"]>, tensor<?x2x1x32xf32, ["n"]>) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %dw = gnn.collapse sum %terms axes [0] : !terms -> !table
  return %dw : !table
}
