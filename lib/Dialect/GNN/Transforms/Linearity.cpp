#include "Linearity.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

Linearity::Linearity(Block &body, ValueRange variables) {
  for (Value variable : variables)
    kinds[variable] = Kind::Linear;
  for (Operation &op : body.without_terminator()) {
    // What an accumulation gives belongs to the node, and no longer to a message.
    bool depends = llvm::any_of(op.getOperands(), [&](Value v) { return dependsOnVariables(v); });
    if (depends && !isa<AccumulateOp>(op))
      kinds.try_emplace(op.getResult(0), staysLinear(op)   ? Kind::Linear
                                         : staysAffine(op) ? Kind::Affine
                                                           : Kind::Other);
  }
}

bool Linearity::staysLinear(Operation &op) const {
  auto isTerm = [&](Value value) {
    return isLinear(value) || matchPattern(value, m_AnyZeroFloat());
  };
  auto isScaled = [&](unsigned term, unsigned factor) {
    return isLinear(op.getOperand(term)) && !dependsOnVariables(op.getOperand(factor));
  };
  if (isa<arith::AddFOp, arith::SubFOp, arith::NegFOp>(op))
    return llvm::all_of(op.getOperands(), isTerm);
  if (isa<arith::MulFOp>(op))
    return isScaled(0, 1) || isScaled(1, 0);
  if (isa<arith::DivFOp, ProductOp>(op))
    return isScaled(0, 1);
  if (isa<arith::SelectOp>(op))
    return !dependsOnVariables(op.getOperand(0)) &&
           llvm::all_of(op.getOperands().drop_front(), isTerm);
  auto across = dyn_cast<AcrossOp>(op);
  return across && across.getReducer() == Reducer::Sum && isLinear(across.getValue());
}

bool Linearity::staysAffine(Operation &op) const {
  auto varies = [&](unsigned operand) { return dependsOnVariables(op.getOperand(operand)); };
  bool keepsSlopes =
      isa<arith::MulFOp>(op)   ? !varies(0) || !varies(1)
      : isa<arith::DivFOp>(op) ? !varies(1)
      : isa<arith::SelectOp>(op)
          ? !varies(0)
          : isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::ExtFOp, arith::TruncFOp>(op);
  return keepsSlopes && llvm::all_of(op.getOperands(), [&](Value each) { return isAffine(each); });
}

static SmallVector<Value> elementsOf(MapOp op, function_ref<bool(Value)> isVariable) {
  SmallVector<Value> variables;
  for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments()))
    if (isVariable(input))
      variables.push_back(argument);
  return variables;
}

Linearity::Linearity(MapOp op, function_ref<bool(Value)> isVariable)
    : Linearity(*op.getBody(), elementsOf(op, isVariable)) {}

bool isLinearIn(MapOp op, function_ref<bool(Value)> isVariable) {
  return Linearity(op, isVariable).isLinear(op.getBody()->back().getOperand(0));
}

static bool isConstantSlope(Value factor) {
  return matchPattern(factor, m_Constant()) ||
         matchPattern(factor, m_Op<arith::SelectOp>(matchers::m_Any(), m_Constant(), m_Constant()));
}

static bool hasVaryingSlope(Operation &op) {
  if (isa<arith::MulFOp>(op))
    return llvm::none_of(op.getOperands(), isConstantSlope);
  return llvm::any_of(op.getOperands(), isFloat) && llvm::any_of(op.getResults(), isFloat) &&
         !isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::MaximumFOp, arith::MinimumFOp,
              arith::MaxNumFOp, arith::MinNumFOp, arith::SelectOp, arith::ExtFOp, arith::TruncFOp,
              math::AbsFOp>(op);
}

bool scalesCotangent(MapOp op) { return llvm::any_of(*op.getBody(), hasVaryingSlope); }

SmallVector<SignedTerm, 2> termsOf(MapOp op) {
  Operation *last = op.getBody()->back().getOperand(0).getDefiningOp();
  if (!isa_and_nonnull<arith::AddFOp, arith::SubFOp>(last) ||
      !llvm::all_of(last->getOperands(), llvm::IsaPred<BlockArgument>))
    return {};
  auto input = [&](unsigned side) {
    return op.getInputs()[cast<BlockArgument>(last->getOperand(side)).getArgNumber()];
  };
  return {{input(0), false}, {input(1), isa<arith::SubFOp>(last)}};
}

} // namespace mlir::gnn
