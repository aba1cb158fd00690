// RUN: gnn-opt %s --gnn-bound-checkpoints --split-input-file --verify-diagnostics | FileCheck %s
// RUN: gnn-opt %s --gnn-bound-checkpoints=only-label --split-input-file --verify-diagnostics | FileCheck %s --check-prefix=LABELS

!t = tensor<?x4xf32>
!w = tensor<4x4xf32>

// CHECK-LABEL: @nested
// CHECK-NEXT: %[[X:.+]] = gnn.checkpoint_input 0, %arg0
// CHECK-NEXT: %[[W:.+]] = gnn.checkpoint_input 0, %arg1
// CHECK-NEXT: %[[A:.+]] = gnn.linear %[[X]], %[[W]] :
// CHECK-NEXT: %[[A1:.+]] = gnn.checkpoint_input 1, %[[A]]
// CHECK-NEXT: %[[W1:.+]] = gnn.checkpoint_input 1, %[[W]]
// CHECK-NEXT: %[[B:.+]] = gnn.linear %[[A1]], %[[W1]] :
// CHECK-NEXT: %[[B1:.+]] = gnn.checkpoint 1 (%[[B]])
// CHECK-NEXT: %[[OUT:.+]] = gnn.checkpoint 0 (%[[B1]])
// CHECK-NEXT: gnn.linear %[[OUT]], %arg1 :
// LABELS-LABEL: @nested
// LABELS-NEXT: gnn.linear %arg0, %arg1 {gnn.blocks = array<i64: 0>}
// LABELS-NEXT: gnn.linear %0, %arg1 {gnn.blocks = array<i64: 0, 1>}
// LABELS-NEXT: gnn.linear %1, %arg1 :
func.func @nested(%x: !t, %w: !w) -> !t {
  gnn.enter_checkpoint
  %a = gnn.linear %x, %w : !t, !w -> !t
  gnn.enter_checkpoint
  %b = gnn.linear %a, %w : !t, !w -> !t
  gnn.leave_checkpoint
  gnn.leave_checkpoint
  %c = gnn.linear %b, %w : !t, !w -> !t
  return %c : !t
}

// CHECK-LABEL: @no_float_leaves
// CHECK-NOT: gnn.checkpoint
// CHECK: return
func.func @no_float_leaves(%g: !gnn.graph<i32>) -> tensor<?xi32> {
  gnn.enter_checkpoint
  %degrees = gnn.degree dst %g : !gnn.graph<i32> -> tensor<?xi32>
  gnn.leave_checkpoint
  return %degrees : tensor<?xi32>
}

// -----
func.func @never_entered() {
  // expected-error @below {{has no gnn.enter_checkpoint before it}}
  gnn.leave_checkpoint
  return
}

// -----
func.func @never_left() {
  gnn.enter_checkpoint
  // expected-error @below {{has no gnn.leave_checkpoint after it}}
  return
}
