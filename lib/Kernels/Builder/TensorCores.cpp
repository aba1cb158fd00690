// Emits TF32 rounding and splitting as plain float arithmetic, and the `mma` intrinsics.

#include "TensorCores.h"

#include "Real.h"

#include <numbers>

namespace mlir::gnn {

/// `mma` truncates the low 13 bits of each operand, so half a unit in the last place is added
/// first. A TF32 unit is 2^-11 to 2^-10 of the number, and this is half its mean. Exact rounding by
/// `cvt.rna` takes two instructions, which for a large matrix cost more than the matmul does.
constexpr double kHalfPlace = 0x1p-12 / std::numbers::ln2;

Value roundForTf32(KernelBuilder &k, Value value) {
  return k.multiplyAdd(value, k.constant(value.getType(), kHalfPlace), value);
}

SplitParts splitForTf32(KernelBuilder &k, Value value) {
  // A number is rounded to TF32's 11 bits when it is added to 2^13 times itself.
  constexpr double kShifted = kSplitScale * 0x1p13;
  real::Real whole{&k, value}, high = whole.times(-kShifted, whole * (kShifted + kSplitScale));
  return {high.value, whole.times(kSplitScale, -high).value};
}

SplitParts splitReversibly(KernelBuilder &k, Value value) {
  auto [high, low] = splitForTf32(k, value);
  return {high, real::Real{&k, value}.but(isFinite(k, high), {&k, low}).value};
}

Value unsplit(KernelBuilder &k, SplitParts parts) {
  real::Real high{&k, parts[0]}, low{&k, parts[1]}, whole = (high + low) * (1 / kSplitScale);
  return low.but(isFinite(k, high.value), whole).value;
}

Value isFinite(KernelBuilder &k, Value value) {
  return real::Real{&k, value}.abs().is(arith::CmpFPredicate::OLT, real::kInfinity);
}

Values callForFourResults(KernelBuilder &k, StringRef intrinsic, Type each, ValueRange operands) {
  Builder &b = k.ops();
  Value all = k.callIntrinsic(
      intrinsic, LLVM::LLVMStructType::getLiteral(b.getContext(), {each, each, each, each}),
      operands);
  return llvm::map_to_vector(llvm::seq<int64_t>(4), [&](int64_t position) -> Value {
    return LLVM::ExtractValueOp::create(b, all, position);
  });
}

Values multiplyFragments(KernelBuilder &k, Type element, ArrayRef<Value> factors,
                         ArrayRef<Value> sums) {
  Values operands(factors);
  if (element.isF16())
    for (Value &operand : operands)
      operand = LLVM::BitcastOp::create(k.ops(), KernelBuilder::vectorOf(element, 2), operand);
  operands.append(sums.begin(), sums.end());
  StringRef intrinsic = element.isF32()   ? "llvm.nvvm.mma.m16n8k8.row.col.tf32"
                        : element.isF16() ? "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"
                                          : "llvm.nvvm.mma.m16n8k16.row.col.bf16";
  return callForFourResults(k, intrinsic, k.ops().getF32Type(), operands);
}

} // namespace mlir::gnn
