// Hopper's product instruction, `wgmma`, for which four warps act as one. It reads its right factor
// from shared memory once for all four, and holds the rest in the registers that `mma.sync` does.

#ifndef GNNC_LIB_KERNELS_BLOCK_WARPGROUPS_H
#define GNNC_LIB_KERNELS_BLOCK_WARPGROUPS_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// A right factor in shared memory, made of matrices of 8 rows of 16 bytes.
struct SharedFactor {
  Value start;
  /// In bytes, from a matrix to the next.
  int64_t depthStride, resultStride;
  /// Whether a matrix's rows run along the result's columns, and not along the depth.
  bool runsAlongResult;
};

/// One instruction's share of a product: this lane's four words of the left factor, and how many
/// bytes into the right factor their two matrices along the depth are.
struct ProductStep {
  Values left;
  int64_t offset;
};

/// Gives this lane's four sums over all `steps`, for each of `sets` of 8 columns, in one list.
Values multiplyByWarpgroup(KernelBuilder &k, Type element, ArrayRef<ProductStep> steps,
                           const SharedFactor &right, int64_t sets);

/// Lets those products see, after the next barrier, what this thread has stored in shared memory.
void publishToWarpgroups(KernelBuilder &k);

} // namespace mlir::gnn

#endif
