#ifndef GNNC_LIB_KERNELS_BUILDER_TENSORCORES_H
#define GNNC_LIB_KERNELS_BUILDER_TENSORCORES_H

#include "gnnc/Kernels/KernelBuilder.h"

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

} // namespace mlir::gnn

#endif
