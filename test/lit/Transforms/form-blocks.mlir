// RUN: gnn-opt %s --gnn-form-blocks | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x64xbf16, ["n"]>
!edges = tensor<?x64xbf16, ["e"]>
!weight = tensor<64x64xbf16>

// CHECK-LABEL: @a_chain_and_its_reduction_store_no_edges
// CHECK: %[[Y:.+]] = gnn.block rows "e"
// CHECK: gnn.gather src
// CHECK: gnn.linear
// CHECK: math.tanh
// CHECK: %[[LAST:.+]] = gnn.linear
// CHECK: %[[MAX:.+]] = gnn.reduce max dst %{{.+}}, %[[LAST]]
// CHECK: gnn.yield %[[MAX]] :
// CHECK: return %[[Y]]
func.func @a_chain_and_its_reduction_store_no_edges(%g: !g, %x: !nodes, %v: !weight, %w: !weight) -> !nodes {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %hidden = gnn.linear %rows, %v : !edges, !weight -> !edges
  %active = gnn.map %hidden : (!edges) -> !edges {
  ^bb0(%a: f32):
    %t = math.tanh %a : f32
    gnn.yield %t : f32
  }
  %messages = gnn.linear %active, %w : !edges, !weight -> !edges
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @a_layers_gradients_read_the_cotangent_once
// CHECK: :3 = gnn.block rows "n"
// CHECK-DAG: gnn.outer_sum
// CHECK-DAG: gnn.collapse sum
// CHECK-DAG: gnn.linear
// CHECK: gnn.yield
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @a_layers_gradients_read_the_cotangent_once(%x: !nodes, %dy: !nodes, %w: !weight)
    -> (!nodes, !weight, tensor<64xbf16>) {
  %dx = gnn.linear %dy, %w transposed : !nodes, !weight -> !nodes
  %dw = gnn.outer_sum %x, %dy : !nodes, !nodes -> !weight
  %db = gnn.collapse sum %dy axes [0] : !nodes -> tensor<64xbf16>
  return %dx, %dw, %db : !nodes, !weight, tensor<64xbf16>
}

// The second product needs rows that other tiles compute.
// CHECK-LABEL: @a_walk_parts_two_products
// CHECK-NOT: gnn.block
// CHECK: gnn.linear
// CHECK: gnn.reduce sum dst
// CHECK-NOT: gnn.block
// CHECK: gnn.linear
func.func @a_walk_parts_two_products(%g: !g, %x: !nodes, %w: !weight) -> !nodes {
  %projected = gnn.linear %x, %w : !nodes, !weight -> !nodes
  %rows = gnn.gather src %g, %projected : !g, !nodes -> !edges
  %total = gnn.reduce sum dst %g, %rows : !g, !edges -> !nodes
  %y = gnn.linear %total, %w : !nodes, !weight -> !nodes
  return %y : !nodes
}

!large = tensor<?x512xbf16, ["e"]>
// CHECK-LABEL: @a_weight_that_does_not_fit_is_left_to_the_library
// CHECK-NOT: gnn.block
func.func @a_weight_that_does_not_fit_is_left_to_the_library(%g: !g, %e: !large, %w: tensor<512x512xbf16>) -> !large {
  %hidden = gnn.linear %e, %w : !large, tensor<512x512xbf16> -> !large
  %y = gnn.linear %hidden, %w : !large, tensor<512x512xbf16> -> !large
  return %y : !large
}

!full = tensor<?x64xf32, ["e"]>
// CHECK-LABEL: @float32_is_not_rounded_unasked
// CHECK: gnn.block split rows "e"
func.func @float32_is_not_rounded_unasked(%g: !g, %e: !full, %w: tensor<64x64xf32>) -> !full {
  %hidden = gnn.linear %e, %w : !full, tensor<64x64xf32> -> !full
  %y = gnn.linear %hidden, %w : !full, tensor<64x64xf32> -> !full
  return %y : !full
}

!wide = tensor<?x128xf32, ["n"]>
// CHECK-LABEL: @strict_float32_is_cut_to_fit
// CHECK-COUNT-2: gnn.block split rows "n"
// CHECK-NOT: gnn.block
func.func @strict_float32_is_cut_to_fit(%x: !wide, %w: tensor<128x128xf32>) -> !wide {
  %y = gnn.linear %x, %w : !wide, tensor<128x128xf32> -> !wide
  return %y : !wide
}

// CHECK-LABEL: @tf32_on_edges
// CHECK: gnn.block rows "e"
func.func @tf32_on_edges(%g: !g, %e: !full, %w: tensor<64x64xf32>) -> !full attributes {gnn.tf32} {
  %hidden = gnn.linear %e, %w : !full, tensor<64x64xf32> -> !full
  %y = gnn.linear %hidden, %w : !full, tensor<64x64xf32> -> !full
  return %y : !full
}

!deep = tensor<?x256xf32, ["e"]>
// CHECK-LABEL: @a_deep_narrow_product_is_a_chain_of_terms
// CHECK: gnn.block split rows "e"
// CHECK-COUNT-4: gnn.linear {{.+}} : tensor<?x64xf32, ["e"]>, tensor<64x64xf32>
// CHECK-NOT: gnn.linear
func.func @a_deep_narrow_product_is_a_chain_of_terms(%g: !g, %e: !deep, %w: tensor<256x64xf32>) -> !full {
  %y = gnn.linear %e, %w : !deep, tensor<256x64xf32> -> !full
  return %y : !full
}
