// RUN: gnn-opt %s --gnn-form-blocks | FileCheck %s

!types = !gnn.graph<i32, lookup, [5, 1, "e"]>
!rows = tensor<?x32xbf16, ["e"]>
!table = tensor<5x32x32xbf16>
!matrices = tensor<?x32x32xbf16, ["e"]>
!terms = tensor<?x32x32xf32, ["e"]>

// CHECK-LABEL: @a_matrix_for_each_type_and_its_gradient
// CHECK: :2 = gnn.block rows "e"
// CHECK-DAG: %[[MATRICES:.+]] = gnn.gather src
// CHECK-DAG: gnn.linear %{{.+}}, %[[MATRICES]] transposed
// CHECK-DAG: %[[OUTER:.+]] = gnn.outer_sum
// CHECK-DAG: gnn.reduce sum src %{{.+}}, %[[OUTER]]
// CHECK: gnn.yield
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @a_matrix_for_each_type_and_its_gradient(%types: !types, %x: !rows, %dy: !rows, %w: !table)
    -> (!rows, !table) {
  %matrices = gnn.gather src %types, %w : !types, !table -> !matrices
  %across = gnn.broadcast %dy axes [0, 2] : !rows -> tensor<?x1x32xbf16, ["e"]>
  %terms = gnn.map %matrices, %across : (!matrices, tensor<?x1x32xbf16, ["e"]>) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %dx = gnn.collapse sum %terms axes [2] : !terms -> !rows
  %down = gnn.broadcast %x axes [0, 1] : !rows -> tensor<?x32x1xbf16, ["e"]>
  %outer = gnn.map %down, %across : (tensor<?x32x1xbf16, ["e"]>, tensor<?x1x32xbf16, ["e"]>) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %dw = gnn.reduce sum src %types, %outer : !types, !terms -> !table
  return %dx, %dw : !rows, !table
}

!heads = tensor<?x5x32xbf16, ["e"]>
// CHECK-LABEL: @a_matrix_for_each_head
// CHECK: gnn.block rows "e"
// CHECK: gnn.linear %{{.+}} transposed : tensor<?x5x32xbf16, ["e"]>, tensor<5x32x32xbf16>
func.func @a_matrix_for_each_head(%x: !heads, %w: !table) -> !heads {
  %across = gnn.broadcast %x axes [0, 1, 3] : !heads -> tensor<?x5x1x32xbf16, ["e"]>
  %terms = gnn.map %across, %w : (tensor<?x5x1x32xbf16, ["e"]>, !table) -> tensor<?x5x32x32xf32, ["e"]> {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %y = gnn.collapse sum %terms axes [3] : tensor<?x5x32x32xf32, ["e"]> -> !heads
  return %y : !heads
}

// No two rows are known to share a matrix.
// CHECK-LABEL: @a_matrix_for_each_row_stays_a_sum
// CHECK-NOT: gnn.block
// CHECK: gnn.collapse sum
func.func @a_matrix_for_each_row_stays_a_sum(%x: !rows, %matrices: !matrices) -> !rows {
  %across = gnn.broadcast %x axes [0, 2] : !rows -> tensor<?x1x32xbf16, ["e"]>
  %terms = gnn.map %matrices, %across : (!matrices, tensor<?x1x32xbf16, ["e"]>) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %y = gnn.collapse sum %terms axes [2] : !terms -> !rows
  return %y : !rows
}
