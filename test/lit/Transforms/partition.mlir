// RUN: gnn-opt %s --gnn-partition | FileCheck %s
// RUN: gnn-opt %s --gnn-partition --gnn-cut-at-exchanges | FileCheck %s --check-prefix=CUT

!g = !gnn.graph<i32, ["n", "m", "e"]>
!sources = tensor<?x4xf32, ["n"]>
!nodes = tensor<?x4xf32, ["m"]>
!edges = tensor<?x4xf32, ["e"]>
!w = tensor<4x4xf32>

// CHECK-LABEL: @hop(%arg0: !gnn.graph<i32, ["part0.wide", "n", "e"]>
// CHECK-NEXT: %[[H:.+]] = gnn.linear
// CHECK-NEXT: %[[WIDE:.+]] = gnn.exchange extend %[[H]] : tensor<?x4xf32, ["n"]> -> tensor<?x4xf32, ["part0.wide"]>
// CHECK-NEXT: gnn.gather src %arg0, %[[WIDE]]
// CHECK-NEXT: gnn.reduce sum dst {{.+}} -> tensor<?x4xf32, ["n"]>
// CHECK-NEXT: %[[SHARE:.+]] = gnn.outer_sum
// CHECK-NEXT: %[[TOTAL:.+]] = gnn.exchange sum %[[SHARE]]
// CHECK-NEXT: gnn.linear %{{.+}}, %[[TOTAL]]

// The second stage passes its sum on nodes to the third, which does not walk again.
// CUT-LABEL: func.func @hop(
// CUT-NEXT: %[[H:.+]] = call @hop_stage0(%arg0, %arg1, %arg2)
// CUT-NEXT: %[[WIDE:.+]] = gnn.exchange extend %[[H]]
// CUT-NEXT: %[[Y:.+]]:2 = call @hop_stage1(%arg0, %arg1, %arg2, %[[WIDE]])
// CUT-NEXT: %[[TOTAL:.+]] = gnn.exchange sum %[[Y]]#0
// CUT-NEXT: %[[Z:.+]] = call @hop_stage2(%arg0, %arg1, %arg2, %[[Y]]#1, %[[TOTAL]])
// CUT-NEXT: return %[[Z]]
// CUT: func.func @hop_stage2(
// CUT-NEXT: gnn.linear %arg3, %arg4
// CUT-NEXT: return
func.func @hop(%g: !g {gnn.far_end = "src"}, %x: !sources, %w: !w) -> !nodes {
  %h = gnn.linear %x, %w : !sources, !w -> !sources
  %m = gnn.gather src %g, %h : !g, !sources -> !edges
  %y = gnn.reduce sum dst %g, %m : !g, !edges -> !nodes
  %moments = gnn.outer_sum %y, %y : !nodes, !nodes -> !w
  %z = gnn.linear %y, %moments : !nodes, !w -> !nodes
  return %z : !nodes
}

// CHECK-LABEL: @out_degrees_and_numbers(
// CHECK-SAME: %arg1: tensor<?xi64, ["e"]> {gnn.ids_of = 0 : i64, gnn.name = "ids1", gnn.of_edges}
// CHECK-NEXT: %[[OWN:.+]] = gnn.degree src {{.+}} -> tensor<?xi32, ["part0.wide"]>
// CHECK-NEXT: %[[ALL:.+]] = gnn.exchange fold %[[OWN]]
// CHECK-NEXT: return %[[ALL]], %arg1
func.func @out_degrees_and_numbers(%g: !g {gnn.far_end = "src"}) -> (tensor<?xi32, ["n"]>, tensor<?xi64, ["e"]>) {
  %degrees = gnn.degree src %g : !g -> tensor<?xi32, ["n"]>
  %ids = gnn.iota : tensor<?xi64, ["e"]>
  return %degrees, %ids : tensor<?xi32, ["n"]>, tensor<?xi64, ["e"]>
}

// CHECK-LABEL: @shares_keep_their_compute_type(
// CHECK-NEXT: %[[SHARE:.+]] = gnn.collapse sum %arg1 axes [0] : {{.+}} -> tensor<f32>
// CHECK-NEXT: gnn.exchange sum %[[SHARE]]
func.func @shares_keep_their_compute_type(%g: !g {gnn.far_end = "src"}, %x: tensor<?xf16, ["e"]>) -> tensor<f16> {
  %total = gnn.collapse sum %x axes [0] : tensor<?xf16, ["e"]> -> tensor<f16>
  return %total : tensor<f16>
}

// A maximum takes one round, and a sum along a row none.
// CUT-LABEL: func.func @extreme(
// CUT-NEXT: call @extreme_stage0
// CUT-NEXT: gnn.exchange stack {{.+}} -> tensor<?xf64, ["part.ranks"]>
// CUT-NEXT: gnn.exchange stack {{.+}} -> tensor<?xf32, ["part.ranks"]>
// CUT-NEXT: call @extreme_stage1
// CUT-NEXT: return
func.func @extreme(%g: !g {gnn.far_end = "src"}, %x: !nodes) -> tensor<f32> {
  %rows = gnn.collapse sum %x axes [1] : !nodes -> tensor<?xf32, ["m"]>
  %most = gnn.collapse max %rows axes [0] : tensor<?xf32, ["m"]> -> tensor<f32>
  return %most : tensor<f32>
}
