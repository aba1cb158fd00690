// RUN: gnn-opt %s --gnn-move-to-nodes | FileCheck %s
// RUN: gnn-opt %s --gnn-move-to-nodes="fast-float64 tensor-cores" | FileCheck %s --check-prefix=WIDE

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!matrix = tensor<8x8xf32>

// Each part gets its own rows of the weight, and only the edges' own data is multiplied on edges.
// CHECK-LABEL: @product_splits_over_a_concat
// CHECK-NOT: gnn.concat
// CHECK: %[[SRC_WEIGHT:.+]] = gnn.slice %arg3 axis 0 from 0
// CHECK: %[[AT_SRC:.+]] = gnn.linear %arg1, %[[SRC_WEIGHT]]
// CHECK: gnn.gather src %{{.+}}, %[[AT_SRC]]
// CHECK: %[[DST_WEIGHT:.+]] = gnn.slice %arg3 axis 0 from 8
// CHECK: %[[AT_DST:.+]] = gnn.linear %arg1, %[[DST_WEIGHT]]
// CHECK: gnn.gather dst %{{.+}}, %[[AT_DST]]
// CHECK: %[[EDGE_WEIGHT:.+]] = gnn.slice %arg3 axis 0 from 16
// CHECK: gnn.linear %arg2, %[[EDGE_WEIGHT]]
func.func @product_splits_over_a_concat(%g: !g, %x: !nodes, %e: !edges, %w: tensor<24x8xf32>) -> !edges {
  %from = gnn.gather src %g, %x : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %x : !g, !nodes -> !edges
  %joined = gnn.concat %from, %to, %e axis 1 : (!edges, !edges, !edges) -> tensor<?x24xf32, ["e"]>
  %y = gnn.linear %joined, %w : tensor<?x24xf32, ["e"]>, tensor<24x8xf32> -> !edges
  return %y : !edges
}

// Rounding each end's product would lose the digits of a small difference.
// CHECK-LABEL: @difference_splits_only_in_float64
// CHECK: %[[DIFFERENCE:.+]] = gnn.map
// CHECK: gnn.linear %[[DIFFERENCE]], %arg2
// WIDE-LABEL: @difference_splits_only_in_float64
// WIDE-COUNT-2: gnn.linear {{.+}} -> tensor<?x8xf64, ["n"]>
// WIDE-NOT: gnn.linear
// WIDE: arith.addf {{.+}} : f64
// WIDE: arith.truncf
func.func @difference_splits_only_in_float64(%g: !g, %x: !nodes, %w: !matrix) -> !edges {
  %from = gnn.gather src %g, %x : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %x : !g, !nodes -> !edges
  %difference = gnn.map %from, %to : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %result = arith.subf %a, %b : f32
    gnn.yield %result : f32
  }
  %y = gnn.linear %difference, %w : !edges, !matrix -> !edges
  return %y : !edges
}

// WIDE-LABEL: @tensor_cores_multiply_the_difference
// WIDE-NOT: f64
// WIDE: gnn.linear %arg1
// WIDE: %[[HALF:.+]] = gnn.slice %arg2 axis 0 from 8
// WIDE: gnn.linear %{{.+}}, %[[HALF]] : tensor<?x8xf32, ["e"]>
func.func @tensor_cores_multiply_the_difference(%g: !g, %x: !nodes, %w: tensor<16x8xf32>) -> !edges attributes {gnn.tf32} {
  %from = gnn.gather src %g, %x : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %x : !g, !nodes -> !edges
  %difference = gnn.map %from, %to : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %result = arith.subf %a, %b : f32
    gnn.yield %result : f32
  }
  %joined = gnn.concat %to, %difference axis 1 : (!edges, !edges) -> tensor<?x16xf32, ["e"]>
  %y = gnn.linear %joined, %w : tensor<?x16xf32, ["e"]>, tensor<16x8xf32> -> !edges
  return %y : !edges
}

// It will follow the sum, which is cheaper still.
// WIDE-LABEL: @summed_difference_stays
// WIDE: gnn.linear {{.+}} -> tensor<?x8xf32, ["e"]>
func.func @summed_difference_stays(%g: !g, %x: !nodes, %w: !matrix) -> !nodes {
  %from = gnn.gather src %g, %x : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %x : !g, !nodes -> !edges
  %difference = gnn.map %from, %to : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %result = arith.subf %a, %b : f32
    gnn.yield %result : f32
  }
  %messages = gnn.linear %difference, %w : !edges, !matrix -> !edges
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// WIDE-LABEL: @differences_of_coordinates_stay
// WIDE: %[[OFFSETS:.+]] = gnn.map
// WIDE: gnn.linear %[[OFFSETS]]
!points = tensor<?x3xf32, ["n"]>
!offsets = tensor<?x3xf32, ["e"]>
func.func @differences_of_coordinates_stay(%g: !g, %x: !points, %w: tensor<3x8xf32>) -> !edges {
  %from = gnn.gather src %g, %x : !g, !points -> !offsets
  %to = gnn.gather dst %g, %x : !g, !points -> !offsets
  %offsets = gnn.map %from, %to : (!offsets, !offsets) -> !offsets {
  ^bb0(%a: f32, %b: f32):
    %result = arith.subf %a, %b : f32
    gnn.yield %result : f32
  }
  %y = gnn.linear %offsets, %w : !offsets, tensor<3x8xf32> -> !edges
  return %y : !edges
}

