// RUN: gnn-opt %s --gnn-differentiate | FileCheck %s

!g = !gnn.graph<i32, ["n", "m", "e"]>
!sources = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!nodes = tensor<?x8xf32, ["m"]>

// CHECK-LABEL: @max_saves_winners_forward
// CHECK: %[[Y:.+]], %[[WINNERS:.+]] = gnn.reduce max dst
// CHECK: return %[[Y]], %[[WINNERS]]
// CHECK-LABEL: @max_saves_winners_backward
// CHECK-NOT: gnn.gather src
// CHECK: gnn.iota
// CHECK: arith.cmpi eq
// CHECK: gnn.reduce sum src
func.func @max_saves_winners(%g: !g, %x: !sources {gnn.differentiable}) -> !nodes {
  %messages = gnn.gather src %g, %x : !g, !sources -> !edges
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @messages_are_recomputed_forward
// CHECK: return %{{[^,]+}} :
// CHECK-LABEL: @messages_are_recomputed_backward
// CHECK: gnn.gather src
// CHECK-NOT: gnn.reduce
// CHECK: %[[DW:.+]] = gnn.collapse sum %{{.+}} axes [1]
// CHECK-NOT: gnn.reduce
// CHECK: return
func.func @messages_are_recomputed(%g: !g, %x: !sources, %w: tensor<?x1xf32, ["e"]> {gnn.differentiable}) -> !nodes {
  %rows = gnn.gather src %g, %x : !g, !sources -> !edges
  %messages = gnn.map %rows, %w : (!edges, tensor<?x1xf32, ["e"]>) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @product_backward
// CHECK: gnn.linear %{{.+}}, %{{.+}} transposed
// CHECK: gnn.outer_sum
func.func @product(%x: !nodes {gnn.differentiable}, %w: tensor<8x8xf32> {gnn.differentiable}) -> !nodes {
  %y = gnn.linear %x, %w : !nodes, tensor<8x8xf32> -> !nodes
  return %y : !nodes
}

!matrix = tensor<8x8xf32>
// CHECK-NOT: @an_unwanted_gradient_is_left_out_forward
// CHECK-LABEL: @an_unwanted_gradient_is_left_out_backward
// CHECK: %[[DX:.+]] = gnn.linear %{{.+}} transposed
// CHECK: return %[[DX]] :
func.func @an_unwanted_gradient_is_left_out(%x: !nodes {gnn.differentiable},
    %w: !matrix {gnn.differentiable, gnn.no_gradient}) -> !nodes {
  %y = gnn.linear %x, %w : !nodes, !matrix -> !nodes
  return %y : !nodes
}

!distances = tensor<?x1xf32, ["e"]>
!filters = tensor<?x64xf32, ["e"]>
// The slopes of the waves meet the matrix as the waves did, and one sum over the channels is left.
// CHECK-LABEL: @functions_of_a_scalar_go_forward_backward
// CHECK: math.cos
// CHECK: gnn.linear %{{[a-z0-9]+}}, %{{[a-z0-9]+}} : tensor<?x8xf32, ["e"]>, tensor<8x64xf32>
// CHECK-NOT: gnn.linear
// CHECK: gnn.collapse sum %{{.+}} axes [1] : tensor<?x64xf32, ["e"]>
// CHECK-NOT: gnn.collapse
// CHECK: return
func.func @functions_of_a_scalar_go_forward(%g: !g, %d: !distances {gnn.differentiable},
    %frequencies: tensor<8xf32>, %w: tensor<8x64xf32>) -> !filters {
  %waves = gnn.map %d, %frequencies : (!distances, tensor<8xf32>) -> !edges {
  ^bb0(%distance: f32, %frequency: f32):
    %angle = arith.mulf %distance, %frequency : f32
    %wave = math.sin %angle : f32
    gnn.yield %wave : f32
  }
  %filters = gnn.linear %waves, %w : !edges, tensor<8x64xf32> -> !filters
  return %filters : !filters
}
