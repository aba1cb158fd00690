// RUN: gnn-opt %s --gnn-fuse --gnn-schedule | FileCheck %s

// CHECK-LABEL: @whole_lines_are_sliced
// CHECK: vector = 4, repeats = 1, lanes = 1, tile = 8, unroll = 8
func.func @whole_lines_are_sliced(%g: !gnn.graph<i32>, %x: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x128xf32> -> tensor<?x128xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x128xf32> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}

// CHECK-LABEL: @narrow_types_fill_an_access
// CHECK: vector = 8, repeats = 1, lanes = 1, tile = 8
func.func @narrow_types_fill_an_access(%g: !gnn.graph<i32>, %x: tensor<?x128xbf16>) -> tensor<?x128xbf16> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x128xbf16> -> tensor<?x128xbf16>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x128xbf16> -> tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}

// CHECK-LABEL: @partial_lines_are_not_sliced
// CHECK: vector = 4, repeats = 1, lanes = 1, tile = 25
func.func @partial_lines_are_not_sliced(%g: !gnn.graph<i32>, %x: tensor<?x100xf32>) -> tensor<?x100xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x100xf32> -> tensor<?x100xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x100xf32> -> tensor<?x100xf32>
  return %y : tensor<?x100xf32>
}

// CHECK-LABEL: @odd_widths_repeat
// CHECK: vector = 1, repeats = 3, lanes = 1, tile = 16
func.func @odd_widths_repeat(%g: !gnn.graph<i32>, %x: tensor<?x47xf32>) -> tensor<?x47xf32> {
  %rows = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x47xf32> -> tensor<?x47xf32>
  %y = gnn.reduce sum dst %g, %rows : !gnn.graph<i32>, tensor<?x47xf32> -> tensor<?x47xf32>
  return %y : tensor<?x47xf32>
}
