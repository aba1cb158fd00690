// RUN: gnn-opt %s --gnn-move-to-nodes --gnn-reorder-products --gnn-join-products | FileCheck %s
// RUN: gnn-opt %s --gnn-move-to-nodes --gnn-differentiate | FileCheck %s --check-prefix=GRADIENT
// RUN: gnn-opt %s --gnn-to-gpugraph=target=sm_90 | FileCheck %s --check-prefix=STEPS

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!matrix = tensor<8x8xf32>

// The cotangent of a node without edges is a blank. A second kernel mends the library's product.
// CHECK-LABEL: @moved_product
// CHECK: gnn.linear %arg1, %arg2 {gnn.blanks = array<i64: 0, 8>}
// GRADIENT-LABEL: @moved_product_backward
// GRADIENT: gnn.outer_sum %arg1, %{{.+}} {gnn.blanks = array<i64: 0, 8>}
// STEPS-LABEL: func.func @moved_product_backward
// STEPS: gpugraph.matmul
// STEPS: gpugraph.launch {{.+}}_blanks
func.func @moved_product(%g: !g, %x: !nodes, %w: !matrix {gnn.differentiable}) -> !edges {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %y = gnn.linear %rows, %w : !edges, !matrix -> !edges
  return %y : !edges
}

// CHECK-LABEL: @fixed_weight
// CHECK-NOT: gnn.blanks
func.func @fixed_weight(%g: !g, %x: !nodes {gnn.differentiable}, %w: !matrix) -> !edges {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %y = gnn.linear %rows, %w : !edges, !matrix -> !edges
  return %y : !edges
}

// The empty sum of a node without edges is a blank.
// CHECK-LABEL: @product_after_the_sum
// CHECK: %[[TOTAL:.+]] = gnn.reduce sum
// CHECK: gnn.linear %[[TOTAL]], %arg2 {gnn.blanks = array<i64: 8, 0>}
func.func @product_after_the_sum(%g: !g, %e: !edges, %w: !matrix {gnn.differentiable}) -> !nodes {
  %messages = gnn.linear %e, %w : !edges, !matrix -> !edges
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// Only the moved product's columns have blanks, and they come first.
// CHECK-LABEL: @joined_products
// CHECK: %[[BOTH:.+]] = gnn.concat %arg3, %arg2
// CHECK: gnn.linear %arg1, %[[BOTH]] {gnn.blanks = array<i64: 0, 8>}
func.func @joined_products(%g: !g, %x: !nodes, %root: !matrix, %w: !matrix {gnn.differentiable}) -> (!edges, !edges) {
  %own = gnn.linear %x, %root : !nodes, !matrix -> !nodes
  %to = gnn.gather dst %g, %own : !g, !nodes -> !edges
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %from = gnn.linear %rows, %w : !edges, !matrix -> !edges
  return %to, %from : !edges, !edges
}

// CHECK-LABEL: @moved_function
// CHECK: gnn.degree src
// CHECK: %[[MASKED:.+]] = gnn.map %arg1
// CHECK: arith.select
// CHECK: gnn.map %[[MASKED]]
// CHECK: math.tanh
// CHECK: gnn.gather src
func.func @moved_function(%g: !g, %x: !nodes {gnn.differentiable}) -> !edges {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %y = gnn.map %rows : (!edges) -> !edges {
  ^bb0(%a: f32):
    %result = math.tanh %a : f32
    gnn.yield %result : f32
  }
  return %y : !edges
}

// The mask that follows such a product passes its cotangent on as it is.
// GRADIENT-LABEL: @restored_blanks_backward
// GRADIENT-NOT: gnn.map
// GRADIENT: return
func.func @restored_blanks(%x: !nodes {gnn.differentiable}, %reached: tensor<?x1xi1, ["n"]>) -> !nodes {
  %y = gnn.map %x, %reached {gnn.blanks = array<i64: 8, 0>} : (!nodes, tensor<?x1xi1, ["n"]>) -> !nodes {
  ^bb0(%a: f32, %isReached: i1):
    %zero = arith.constant 0.0 : f32
    %result = arith.select %isReached, %a, %zero : f32
    gnn.yield %result : f32
  }
  return %y : !nodes
}

// Columns without a cotangent take no part in either gradient.
// GRADIENT-LABEL: @unused_columns_backward
// GRADIENT: gnn.linear {{.+}} tensor<8x3xf32> -> tensor<?x8xf32, ["n"]>
// GRADIENT: gnn.outer_sum {{.+}} -> tensor<8x3xf32>
func.func @unused_columns(%x: !nodes {gnn.differentiable}, %w: !matrix {gnn.differentiable}) -> tensor<?x3xf32, ["n"]> {
  %all = gnn.linear %x, %w : !nodes, !matrix -> !nodes
  %y = gnn.slice %all axis 1 from 2 : !nodes -> tensor<?x3xf32, ["n"]>
  return %y : tensor<?x3xf32, ["n"]>
}
