#include "Search.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::gnn::reference {

Scalar evaluateScalar(Operation *op, ArrayRef<Scalar> in) {
  auto bits = [&](unsigned index) {
    unsigned width = op->getOperand(index).getType().getIntOrFloatBitWidth();
    return APInt(width, in[index].integer, /*isSigned=*/false, /*implicitTrunc=*/true);
  };
  auto real = [](double value) { return Scalar{.real = value}; };
  auto integer = [](const APInt &value) {
    return Scalar{.integer =
                      value.getBitWidth() == 1 ? value.getBoolValue() : value.getSExtValue()};
  };
  auto flag = [](bool value) { return Scalar{.integer = value}; };
  auto x = [&] { return in[0].real; };
  auto y = [&] { return in[1].real; };
  unsigned width = op->getResult(0).getType().getIntOrFloatBitWidth();

  return TypeSwitch<Operation *, Scalar>(op)
      .Case([&](arith::ConstantOp op) {
        auto number = dyn_cast<FloatAttr>(op.getValue());
        return number ? real(number.getValueAsDouble())
                      : integer(cast<IntegerAttr>(op.getValue()).getValue());
      })
      .Case([&](arith::AddFOp) { return real(x() + y()); })
      .Case([&](arith::SubFOp) { return real(x() - y()); })
      .Case([&](arith::MulFOp) { return real(x() * y()); })
      .Case([&](arith::DivFOp) { return real(x() / y()); })
      .Case([&](arith::RemFOp) { return real(std::fmod(x(), y())); })
      .Case<SingularOp, InfluenceOp>([&](auto) { return real(0); })
      .Case([&](arith::NegFOp) { return real(-x()); })
      .Case([&](arith::MaximumFOp) { return real(std::isnan(x()) || x() > y() ? x() : y()); })
      .Case([&](arith::MinimumFOp) { return real(std::isnan(x()) || x() < y() ? x() : y()); })
      .Case([&](arith::MaxNumFOp) { return real(std::fmax(x(), y())); })
      .Case([&](arith::MinNumFOp) { return real(std::fmin(x(), y())); })
      .Case([&](math::FmaOp) { return real(std::fma(x(), y(), in[2].real)); })
      .Case([&](math::SqrtOp) { return real(std::sqrt(x())); })
      .Case([&](math::FloorOp) { return real(std::floor(x())); })
      .Case([&](math::CeilOp) { return real(std::ceil(x())); })
      .Case([&](math::RoundEvenOp) { return real(std::nearbyint(x())); })
      .Case([&](math::ExpOp) { return real(std::exp(x())); })
      .Case([&](math::ExpM1Op) { return real(std::expm1(x())); })
      .Case([&](math::LogOp) { return real(std::log(x())); })
      .Case([&](math::Log2Op) { return real(std::log2(x())); })
      .Case([&](math::Log10Op) { return real(std::log10(x())); })
      .Case([&](math::Log1pOp) { return real(std::log1p(x())); })
      .Case([&](math::SinOp) { return real(std::sin(x())); })
      .Case([&](math::CosOp) { return real(std::cos(x())); })
      .Case([&](math::AcosOp) { return real(std::acos(x())); })
      .Case([&](math::Atan2Op) { return real(std::atan2(x(), y())); })
      .Case([&](math::TanhOp) { return real(std::tanh(x())); })
      .Case([&](math::ErfOp) { return real(std::erf(x())); })
      .Case([&](LogisticOp) { return real(1 / (1 + std::exp(-x()))); })
      .Case([&](SoftplusOp) {
        return real(std::max(x(), 0.0) + std::log1p(std::exp(-std::abs(x()))));
      })
      .Case([&](math::PowFOp) { return real(std::pow(x(), y())); })
      .Case([&](arith::FPToSIOp) {
        llvm::APSInt whole(width, /*isUnsigned=*/false);
        bool isExact = false;
        APFloat(x()).convertToInteger(whole, APFloat::rmTowardZero, &isExact);
        return integer(whole);
      })
      .Case([&](math::AbsFOp) { return real(std::abs(x())); })
      .Case<arith::ExtFOp, arith::TruncFOp>([&](auto) { return in[0]; })
      .Case([&](arith::SIToFPOp) { return real(bits(0).signedRoundToDouble()); })
      .Case([&](arith::UIToFPOp) { return real(bits(0).roundToDouble()); })
      .Case([&](arith::SelectOp) { return in[0].integer ? in[1] : in[2]; })
      .Case([&](arith::CmpFOp op) {
        return flag(arith::applyCmpPredicate(op.getPredicate(), APFloat(x()), APFloat(y())));
      })
      .Case([&](arith::CmpIOp op) {
        return flag(arith::applyCmpPredicate(op.getPredicate(), bits(0), bits(1)));
      })
      .Case([&](arith::AddIOp) { return integer(bits(0) + bits(1)); })
      .Case([&](arith::SubIOp) { return integer(bits(0) - bits(1)); })
      .Case([&](arith::MulIOp) { return integer(bits(0) * bits(1)); })
      .Case([&](arith::DivSIOp) { return in[1].integer ? integer(bits(0).sdiv(bits(1))) : in[0]; })
      .Case([&](arith::RemSIOp) { return in[1].integer ? integer(bits(0).srem(bits(1))) : in[1]; })
      .Case([&](arith::MaxSIOp) { return integer(llvm::APIntOps::smax(bits(0), bits(1))); })
      .Case([&](arith::MinSIOp) { return integer(llvm::APIntOps::smin(bits(0), bits(1))); })
      .Case([&](arith::AndIOp) { return integer(bits(0) & bits(1)); })
      .Case([&](arith::OrIOp) { return integer(bits(0) | bits(1)); })
      .Case([&](arith::XOrIOp) { return integer(bits(0) ^ bits(1)); })
      .Case([&](arith::ShRUIOp) { return integer(bits(0).lshr(bits(1))); })
      .Case([&](math::CtPopOp) { return Scalar{.integer = bits(0).popcount()}; })
      .Case([&](arith::ExtSIOp) { return integer(bits(0).sext(width)); })
      .Case([&](arith::ExtUIOp) { return integer(bits(0).zext(width)); })
      .Case([&](arith::TruncIOp) { return integer(bits(0).trunc(width)); })
      .DefaultUnreachable("the verifier admits only the ops above");
}

Scalar evaluateBody(Block &body, ArrayRef<Scalar> arguments) {
  llvm::SmallDenseMap<Value, Scalar, 16> values;
  for (auto [argument, value] : llvm::zip_equal(body.getArguments(), arguments))
    values[argument] = value;
  for (Operation &op : body.without_terminator()) {
    auto operands = llvm::map_to_vector<3>(op.getOperands(), [&](Value v) { return values.at(v); });
    values[op.getResult(0)] = evaluateScalar(&op, operands);
  }
  return values.at(body.getTerminator()->getOperand(0));
}

} // namespace mlir::gnn::reference
