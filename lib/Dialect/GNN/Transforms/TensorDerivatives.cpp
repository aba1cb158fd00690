// Derivatives of the unfused ops, written in the same ops.

#include "Derivatives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

/// The transpose of broadcasting a tensor of type `type` along `axes`.
static Value unbroadcast(Builder &b, Value cotangent, Type type, ArrayRef<int64_t> axes) {
  Shape from = shapeOf(cotangent), to = shapeOf(type);
  SmallVector<int64_t> summed, kept;
  for (auto [axis, extent] : llvm::enumerate(from)) {
    const int64_t *source = llvm::find(axes, static_cast<int64_t>(axis));
    if (source != axes.end() && to[source - axes.begin()] == extent)
      kept.push_back(source - axes.begin());
    else
      summed.push_back(static_cast<int64_t>(axis));
  }
  Value total = buildSum(b, cotangent, summed, getElementTypeOrSelf(type));
  return b.createOrFold<BroadcastOp>(type, total, kept);
}

/// Sweeps `ops` backwards from the `cotangent` of `result`, and returns that of `input`.
static Value sweepScalars(Builder &b, ArrayRef<Operation *> ops, Value result, Value cotangent,
                          Value input) {
  DenseMap<Value, Value> cotangents = {{result, cotangent}};
  for (Operation *op : llvm::reverse(ops)) {
    Value incoming = cotangents.lookup(op->getResult(0));
    for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
      if (!incoming || !isa<FloatType>(operand.getType()))
        continue;
      if (Value share = scalarPullback(b, op, index, incoming)) {
        Value &total = cotangents[operand];
        total = total ? arith::AddFOp::create(b, total, share) : share;
      }
    }
  }
  Value gradient = cotangents.lookup(input);
  return gradient ? gradient : buildFloat(b, input.getType(), 0);
}

static Value pullback(Builder &b, MapOp op, unsigned operand, Value cotangent) {
  auto type = cast<RankedTensorType>(op.getInputs()[operand].getType());
  bool broadcasts = shapeOf(type) != shapeOf(op.getResult());
  Type fullType =
      withElement(op.getType(), broadcasts ? computeTypeOf(type) : type.getElementType());

  SmallVector<Value> inputs(op.getInputs());
  inputs.append({op.getResult(), cotangent});
  Value full = buildMap(b, fullType, inputs, [&](ValueRange elements) {
    IRMapping mapping;
    mapping.map(op.getBody()->getArguments(), elements.drop_back(2));
    SmallVector<Operation *> ops;
    for (Operation &inner : op.getBody()->without_terminator())
      ops.push_back(b.clone(inner, mapping));
    Value result = mapping.lookup(op.getBody()->getTerminator()->getOperand(0));
    Value gradient = sweepScalars(b, ops, result, elements.back(), elements[operand]);
    if (isa<OpResult>(result))
      result.replaceAllUsesWith(elements.drop_back().back());
    return gradient;
  });
  return unbroadcast(b, full, type, trailingAxes(type.getRank(), op.getType().getRank()));
}

static Value pullback(Builder &b, ReduceOp op, Value cotangent) {
  RankedTensorType type = op.getInput().getType();
  auto toEdges = [&](Value nodes) -> Value {
    return GatherOp::create(b, withElement(type, getElementTypeOrSelf(nodes)), op.getEnd(),
                            op.getGraph(), nodes, op.getAxis());
  };
  if (op.getReducer() == Reducer::Mean)
    cotangent = buildDivisionByDegree(b, op, cotangent);
  Value offered = toEdges(cotangent);
  if (!op.getWinners())
    return buildConversion(b, offered, type);

  auto axis = static_cast<int64_t>(op.getAxis());
  Value winners = toEdges(op.getWinners());
  Type idsType = tensorOf(shapeOf(type)[axis], getElementTypeOrSelf(winners));
  Value ids = buildAlongAxis(b, EdgeIdsOp::create(b, idsType, op.getGraph()), axis, type.getRank());
  return buildMap(b, type, {offered, winners, ids}, [&](ValueRange element) -> Value {
    Value won = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, element[1], element[2]);
    return arith::SelectOp::create(b, won, element[0], buildFloat(b, element[0].getType(), 0));
  });
}

static Value pullback(Builder &b, SumOp op, Value cotangent) {
  RankedTensorType type = op.getInput().getType();
  SmallVector<int64_t> kept;
  for (int64_t axis : llvm::seq(type.getRank()))
    if (!llvm::is_contained(op.getAxes(), axis))
      kept.push_back(axis);
  Value spread = b.createOrFold<BroadcastOp>(withElement(type, getElementTypeOrSelf(cotangent)),
                                             cotangent, kept);
  return buildConversion(b, spread, type);
}

static Value pullback(Builder &b, SliceOp op, Value cotangent) {
  RankedTensorType type = op.getInput().getType();
  auto start = static_cast<int64_t>(op.getStart());
  int64_t rest = type.getDimSize(op.getAxis()) - start - op.getType().getDimSize(op.getAxis());
  SmallVector<Value> runs;
  auto pad = [&](int64_t size) {
    if (size > 0)
      runs.push_back(buildZeros(b, withExtent(type, op.getAxis(), Extent::fixed(size))));
  };
  pad(start);
  runs.push_back(cotangent);
  pad(rest);
  return b.createOrFold<ConcatOp>(type, runs, op.getAxis());
}

static Value pullback(Builder &b, ConcatOp op, unsigned operand, Value cotangent) {
  int64_t start = 0;
  for (Value earlier : op.getInputs().take_front(operand))
    start += shapeOf(earlier)[op.getAxis()].size;
  return b.createOrFold<SliceOp>(op.getInputs()[operand].getType(), cotangent, op.getAxis(), start);
}

static Value pullback(Builder &b, LinearOp op, unsigned operand, Value cotangent) {
  Value input = op.getInput(), weight = op.getWeight();
  if (operand == 0)
    return LinearOp::create(b, input.getType(), cotangent, weight, !op.getTransposed());
  return op.getTransposed() ? OuterSumOp::create(b, weight.getType(), cotangent, input)
                            : OuterSumOp::create(b, weight.getType(), input, cotangent);
}

Value tensorPullback(Builder &b, Operation *op, unsigned operand, Value cotangent) {
  Type type = op->getOperand(operand).getType();
  return TypeSwitch<Operation *, Value>(op)
      .Case<MapOp, ConcatOp, LinearOp>([&](auto op) { return pullback(b, op, operand, cotangent); })
      .Case<ReduceOp, SumOp, SliceOp>([&](auto op) { return pullback(b, op, cotangent); })
      .Case([&](BroadcastOp op) { return unbroadcast(b, cotangent, type, op.getAxes()); })
      .Case([&](GatherOp op) {
        return ReduceOp::create(b, type, Type(), Reducer::Sum, op.getEnd(), op.getGraph(),
                                cotangent, op.getAxis())
            .getResult();
      })
      .Case([&](OuterSumOp op) {
        return LinearOp::create(b, type, op->getOperand(1 - operand), cotangent, operand == 0);
      })
      .Default(Value());
}

} // namespace mlir::gnn
