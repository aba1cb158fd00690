#include "Totals.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gnn {

static Value sumOverRanks(Builder &b, Value share) {
  return ExchangeOp::create(b, share.getType(), ExchangeKind::Sum, share, 0, 0);
}

static Value stackOverRanks(Builder &b, Value own, Extent ranks) {
  Shape shape = shapeOf(own);
  shape.insert(shape.begin(), ranks);
  return ExchangeOp::create(b, tensorOf(shape, getElementTypeOrSelf(own)), ExchangeKind::Stack, own,
                            0, 0);
}

static Value withoutGradient(Builder &b, Value tensor) {
  return isFloat(tensor) ? StopGradientOp::create(b, tensor.getType(), tensor) : tensor;
}

/// Shares keep their compute type, so that only the total is rounded.
static Value poolOverRanks(Builder &b, ReduceOp op) {
  RankedTensorType type = op.getResult().getType();
  Value share = buildReduce(b, Reducer::Sum, op.getEnd(), op.getGraph(), op.getInput(),
                            op.getAxis(), computeTypeOf(type));
  share.getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  Value total = sumOverRanks(b, share);
  if (op.getReducer() == Reducer::Sum)
    return buildConversion(b, total, type);
  Value counts = sumOverRanks(b, buildDegree(b, op.getEnd(), op.getGraph()));
  return buildDivisionByCounts(
      b, type, total,
      buildAlongAxis(b, counts, static_cast<int64_t>(op.getAxis()), type.getRank()));
}

/// How much of the gradient of this rank's `extreme` it asks for: the number of its elements that
/// tie, or 0 if it has no elements at all.
static Value countTies(Builder &b, CollapseOp op, Value extreme) {
  Type f64 = b.getF64Type();
  RankedTensorType rows = withElement(op.getInput().getType(), f64);
  Value any = buildCollapse(b, Reducer::Max, buildFilled(b, rows, 1), op.getAxes(), f64);
  if (!isFloat(extreme) || op.getInput().getDefiningOp<StopGradientOp>())
    return any;
  Value spread = b.createOrFold<BroadcastOp>(withElement(rows, getElementTypeOrSelf(extreme)),
                                             extreme, axesBut(rows.getRank(), op.getAxes()));
  Value ties = buildMap(b, rows, {op.getInput(), spread}, [&](ValueRange at) -> Value {
    return arith::UIToFPOp::create(b, f64, buildEquality(b, at[0], at[1]));
  });
  // A NaN equals nothing.
  Value count =
      buildMap(b, any.getType(), {any, buildCollapse(b, Reducer::Sum, ties, op.getAxes(), f64)},
               [&](ValueRange at) { return buildCombination(b, Reducer::Max, at[0], at[1]); });
  return withoutGradient(b, count);
}

/// The element that loses against every other.
static Value buildLoser(Builder &b, Reducer reducer, Type type) {
  bool isMax = reducer == Reducer::Max;
  if (isa<FloatType>(type))
    return buildFloat(b, type, (isMax ? -1 : 1) * std::numeric_limits<double>::infinity());
  unsigned bits = type.getIntOrFloatBitWidth();
  return arith::ConstantOp::create(b,
                                   b.getIntegerAttr(type, isMax ? APInt::getSignedMinValue(bits)
                                                                : APInt::getSignedMaxValue(bits)));
}

/// Zeros, whose gradient goes to the `extremes` of the ranks that equal `winner`, in proportion to
/// their `ties`.
static Value buildSharedGradient(Builder &b, Value extremes, Value ties, Value winner) {
  Type element = getElementTypeOrSelf(extremes), f64 = b.getF64Type();
  Value fixed = withoutGradient(b, extremes);
  Value claims = buildMap(b, ties.getType(), {fixed, winner, ties}, [&](ValueRange at) -> Value {
    Value wins = buildEquality(b, at[0], at[1]);
    return arith::SelectOp::create(b, wins, at[2], buildFloat(b, f64, 0));
  });
  Value all = buildCollapse(b, Reducer::Sum, claims, 0, f64);
  Value terms =
      buildMap(b, extremes.getType(), {extremes, fixed, claims, all}, [&](ValueRange at) -> Value {
        Value divisor = buildCombination(b, Reducer::Max, at[3], buildFloat(b, f64, 1));
        Value share = arith::DivFOp::create(b, at[2], divisor);
        if (!element.isF64())
          share = arith::TruncFOp::create(b, element, share);
        Value change = arith::SubFOp::create(b, at[0], at[1]);
        Value scaled = arith::MulFOp::create(b, change, share);
        // An infinity less itself is NaN.
        Value zero = buildFloat(b, element, 0);
        return arith::SelectOp::create(b, buildEquality(b, change, zero), scaled, zero);
      });
  return buildCollapse(b, Reducer::Sum, terms, 0, element);
}

/// A rank without rows gives 0, which must not win.
static Value extremeOverRanks(Builder &b, CollapseOp op, Extent ranks) {
  Reducer reducer = op.getReducer();
  Type element = computeTypeOf(op.getType());
  Value own = buildCollapse(b, reducer, op.getInput(), op.getAxes(), element);
  Value ties = stackOverRanks(b, countTies(b, op, own), ranks);
  Value extremes = stackOverRanks(b, own, ranks);
  Value candidates = buildMap(
      b, extremes.getType(), {withoutGradient(b, extremes), ties}, [&](ValueRange at) -> Value {
        Value hasRows = buildIsNonzero(b, at[1]);
        return arith::SelectOp::create(b, hasRows, at[0], buildLoser(b, reducer, element));
      });
  Value best = buildCollapse(b, reducer, candidates, 0, element);
  Value anyRows = buildCollapse(b, Reducer::Max, ties, 0, b.getF64Type());
  Value winner = buildMap(b, best.getType(), {best, anyRows}, [&](ValueRange at) -> Value {
    Value hasRows = buildIsNonzero(b, at[1]);
    return arith::SelectOp::create(b, hasRows, at[0],
                                   arith::ConstantOp::create(b, b.getZeroAttr(element)));
  });
  if (isFloat(winner))
    winner = buildAddition(b, winner, buildSharedGradient(b, extremes, ties, winner));
  return buildConversion(b, winner, op.getType());
}

Value buildTotalOverRanks(Builder &b, Operation *partial, Extent ranks) {
  if (auto reduce = dyn_cast<ReduceOp>(partial))
    return poolOverRanks(b, reduce);
  auto collapse = dyn_cast<CollapseOp>(partial);
  if (!collapse)
    return sumOverRanks(b, b.clone(*partial)->getResult(0));
  if (picksOne(collapse.getReducer()))
    return extremeOverRanks(b, collapse, ranks);
  Value share = buildCollapse(b, Reducer::Sum, collapse.getInput(), collapse.getAxes(),
                              computeTypeOf(collapse.getType()));
  return buildConversion(b, sumOverRanks(b, share), collapse.getType());
}

} // namespace mlir::gnn
