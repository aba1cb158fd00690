// RUN: gnn-opt %s --split-input-file --verify-diagnostics

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @c1(%g: !g, %x: !nodes) {
  // expected-error @below {{(C1) the first axis must be named as the graph's edge count}}
  %0 = gnn.aggregate by dst %g : !g space ["n", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    %total = gnn.accumulate sum %message : f32
    gnn.yield %total : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @c2_out_of_bounds(%g: !g, %x: !nodes) {
  // expected-error @below {{(C2) cannot read}}
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1 + 1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    %total = gnn.accumulate sum %message : f32
    gnn.yield %total : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @c2_nodes_read_by_edge(%g: !g, %x: !nodes) {
  // expected-error @below {{(C2) cannot read}}
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<edge, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    %total = gnn.accumulate sum %message : f32
    gnn.yield %total : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @c2_scatter(%g: !g, %x: !nodes) {
  // expected-error @below {{(C2) cannot write}}
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<src, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    %total = gnn.accumulate sum %message : f32
    gnn.yield %total : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @c4(%g: !g, %x: !nodes) {
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    %total = gnn.accumulate sum %message : f32
    // expected-error @below {{(C4) needs an accumulated value during the walk}}
    %share = arith.divf %message, %total : f32
    %again = gnn.accumulate sum %share : f32
    gnn.yield %again : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @c5(%g: !g, %x: !nodes) {
  // expected-error @below {{(C5) result 0 lacks an axis along which it varies}}
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    gnn.yield %message : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @accumulate_c1(%g: !g, %x: !nodes) {
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    // expected-error @below {{(C1) cannot accumulate a mean here}}
    %total = gnn.accumulate mean %message : f32
    gnn.yield %total : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
func.func @sum_across_c1(%g: !g, %x: !nodes) {
  %0 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<src, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>] ins(%x) : (!nodes) -> !nodes {
  ^bb0(%message: f32):
    // expected-error @below {{(C1) cannot sum the walked axis}}
    %total = gnn.sum_across 2, %message : f32
    gnn.yield %total : f32
  }
  return
}
