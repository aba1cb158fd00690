// Expands elementary functions into arithmetic.
//
// Every function reduces its argument exactly, and then sums a Taylor series until the next term is
// below the last place. Minimax polynomials would be a term or two shorter, but these serve both
// precisions, and can be checked by eye. Only a GPU's float32 tanh and erf, which run between
// matmuls, are minimax fits.

#include "Math.h"

#include "Remainders.h"

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <numbers>

namespace mlir::gnn {
namespace {

using namespace real;

Real series(Real x, int terms, function_ref<double(int)> coefficient) {
  Real total = x.constant(coefficient(terms - 1));
  for (int power = terms - 2; power >= 0; --power)
    total = total.times(x, x.constant(coefficient(power)));
  return total;
}

Real polynomial(Real x, ArrayRef<double> coefficients) {
  return series(x, static_cast<int>(coefficients.size()), [&](int n) { return coefficients[n]; });
}

double inverseFactorial(int n) { return 1 / std::tgamma(n + 1); }

/// ln 2 as a sum of two parts. The first has few bits, so that its integer multiples are exact.
std::pair<double, double> splitLn2(Real like) {
  return like.byPrecision(std::pair(0x1.63p-1, std::numbers::ln2 - 0x1.63p-1),
                          std::pair(0x1.62e42feep-1, 0x1.a39ef35793c76p-33));
}

/// `x * 2^whole`, in two steps, since the power alone may be out of range where the product is not.
Real scaled(Real x, Real whole) {
  Real half = (whole * 0.5).apply<math::FloorOp>();
  Real partly = x * powerOfTwo(half);
  return partly * powerOfTwo(whole - half);
}

Real accurateExp(Real x) {
  x = x.atLeast(x.byPrecision(-104, -746)).atMost(x.byPrecision(89, 710));
  Real whole = (x * std::numbers::log2e).apply<math::RoundEvenOp>();
  auto [high, low] = splitLn2(x);
  Real rest = whole.times(-low, whole.times(-high, x));
  return scaled(series(rest, x.byPrecision(8, 14), inverseFactorial), whole);
}

Real exp(Real x) {
  return x.hasApproximations() ? (x * std::numbers::log2e).approximate("llvm.nvvm.ex2.approx.ftz")
                               : accurateExp(x);
}

Real expm1(Real x) {
  Real near = x * series(x, x.byPrecision(11, 18), [](int n) { return inverseFactorial(n + 1); });
  Real far = exp(x) + -1;
  return far.but(x.abs().is(CmpFPredicate::OLT, 1), near);
}

/// The logarithm in some base, given log(e) in that base as `ofE`, and log(2) in two parts as
/// `ofTwo`. Scaling the natural logarithm instead would not give exact integers at powers of the
/// base.
Real logInBase(Real x, double ofE, std::pair<double, double> ofTwo) {
  // log m = 2 atanh((m - 1) / (m + 1)).
  auto [m, exponent] = decomposed(x);
  Real above = m + -1;
  Real ratio = above / (m + 1);
  Real near = ratio * series(ratio * ratio, x.byPrecision(5, 11),
                             [&](int n) { return 2 * ofE / (2 * n + 1); });
  Real result = exponent.times(ofTwo.first, exponent.times(ofTwo.second, near));
  result = result.but(x.is(CmpFPredicate::OEQ, kInfinity), x);
  result = result.but(x.is(CmpFPredicate::OEQ, 0), -kInfinity);
  return result.but(x.is(CmpFPredicate::ULT, 0), std::nan(""));
}

Real log(Real x) { return logInBase(x, 1, splitLn2(x)); }
Real log2(Real x) { return logInBase(x, std::numbers::log2e, {1, 0}); }

Real log10(Real x) {
  return logInBase(x, std::numbers::log10e,
                   x.byPrecision(std::pair(0x1.344p-2, std::log10(2) - 0x1.344p-2),
                                 std::pair(0x1.34413509f6p-2, 0x1.9fef311f12b36p-42)));
}

/// `log(1 + x)`, times `x / ((1 + x) - 1)`, which corrects for the rounding of `1 + x`.
Real log1p(Real x) {
  Real sum = x + 1;
  Real factor = x / (sum + -1);
  Real result = log(sum) * factor;
  result = result.but(sum.is(CmpFPredicate::OEQ, kInfinity), x);
  return result.but(sum.is(CmpFPredicate::OEQ, 1), x);
}

Real logistic(Real x) {
  Real divisor = exp(-x) + 1;
  return x.hasApproximations() ? divisor.approximate("llvm.nvvm.rcp.approx.ftz.f")
                               : x.constant(1) / divisor;
}

Real tanh(Real x) {
  Real size = x.abs();
  if (!x.hasApproximations()) {
    Real below = expm1(size * -2);
    return (below / (below + 2)).apply<math::CopySignOp>(x);
  }
  Real square = size * size, cube = square * size;
  Real rest = polynomial(square, {-0.333323747, 0.133087143, -0.0519716144, 0.0152268978});
  Real near = cube.times(rest, size), share = logistic(size * -2);
  Real far = share.times(-2, x.constant(1));
  return near.but(size.is(CmpFPredicate::OGT, 0.625), far).apply<math::CopySignOp>(x);
}

Real softplus(Real x) {
  Real small = exp(-x.abs());
  Real positive = x.atLeast(0);
  if (!x.hasApproximations())
    return positive + log1p(small);
  // `lg2.approx` has an absolute error bound, so a series takes over where its argument is near 1.
  Real far = (small + 1).approximate("llvm.nvvm.lg2.approx.ftz.f") * std::numbers::ln2;
  Real near = small * series(small, 7, [](int n) { return (n % 2 ? -1.0 : 1.0) / (n + 1); });
  return positive + far.but(small.is(CmpFPredicate::OLT, 0.125), near);
}

/// `sin(x + quarters * pi / 2)`, where `quarters` is 0 or 1.
Real sine(Real x, int quarters) {
  auto [turns, rest] = inQuarterTurns(x);
  Real quadrant = turns + quarters;
  Real square = -(rest * rest);
  Real odd =
      rest * series(square, x.byPrecision(5, 9), [](int n) { return inverseFactorial(2 * n + 1); });
  Real even = series(square, x.byPrecision(6, 10), [](int n) { return inverseFactorial(2 * n); });
  Real result = odd.but((quadrant + -2).abs().is(CmpFPredicate::OEQ, 1), even);
  Value isNegative = (quadrant + -2.5).abs().is(CmpFPredicate::OLT, 1);
  return result.but(isNegative, -result);
}

/// Finds the angle to the nearest axis or diagonal, and reflects it into place.
Real atan2(Real y, Real x) {
  using std::numbers::pi;
  Real height = y.abs(), width = x.abs();
  Value isSteep = height.is(CmpFPredicate::OGT, width);
  Real small = height.but(isSteep, width), large = width.but(isSteep, height);
  Real slope = small / large;
  slope = slope.but(small.is(CmpFPredicate::OEQ, large), 1);
  slope = slope.but(large.is(CmpFPredicate::OEQ, 0), small);

  Value isNearDiagonal = slope.is(CmpFPredicate::OGT, std::numbers::sqrt2 - 1);
  Real below = slope + -1;
  Real rest = slope.but(isNearDiagonal, below / (slope + 1));
  Real angle =
      rest * series(-(rest * rest), x.byPrecision(9, 20), [](int n) { return 1.0 / (2 * n + 1); });
  angle = angle.but(isNearDiagonal, angle + pi / 4);
  angle = angle.but(isSteep, -angle + pi / 2);
  Value isLeft = x.constant(1).apply<math::CopySignOp>(x).is(CmpFPredicate::OLT, 0);
  return angle.but(isLeft, -angle + pi).apply<math::CopySignOp>(y);
}

Real acos(Real x) {
  Real above = x + 1;
  return atan2((above * (-x + 1)).apply<math::SqrtOp>(), x);
}

/// erf from minimax fits. For |x| > 1 the polynomial approximates log2(1 - erf |x|).
Real fittedErf(Real x) {
  Real size = x.abs().atMost(4);
  Real near = polynomial(x * x, {1.12837911, -0.37612325, 0.112801798, -0.0267113112, 0.0049175513,
                                 -0.000563142239}) *
              x;
  Real lack = polynomial(size, {-0.00807501189, -1.59745169, -0.964129686, -0.114737101,
                                0.0171146952, -0.00113879761})
                  .approximate("llvm.nvvm.ex2.approx.ftz");
  Real far = (-lack + 1).apply<math::CopySignOp>(x);
  return near.but(size.is(CmpFPredicate::OGT, 1), far);
}

/// Up to 2, erf x = 2 / sqrt(pi) * x * exp(-x^2) * sum of (2 x^2)^n / (1 * 3 * ... * (2n + 1)),
/// which has no negative term to cancel. Beyond 2, Laplace's continued fraction gives 1 - erf x.
Real erf(Real x) {
  Real size = x.abs().atMost(6);
  Real square = size * size;
  Real bell = accurateExp(-square) * std::numbers::inv_sqrtpi;
  Real sum = series(square, x.byPrecision(19, 31), [](int n) {
    double coefficient = 2;
    for (int step = 1; step <= n; ++step)
      coefficient *= 2.0 / (2 * step + 1);
    return coefficient;
  });
  Real near = sum * bell * size;
  // x + (1/2) / (x + (2/2) / (x + ...)), as one quotient.
  Real numerator = size, denominator = x.constant(1);
  for (int step = x.byPrecision(10, 48); step > 0; --step)
    denominator = std::exchange(numerator, size.times(numerator, denominator * (step / 2.0)));
  Real far = -(bell * denominator / numerator) + 1;
  return near.but(size.is(CmpFPredicate::OGT, 2), far).apply<math::CopySignOp>(x);
}

/// A float64 cut to its leading 26 bits. The product of two such numbers is exact.
Real headOf(Real x) {
  Real bits = x.bits(), dropped = bits.constant(27);
  return x.withBits(bits.apply<arith::ShRUIOp>(dropped).apply<arith::ShLIOp>(dropped));
}

/// The logarithm of a positive, finite float64, as its leading 26 bits and the remainder.
std::pair<Real, Real> logInTwoParts(Real x) {
  auto [m, exponent] = decomposed(x);
  Real above = m + -1, sum = m + 1, sumHead = headOf(sum), sumRest = m - (sumHead + -1);
  Real ratio = above / sum, ratioHead = headOf(ratio), square = ratio * ratio;
  Real residual = above - ratioHead * sumHead;
  Real ratioRest = (residual - ratioHead * sumRest) / sum, cube = square * ratio;
  Real tail = cube * series(square, 11, [](int n) { return 2.0 / (2 * n + 3); });
  auto [high, low] = splitLn2(x);
  Real octaves = exponent * high, head = headOf(ratioHead.times(2, octaves) + tail);
  Real rest = ratioHead.times(2, octaves - head) + tail;
  return {head, exponent.times(low, ratioRest.times(2, rest))};
}

/// `size^y` for `size >= 0`, as `exp(y * log(size))`. That magnifies the logarithm's rounding
/// error, so the logarithm gets more bits than the result has. Otherwise 2^3 would not be exactly
/// 8.
Real powerOfSize(Real size, Real y) {
  Real wide = size.inDouble(), logarithm = log(wide), rough = logarithm * y.inDouble();
  if (!size.isDouble())
    return exp(rough).narrowedLike(size);
  auto [head, rest] = logInTwoParts(size);
  Real yHead = headOf(y), small = y * rest;
  small = (y - yHead).times(head, small);
  Value isOutOfRange = rough.abs().is(CmpFPredicate::UGT, 746);
  Real large = (yHead * head).but(isOutOfRange, rough).atLeast(-747).atMost(747);
  small = small.but(isOutOfRange, 0);

  auto [high, low] = splitLn2(y);
  Real whole = (large * std::numbers::log2e).rounded();
  large = whole.times(-high, large);
  small = whole.times(-low, small);
  Real near = large + small, square = near * near;
  Real curve = series(near, 13, [](int n) { return inverseFactorial(n + 2); });
  return scaled(square.times(curve, small) + large + 1, whole);
}

Real pow(Real x, Real y) {
  Real size = x.abs(), half = y * 0.5;
  Real result = powerOfSize(size, y);
  result = result.but(size.is(CmpFPredicate::OEQ, 1), 1);
  Real ifOdd = result.apply<math::CopySignOp>(x);
  Real ifWhole = ifOdd.but(half.is(CmpFPredicate::OEQ, half.apply<math::FloorOp>()), result);
  Real ifFraction = result.but(
      x.but(size.is(CmpFPredicate::OEQ, kInfinity), 0).is(CmpFPredicate::OLT, 0), std::nan(""));
  result = ifFraction.but(y.is(CmpFPredicate::OEQ, y.apply<math::FloorOp>()), ifWhole);
  return result.but(y.is(CmpFPredicate::OEQ, 0), 1);
}

/// One step of Newton's method, `guess + residual * slope`. The result is exact if the true value
/// is representable, and nearly always correctly rounded otherwise.
Real refined(Real guess, Real residual, Real slope) {
  Real better = residual.times(slope, guess);
  Value isFinite = better.abs().is(CmpFPredicate::OLT, kInfinity);
  return guess.but(isFinite, better.apply<math::CopySignOp>(guess));
}

Real quotientWithoutCalls(Real x, Real y) {
  Values each = x.k->elementsOf(x.value);
  for (auto [element, divisor] : llvm::zip_equal(each, x.k->elementsOf(y.value)))
    element = x.k->callIntrinsic("llvm.nvvm.div.full", element.getType(), {element, divisor});
  Real guess{x.k, x.k->vectorFrom(each)}, residual = (-guess).times(y, x);
  return refined(guess, residual, y.approximate("llvm.nvvm.rcp.approx.ftz.f"));
}

Real rootWithoutCalls(Real x) {
  Real guess = x.approximate("llvm.nvvm.sqrt.approx.f"), residual = (-guess).times(guess, x);
  return refined(guess, residual, (guess * 2).approximate("llvm.nvvm.rcp.approx.ftz.f"));
}

/// Integer division or remainder that cannot trap. x86 traps on a divisor of 0, which a vector
/// element past a row's end may hold, and on INT_MIN / -1. Both divisors become 1, and for -1 the
/// dividend is negated.
template <typename Op>
Real divideWithoutTraps(Real x, Real divisor) {
  if (getElementTypeOrSelf(x.value).isInteger(1))
    return std::is_same_v<Op, arith::DivSIOp> ? x : x.constant(0);
  Builder &b = x.k->ops();
  Real zero = x.constant(0), one = x.constant(1), minusOne = zero.apply<arith::SubIOp>(one);
  Value negates = buildEquality(b, divisor.value, minusOne.value);
  Real dividend = x.but(negates, zero.apply<arith::SubIOp>(x));
  Value traps = arith::OrIOp::create(b, negates, buildEquality(b, divisor.value, zero.value));
  return dividend.apply<Op>(divisor.but(traps, one));
}

/// `maxnum` or `minnum`, which prefer a number to NaN. On a CPU, LLVM would call the C library.
Real numberThatWins(Real x, CmpFPredicate wins, Real y) {
  Real winner = y.but(x.is(wins, y), x);
  return winner.but(y.is(CmpFPredicate::UNO, y), x);
}

/// Whether ptxas would call a subroutine for `op`: a float32 square root or division. Dividing by a
/// constant power of two is only a multiplication.
bool needsCall(Operation *op) {
  FloatAttr divisor;
  if (isa<arith::DivFOp>(op) && matchPattern(op->getOperand(1), m_Constant(&divisor)) &&
      divisor.getValue().getExactInverse(nullptr))
    return false;
  return isa<arith::DivFOp, math::SqrtOp>(op) && op->getResult(0).getType().isF32();
}

} // namespace

Value emitExp(KernelBuilder &k, Value x) { return exp(Real{&k, x}).value; }

/// Expands `op`, or returns null if it needs no expansion.
static Value emitElementary(KernelBuilder &k, Operation *op, ArrayRef<Value> operands) {
  Real x{&k, operands.empty() ? Value() : operands[0]};
  if (!k.mayCall() && needsCall(op) && !op->hasAttr(kExactAttr))
    return (isa<math::SqrtOp>(op) ? rootWithoutCalls(x)
                                  : quotientWithoutCalls(x, {&k, operands[1]}))
        .value;
  return TypeSwitch<Operation *, Real>(op)
      .Case([&](math::ExpOp) { return exp(x); })
      .Case([&](math::ExpM1Op) { return expm1(x); })
      .Case([&](math::LogOp) { return log(x); })
      .Case([&](math::Log2Op) { return log2(x); })
      .Case([&](math::Log10Op) { return log10(x); })
      .Case([&](math::Log1pOp) { return log1p(x); })
      .Case([&](math::SinOp) { return sine(x, 0); })
      .Case([&](math::CosOp) { return sine(x, 1); })
      .Case([&](math::AcosOp) { return acos(x); })
      .Case([&](math::Atan2Op) { return atan2(x, {&k, operands[1]}); })
      .Case([&](math::TanhOp) { return tanh(x); })
      .Case([&](math::ErfOp) { return x.hasApproximations() ? fittedErf(x) : erf(x); })
      .Case([&](math::PowFOp) { return pow(x, {&k, operands[1]}); })
      .Case([&](arith::RemFOp) { return truncatedRemainder(x, {&k, operands[1]}); })
      .Case([&](arith::MaxNumFOp) {
        return numberThatWins(x, CmpFPredicate::OGT, {&k, operands[1]});
      })
      .Case([&](arith::MinNumFOp) {
        return numberThatWins(x, CmpFPredicate::OLT, {&k, operands[1]});
      })
      .Case([&](math::FmaOp) { return x.times(Real{&k, operands[1]}, {&k, operands[2]}); })
      .Case<arith::DivSIOp, arith::RemSIOp>([&](auto division) {
        return divideWithoutTraps<decltype(division)>(x, {&k, operands[1]});
      })
      .Case<SingularOp, InfluenceOp>([&](auto) { return x.constant(0); })
      .Case([&](LogisticOp) { return logistic(x); })
      .Case([&](SoftplusOp) { return softplus(x); })
      .Default(Real{&k, Value()})
      .value;
}

Value emitScalarOp(KernelBuilder &k, Operation *op, ArrayRef<Value> operands, int64_t width) {
  if (auto call = dyn_cast<ExternOp>(op))
    return k.vectorFrom(llvm::map_to_vector(llvm::seq(width), [&](int64_t at) {
      auto elementOf = [&](Value v) { return isa<VectorType>(v.getType()) ? k.extract(v, at) : v; };
      return k.callExtern(call, llvm::map_to_vector(operands, elementOf));
    }));
  if (Value elementary = emitElementary(k, op, operands))
    return elementary;
  Operation *copy = k.ops().clone(*op);
  copy->setOperands(operands);
  Value result = copy->getResult(0);
  result.setType(KernelBuilder::vectorOf(result.getType(), width));
  // Additions and multiplications may contract to FMA, but subtractions never do. So the difference
  // of two equal products, such as a score minus the maximum score, is exactly 0.
  if (!copy->removeAttr(kExactAttr) && isa<arith::AddFOp, arith::MulFOp>(copy))
    copy->setAttr("fastmath",
                  k.ops().getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::contract));
  return result;
}

} // namespace mlir::gnn
