// RUN: gnn-opt %s --split-input-file --verify-diagnostics

!rows = tensor<?x8xf16, ["n"]>
!weight = tensor<8x8xf16>
func.func @c1(%x: !rows, %w: !weight) {
  // expected-error @below {{(C1)}}
  %0 = gnn.block rows "n" ins(%x, %w) : (!rows, !weight) -> !rows {
  ^bb0(%a: !rows):
    gnn.yield %a : !rows
  }
  return
}

// -----

!rows = tensor<?x8xf16, ["n"]>
func.func @c2(%x: !rows) {
  // expected-error @below {{(C2)}}
  %0 = gnn.block rows "n" ins(%x) : (!rows) -> !rows {
  ^bb0(%a: !rows):
    gnn.yield %a : !rows
  }
  return
}

// -----

!rows = tensor<?x8xf16, ["n"]>
!weight = tensor<8x8xf16>
func.func @c3(%x: !rows, %w: !weight) {
  %0 = gnn.block rows "n" ins(%x, %w) : (!rows, !weight) -> tensor<?x4xf16, ["n"]> {
  ^bb0(%a: !rows, %b: !weight):
    %y = gnn.linear %a, %b : !rows, !weight -> !rows
    // expected-error @below {{(C3)}}
    %half = gnn.slice %y axis 1 from 4 : !rows -> tensor<?x4xf16, ["n"]>
    gnn.yield %half : tensor<?x4xf16, ["n"]>
  }
  return
}

// -----

!rows = tensor<?x8xf16, ["n"]>
!weight = tensor<8x8xf16>
func.func @c4(%x: !rows) {
  %0 = gnn.block rows "n" ins(%x) : (!rows) -> !rows {
  ^bb0(%a: !rows):
    // expected-error @below {{(C4)}}
    %gram = gnn.outer_sum %a, %a : !rows, !rows -> !weight
    %y = gnn.linear %a, %gram : !rows, !weight -> !rows
    gnn.yield %y : !rows
  }
  return
}

// -----

!g = !gnn.graph<i32, ["n", "n", "e"]>
!rows = tensor<?x8xf16, ["e"]>
!weight = tensor<8x8xf16>
func.func @c5(%g: !g, %x: !rows, %w: !weight) {
  %0 = gnn.block rows "e" ins(%g, %x, %w) : (!g, !rows, !weight) -> tensor<?x8xf16, ["n"]> {
  ^bb0(%graph: !g, %a: !rows, %b: !weight):
    %y = gnn.linear %a, %b : !rows, !weight -> !rows
    // expected-error @below {{(C5)}}
    %sum = gnn.reduce sum src %graph, %y : !g, !rows -> tensor<?x8xf16, ["n"]>
    gnn.yield %sum : tensor<?x8xf16, ["n"]>
  }
  return
}

// -----

!heads = tensor<?x4x8xf16, ["n"]>
func.func @grouped_outside_a_block(%x: !heads, %w: tensor<4x8x8xf16>) {
  // expected-error @below {{(C1) needs a static matrix}}
  %y = gnn.linear %x, %w : !heads, tensor<4x8x8xf16> -> !heads
  return
}
