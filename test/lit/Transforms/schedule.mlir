// RUN: gnn-opt %s --gnn-fuse --gnn-schedule=target=sm_90 | FileCheck %s
// RUN: gnn-opt %s --gnn-fuse --gnn-schedule=target=sm_86 | FileCheck %s --check-prefix=SMALLER
// RUN: gnn-opt %s --gnn-fuse --gnn-schedule="tile=2 unroll=0,16 blocks=3,6 repeats=0,2 lanes=4" | FileCheck %s --check-prefix=LISTS
// RUN: not gnn-opt %s --gnn-fuse --gnn-schedule=unroll=-1 2>&1 | FileCheck %s --check-prefix=BAD

// Every device's schedules suit their kernels, as do those that are requested.
// RUN: gnn-opt %s --gnn-fuse --gnn-schedule=target=sm_87 --gnn-to-gpugraph=target=sm_87 -o /dev/null
// RUN: gnn-opt %s --gnn-fuse --gnn-schedule=target=sm_121 --gnn-to-gpugraph=target=sm_121 -o /dev/null
// RUN: gnn-opt %s --gnn-fuse --gnn-schedule="lanes=5 repeats=1000 tile=3" --gnn-to-gpugraph=target=sm_80 -o /dev/null

// A multiprocessor of sm_86 holds 1,536 threads.
// SMALLER-NOT: blocks = {{1[3-6]}}
// BAD: unroll 1 to 32

!g = !gnn.graph<i32>

// A tile is less than the row of 32 vectors, so that more of the table stays in L2.
// CHECK-LABEL: @whole_lines_are_sliced
// CHECK: vector = 4, repeats = {{[12]}}, lanes = {{[48]}}, tile = 1, unroll = {{[248]}},
func.func @whole_lines_are_sliced(%g: !g, %x: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %y = gnn.reduce sum dst %g, %rows : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}

// A hub's chunks have so few threads that they would end last.
// CHECK-LABEL: @narrow_rows_keep_many_edges_in_flight
// CHECK: repeats = 1, {{.*}} unroll = {{[48]}},
func.func @narrow_rows_keep_many_edges_in_flight(%g: !g, %x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x8xf32> -> tensor<?x8xf32>
  %y = gnn.reduce sum dst %g, %rows : !g, tensor<?x8xf32> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @narrow_types_fill_an_access
// CHECK: vector = 8,
func.func @narrow_types_fill_an_access(%g: !g, %x: tensor<?x128xbf16>) -> tensor<?x128xbf16> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x128xbf16> -> tensor<?x128xbf16>
  %y = gnn.reduce sum dst %g, %rows : !g, tensor<?x128xbf16> -> tensor<?x128xbf16>
  return %y : tensor<?x128xbf16>
}

// Several narrow accesses share each index.
// CHECK-LABEL: @odd_widths_repeat
// CHECK: repeats = {{[2-8]}},
func.func @odd_widths_repeat(%g: !g, %x: tensor<?x47xf32>) -> tensor<?x47xf32> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x47xf32> -> tensor<?x47xf32>
  %y = gnn.reduce sum dst %g, %rows : !g, tensor<?x47xf32> -> tensor<?x47xf32>
  return %y : tensor<?x47xf32>
}

// Each lane repeats a head's softmax, so it takes several vectors.
// CHECK-LABEL: @attention_shares_its_weights
// CHECK: repeats = {{[2-4]}},
func.func @attention_shares_its_weights(%g: !g, %s: tensor<?x4x1xf32>, %x: tensor<?x4x32xf32>) -> tensor<?x4x32xf32> {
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

// Each tile fetches again the numbers that are gathered beside a row, which only a dense graph repays.
// CHECK-LABEL: @scalars_beside_a_row_make_tiles_conditional
// CHECK: tiled_from =
!s = tensor<?x1xf32>
!x = tensor<?x128xf32>
func.func @scalars_beside_a_row_make_tiles_conditional(%g: !g, %s: !s, %t: !s, %w: !s, %x: !x) -> !x {
  %scales = gnn.gather src %g, %s : !g, !s -> !s
  %shifts = gnn.gather src %g, %t : !g, !s -> !s
  %limits = gnn.gather src %g, %w : !g, !s -> !s
  %rows = gnn.gather src %g, %x : !g, !x -> !x
  %centres = gnn.gather dst %g, %x : !g, !x -> !x
  %messages = gnn.map %scales, %shifts, %limits, %rows, %centres : (!s, !s, !s, !x, !x) -> !x {
  ^bb0(%scale: f32, %shift: f32, %limit: f32, %element: f32, %centre: f32):
    %offset = arith.subf %element, %centre : f32
    %scaled = arith.mulf %scale, %offset : f32
    %shifted = arith.addf %scaled, %shift : f32
    %limited = arith.minimumf %shifted, %limit : f32
    gnn.yield %limited : f32
  }
  %y = gnn.reduce sum dst %g, %messages : !g, !x -> !x
  return %y : !x
}

// No row comes again, so a tile is the whole row.
// CHECK-LABEL: @rows_of_edges_are_not_sliced
// CHECK: {{repeats = 1, lanes = 32, tile = 1|repeats = 2, lanes = 16, tile = 1|repeats = 4, lanes = 8, tile = 1}},
func.func @rows_of_edges_are_not_sliced(%g: !g, %e: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %y = gnn.reduce sum dst %g, %e : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}

// CHECK-LABEL: @a_map_has_a_thread_for_each_vector
// CHECK: vector = 4, repeats = 1, lanes = 64, tile = 1, unroll = 1>
func.func @a_map_has_a_thread_for_each_vector(%x: tensor<?x256xf32>) -> tensor<?x256xf32> {
  %y = gnn.map %x : (tensor<?x256xf32>) -> tensor<?x256xf32> {
  ^bb0(%a: f32):
    %square = arith.mulf %a, %a : f32
    gnn.yield %square : f32
  }
  return %y : tensor<?x256xf32>
}

// A list has a value for each walk, and 0 leaves the choice to the model.
// LISTS-LABEL: @each_walk_takes_its_own_request
// LISTS: lanes = 4, tile = 2, unroll = {{[1248]}}, blocks = 3>
// LISTS: repeats = 2, lanes = 4, tile = 2, unroll = 16, blocks = 6>
func.func @each_walk_takes_its_own_request(%g: !g, %x: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %rows = gnn.gather src %g, %x : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %y = gnn.reduce sum dst %g, %rows : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %back = gnn.gather dst %g, %y : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  %z = gnn.reduce sum src %g, %back : !g, tensor<?x128xf32> -> tensor<?x128xf32>
  return %z : tensor<?x128xf32>
}
