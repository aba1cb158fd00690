#include "Influence.h"

#include "../Linearity.h"
#include "Backpropagation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

/// Masks lie on the same edges as a value, or on the nodes just after. Following it further would
/// repeat the walks of a whole model.
constexpr int kMaxFollowedOps = 64, kMaxFollowedWalks = 1;

/// When a scalar op passes on a change of this operand, or null if it always may.
static Value passesOn(Builder &b, OpOperand &use, const Linearity &variation,
                      const IRMapping &copies) {
  Operation *op = use.getOwner();
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    Value condition = copies.lookup(select.getCondition());
    Value never = arith::ConstantIntOp::create(b, condition.getType(), 0);
    return use.getOperandNumber() == 1 ? condition : buildEquality(b, condition, never);
  }
  if (!isa<arith::MulFOp, arith::MaximumFOp, arith::MinimumFOp>(op))
    return {};
  Value other = op->getOperand(1 - use.getOperandNumber());
  if (!isa<arith::MulFOp>(op))
    return arith::CmpFOp::create(
        b, isa<arith::MaximumFOp>(op) ? arith::CmpFPredicate::UGE : arith::CmpFPredicate::ULE,
        copies.lookup(use.get()), copies.lookup(other));
  bool mayBeMask = !variation.dependsOnVariables(other) && !matchPattern(other, m_Constant());
  return mayBeMask ? buildIsNonzero(b, copies.lookup(other)) : Value();
}

/// When a change of `input` reaches what `body` yields. `copies` has the body's values.
static Value reachesResult(Builder &b, Block &body, Value input, const Linearity &variation,
                           const IRMapping &copies) {
  Value always = arith::ConstantIntOp::create(b, b.getI1Type(), 1);
  DenseMap<Value, Value> conditions = {{body.back().getOperand(0), always}};
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    Value after = conditions.lookup(op.getResult(0));
    for (OpOperand &use : op.getOpOperands()) {
      if (!after || !isFloat(use.get()))
        continue;
      Value gate = passesOn(b, use, variation, copies);
      Value path = gate ? b.createOrFold<arith::AndIOp>(gate, after) : after;
      Value &condition = conditions[use.get()];
      condition = condition ? b.createOrFold<arith::OrIOp>(path, condition) : path;
    }
  }
  Value found = conditions.lookup(input);
  return found ? found : arith::ConstantIntOp::create(b, b.getI1Type(), 0);
}

bool Influence::isAskedFor(OpOperand &use) {
  auto map = dyn_cast<MapOp>(use.getOwner());
  return map && llvm::any_of(map.getBody()->getArgument(use.getOperandNumber()).getUsers(),
                             llvm::IsaPred<InfluenceOp>);
}

Value Influence::cotangentOf(OpOperand &use) {
  Value mask = through(use, {kMaxFollowedOps, kMaxFollowedWalks});
  Type type = use.get().getType();
  return buildMap(
      b, type, mask ? ValueRange(mask) : ValueRange(), [&](ValueRange element) -> Value {
        Value one = buildFloat(b, computeTypeOf(type), 1), zero = buildFloat(b, one.getType(), 0);
        return mask ? arith::SelectOp::create(b, buildIsNonzero(b, element[0]), one, zero) : one;
      });
}

Value Influence::of(Value value, Budget budget) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  --budget.ops;
  if (budget.ops < 0 || budget.walks < 0 || llvm::is_contained(outputs, value))
    return {};
  Value total;
  for (OpOperand *use : llvm::to_vector(llvm::make_pointer_range(value.getUses()))) {
    if (!reached.contains(use->getOwner()))
      continue;
    Value share = through(*use, budget);
    if (!share)
      return known[value] = {};
    total = total ? buildAddition(b, total, share) : share;
  }
  return known[value] = total;
}

Value Influence::through(OpOperand &use, Budget budget) {
  Operation *op = use.getOwner();
  if (isa<MapOp>(op))
    return throughMap(use, of(op->getResult(0), budget));
  budget.walks -= isa<ReduceOp>(op);
  bool isFollowed =
      isa<ReduceOp, CollapseOp, BroadcastOp, ReshapeOp, RegroupOp, SliceOp, ConcatOp>(op) ||
      (isa<LinearOp>(op) && use.getOperandNumber() == 0);
  Value after = isFollowed ? of(op->getResult(0), budget) : Value();
  if (!after)
    return {};

  RankedTensorType type = withElement(use.get().getType(), b.getF32Type());
  auto spread = [&](Value total, ArrayRef<int64_t> along) {
    return b.createOrFold<BroadcastOp>(type, total, axesBut(type.getRank(), along));
  };
  auto anyAlong = [&](int64_t axis) {
    return spread(buildCollapse(b, Reducer::Sum, after, axis, b.getF32Type()), axis);
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](ReduceOp op) {
        return buildGather(b, op.getEnd(), op.getGraph(), after, op.getAxis());
      })
      .Case([&](CollapseOp op) { return spread(after, op.getAxes()); })
      .Case([&](BroadcastOp op) { return unbroadcast(b, after, type, op.getAxes()); })
      .Case([&](ReshapeOp) { return buildReshape(b, after, shapeOf(type)); })
      .Case([&](RegroupOp) { return b.createOrFold<RegroupOp>(type, after); })
      .Case<SliceOp, ConcatOp>(
          [&](auto op) { return anyAlong(static_cast<int64_t>(op.getAxis())); })
      .Default([&](Operation *) { return anyAlong(type.getRank() - 1); });
}

Value Influence::throughMap(OpOperand &use, Value after) {
  auto map = cast<MapOp>(use.getOwner());
  Block &body = *map.getBody();
  Linearity variation(map, [&](Value input) { return active.contains(input); });
  SmallVector<Value> inputs(map.getInputs());
  if (after)
    inputs.push_back(after);

  bool hidesSome = after != nullptr;
  Type f32 = b.getF32Type();
  Value full = buildMap(b, withElement(map.getType(), f32), inputs, [&](ValueRange elements) {
    IRMapping copies;
    copies.map(body.getArguments(), elements);
    for (Operation &inner : body.without_terminator())
      b.clone(inner, copies);
    Value passes =
        reachesResult(b, body, body.getArgument(use.getOperandNumber()), variation, copies);
    hidesSome |= !matchPattern(passes, m_One());
    Value passed = after ? elements.back() : buildFloat(b, f32, 1);
    return arith::SelectOp::create(b, passes, passed, buildFloat(b, f32, 0));
  });
  RankedTensorType type = withElement(use.get().getType(), f32);
  return hidesSome
             ? unbroadcast(b, full, type, trailingAxes(type.getRank(), map.getType().getRank()))
             : Value();
}

} // namespace mlir::gnn
