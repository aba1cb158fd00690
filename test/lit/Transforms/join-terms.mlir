// RUN: gnn-opt %s --gnn-name-sizes --gnn-join-terms | FileCheck %s

!rows = tensor<?x8xf32, ["n"]>
!layer = tensor<1x?x8xf32, ["n"]>
!weight = tensor<8x8xf32>

// CHECK-LABEL: @products_of_one_input_share_a_weight
// CHECK-SAME: (%[[X:[^:]+]]:
// CHECK-NOT: gnn.concat
// CHECK-COUNT-2: gnn.map {{.*}} -> tensor<8x8xf32>
// CHECK: %[[PRODUCT:.+]] = gnn.linear %[[X]]
// CHECK-NEXT: return %[[PRODUCT]]
func.func @products_of_one_input_share_a_weight(%x: !rows, %u: !weight, %v: !weight, %w: !weight) -> !rows {
  %xu = gnn.linear %x, %u : !rows, !weight -> !rows
  %xv = gnn.linear %x, %v : !rows, !weight -> !rows
  %xw = gnn.linear %x, %w : !rows, !weight -> !rows
  %first = gnn.broadcast %xu axes [1, 2] : !rows -> !layer
  %second = gnn.broadcast %xv axes [1, 2] : !rows -> !layer
  %third = gnn.broadcast %xw axes [1, 2] : !rows -> !layer
  %stack = gnn.concat %first, %second, %third axis 0 : (!layer, !layer, !layer) -> tensor<3x?x8xf32, ["n"]>
  %sum = gnn.collapse sum %stack axes [0] : tensor<3x?x8xf32, ["n"]> -> !rows
  return %sum : !rows
}

// Joining three arguments would copy more than the two running sums.
// CHECK-LABEL: @stored_rows_stay_apart
// CHECK-COUNT-3: gnn.linear
func.func @stored_rows_stay_apart(%x: !rows, %y: !rows, %z: !rows, %w: !weight) -> !rows {
  %xw = gnn.linear %x, %w : !rows, !weight -> !rows
  %yw = gnn.linear %y, %w : !rows, !weight -> !rows
  %zw = gnn.linear %z, %w : !rows, !weight -> !rows
  %two = gnn.map %xw, %yw : (!rows, !rows) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  %three = gnn.map %two, %zw : (!rows, !rows) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  return %three : !rows
}

!graph = !gnn.graph<i32, ["n", "n", "e"]>
!edges = tensor<?x8xf32, ["e"]>

// CHECK-LABEL: @sums_of_messages_are_joined
// CHECK: %[[ROWS:.+]] = gnn.concat {{.*}} -> tensor<?x24xf32
// CHECK: gnn.linear %[[ROWS]]
// CHECK-NOT: gnn.linear
func.func @sums_of_messages_are_joined(%g: !graph, %x: !rows, %messages: !edges, %w: !weight) -> !rows {
  %in = gnn.reduce sum dst %g, %messages : !graph, !edges -> !rows
  %out = gnn.reduce sum src %g, %messages : !graph, !edges -> !rows
  %xw = gnn.linear %x, %w : !rows, !weight -> !rows
  %inw = gnn.linear %in, %w : !rows, !weight -> !rows
  %outw = gnn.linear %out, %w : !rows, !weight -> !rows
  %two = gnn.map %xw, %inw : (!rows, !rows) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  %three = gnn.map %two, %outw : (!rows, !rows) -> !rows {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  return %three : !rows
}
