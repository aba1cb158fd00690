// Helpers for `mma` on tensor cores: TF32 rounding, and the split that gives float32 accuracy.

#ifndef GNNC_LIB_KERNELS_BUILDER_TENSORCORES_H
#define GNNC_LIB_KERNELS_BUILDER_TENSORCORES_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

/// Nudges a float32 scalar or vector away from 0, so that the tensor cores' truncation to TF32
/// rounds it about to nearest.
Value roundForTf32(KernelBuilder &k, Value value);

/// For matmuls as accurate as float32, each operand is split into a high and a low TF32 part. TF32
/// lacks the low bits of subnormal numbers, so the operand is first multiplied by this scale, which
/// makes every nonzero part normal.
///
/// An operand from 2^92 up then overflows, as does a sum from 2^82 up. Like an infinity or NaN
/// among the operands, that leaves a sum which is not finite, and the kernel computes it again in
/// float32.
constexpr double kSplitScale = 0x1p23;
/// Undoes the scaling of both operands in a finished sum.
constexpr double kUnscaling = 1 / (kSplitScale * kSplitScale);
using SplitParts = std::array<Value, 2>;

SplitParts splitForTf32(KernelBuilder &k, Value value);
/// Like `splitForTf32`, but where the high part is not finite, the low part is the original value.
/// So `unsplit` can recover every value.
SplitParts splitReversibly(KernelBuilder &k, Value value);
Value unsplit(KernelBuilder &k, SplitParts parts);

/// For a float32 scalar or vector.
Value isFinite(KernelBuilder &k, Value value);

Values callForFourResults(KernelBuilder &k, StringRef intrinsic, Type each, ValueRange operands);

/// One `mma` with a result of 16 rows and 8 columns, on operands of type `element`. `factors` are
/// this lane's four i32 words of the left operand and two of the right. `sums` are its four
/// accumulators.
Values multiplyFragments(KernelBuilder &k, Type element, ArrayRef<Value> factors,
                         ArrayRef<Value> sums);

} // namespace mlir::gnn

#endif
