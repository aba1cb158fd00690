// Computes exact remainders in float64, one 24-bit digit at a time. The product of such a digit and
// half of a float64's bits is exact, with or without a fused multiply-add.

#include "Remainders.h"

#include <array>

namespace mlir::gnn::real {

constexpr int kDigitBits = 24;
constexpr double kDigitBase = 1 << kDigitBits;

/// The 24-bit digits of 2 / pi after the point. They are enough to give 128 fraction bits of the
/// product with the largest float64.
constexpr std::array<int32_t, 48> kTwoOverPi = {
    0xA2F983, 0x6E4E44, 0x1529FC, 0x2757D1, 0xF534DD, 0xC0DB62, 0x95993C, 0x439041,
    0xFE5163, 0xABDEBB, 0xC561B7, 0x246E3A, 0x424DD2, 0xE00649, 0x2EEA09, 0xD1921C,
    0xFE1DEB, 0x1CB129, 0xA73EE8, 0x8235F5, 0x2EBB44, 0x84E99C, 0x7026B4, 0x5F7E41,
    0x3991D6, 0x398353, 0x39F49C, 0x845F8B, 0xBDF928, 0x3B1FF8, 0x97FFDE, 0x05980F,
    0xEF2F11, 0x8B5A0A, 0x6D1F6D, 0x367ECF, 0x27CB09, 0xB74F46, 0x3F669E, 0x5FEA2D,
    0x7527BA, 0xC7EBE5, 0xF17B3D, 0x0739F7, 0x8A5292, 0xEA6BFB, 0x5FB11F, 0x8D5D08};
constexpr size_t kDigitsForFloat32 = 9;

/// Two float64 of at most 27 bits each, whose sum is `x`.
static std::array<Real, 2> halvesOf(Real x) {
  Real bits = x.bits();
  Real high = x.withBits(bits.apply<arith::AndIOp>(bits.constant(-0x1p27)));
  return {high, x - high};
}

/// `x * 2^exponent`, in three steps, since the power alone may be out of range.
static Real scaledUp(Real x, Real exponent) {
  Real third = (exponent * (1.0 / 3)).apply<math::FloorOp>();
  Real step = powerOfTwo(third), partial = x * step * step;
  return partial * powerOfTwo(exponent - third * 2);
}

/// `size` modulo `unit`, for a quotient of at most about one digit.
static Real lessOneDigit(Real size, Real unit) {
  Real digit = -(size / unit).apply<math::FloorOp>();
  for (Real half : halvesOf(unit))
    size = digit.times(half, size);
  // The quotient may have been rounded up to a whole number.
  Value overshot = size.is(CmpFPredicate::OLT, 0);
  return size.but(overshot, size + unit);
}

/// `size` modulo `unit` for the elements where `isLong`, by long division. Each iteration divides
/// by `unit * 2^shift`, and `shift` falls by one digit until it is 0.
static Real lessAllDigits(Real size, Real unit, Value isLong) {
  KernelBuilder &k = *size.k;
  Real sizeExponent = decomposed(size).second;
  Real gap = sizeExponent - decomposed(unit).second;
  gap = gap.constant(0).but(isLong, gap);
  Value widest = arith::FPToSIOp::create(k.ops(), k.ops().getI32Type(),
                                         k.combineElements(Reducer::Max, gap.value));
  auto divideOnce = [&](Index, ArrayRef<Value> before) -> Values {
    Real shift = (Real{&k, before[1]} + -kDigitBits).atLeast(0);
    return {lessOneDigit({&k, before[0]}, scaledUp(unit, shift)).value, shift.value};
  };
  Values last = k.fold(0, k.toIndex(widest), kDigitBits, {size.value, gap.value}, divideOnce);
  return size.but(isLong, Real{&k, last[0]});
}

Real truncatedRemainder(Real dividend, Real divisor) {
  KernelBuilder &k = *dividend.k;
  Real size = dividend.inDouble().abs(), unit = divisor.inDouble().abs();
  Real undefined = size.constant(std::nan(""));
  size = undefined.but(size.is(CmpFPredicate::OLT, kInfinity), size);
  size = undefined.but(unit.is(CmpFPredicate::OGT, 0), size);

  Value isLong = size.is(CmpFPredicate::OGE, unit * kDigitBase);
  auto shortened = [&]() -> Values { return {lessAllDigits(size, unit, isLong).value}; };
  size.value = k.choose(k.any(isLong), shortened, size.value)[0];
  Value needsDividing = size.is(CmpFPredicate::OGE, unit);
  return size.but(needsDividing, lessOneDigit(size, unit))
      .narrowedLike(dividend)
      .apply<math::CopySignOp>(dividend);
}

/// Reduces the integer `turns` modulo 4, and narrows it and `rest` from float64 to the angle's
/// type.
static QuarterTurns withinOneCircle(Real turns, Real rest, Real angle) {
  Real quadrant = (turns * 0.25).apply<math::FloorOp>().times(-4, turns).narrowedLike(angle);
  return {quadrant, rest.narrowedLike(angle)};
}

/// A digit of 2 / pi. Kernels have no constant tables, so this is a chain of selects.
static Value digitOfTwoOverPi(KernelBuilder &k, Index position, size_t count) {
  Index digit = 0;
  for (auto [at, each] : llvm::enumerate(ArrayRef(kTwoOverPi).take_front(count)))
    digit = select(equal(position, static_cast<int64_t>(at)), each, digit, k.ops());
  return arith::SIToFPOp::create(k.ops(), k.ops().getF64Type(), digit.value(k.ops()));
}

/// Multiplies by 2 / pi digit by digit, and drops whole circles from each product.
static QuarterTurns reduceLargeAngle(Real angle) {
  KernelBuilder &k = *angle.k;
  size_t digits = angle.byPrecision(kDigitsForFloat32, kTwoOverPi.size());
  auto vector = dyn_cast<VectorType>(angle.value.getType());
  auto addDigit = [&](Index position, ArrayRef<Value> before) -> Values {
    Real scaled = Real{&k, before[0]} * (1 / kDigitBase), turns{&k, before[1]};
    // The fraction of a turn may come very near to 0, so it is a compensated sum: `lost` collects
    // the rounding errors of `fraction`.
    Real fraction{&k, before[2]}, lost{&k, before[3]};
    Real digit{
        &k, k.splat(digitOfTwoOverPi(k, position, digits), vector ? vector.getNumElements() : 1)};
    SmallVector<Real, 2> factors = {scaled};
    if (angle.isDouble())
      factors = llvm::to_vector<2>(halvesOf(scaled));
    for (Real factor : factors) {
      Real product = factor * digit;
      Real term = product - (product * 0.25).rounded() * 4;
      Real sum = fraction + term, added = sum - fraction;
      Real lostOfFraction = fraction - (sum - added);
      lost = lost + (lostOfFraction + (term - added));
      Real whole = sum.rounded();
      turns = turns + whole;
      fraction = sum - whole;
    }
    return {scaled.value, turns.value, fraction.value, lost.value};
  };
  Real wide = angle.inDouble();
  Value zero = wide.constant(0).value;
  Values last =
      k.foldCompactly(0, static_cast<int64_t>(digits), {wide.value, zero, zero, zero}, addDigit);
  Real rest = (Real{&k, last[2]} + Real{&k, last[3]}) * (std::numbers::pi / 2);
  return withinOneCircle({&k, last[1]}, rest, angle);
}

/// Replaces `usual` where `angle` is beyond `limit`.
static QuarterTurns withLargeAngles(QuarterTurns usual, Real angle, double limit) {
  KernelBuilder &k = *angle.k;
  Value isLarge = angle.abs().is(CmpFPredicate::OGT, limit);
  auto replaced = [&]() -> Values {
    QuarterTurns large = reduceLargeAngle(angle);
    return {usual.turns.but(isLarge, large.turns).value, usual.rest.but(isLarge, large.rest).value};
  };
  // A GPU thread is given the registers of its costliest branch, however rare. So reduce a vector's
  // elements one at a time.
  auto oneByOne = [&]() -> Values {
    std::array<Values, 2> parts;
    for (auto [turns, rest, each] :
         llvm::zip_equal(k.elementsOf(usual.turns.value), k.elementsOf(usual.rest.value),
                         k.elementsOf(angle.value))) {
      QuarterTurns one = withLargeAngles({{&k, turns}, {&k, rest}}, {&k, each}, limit);
      parts[0].push_back(one.turns.value);
      parts[1].push_back(one.rest.value);
    }
    return {k.vectorFrom(parts[0]), k.vectorFrom(parts[1])};
  };
  bool takesTurns = k.onGpu() && isa<VectorType>(angle.value.getType());
  Values reduced = k.choose(k.any(isLarge), [&] { return takesTurns ? oneByOne() : replaced(); },
                            {usual.turns.value, usual.rest.value});
  return {{&k, reduced[0]}, {&k, reduced[1]}};
}

/// Reduces in float32, since a GPU converts to float64 slowly. Up to `kLimit`, three fused
/// multiply-adds keep all digits of the remainder.
static QuarterTurns inQuarterTurnsOnGpu(Real angle) {
  constexpr double kLimit = 0x1p15;
  auto rounded = [](Real x) { return x + shifter(x) + -shifter(x); };
  Real turns = rounded(angle * (2 / std::numbers::pi)), rest = angle;
  for (double partOfHalfPi : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50})
    rest = turns.times(-partOfHalfPi, rest);
  Real quadrant = rounded(turns.times(0.25, turns.constant(-0.375))).times(-4, turns);
  return withLargeAngles({quadrant, rest}, angle, kLimit);
}

QuarterTurns inQuarterTurns(Real angle) {
  KernelBuilder &k = *angle.k;
  const Target &target = k.host().target();
  bool isFused = target.kind == Target::Kind::Cuda || target.cpuLevel >= 3;
  if (angle.hasApproximations() && isFused)
    return inQuarterTurnsOnGpu(angle);
  Real rest = angle.inDouble(), turns = (rest * (2 / std::numbers::pi)).rounded();
  for (double partOfHalfPi : {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69})
    rest = turns.times(-partOfHalfPi, rest);

  // Those three steps leave enough digits up to a limit, which is higher if they are fused.
  double limit = isFused ? angle.byPrecision(0x1p40, 0x1p31) : 0x1p20;
  return withLargeAngles(withinOneCircle(turns, rest, angle), angle, limit);
}

} // namespace mlir::gnn::real
