// Derivatives of scalar ops. Where it can, a rule uses the op's result rather than its operands,
// since the result is the value that tends to be stored anyway.

#include "Backpropagation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace mlir::gnn {

using arith::CmpFPredicate;

namespace {

/// A scalar with operators, so that the rules read as formulas. Each operator emits one op; C++
/// leaves the order of two emitting operands open, so at most one side may emit.
struct Term {
  Builder *b;
  Value value;

  Term constant(double number) const { return {b, buildFloat(*b, value.getType(), number)}; }
  Term operator-() const { return {b, arith::NegFOp::create(*b, value)}; }
  Term operator*(Term other) const { return {b, arith::MulFOp::create(*b, value, other.value)}; }
  Term operator/(Term other) const { return {b, arith::DivFOp::create(*b, value, other.value)}; }
  Term operator+(Term other) const { return {b, arith::AddFOp::create(*b, value, other.value)}; }
  Term operator+(double number) const { return *this + constant(number); }
  template <typename Op>
  Term apply() const {
    return {b, Op::create(*b, value)};
  }
  Term operator*(double number) const { return *this * constant(number); }

  Value is(CmpFPredicate predicate, Term other) const {
    return arith::CmpFOp::create(*b, predicate, value, other.value);
  }
  Term where(Value condition, Term otherwise) const {
    return {b, arith::SelectOp::create(*b, condition, value, otherwise.value)};
  }
  Term where(Value condition) const { return where(condition, constant(0)); }
};

/// Two varying operands share a tie equally. Against a constant a tie gives nothing, as ReLU does.
Term extremumPullback(Term g, Term self, Term other, Term result, CmpFPredicate wins) {
  // A stored result may have been rounded to 16 bits, which moves it off any constant but zero.
  if (matchPattern(other.value, m_Constant()))
    return g.where((matchPattern(other.value, m_AnyZeroFloat()) ? result : self).is(wins, other));
  Term whole = g.where(self.is(wins, other));
  Term half = g * 0.5;
  return half.where(self.is(CmpFPredicate::OEQ, other), whole);
}

Term powerPullback(Term g, math::PowFOp op, unsigned operand) {
  Term base{g.b, op.getLhs()}, exponent{g.b, op.getRhs()}, result{g.b, op};
  Term zero = g.constant(0), one = g.constant(1);
  // Where a formula would be 0 times infinity, its operand is changed rather than its result, so
  // that the next derivative is finite too.
  if (operand == 1) {
    Term logarithm = base.where(base.is(CmpFPredicate::UNE, zero), one).apply<math::LogOp>();
    return g * (result * logarithm);
  }
  FloatAttr known;
  Term lower = zero;
  if (!matchPattern(exponent.value, m_Constant(&known))) {
    Value isUsual = exponent.is(CmpFPredicate::UNE, zero);
    lower = (exponent + -1).where(isUsual, zero);
  } else if (!known.getValue().isZero()) {
    lower = g.constant(known.getValueAsDouble() - 1);
  }
  return g * (Term{g.b, math::PowFOp::create(*g.b, base.value, lower.value)} * exponent);
}

/// At the origin it is 0, as in torch.
Term anglePullback(Term g, Term self, Term other) {
  Term square = self * self;
  Term total = square + other * other;
  Value isAway = total.is(CmpFPredicate::UNE, g.constant(0));
  return g * (other / total.where(isAway, g.constant(1))).where(isAway);
}

Term singularPullback(Term g, SingularOp op) {
  Term zero = g.constant(0);
  Value isUsed = g.is(CmpFPredicate::UNE, zero);
  auto singular = [&](Value operand, uint64_t order) {
    return Term{g.b, SingularOp::create(*g.b, operand, order)};
  };
  if (op.getOrder() > 1)
    return singular(op.getOperand(), op.getOrder() - 1).where(isUsed, zero);
  // The next derivative is NaN too, by the operand and by the cotangent.
  Term undefined = (singular(op.getOperand(), 1) + std::nan("")).where(isUsed, zero);
  return undefined + singular(g.value, 1);
}

Value partialOf(Builder &b, ExternOp op, unsigned operand) {
  StringAttr name = op.getPartials() ? cast<StringAttr>(op.getPartialsAttr()[operand]) : nullptr;
  bool isMissing = !name || name.empty();
  return ExternOp::create(b, op.getType(), isMissing ? op.getCalleeAttr() : name, op.getInputs(),
                          op.getSourceAttr(), ArrayAttr(), isMissing ? b.getUnitAttr() : nullptr);
}

/// The operand's type may differ from the result's.
Term convertedTo(Type type, Term x) {
  if (x.value.getType() == type)
    return x;
  return {x.b, type.isF64() ? Value(arith::ExtFOp::create(*x.b, type, x.value))
                            : arith::TruncFOp::create(*x.b, type, x.value)};
}

} // namespace

