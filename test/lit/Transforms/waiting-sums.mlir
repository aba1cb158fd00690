// RUN: gnn-opt %s --gnn-differentiate | FileCheck %s

!rows = tensor<?x8xf32, ["n"]>
!total = tensor<8xf32>

// The gradient of `%shift` is a sum of terms that wait for the gradient of `%scale`. Its terms are
// summed apart, and forward takes the one that has no cotangent.
// CHECK-LABEL: @standardize_forward
// CHECK: return
// CHECK-SAME: tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
// CHECK-LABEL: @standardize_backward
// CHECK-COUNT-2: gnn.collapse sum {{.*}}["n"]
// CHECK-NOT: gnn.collapse sum {{.*}}["n"]
// CHECK: gnn.reshape
func.func @standardize(%x: !rows {gnn.differentiable}) -> !rows {
  %shift = gnn.collapse sum %x axes [0] : !rows -> !total
  %centred = gnn.map %x, %shift : (!rows, !total) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %difference = arith.subf %a, %b : f32
    gnn.yield %difference : f32
  }
  %squares = gnn.map %centred, %centred : (!rows, !rows) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %square = arith.mulf %a, %b : f32
    gnn.yield %square : f32
  }
  %scale = gnn.collapse sum %squares axes [0] : !rows -> !total
  %y = gnn.map %centred, %scale : (!rows, !total) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %scaled = arith.mulf %a, %b : f32
    gnn.yield %scaled : f32
  }
  return %y : !rows
}
