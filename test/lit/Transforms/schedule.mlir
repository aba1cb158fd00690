// RUN: gnn-opt %s --gnn-fuse --gnn-schedule | FileCheck %s
// RUN: gnn-opt %s --gnn-fuse --gnn-schedule="tile=2 unroll=0,2 blocks=0,6" | FileCheck %s --check-prefix=LISTS

// CHECK-LABEL: @whole_lines_are_sliced
// CHECK: vector = 4, repeats = 1, lanes = 8, tile = 1, unroll = 4, blocks = 12
func.func @whole_lines_are_sliced(%g: !gnn.graph<i32>, %x: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x128xf32> -> tensor<?x128xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x128xf32> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}

// CHECK-LABEL: @narrow_rows_keep_many_edges_in_flight
// CHECK: vector = 4, repeats = 1, lanes = 8, tile = 1, unroll = 8>
func.func @narrow_rows_keep_many_edges_in_flight(%g: !gnn.graph<i32>, %x: tensor<?x32xf32>) -> tensor<?x32xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x32xf32> -> tensor<?x32xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x32xf32> -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

// CHECK-LABEL: @narrow_types_fill_an_access
// CHECK: vector = 8, repeats = 1, lanes = 8, tile = 1
func.func @narrow_types_fill_an_access(%g: !gnn.graph<i32>, %x: tensor<?x128xbf16>) -> tensor<?x128xbf16> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x128xbf16> -> tensor<?x128xbf16>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x128xbf16> -> tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}

// CHECK-LABEL: @partial_lines_are_not_sliced
// CHECK: vector = 4, repeats = 2, lanes = 13, tile = 1
func.func @partial_lines_are_not_sliced(%g: !gnn.graph<i32>, %x: tensor<?x100xf32>) -> tensor<?x100xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x100xf32> -> tensor<?x100xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x100xf32> -> tensor<?x100xf32>
  return %y : tensor<?x100xf32>
}

// CHECK-LABEL: @odd_widths_repeat
// CHECK: vector = 4, repeats = 3, lanes = 16, tile = 1
func.func @odd_widths_repeat(%g: !gnn.graph<i32>, %x: tensor<?x47xf32>) -> tensor<?x47xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x47xf32> -> tensor<?x47xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x47xf32> -> tensor<?x47xf32>
  return %y : tensor<?x47xf32>
}

// Each lane repeats a head's softmax, so it takes two vectors; a tile of two heads shares their scores.
// CHECK-LABEL: @attention_keeps_few_edges_in_flight
// CHECK: vector = 4, repeats = 2, lanes = 4, tile = 2, unroll = 2, blocks = 7, tiled_from = 32
!g = !gnn.graph<i32>
func.func @attention_keeps_few_edges_in_flight(%g: !g, %s: tensor<?x4x1xf32>, %x: tensor<?x4x32xf32>) -> tensor<?x4x32xf32> {
  %scores = gnn.gather src %g, %s : !g, tensor<?x4x1xf32> -> tensor<?x4x1xf32>
  %alpha = gnn.edge_softmax dst %g, %scores : !g, tensor<?x4x1xf32> -> tensor<?x4x1xf32>
  %rows = gnn.gather src %g, %x : !g, tensor<?x4x32xf32> -> tensor<?x4x32xf32>
  %messages = gnn.map %alpha, %rows : (tensor<?x4x1xf32>, tensor<?x4x32xf32>) -> tensor<?x4x32xf32> {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, tensor<?x4x32xf32> -> tensor<?x4x32xf32>
  return %y : tensor<?x4x32xf32>
}

// CHECK-LABEL: @rows_of_edges_are_not_sliced
// CHECK: vector = 4, repeats = 1, lanes = 32, tile = 1
func.func @rows_of_edges_are_not_sliced(%g: !g, %e: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %y = gnn.reduce sum dst %g, %e : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}

// A list has a value for each walk, and 0 leaves the choice to the model.
// LISTS-LABEL: @each_walk_takes_its_own_request
// LISTS: lanes = 8, tile = 2, unroll = 4, blocks = 12>
// LISTS: lanes = 8, tile = 2, unroll = 2, blocks = 6>
func.func @each_walk_takes_its_own_request(%g: !g, %x: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %y = gnn.reduce sum dst %g, %rows : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %back = gnn.gather dst %g, %y : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %z = gnn.reduce sum src %g, %back : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  return %z : tensor<?x128xf32>
}
