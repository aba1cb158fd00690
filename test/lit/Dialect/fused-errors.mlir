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
func.func @c6(%x: tensor<2x4x8xf32>) {
  // expected-error @below {{(C6) has a value that varies along axes which are combined separately}}
  %0 = gnn.aggregate space [2, 4, 8] reads [#gnn.at<row, (d0, d1, d2) -> (d0, d1, d2)>]
      writes [#gnn.at<row, (d0, d1, d2) -> (d0)>] ins(%x) : (tensor<2x4x8xf32>) -> tensor<2xf32> {
  ^bb0(%element: f32):
    %total = gnn.across sum %element axes [2] : f32
    %largest = gnn.across max %total axes [1] : f32
    gnn.yield %largest : f32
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
    // expected-error @below {{(C1) cannot accumulate a mean}}
    %total = gnn.accumulate mean %message : f32
    gnn.yield %total : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @accumulate_c2(%g: !g, %x: tensor<?xf32, ["e"]>) {
  %0 = gnn.aggregate by dst %g : !g space ["e"] reads [#gnn.at<edge, (d0) -> (d0)>]
      writes [#gnn.at<dst, (d0) -> (d0)>] ins(%x) : (tensor<?xf32, ["e"]>) -> tensor<?xf32, ["n"]> {
  ^bb0(%score: f32):
    // expected-error @below {{(C2) only max and min have a winner}}
    %result, %winner = gnn.accumulate sum %score : f32, i32
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @accumulate_c2_index_type(%g: !g, %x: tensor<?xf32, ["e"]>) {
  %0 = gnn.aggregate by dst %g : !g space ["e"] reads [#gnn.at<edge, (d0) -> (d0)>]
      writes [#gnn.at<dst, (d0) -> (d0)>] ins(%x) : (tensor<?xf32, ["e"]>) -> tensor<?xf32, ["n"]> {
  ^bb0(%score: f32):
    // expected-error @below {{(C2) a winner needs a graph with this index type}}
    %result, %winner = gnn.accumulate max %score : f32, i64
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @accumulate_c3(%g: !g, %x: tensor<?xf32, ["e"]>) {
  %0 = gnn.aggregate by dst %g : !g space ["e"] reads [#gnn.at<edge, (d0) -> (d0)>]
      writes [#gnn.at<dst, (d0) -> (d0)>] ins(%x) : (tensor<?xf32, ["e"]>) -> tensor<?xf32, ["n"]> {
  ^bb0(%score: f32):
    %least = gnn.accumulate min %score : f32
    // expected-error @below {{(C3) only a sum is under a peak, which is a maximum}}
    %result = gnn.accumulate sum %score under %least : f32 : f32
    gnn.yield %result : f32
  }
  return
}

// -----
func.func @across_c1(%x: tensor<2x8xf32>) {
  %0 = gnn.aggregate space [2, 8] reads [#gnn.at<row, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<row, (d0, d1) -> (d0)>] ins(%x) : (tensor<2x8xf32>) -> tensor<2xf32> {
  ^bb0(%element: f32):
    // expected-error @below {{(C1) needs increasing static axes, other than the walked one}}
    %result = gnn.across sum %element axes [0] : f32
    gnn.yield %result : f32
  }
  return
}

// -----
func.func @across_c1_too_long(%x: tensor<2x4097xf32>) {
  %0 = gnn.aggregate space [2, 4097] reads [#gnn.at<row, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<row, (d0, d1) -> (d0)>] ins(%x) : (tensor<2x4097xf32>) -> tensor<2xf32> {
  ^bb0(%element: f32):
    // expected-error @below {{(C1) combines 1 to 4096 elements}}
    %result = gnn.across sum %element axes [1] : f32
    gnn.yield %result : f32
  }
  return
}

// -----
func.func @across_c2(%x: tensor<2x8xf32>) {
  %0 = gnn.aggregate space [2, 8] reads [#gnn.at<row, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<row, (d0, d1) -> (d0)>] ins(%x) : (tensor<2x8xf32>) -> tensor<2xf32> {
  ^bb0(%element: f32):
    // expected-error @below {{(C2) cannot take a mean}}
    %result = gnn.across mean %element axes [1] : f32
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @product_c1(%g: !g, %x: tensor<?x8xf32, ["e"]>, %w: tensor<8x8xf32>) {
  %0 = gnn.aggregate by dst %g : !g space ["e", 8, 8]
      reads [#gnn.at<edge, (d0, d1, d2) -> (d0, d2)>, #gnn.at<all, (d0, d1, d2) -> (d1, d2)>]
      writes [#gnn.at<edge, (d0, d1, d2) -> (d0, d1)>]
      ins(%x, %w) : (tensor<?x8xf32, ["e"]>, tensor<8x8xf32>) -> tensor<?x8xf32, ["e"]> {
  ^bb0(%row: f32, %matrix: f32):
    // expected-error @below {{(C1) needs increasing static axes}}
    %result = gnn.product %row, %matrix axis 3
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @product_c2_other_use(%g: !g, %x: tensor<?x8xf32, ["e"]>, %w: tensor<8x8xf32>) {
  %0 = gnn.aggregate by dst %g : !g space ["e", 8, 8]
      reads [#gnn.at<edge, (d0, d1, d2) -> (d0, d2)>, #gnn.at<all, (d0, d1, d2) -> (d1, d2)>]
      writes [#gnn.at<edge, (d0, d1, d2) -> (d0, d1)>]
      ins(%x, %w) : (tensor<?x8xf32, ["e"]>, tensor<8x8xf32>) -> tensor<?x8xf32, ["e"]> {
  ^bb0(%row: f32, %matrix: f32):
    // expected-error @below {{(C2) needs a graph, and a matrix that is read at all for products alone}}
    %result = gnn.product %matrix, %matrix axis 2
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @product_c2_vector(%g: !g, %x: tensor<?x8xf32, ["e"]>, %w: tensor<8xf32>) {
  %0 = gnn.aggregate by dst %g : !g space ["e", 8, 8]
      reads [#gnn.at<edge, (d0, d1, d2) -> (d0, d2)>, #gnn.at<all, (d0, d1, d2) -> (d1)>]
      writes [#gnn.at<edge, (d0, d1, d2) -> (d0, d1)>]
      ins(%x, %w) : (tensor<?x8xf32, ["e"]>, tensor<8xf32>) -> tensor<?x8xf32, ["e"]> {
  ^bb0(%row: f32, %matrix: f32):
    // expected-error @below {{(C2) needs a matrix along two static axes}}
    %result = gnn.product %row, %matrix axis 2
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @c6_beside_a_product(%g: !g, %x: tensor<?x8x8xf32, ["e"]>, %w: tensor<8x8xf32>) {
  // expected-error @below {{(C6) has a value that varies}}
  %0 = gnn.aggregate by dst %g : !g space ["e", 8, 8]
      reads [#gnn.at<edge, (d0, d1, d2) -> (d0, d1, d2)>, #gnn.at<all, (d0, d1, d2) -> (d1, d2)>]
      writes [#gnn.at<edge, (d0, d1, d2) -> (d0, d1)>]
      ins(%x, %w) : (tensor<?x8x8xf32, ["e"]>, tensor<8x8xf32>) -> tensor<?x8xf32, ["e"]> {
  ^bb0(%row: f32, %matrix: f32):
    %result = gnn.product %row, %matrix axis 2
    gnn.yield %result : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @c7_a_total_is_a_sum(%g: !g, %x: tensor<?x8xf32, ["e"]>) {
  // expected-error @below {{(C7) result 0 must be a plain sum with no other use}}
  %0 = gnn.aggregate by dst %g : !g space ["e", 8]
      reads [#gnn.at<edge, (d0, d1) -> (d0, d1)>] writes [#gnn.at<all, (d0, d1) -> (d1)>]
      ins(%x) : (tensor<?x8xf32, ["e"]>) -> tensor<8xf32> {
  ^bb0(%message: f32):
    %largest = gnn.accumulate max %message : f32
    gnn.yield %largest : f32
  }
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @c7_a_total_is_no_nodes_sum(%g: !g, %x: tensor<?x8xf32, ["e"]>) {
  // expected-error @below {{(C7) result 1 must be a plain sum with no other use}}
  %0:2 = gnn.aggregate by dst %g : !g space ["e", 8] reads [#gnn.at<edge, (d0, d1) -> (d0, d1)>]
      writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>, #gnn.at<all, (d0, d1) -> (d1)>]
      ins(%x) : (tensor<?x8xf32, ["e"]>) -> (tensor<?x8xf32, ["n"]>, tensor<8xf32>) {
  ^bb0(%message: f32):
    %sum = gnn.accumulate sum %message : f32
    gnn.yield %sum, %sum : f32, f32
  }
  return
}
