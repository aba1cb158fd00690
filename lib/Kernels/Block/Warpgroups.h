// Matmuls by Hopper's `wgmma`, which four warps (a warpgroup) execute together. It reads its right
// operand from shared memory once for all four. The left operand and the sums have the same
// register layout as in `mma.sync`.

#ifndef GNNC_LIB_KERNELS_BLOCK_WARPGROUPS_H
#define GNNC_LIB_KERNELS_BLOCK_WARPGROUPS_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// A matmul's right operand in shared memory, made of matrices of 8 rows of 16 bytes.
struct SharedFactor {
  Value start;
  /// The bytes from one matrix to the next, along the depth and along the result's columns.
  int64_t depthStride, resultStride;
  /// Whether a matrix's rows run along the result's columns, and not along the depth.
  bool runsAlongResult;
};

/// The operands of one instruction: this lane's four words of the left operand, and the byte offset
/// of the right operand's two matrices at that depth.
struct ProductStep {
  Values left;
  int64_t offset;
};

/// Sums the products of all `steps`, for `sets` sets of 8 result columns. Returns this lane's four
/// sums for each set, in one list.
Values multiplyByWarpgroup(KernelBuilder &k, Type element, ArrayRef<ProductStep> steps,
                           const SharedFactor &right, int64_t sets);

/// Emits the fence that makes this thread's stores to shared memory visible to `wgmma`, after the
/// next barrier.
void publishToWarpgroups(KernelBuilder &k);

} // namespace mlir::gnn

#endif
