// RUN: gnn-opt %s --gnn-drop-checkpoints --gnn-expand-gradients --gnn-differentiate --canonicalize --cse | FileCheck %s
// RUN: gnn-opt %s --gnn-fuse | FileCheck %s --check-prefix=FUSED --implicit-check-not=gnn.checkpoint

!rows = tensor<?x8xf32, ["n"]>
!matrix = tensor<8x8xf32>

// Forward returns the second block's input, and neither block's hidden rows.
// CHECK-LABEL: @two_blocks_forward
// CHECK: %[[MIDDLE:.+]] = gnn.checkpoint 0
// CHECK: %[[Y:.+]] = gnn.checkpoint 1
// CHECK: return %[[Y]], %[[MIDDLE]] :

// Each block is computed again just before its pullback, as a block of its own.
// CHECK-LABEL: @two_blocks_backward
// CHECK-SAME: (%[[X:[^:]+]]: {{.*}}, %[[SAVED:[^:]+]]: {{[^%]*}}"saved1"
// CHECK: %[[SECOND:.+]] = gnn.checkpoint_input [[LATER:[0-9]+]], %[[SAVED]]
// CHECK: gnn.linear %[[SECOND]]
// CHECK: gnn.outer_sum
// CHECK: gnn.checkpoint [[LATER]]
// CHECK: %[[FIRST:.+]] = gnn.checkpoint_input [[EARLIER:[0-9]+]], %[[X]]
// CHECK: gnn.linear %[[FIRST]]
// CHECK: gnn.outer_sum
// CHECK: gnn.checkpoint [[EARLIER]]
func.func @two_blocks(%x: !rows, %w: !matrix {gnn.differentiable}) -> !rows {
  %x0 = gnn.checkpoint_input 0, %x : !rows -> !rows
  %hidden0 = gnn.linear %x0, %w : !rows, !matrix -> !rows
  %out0 = gnn.linear %hidden0, %w : !rows, !matrix -> !rows
  %middle = gnn.checkpoint 0 (%out0) : (!rows) -> !rows
  %x1 = gnn.checkpoint_input 1, %middle : !rows -> !rows
  %hidden1 = gnn.linear %x1, %w : !rows, !matrix -> !rows
  %out1 = gnn.linear %hidden1, %w : !rows, !matrix -> !rows
  %y = gnn.checkpoint 1 (%out1) : (!rows) -> !rows
  return %y : !rows
}

// The copy is no common subexpression, and its kernel merges with none of the original's.
// FUSED-LABEL: @inside_one_program
// FUSED: gnn.aggregate
// FUSED: math.exp
// FUSED: gnn.aggregate
// FUSED: math.exp
func.func @inside_one_program(%x: !rows, %seed: !rows) -> (!rows, !rows) {
  %in = gnn.checkpoint_input 0, %x : !rows -> !rows
  %out = gnn.map %in : (!rows) -> !rows {
  ^bb0(%a: f32):
    %power = math.exp %a : f32
    gnn.yield %power : f32
  }
  %y = gnn.checkpoint 0 (%out) : (!rows) -> !rows
  %dx = gnn.gradient of(%y) seeds(%seed) wrt(%x) : (!rows, !rows, !rows) -> !rows
  return %y, %dx : !rows, !rows
}

// A variable inside a block still gets its gradient.
// CHECK-LABEL: @variable_inside
// CHECK-SAME: %[[SEED:[^:]+]]: {{[^%]*}})
// CHECK: %[[ENTERED:.+]] = gnn.checkpoint_input {{[0-9]+}}, %[[SEED]]
// CHECK: %[[DV:.+]] = gnn.checkpoint {{[0-9]+}} (%[[ENTERED]])
// CHECK: return %[[DV]]
func.func @variable_inside(%x: !rows, %seed: !rows) -> !rows {
  %in = gnn.checkpoint_input 0, %x : !rows -> !rows
  %v = gnn.variable 0, %in : !rows -> !rows
  %y = gnn.checkpoint 0 (%v) : (!rows) -> !rows
  %dv = gnn.gradient of(%y) seeds(%seed) wrt(%v) : (!rows, !rows, !rows) -> !rows
  return %dv : !rows
}

// CHECK-LABEL: @unused_result_forward
// CHECK-NOT: gnn.linear
// CHECK: gnn.checkpoint 0 (%{{[^,]+}}) :
func.func @unused_result(%x: !rows {gnn.differentiable}, %w: !matrix) -> !rows {
  %in = gnn.checkpoint_input 0, %x : !rows -> !rows
  %out = gnn.linear %in, %w : !rows, !matrix -> !rows
  %unused, %y = gnn.checkpoint 0 (%out, %in) : (!rows, !rows) -> (!rows, !rows)
  return %y : !rows
}

// CHECK-LABEL: @without_a_gradient
// CHECK-NEXT: gnn.linear
// CHECK-NEXT: return
func.func @without_a_gradient(%x: !rows, %w: !matrix) -> !rows {
  %in = gnn.checkpoint_input 0, %x : !rows -> !rows
  %out = gnn.linear %in, %w : !rows, !matrix -> !rows
  %y = gnn.checkpoint 0 (%out) : (!rows) -> !rows
  return %y : !rows
}
