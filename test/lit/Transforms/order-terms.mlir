// RUN: gnn-opt %s --gnn-order-terms | FileCheck %s

!rotations = tensor<?x9x1x9xf32, ["n"]>
!vectors = tensor<?x9x32xf32, ["n"]>
!turned = tensor<?x1x32x9xf32, ["n"]>
!terms = tensor<?x9x32x9xf32, ["n"]>

// CHECK-LABEL: @columns_go_last
// CHECK: gnn.broadcast %arg1 axes [0, 2, 3]
// CHECK: -> tensor<?x9x9x32xf32, ["n"]>
// CHECK: gnn.collapse sum %{{.+}} axes [2]
func.func @columns_go_last(%r: !rotations, %v: !vectors) -> !vectors {
  %turned = gnn.broadcast %v axes [0, 3, 2] : !vectors -> !turned
  %terms = gnn.map %r, %turned : (!rotations, !turned) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %y = gnn.collapse sum %terms axes [3] : !terms -> !vectors
  return %y : !vectors
}

// CHECK-LABEL: @contiguous_terms_stay_last
// CHECK: gnn.collapse sum %{{.+}} axes [3]
func.func @contiguous_terms_stay_last(%r: !rotations, %v: !turned) -> !vectors {
  %terms = gnn.map %r, %v : (!rotations, !turned) -> !terms {
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    gnn.yield %p : f32
  }
  %y = gnn.collapse sum %terms axes [3] : !terms -> !vectors
  return %y : !vectors
}
