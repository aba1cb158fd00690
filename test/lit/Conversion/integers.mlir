// RUN: gnn-opt %s --gnn-fuse | FileCheck %s
// RUN: gnn-opt %s --gnn-to-gpugraph=target=sm_90 | FileCheck %s --check-prefix=STEPS --implicit-check-not=gpugraph.matmul

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x8xi64, ["n"]>
!edges = tensor<?x8xi64, ["e"]>
!matrix = tensor<8x8xi64>

// CHECK-LABEL: @latest_neighbour
// CHECK: gnn.accumulate max %{{.+}} : i64
func.func @latest_neighbour(%g: !g, %times: !nodes) -> !nodes {
  %messages = gnn.gather src %g, %times : !g, !nodes -> !edges
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}

// CHECK-LABEL: @long_outer_sum
// CHECK: arith.muli
// CHECK: gnn.accumulate sum %{{.+}} : i64
func.func @long_outer_sum(%x: !nodes, %y: !nodes) -> !matrix {
  %product = gnn.outer_sum %x, %y : !nodes, !nodes -> !matrix
  return %product : !matrix
}

// The library has no such product, so it is generated.
// STEPS-LABEL: func.func @product
// STEPS: gpugraph.launch {{.+}}_matmul
func.func @product(%x: !nodes, %w: !matrix) -> !nodes {
  %y = gnn.linear %x, %w : !nodes, !matrix -> !nodes
  return %y : !nodes
}
