// RUN: gnn-opt %s --gnn-to-gpugraph=target=sm_90 | FileCheck %s
// RUN: gnn-opt %s --gnn-to-gpugraph=target=sm_80 | FileCheck %s --check-prefix=BLOCK
// RUN: gnn-opt %s --gnn-to-gpugraph=target=cpu | FileCheck %s --check-prefix=LOOP
// RUN: gnn-opt %s --gnn-schedule=scans=loop --gnn-to-gpugraph=target=sm_90 | FileCheck %s --check-prefix=LOOP
// RUN: not gnn-opt %s --gnn-schedule=scans=cluster --gnn-to-gpugraph=target=sm_80 2>&1 | FileCheck %s --check-prefix=OLD

!graph = !gnn.graph<i32, ["n", "n", "e"]>
!state = tensor<?x8xf32, ["n"]>

// Both forms are there, and one rule empties the one or the other.
// The device has a say, since it may not launch the kernel's clusters.
// CHECK-LABEL: func.func @diffuse
// CHECK: gpugraph.cluster_blocks
// CHECK: gpugraph.launch @gpu_kernels::@[[KERNEL:gnn_diffuse_[^ ]+_rounds]] blocks %{{.+}} threads 512
// CHECK-SAME: 3 barriers in each
// CHECK: gpugraph.loop
// CHECK: gpugraph.matmul

// The graph may come through the read-only cache, and the state may not.
// CHECK: llvm.func @[[KERNEL]](
// CHECK-SAME: nvvm.cluster_dim = array<i32: 8, 1, 1>
// CHECK-NOT: nontemporal
// CHECK: llvm.load %{{[^ ]+}} invariant {{.+}} -> vector<4xi32>
// CHECK: llvm.load %{{[^ ]+}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
// CHECK: nvvm.cluster.arrive
// CHECK-NEXT: nvvm.cluster.wait
// CHECK-NEXT: else
// CHECK-NEXT: nvvm.barrier0

// BLOCK-NOT: cluster
// BLOCK-COUNT-3: nvvm.barrier0
// BLOCK-NOT: cluster

// LOOP-NOT: _rounds
// LOOP: gpugraph.loop
// LOOP-NOT: _rounds

// OLD: error: 'gnn.scan' op cannot run on a cluster, which needs sm_90, and not sm_80
func.func @diffuse(%g: !graph, %initial: !state, %weight: tensor<8x8xf32>) -> !state {
  %last = gnn.scan length 5 carries(%initial) slices() invariants(%g, %weight)
      : (!state, !graph, tensor<8x8xf32>) -> !state {
  ^bb0(%h: !state, %graph: !graph, %w: tensor<8x8xf32>):
    %messages = gnn.gather src %graph, %h : !graph, !state -> tensor<?x8xf32, ["e"]>
    %hop = gnn.reduce sum dst %graph, %messages : !graph, tensor<?x8xf32, ["e"]> -> !state
    %next = gnn.linear %hop, %w : !state, tensor<8x8xf32> -> !state
    gnn.yield %next : !state
  }
  return %last : !state
}