// CHECK-LABEL: @products_of_both_ends_stay
// CHECK: %[[BOTH:.+]] = gnn.map
// CHECK: gnn.linear %[[BOTH]]
func.func @products_of_both_ends_stay(%g: !g, %x: !nodes, %w: !matrix) -> !edges {
  %from = gnn.gather src %g, %x : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %x : !g, !nodes -> !edges
  %both = gnn.map %from, %to : (!edges, !edges) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %result = arith.mulf %a, %b : f32
    gnn.yield %result : f32
  }
  %y = gnn.linear %both, %w : !edges, !matrix -> !edges
  return %y : !edges
}

// CHECK-LABEL: @less_is_gathered
// CHECK: %[[TOTAL:.+]] = gnn.collapse sum %arg1
// CHECK: gnn.gather src %{{.+}}, %[[TOTAL]]
func.func @less_is_gathered(%g: !g, %x: !nodes) -> tensor<?xf32, ["e"]> {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %total = gnn.collapse sum %rows axes [1] : !edges -> tensor<?xf32, ["e"]>
  return %total : tensor<?xf32, ["e"]>
}

// CHECK-LABEL: @only_costly_functions_move
// CHECK: %[[ROWS:.+]] = gnn.gather src
// CHECK: gnn.map %arg1
// CHECK: math.log
// CHECK: gnn.map %[[ROWS]]
// CHECK: arith.negf
func.func @only_costly_functions_move(%g: !g, %x: !nodes) -> (!edges, !edges) {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %costly = gnn.map %rows : (!edges) -> !edges {
  ^bb0(%a: f32):
    %result = math.log %a : f32
    gnn.yield %result : f32
  }
  %cheap = gnn.map %rows : (!edges) -> !edges {
  ^bb0(%a: f32):
    %result = arith.negf %a : f32
    gnn.yield %result : f32
  }
  return %costly, %cheap : !edges, !edges
}

// CHECK-LABEL: @poles_wait_for_the_gradient
// CHECK: %[[ROWS:.+]] = gnn.gather src
// CHECK: gnn.map %[[ROWS]]
func.func @poles_wait_for_the_gradient(%g: !g, %x: !nodes {gnn.differentiable}) -> !edges {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %y = gnn.map %rows : (!edges) -> !edges {
  ^bb0(%a: f32):
    %result = math.log %a : f32
    gnn.yield %result : f32
  }
  return %y : !edges
}

// CHECK-LABEL: @lookups_stay
// CHECK: %[[ROWS:.+]] = gnn.gather src
// CHECK: gnn.linear %[[ROWS]]
!ids = !gnn.graph<i64, lookup, ["n", 1, "e"]>
func.func @lookups_stay(%ids: !ids, %table: !nodes, %w: !matrix) -> !edges {
  %rows = gnn.gather src %ids, %table : !ids, !nodes -> !edges
  %y = gnn.linear %rows, %w : !edges, !matrix -> !edges
  return %y : !edges
}

// CHECK-LABEL: @concat_moves_past_a_reduction
// CHECK: %[[LEFT:.+]] = gnn.reduce max dst %{{.+}}, %arg1
// CHECK: %[[RIGHT:.+]] = gnn.reduce max dst %{{.+}}, %arg2
// CHECK: gnn.concat %[[LEFT]], %[[RIGHT]]
func.func @concat_moves_past_a_reduction(%g: !g, %left: !edges, %right: !edges) -> tensor<?x16xf32, ["n"]> {
  %joined = gnn.concat %left, %right axis 1 : (!edges, !edges) -> tensor<?x16xf32, ["e"]>
  %y = gnn.reduce max dst %g, %joined : !g, tensor<?x16xf32, ["e"]> -> tensor<?x16xf32, ["n"]>
  return %y : tensor<?x16xf32, ["n"]>
}

// CHECK-LABEL: @a_product_with_a_table_stays
// CHECK: %[[ROWS:.+]] = gnn.gather src
// CHECK: gnn.linear %[[ROWS]]
func.func @a_product_with_a_table_stays(
    %graph: !gnn.graph<i32, ["n", "n", "e"]>, %x: tensor<?x8x2xf32, ["n"]>,
    %table: tensor<2x3xf32> {gnn.contents = dense<[[1.0, 0.0, 0.0], [0.0, 2.0, 3.0]]> : tensor<2x3xf32>})
    -> tensor<?x8x3xf32, ["e"]> {
  %rows = gnn.gather src %graph, %x axis 0 : !gnn.graph<i32, ["n", "n", "e"]>, tensor<?x8x2xf32, ["n"]> -> tensor<?x8x2xf32, ["e"]>
  %coupled = gnn.linear %rows, %table : tensor<?x8x2xf32, ["e"]>, tensor<2x3xf32> -> tensor<?x8x3xf32, ["e"]>
  return %coupled : tensor<?x8x3xf32, ["e"]>
}
