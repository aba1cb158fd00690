// A small matmul on tensor cores inside a walk.

#ifndef GNNC_LIB_KERNELS_ROWS_WARPPRODUCT_H
#define GNNC_LIB_KERNELS_ROWS_WARPPRODUCT_H

#include "ThreadMapping.h"

namespace mlir::gnn {

/// A `gnn.product` as the instruction `mma.m16n8k8` on TF32.
///
/// That instruction gives each group of four lanes two rows of its left operand and of its result.
/// Here the rows are two edges of the item that the group walks, so a warp multiplies for eight
/// items at once, and sums over edges stay inside threads. Any assignment of columns to lanes
/// works, as long as the matrix is loaded to match. So lanes keep the columns that they hold for
/// every other op, and no value moves between lanes.
struct WarpProduct {
  const Holding::Span &depth, &columns;
  int64_t columnCount;
  Buffer matrix;
  /// An offset that is always 0, but that LLVM cannot prove loop-invariant. Adding it to the
  /// matrix's column stops LLVM from hoisting the loads of a matrix that is too large for
  /// registers.
  Index barrier;

  /// Multiplies an even number of rows, each given as the pieces of `depth`. Returns each row's
  /// result as the pieces of `columns`.
  SmallVector<Values> emit(KernelBuilder &k, ArrayRef<Values> rows) const;
};

} // namespace mlir::gnn

#endif
