#ifndef GNNC_LIB_KERNELS_ROWS_WARPPRODUCT_H
#define GNNC_LIB_KERNELS_ROWS_WARPPRODUCT_H

#include "ThreadMapping.h"

namespace mlir::gnn {

/// A `gnn.product` as the instruction `mma.m16n8k8` on TF32.
///
/// That instruction gives each group of four lanes two rows of its left factor and of its result.
/// Those are two edges of the item that the group walks, so a warp multiplies for eight items at
/// once, and sums over edges stay inside threads. The instruction does not care which columns a
/// lane holds, as long as the matrix is read to match; so they are the ones that it holds for every
/// other op, and no value moves between lanes.
struct WarpProduct {
  const Holding::Span &depth, &columns;
  int64_t columnCount;
  Buffer matrix;
  /// A value that changes at each step of the walk, and is 0. Adding it keeps a matrix that is too
  /// large for registers from being loaded ahead of the loop.
  Index barrier;

  /// Takes an even number of rows, as the pieces of `depth`, and gives the pieces of `columns`.
  SmallVector<Values> emit(KernelBuilder &k, ArrayRef<Values> rows) const;
};

} // namespace mlir::gnn

#endif
