#ifndef GNNC_LIB_KERNELS_TENSORCORES_H
#define GNNC_LIB_KERNELS_TENSORCORES_H

#include "ThreadMapping.h"

namespace mlir::gnn {

/// A float32 scalar or vector, such that the instruction's cut to TF32 rounds it.
Value roundForTf32(KernelBuilder &k, Value value);

/// A high and a low part of float32 values, for products that are as accurate as in float32.
std::array<Value, 2> splitForTf32(KernelBuilder &k, Value value);
/// Such a product, from the sum of high times high, and that of high times low either way round.
Value joinSplitSums(KernelBuilder &k, Value high, Value mixed);

Values callForFourResults(KernelBuilder &k, StringRef intrinsic, Type each, ValueRange operands);

/// One `mma` of 16 rows and 8 columns, on factors of type `element`. `factors` are this lane's four
/// i32 words of the left one and two of the right, and `sums` its four floats.
Values multiplyFragments(KernelBuilder &k, Type element, ArrayRef<Value> factors,
                         ArrayRef<Value> sums);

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
