// RUN: gnn-opt %s --gnn-join-products | FileCheck %s

!g = !gnn.graph<i32, ["n", "n", "e"]>
!nodes = tensor<?x32xf32, ["n"]>
!edges = tensor<?x32xf32, ["e"]>
!matrix = tensor<32x32xf32>

// CHECK-LABEL: @siblings_join
// CHECK: %[[WEIGHTS:.+]] = gnn.concat %arg2, %arg3 axis 1
// CHECK: %[[JOINED:.+]] = gnn.linear %arg1, %[[WEIGHTS]]
// CHECK: %[[KEYS:.+]] = gnn.slice %[[JOINED]] axis 1 from 0
// CHECK: %[[QUERIES:.+]] = gnn.slice %[[JOINED]] axis 1 from 32
// CHECK: gnn.gather src %{{.+}}, %[[KEYS]]
// CHECK: gnn.gather dst %{{.+}}, %[[QUERIES]]
func.func @siblings_join(%g: !g, %x: !nodes, %key: !matrix, %query: !matrix) -> (!edges, !edges) {
  %keys = gnn.linear %x, %key : !nodes, !matrix -> !nodes
  %queries = gnn.linear %x, %query : !nodes, !matrix -> !nodes
  %from = gnn.gather src %g, %keys : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %queries : !g, !nodes -> !edges
  return %from, %to : !edges, !edges
}

// CHECK-LABEL: @a_result_needs_its_own_memory
// CHECK-NOT: gnn.concat
func.func @a_result_needs_its_own_memory(%g: !g, %x: !nodes, %key: !matrix, %query: !matrix) -> (!edges, !nodes) {
  %keys = gnn.linear %x, %key : !nodes, !matrix -> !nodes
  %queries = gnn.linear %x, %query : !nodes, !matrix -> !nodes
  %from = gnn.gather src %g, %keys : !g, !nodes -> !edges
  return %from, %queries : !edges, !nodes
}

// CHECK-LABEL: @whole_cache_lines_stay_aligned
// CHECK-NOT: gnn.concat
func.func @whole_cache_lines_stay_aligned(%g: !g, %x: !nodes, %value: !matrix, %score: tensor<32x4xf32>)
    -> (!edges, tensor<?x4xf32, ["e"]>) {
  %values = gnn.linear %x, %value : !nodes, !matrix -> !nodes
  %scores = gnn.linear %x, %score : !nodes, tensor<32x4xf32> -> tensor<?x4xf32, ["n"]>
  %from = gnn.gather src %g, %values : !g, !nodes -> !edges
  %to = gnn.gather dst %g, %scores : !g, tensor<?x4xf32, ["n"]> -> tensor<?x4xf32, ["e"]>
  return %from, %to : !edges, tensor<?x4xf32, ["e"]>
}

// CHECK-LABEL: @a_matrix_made_from_its_sibling_stays_apart
// CHECK-NOT: gnn.concat
func.func @a_matrix_made_from_its_sibling_stays_apart(%g: !g, %x: !nodes, %w: !matrix) -> !edges {
  %first = gnn.linear %x, %w : !nodes, !matrix -> !nodes
  %matrix = gnn.resize %first axis 0 : !nodes -> !matrix
  %second = gnn.linear %x, %matrix : !nodes, !matrix -> !nodes
  %from = gnn.gather src %g, %second : !g, !nodes -> !edges
  return %from : !edges
}
