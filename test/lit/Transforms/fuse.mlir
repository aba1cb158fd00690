// RUN: gnn-opt %s --gnn-fuse | gnn-opt | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xf32, ["n"]>
!edges = tensor<?x8xf32, ["e"]>
!weights = tensor<?x1xf32, ["e"]>

// Gather, map, reduce and what follows are one walk. Backward is one walk too, which gives both gradients.
// CHECK-LABEL: @weighted_mean_forward
// CHECK: gnn.aggregate by dst
// CHECK: arith.mulf
// CHECK: gnn.accumulate sum
// CHECK: arith.divf
// CHECK-NOT: gnn.aggregate
// CHECK-LABEL: @weighted_mean_backward
// CHECK: gnn.aggregate space ["n", 8]
// CHECK: gnn.aggregate by src
// CHECK-DAG: gnn.across sum {{.+}} axes [1]
// CHECK-DAG: gnn.accumulate sum
// CHECK-NOT: gnn.aggregate
func.func @weighted_mean(%g: !g, %x: !nodes {gnn.differentiable}, %w: !weights {gnn.differentiable}) -> !nodes {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %messages = gnn.map %rows, %w : (!edges, !weights) -> !edges {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %y = gnn.reduce mean dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @reductions_share_a_walk
// CHECK: gnn.aggregate by dst {{.+}} ins(%arg1) :
// CHECK-DAG: gnn.accumulate min
// CHECK-DAG: gnn.accumulate max
// CHECK-NOT: gnn.aggregate
func.func @reductions_share_a_walk(%g: !g, %x: !nodes) -> (!nodes, !nodes) {
  %rows = gnn.gather src %g, %x : !g, !nodes -> !edges
  %least = gnn.reduce min dst %g, %rows : !g, !edges -> !nodes
  %most = gnn.reduce max dst %g, %rows : !g, !edges -> !nodes
  return %least, %most : !nodes, !nodes
}

// CHECK-LABEL: @a_second_walk_is_a_second_kernel
// CHECK: %[[FIRST:.+]] = gnn.aggregate by dst
// CHECK: gnn.aggregate by dst {{.+}} reads [#gnn.at<dst, {{.+}} ins(%[[FIRST]])
func.func @a_second_walk_is_a_second_kernel(%g: !g, %e: !edges) -> !edges {
  %total = gnn.reduce sum dst %g, %e : !g, !edges -> !nodes
  %spread = gnn.gather dst %g, %total : !g, !nodes -> !edges
  return %spread : !edges
}

// A gathered table is transposed once, and a slice costs nothing.
// CHECK-LABEL: @views_become_indexing
// CHECK: %[[TABLE:.+]] = gnn.aggregate space ["n", 8] reads [#gnn.at<row, (d0, d1) -> (d1, d0)>]
// CHECK: gnn.aggregate by dst {{.+}} reads [#gnn.at<src, (d0, d1) -> (d0, d1 + 2)>] {{.+}} ins(%[[TABLE]])
// CHECK-NOT: gnn.aggregate
func.func @views_become_indexing(%g: !g, %x: tensor<8x?xf32, ["n"]>) -> tensor<?x4xf32, ["n"]> {
  %rows = gnn.broadcast %x axes [1, 0] : tensor<8x?xf32, ["n"]> -> !nodes
  %messages = gnn.gather src %g, %rows : !g, !nodes -> !edges
  %part = gnn.slice %messages axis 1 from 2 : !edges -> tensor<?x4xf32, ["e"]>
  %y = gnn.reduce sum dst %g, %part : !g, tensor<?x4xf32, ["e"]> -> tensor<?x4xf32, ["n"]>
  return %y : tensor<?x4xf32, ["n"]>
}

// CHECK-LABEL: @node_work_joins_the_walk
// CHECK: gnn.aggregate by dst {{.+}} ins(%arg1, %arg2
// CHECK: arith.addf
// CHECK: gnn.accumulate sum
// CHECK: math.tanh
// CHECK-NOT: gnn.aggregate
func.func @node_work_joins_the_walk(%g: !g, %x: !nodes, %bias: tensor<8xf32>) -> !nodes {
  %before = gnn.map %x, %bias : (!nodes, tensor<8xf32>) -> !nodes {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    gnn.yield %sum : f32
  }
  %messages = gnn.gather src %g, %before : !g, !nodes -> !edges
  %total = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  %after = gnn.map %total : (!nodes) -> !nodes {
  ^bb0(%a: f32):
    %result = math.tanh %a : f32
    gnn.yield %result : f32
  }
  return %after : !nodes
}

// CHECK-LABEL: @costly_work_is_not_repeated_for_each_edge
// CHECK: %[[TABLE:.+]] = gnn.aggregate space ["n", 8]
// CHECK: math.tanh
// CHECK: gnn.aggregate by dst {{.+}} ins(%[[TABLE]])
// CHECK-NOT: math.tanh
func.func @costly_work_is_not_repeated_for_each_edge(%g: !g, %x: !nodes) -> !nodes {
  %before = gnn.map %x : (!nodes) -> !nodes {
  ^bb0(%a: f32):
    %result = math.tanh %a : f32
    gnn.yield %result : f32
  }
  %messages = gnn.gather src %g, %before : !g, !nodes -> !edges
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// The gather that stays is an index for the kernel's read, and gets no kernel of its own.
// CHECK-LABEL: @lookups_are_read_in_place
// CHECK-NOT: gnn.aggregate
// CHECK: %[[ROWS:.+]] = gnn.gather src %arg1, %arg2
// CHECK-NEXT: gnn.aggregate by dst {{.+}} reads [#gnn.at<edge, {{.+}} ins(%[[ROWS]])
// CHECK-NOT: gnn.aggregate
!types = !gnn.graph<i64, lookup, [100, 1, "e"]>
func.func @lookups_are_read_in_place(%g: !g, %types: !types, %table: tensor<100x8xf32>) -> !nodes {
  %messages = gnn.gather src %types, %table : !types, tensor<100x8xf32> -> !edges
  %y = gnn.reduce sum dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}
