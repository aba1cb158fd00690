// RUN: gnn-opt %s --gnn-mark-activity | FileCheck %s

!g = !gnn.graph<i32>
!t = tensor<?x4xf32>
!w = tensor<4x4xf32>
!v = tensor<4xf32>

// The gradient of x reads the graph and the weight, but not x.
// CHECK-LABEL: @affine
// CHECK-SAME: %arg0: !gnn.graph<i32> {gnn.shapes_gradient}
// CHECK-SAME: %arg1: tensor<?x4xf32> {gnn.differentiable, gnn.reaches_results}
// CHECK-SAME: %arg2: tensor<4x4xf32> {gnn.reaches_results, gnn.shapes_gradient}
// CHECK-SAME: -> (tensor<?x4xf32> {gnn.varies}, tensor<4x4xf32>)
func.func @affine(%g: !g, %x: !t {gnn.differentiable}, %w: !w) -> (!t, !w) {
  %h = gnn.linear %x, %w : !t, !w -> !t
  %m = gnn.gather src %g, %h : !g, !t -> !t
  %shifted = gnn.map %m : (!t) -> !t {
  ^bb0(%a: f32):
    %one = arith.constant 1.0 : f32
    %sum = arith.addf %a, %one : f32
    gnn.yield %sum : f32
  }
  %y = gnn.reduce mean dst %g, %shifted : !g, !t -> !t
  return %y, %w : !t, !w
}

// CHECK-LABEL: @square
// CHECK-SAME: {gnn.differentiable, gnn.reaches_results, gnn.shapes_gradient}
func.func @square(%x: !v {gnn.differentiable}) -> !v {
  %y = gnn.map %x : (!v) -> !v {
  ^bb0(%a: f32):
    %product = arith.mulf %a, %a : f32
    gnn.yield %product : f32
  }
  return %y : !v
}

// CHECK-LABEL: @stopped
// CHECK-SAME: (%arg0: tensor<4xf32> {gnn.differentiable}) -> tensor<4xf32> {
func.func @stopped(%x: !v {gnn.differentiable}) -> !v {
  %y = gnn.stop_gradient %x : !v -> !v
  return %y : !v
}

// The second carry varies only after a round, and the third never does.
// CHECK-LABEL: @carries
// CHECK-SAME: -> (tensor<4xf32> {gnn.varies}, tensor<4xf32>)
func.func @carries(%x: !v {gnn.differentiable}, %y: !v, %z: !v) -> (!v, !v) {
  %last:3 = gnn.scan length 3 carries(%x, %y, %z) slices() invariants() : (!v, !v, !v) -> (!v, !v, !v) {
  ^bb0(%a: !v, %b: !v, %c: !v):
    gnn.yield %c, %a, %c : !v, !v, !v
  }
  return %last#1, %last#2 : !v, !v
}
