// RUN: gnn-opt %s --gnn-fuse | gnn-opt | FileCheck %s --check-prefix=FUSED --implicit-check-not=gnn.linear
// RUN: gnn-opt %s --gnn-to-nvvm | FileCheck %s --check-prefix=NVVM --implicit-check-not=gpugraph.matmul
// RUN: gnn-compile %s --target=sm_90 --stage=assembly | FileCheck %s --check-prefix=PTX
// RUN: gnn-opt %s --gnn-fuse=target=cpu | FileCheck %s --check-prefix=HOST --implicit-check-not=gnn.product
// RUN: sed 's/attributes {gnn.tf32}//' %s | gnn-opt --gnn-to-nvvm | FileCheck %s --check-prefix=EXACT --implicit-check-not=nvvm.mma

// FUSED: gnn.aggregate by dst
// FUSED: %[[MESSAGE:.+]] = gnn.product
// FUSED: gnn.accumulate max %[[MESSAGE]]
// NVVM: nvvm.mma.m16n8k8.row.col.tf32
// PTX: mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
// HOST: gnn.linear
// EXACT: gpugraph.matmul
!g = !gnn.graph<i32, ["n", "n", "e"]>
!edges = tensor<?x16xf32, ["e"]>
!nodes = tensor<?x16xf32, ["n"]>
func.func @edge_network(%g: !g, %e: !edges, %w: tensor<16x16xf32>) -> !nodes attributes {gnn.tf32} {
  %messages = gnn.linear %e, %w : !edges, tensor<16x16xf32> -> !edges
  %y = gnn.reduce max dst %g, %messages : !g, !edges -> !nodes
  return %y : !nodes
}
