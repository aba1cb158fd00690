// RUN: gnn-opt %s --gnn-pad-products | FileCheck %s

!state = tensor<?x512xbf16, ["n"]>
!input = tensor<?x3xbf16, ["n"]>
!rows = tensor<?x515xbf16, ["n"]>
!weight = tensor<512x515xbf16>

// CHECK-LABEL: @padded
// CHECK: %[[ROWS:.+]] = gnn.concat {{.*}} -> tensor<?x520xbf16, ["n"]>
// CHECK: %[[WEIGHT:.+]] = gnn.concat {{.*}} -> tensor<512x520xbf16>
// CHECK: gnn.linear %[[ROWS]], %[[WEIGHT]] transposed
func.func @padded(%h: !state, %x: !input, %w: !weight) -> !state {
  %rows = gnn.concat %h, %x axis 1 : (!state, !input) -> !rows
  %y = gnn.linear %rows, %w transposed : !rows, !weight -> !state
  return %y : !state
}

// CHECK-LABEL: @needed_without_zeros
// CHECK-NOT: 520
func.func @needed_without_zeros(%h: !state, %x: !input, %w: !weight) -> (!state, !rows) {
  %rows = gnn.concat %h, %x axis 1 : (!state, !input) -> !rows
  %y = gnn.linear %rows, %w transposed : !rows, !weight -> !state
  return %y, %rows : !state, !rows
}
