// RUN: gnn-opt %s --gnn-shorten-early | FileCheck %s

!x = tensor<?x8xf32, ["n"]>
!y = tensor<?x4xf32, ["n"]>
!cut = tensor<?x4xf32, ["m"]>

// CHECK-LABEL: @rows_are_cut_before_the_product
// CHECK: %[[X:.*]] = gnn.resize %arg0 axis 0 shortens
// CHECK: gnn.linear %[[X]], {{.*}} -> tensor<?x4xf32, ["m"]>
// CHECK: gnn.map {{.*}}tensor<4xf32>) -> tensor<?x4xf32, ["m"]>
// CHECK-NOT: gnn.resize
func.func @rows_are_cut_before_the_product(%x: !x, %w: tensor<8x4xf32>, %bias: tensor<4xf32>, %like: !cut) -> !cut {
  %p = gnn.linear %x, %w : !x, tensor<8x4xf32> -> !y
  %y = gnn.map %p, %bias : (!y, tensor<4xf32>) -> !y {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  %cut = gnn.resize %y axis 0 shortens : !y -> !cut
  return %cut : !cut
}

// CHECK-LABEL: @what_may_extend_stays
// CHECK: gnn.linear %arg0
// CHECK: gnn.resize
func.func @what_may_extend_stays(%x: !x, %w: tensor<8x4xf32>, %like: !cut) -> !cut {
  %p = gnn.linear %x, %w : !x, tensor<8x4xf32> -> !y
  %cut = gnn.resize %p axis 0 : !y -> !cut
  return %cut : !cut
}

// CHECK-LABEL: @a_product_that_is_needed_whole_stays
// CHECK: gnn.linear %arg0
// CHECK-NOT: gnn.linear
func.func @a_product_that_is_needed_whole_stays(%x: !x, %w: tensor<8x4xf32>, %like: !cut) -> (!y, !cut) {
  %p = gnn.linear %x, %w : !x, tensor<8x4xf32> -> !y
  %cut = gnn.resize %p axis 0 shortens : !y -> !cut
  return %p, %cut : !y, !cut
}
