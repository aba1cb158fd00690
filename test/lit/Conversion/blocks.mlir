// RUN: gnn-compile %s --target=sm_80 --stage=assembly | FileCheck %s --check-prefix=WARP --implicit-check-not=wgmma
// RUN: gnn-compile %s --target=sm_90 --stage=assembly | FileCheck %s --check-prefix=WARP --implicit-check-not=wgmma
// RUN: gnn-compile %s --target=sm_90a --stage=assembly | FileCheck %s --check-prefix=GROUP
// RUN: gnn-compile %s --target=sm_90a --stage=gpugraph | FileCheck %s --check-prefix=STEPS

!rows = tensor<?x64xbf16, ["n"]>
!weight = tensor<64x64xbf16>

// WARP: cp.async.cg.shared.global
// WARP: ldmatrix
// WARP: mma.sync.aligned.m16n8k16

// GROUP: .target sm_90a
// GROUP: fence.proxy.async
// GROUP: wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16

// The two chains come from one line of a model, so they share a kernel.
// STEPS: gpugraph.multiprocessors
// STEPS: gpugraph.launch @gpu_kernels::@[[KERNEL:[^ ]+_block]]
// STEPS: gpugraph.launch @gpu_kernels::@[[KERNEL]]
func.func @twice(%x: !rows, %y: !rows, %w: !weight) -> (!rows, !rows) {
  %0 = gnn.linear %x, %w : !rows, !weight -> !rows loc("model.py":1:1)
  %1 = gnn.linear %0, %w : !rows, !weight -> !rows loc("model.py":1:1)
  %2 = gnn.linear %y, %w : !rows, !weight -> !rows loc("model.py":1:1)
  %3 = gnn.linear %2, %w : !rows, !weight -> !rows loc("model.py":1:1)
  return %1, %3 : !rows, !rows
}
