// RUN: gnn-opt %s --gnn-pin-ties | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>

// Marks stop at the first value that is stored.
// CHECK-LABEL: @shared_gradient
// CHECK: gnn.linear %{{[^{]+}} :
// CHECK: gnn.linear {{.+}} {gnn.stored =
// CHECK: gnn.gather src {{.+}} {gnn.exact}
// CHECK: gnn.map {{.+}} {gnn.exact}
// CHECK: gnn.reduce max sharing dst {{.+}} {gnn.exact}
func.func @shared_gradient(%g: !g, %x: !nodes {gnn.differentiable}, %w: tensor<8x8xf32>) -> !nodes {
  %hidden = gnn.linear %x, %w : !nodes, tensor<8x8xf32> -> !nodes
  %projected = gnn.linear %hidden, %w : !nodes, tensor<8x8xf32> -> !nodes
  %rows = gnn.gather src %g, %projected : !g, !nodes -> !edges
  %messages = gnn.map %rows : (!edges) -> !edges {
  ^bb0(%a: f32):
    %square = arith.mulf %a, %a : f32
    gnn.yield %square : f32
  }
  %y = gnn.reduce max sharing dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @narrow_candidates_are_stored
// CHECK: gnn.map {{.+}} {gnn.stored =
func.func @narrow_candidates_are_stored(%x: tensor<8xf16> {gnn.differentiable}) -> tensor<f16> {
  %squares = gnn.map %x : (tensor<8xf16>) -> tensor<8xf16> {
  ^bb0(%a: f32):
    %square = arith.mulf %a, %a : f32
    gnn.yield %square : f32
  }
  %y = gnn.collapse min %squares axes [0] : tensor<8xf16> -> tensor<f16>
  return %y : tensor<f16>
}

// CHECK-LABEL: @the_program_compares
// CHECK: gnn.collapse sum {{.+}} {gnn.stored =
// CHECK: gnn.collapse max {{.+}} {gnn.exact}
func.func @the_program_compares(%x: tensor<8x8xf32>) -> tensor<8xi1> {
  %totals = gnn.collapse sum %x axes [1] : tensor<8x8xf32> -> tensor<8xf32>
  %largest = gnn.collapse max %totals axes [0] : tensor<8xf32> -> tensor<f32>
  %wins = gnn.map %totals, %largest : (tensor<8xf32>, tensor<f32>) -> tensor<8xi1> {
  ^bb0(%a: f32, %b: f32):
    %equal = arith.cmpf oeq, %a, %b : f32
    gnn.yield %equal : i1
  }
  return %wins : tensor<8xi1>
}

// CHECK-LABEL: @a_single_winner_is_known_by_its_id
// CHECK-NOT: {{gnn.exact|gnn.stored}}
func.func @a_single_winner_is_known_by_its_id(%g: !g, %x: !nodes {gnn.differentiable}) -> !nodes {
  %messages = gnn.gather src %g, %x : !g, !nodes -> !edges
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @without_a_gradient_nothing_is_shared
// CHECK-NOT: {{gnn.exact|gnn.stored}}
func.func @without_a_gradient_nothing_is_shared(%g: !g, %x: !nodes) -> !nodes {
  %messages = gnn.gather src %g, %x : !g, !nodes -> !edges
  %y = gnn.reduce max sharing dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}