Value scalarPullback(Builder &b, Operation *op, unsigned operand, Value cotangent) {
  Term g{&b, cotangent}, self{&b, op->getOperand(operand)}, result{&b, op->getResult(0)};
  Term other{&b, op->getNumOperands() == 2 ? op->getOperand(1 - operand) : Value()};
  Type type = self.value.getType();

  return TypeSwitch<Operation *, Term>(op)
      .Case([&](arith::AddFOp) { return g; })
      .Case([&](arith::SubFOp) { return operand == 0 ? g : -g; })
      .Case([&](arith::NegFOp) { return -g; })
      .Case([&](arith::MulFOp) { return g * other; })
      .Case([&](arith::DivFOp) { return operand == 0 ? g / other : -(g * result / self); })
      .Case([&](arith::RemFOp) {
        return operand == 0 ? g : g * ((-other + result) / self).apply<math::RoundEvenOp>();
      })
      .Case([&](SingularOp singular) { return singularPullback(g, singular); })
      .Case([&](arith::MaximumFOp) {
        return extremumPullback(g, self, other, result, CmpFPredicate::UGT);
      })
      .Case([&](arith::MinimumFOp) {
        return extremumPullback(g, self, other, result, CmpFPredicate::ULT);
      })
      .Case<arith::MaxNumFOp, arith::MinNumFOp>([&](Operation *) {
        // A NaN loses to every number.
        auto wins = isa<arith::MaxNumFOp>(op) ? CmpFPredicate::OGT : CmpFPredicate::OLT;
        Term ofNumbers = extremumPullback(g, self, other, result, wins);
        return g.where(other.is(CmpFPredicate::UNO, other), ofNumbers);
      })
      .Case(
          [&](math::FmaOp) { return operand == 2 ? g : g * Term{&b, op->getOperand(1 - operand)}; })
      .Case([&](arith::SelectOp select) {
        return operand == 1 ? g.where(select.getCondition())
                            : g.constant(0).where(select.getCondition(), g);
      })
      .Case([&](arith::ExtFOp) { return Term{&b, arith::TruncFOp::create(b, type, cotangent)}; })
      .Case([&](arith::TruncFOp) { return Term{&b, arith::ExtFOp::create(b, type, cotangent)}; })
      .Case([&](math::SqrtOp) { return g / (result * 2); })
      .Case([&](math::PowFOp power) { return powerPullback(g, power, operand); })
      .Case([&](math::ExpOp) { return g * result; })
      .Case([&](math::ExpM1Op) { return g * self.apply<math::ExpOp>(); })
      .Case([&](math::LogOp) { return g / self; })
      .Case([&](math::Log2Op) { return g / (self * std::numbers::ln2); })
      .Case([&](math::Log10Op) { return g / (self * std::numbers::ln10); })
      .Case([&](math::Log1pOp) { return g / (self + 1); })
      .Case([&](math::SinOp) { return g * self.apply<math::CosOp>(); })
      .Case([&](math::CosOp) { return -(g * self.apply<math::SinOp>()); })
      .Case([&](math::AcosOp) {
        Term above = self + 1;
        return -(g / (above * (-self + 1)).apply<math::SqrtOp>());
      })
      .Case([&](math::Atan2Op) { return anglePullback(operand == 0 ? g : -g, self, other); })
      .Case([&](math::TanhOp) { return g * (-(result * result) + 1); })
      .Case([&](math::ErfOp) {
        return g * ((-(self * self)).apply<math::ExpOp>() * (2 * std::numbers::inv_sqrtpi));
      })
      .Case([&](LogisticOp) { return g * (result * (-result + 1)); })
      .Case([&](SoftplusOp) { return g * self.apply<LogisticOp>(); })
      .Case([&](ExternOp call) {
        return convertedTo(type, g * Term{&b, partialOf(b, call, operand)});
      })
      .Case([&](math::AbsFOp) {
        Term zero = g.constant(0);
        Term negated = -g;
        Term ifNegative = negated.where(self.is(CmpFPredicate::OLT, zero), zero);
        return g.where(self.is(CmpFPredicate::OGT, zero), ifNegative);
      })
      .Default(Term{&b, Value()})
      .value;
}

} // namespace mlir::gnn
