// Floats with C++ operators, in which the elementary functions are written.

#ifndef GNNC_LIB_KERNELS_BUILDER_REAL_H
#define GNNC_LIB_KERNELS_BUILDER_REAL_H

#include "gnnc/Kernels/KernelBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

namespace mlir::gnn::real {

using arith::CmpFPredicate;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A float or a vector of floats. Each operator emits one op, which is never contracted to FMA. C++
/// does not fix the order in which operands are evaluated, so at most one operand may emit ops.
struct Real {
  KernelBuilder *k;
  Value value;

  bool isDouble() const { return getElementTypeOrSelf(value).isF64(); }
  bool hasApproximations() const { return k->onGpu() && !isDouble(); }
  int fractionBits() const { return isDouble() ? 52 : 23; }
  template <typename T>
  T byPrecision(T single, T twice) const {
    return isDouble() ? twice : single;
  }

  template <typename Op, typename... Operands>
  Real apply(Operands... others) const {
    return {k, Op::create(k->ops(), value, others.value...)};
  }
  Real constant(double number) const { return {k, k->constant(value.getType(), number)}; }

  Real operator-() const { return apply<arith::NegFOp>(); }
  Real operator+(Real other) const { return apply<arith::AddFOp>(other); }
  Real operator-(Real other) const { return apply<arith::SubFOp>(other); }
  Real operator*(Real other) const { return apply<arith::MulFOp>(other); }
  Real operator/(Real other) const { return apply<arith::DivFOp>(other); }
  Real operator+(double number) const { return *this + constant(number); }
  Real operator*(double number) const { return *this * constant(number); }
  Real rounded() const { return apply<math::RoundEvenOp>(); }
  Real inDouble() const { return isDouble() ? *this : cast<arith::ExtFOp>(k->ops().getF64Type()); }
  /// This float64 in the precision of `other`.
  Real narrowedLike(Real other) const {
    return other.isDouble() ? *this : cast<arith::TruncFOp>(k->ops().getF32Type());
  }
  Real abs() const { return apply<math::AbsFOp>(); }
  /// `this * factor + addend`, fused wherever the target can.
  Real times(Real factor, Real addend) const { return apply<LLVM::FMulAddOp>(factor, addend); }
  Real times(double factor, Real addend) const { return times(constant(factor), addend); }

  Value is(CmpFPredicate predicate, Real other) const {
    return arith::CmpFOp::create(k->ops(), predicate, value, other.value);
  }
  Value is(CmpFPredicate predicate, double number) const { return is(predicate, constant(number)); }
  /// A select: `other` where `condition` holds, and this value elsewhere.
  Real but(Value condition, Real other) const {
    return {k, arith::SelectOp::create(k->ops(), condition, other.value, value)};
  }
  Real but(Value condition, double number) const { return but(condition, constant(number)); }
  /// These clamps propagate NaN.
  Real atMost(double limit) const { return but(is(CmpFPredicate::OGT, limit), limit); }
  Real atLeast(double limit) const { return but(is(CmpFPredicate::OLT, limit), limit); }

  Type shaped(Type element) const {
    auto vector = dyn_cast<VectorType>(value.getType());
    return vector ? vector.clone(element) : element;
  }
  template <typename Op>
  Real cast(Type element) const {
    return {k, Op::create(k->ops(), shaped(element), value)};
  }
  /// The same bits as integers, which `apply` and `constant` also serve.
  Real bits() const {
    return cast<arith::BitcastOp>(k->ops().getIntegerType(isDouble() ? 64 : 32));
  }
  Real withBits(Real bits) const {
    return bits.cast<arith::BitcastOp>(getElementTypeOrSelf(value));
  }

  /// Applies one of the GPU's approximate float32 instructions to each element.
  Real approximate(StringRef intrinsic) const {
    return {k, k->forEachElement(value, [&](Value element) {
              return k->callIntrinsic(intrinsic, element.getType(), element);
            })};
  }
};

/// 1.5 * 2^fractionBits. Adding it rounds a small number to an integer, which is then in the low
/// bits of the sum.
inline double shifter(Real like) { return std::ldexp(1.5, like.fractionBits()); }

inline Real powerOfTwo(Real whole) {
  Real biased = (whole + (shifter(whole) + whole.byPrecision(127, 1023))).bits();
  return whole.withBits(biased.apply<arith::ShLIOp>(biased.constant(whole.fractionBits())));
}

/// `x`, which is positive, as `m * 2^exponent`, with m from sqrt(1/2) to sqrt(2).
inline std::pair<Real, Real> decomposed(Real x) {
  Value isTiny = x.is(CmpFPredicate::OLT, 0x1p-64);
  Real bits = x.but(isTiny, x * 0x1p64).bits();
  Real shift = bits.constant(x.fractionBits());
  Real whole = bits.apply<arith::SubIOp>(x.constant(std::numbers::sqrt2 / 2).bits())
                   .apply<arith::ShRSIOp>(shift);
  Real m = x.withBits(bits.apply<arith::SubIOp>(whole.apply<arith::ShLIOp>(shift)));
  Real exponent = whole.cast<arith::SIToFPOp>(getElementTypeOrSelf(x.value));
  exponent = exponent.but(isTiny, exponent + -64);
  return {m, exponent};
}

} // namespace mlir::gnn::real

#endif
