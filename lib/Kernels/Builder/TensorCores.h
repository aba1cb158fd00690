#ifndef GNNC_LIB_KERNELS_BUILDER_TENSORCORES_H
#define GNNC_LIB_KERNELS_BUILDER_TENSORCORES_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// A float32 scalar or vector, such that the instruction's cut to TF32 rounds it.
Value roundForTf32(KernelBuilder &k, Value value);

/// A float32 factor is split into a high and a low TF32 part, for products that are as accurate as
/// in float32. TF32 lacks the low bits of subnormal numbers, so the factor is first multiplied by
/// this, which makes every nonzero part normal.
///
/// A factor from 2^92 up then overflows, as does a sum from 2^82 up. Like an infinity or NaN among
/// the factors, that leaves a sum which is not finite, and the kernel computes it again in float32.
constexpr double kSplitScale = 0x1p23;
/// What a sum of products of parts is multiplied by in the end.
constexpr double kUnscaling = 1 / (kSplitScale * kSplitScale);
using SplitParts = std::array<Value, 2>;

SplitParts splitForTf32(KernelBuilder &k, Value value);
/// The same, but where the high part is not finite, the low one is the value itself. So `unsplit`
/// can give every value back.
SplitParts splitReversibly(KernelBuilder &k, Value value);
Value unsplit(KernelBuilder &k, SplitParts parts);

/// For a float32 scalar or vector.
Value isFinite(KernelBuilder &k, Value value);

Values callForFourResults(KernelBuilder &k, StringRef intrinsic, Type each, ValueRange operands);

/// One `mma` of 16 rows and 8 columns, on factors of type `element`. `factors` are this lane's four
/// i32 words of the left one and two of the right, and `sums` its four floats.
Values multiplyFragments(KernelBuilder &k, Type element, ArrayRef<Value> factors,
                         ArrayRef<Value> sums);

} // namespace mlir::gnn

#endif
