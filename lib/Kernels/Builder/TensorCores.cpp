#include "TensorCores.h"

#include "Real.h"

#include <numbers>

namespace mlir::gnn {

/// The instruction drops the low 13 bits of each factor, so half a place is added first. A place is
/// 2^-11 to 2^-10 of a number, and this is half their mean. `cvt.rna` takes two instructions, which
/// for a large matrix cost more than the products do.
constexpr double kHalfPlace = 0x1p-12 / std::numbers::ln2;

Value roundForTf32(KernelBuilder &k, Value value) {
  return k.multiplyAdd(value, k.constant(value.getType(), kHalfPlace), value);
}

/// The low part is scaled up, so that it keeps its bits where the number is tiny.
constexpr double kLowScale = 0x1p10;

std::array<Value, 2> splitForTf32(KernelBuilder &k, Value value) {
  constexpr int64_t kTf32Bits = -(1 << 13);
  Value half = k.constant(k.ops().getF32Type(), kHalfPlace);
  // Rounded towards 0, the largest number stays finite.
  real::Real whole{&k, value},
      bits = real::Real{
          &k, k.forEachElement(value, [&](Value each) {
            return k.callIntrinsic("llvm.nvvm.fma.rz.f", each.getType(), {each, half, each});
          })}.bits();
  real::Real high = whole.withBits(bits.apply<arith::AndIOp>(bits.constant(kTf32Bits)));
  return {high.value, ((whole - high) * kLowScale).value};
}

Value joinSplitSums(KernelBuilder &k, Value high, Value mixed) {
  // An infinity has NaN for its low part, and the product of the high parts is then right as it is.
  real::Real large{&k, high}, small{&k, mixed}, both = small.times(1 / kLowScale, large);
  return large.but(small.abs().is(arith::CmpFPredicate::OLT, real::kInfinity), both).value;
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
