// Derivatives of the unfused ops, written in the same ops.

#include "Backpropagation.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

Value unbroadcast(Builder &b, Value cotangent, Type type, ArrayRef<int64_t> axes) {
  Shape from = shapeOf(cotangent), to = shapeOf(type);
  SmallVector<int64_t> summed, kept;
  for (auto [axis, extent] : llvm::enumerate(from)) {
    const int64_t *source = llvm::find(axes, static_cast<int64_t>(axis));
    if (source != axes.end() && to[source - axes.begin()] == extent)
      kept.push_back(source - axes.begin());
    else
      summed.push_back(static_cast<int64_t>(axis));
  }
  Value total = buildCollapse(b, Reducer::Sum, cotangent, summed, getElementTypeOrSelf(type));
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

Value scaleBySlope(Builder &b, MapOp op, unsigned operand, Value factor, Type type) {
  SmallVector<Value> inputs(op.getInputs());
  inputs.append({op.getResult(), factor});
  return buildMap(b, type, inputs, [&](ValueRange elements) {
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
}

static Value pullback(Builder &b, MapOp op, unsigned operand, Value cotangent) {
  if (operand == 0 && Blanks::of(op))
    return cotangent;
  auto type = cast<RankedTensorType>(op.getInputs()[operand].getType());
  bool broadcasts = shapeOf(type) != shapeOf(op.getResult());
  Type fullType =
      withElement(op.getType(), broadcasts ? computeTypeOf(type) : type.getElementType());
  Value full = scaleBySlope(b, op, operand, cotangent, fullType);
  return unbroadcast(b, full, type, trailingAxes(type.getRank(), op.getType().getRank()));
}

/// `offered` where `left` equals `right`, and 0 elsewhere.
static Value buildWhereEqual(Builder &b, Type type, Value left, Value right, Value offered) {
  return buildMap(b, type, {left, right, offered}, [&](ValueRange element) -> Value {
    Value equal = buildEquality(b, element[0], element[1]);
    return arith::SelectOp::create(b, equal, element[2], buildFloat(b, element[2].getType(), 0));
  });
}

/// `cotangent` divided among `count` tied elements, of which there may be none.
static Value buildShare(Builder &b, Value cotangent, Value count) {
  Type compute = computeTypeOf(cotangent.getType());
  return buildMap(b, withElement(cotangent.getType(), compute), {cotangent, count},
                  [&](ValueRange element) -> Value {
                    Value ties = element[1].getType() == compute
                                     ? element[1]
                                     : arith::SIToFPOp::create(b, compute, element[1]);
                    Value divisor = arith::MaximumFOp::create(b, ties, buildFloat(b, compute, 1));
                    return arith::DivFOp::create(b, element[0], divisor);
                  });
}

static Value pullback(Builder &b, ReduceOp op, Value cotangent) {
  RankedTensorType type = op.getInput().getType();
  auto toEdges = [&](Value nodes) {
    return buildGather(b, op.getEnd(), op.getGraph(), nodes, op.getAxis());
  };
  if (op.getReducer() == Reducer::Mean)
    cotangent = buildDivisionByDegree(b, op, cotangent);
  if (op.getSharing())
    cotangent = buildShare(b, cotangent, op.getWinners());
  Value offered = toEdges(cotangent);
  if (!op.getWinners())
    return buildConversion(b, offered, type);
  // `--gnn-pin-ties` has made sure that the messages are recomputed to the same bits.
  if (op.getSharing())
    return buildWhereEqual(b, type, op.getInput(), toEdges(op.getResult()), offered);

  auto axis = static_cast<int64_t>(op.getAxis());
  Value winners = toEdges(op.getWinners());
  Value ids = IotaOp::create(b, tensorOf(shapeOf(type)[axis], getElementTypeOrSelf(winners)));
  return buildWhereEqual(b, type, winners, buildAlongAxis(b, ids, axis, type.getRank()), offered);
}

static Value pullback(Builder &b, EdgeSoftmaxOp op, Value cotangent) {
  Type compute = computeTypeOf(op.getType());
  Value weighted =
      buildMap(b, withElement(op.getType(), compute), {op, cotangent}, [&](ValueRange element) {
        return arith::MulFOp::create(b, element[0], element[1]);
      });
  Value mean =
      buildReduce(b, Reducer::Sum, op.getEnd(), op.getGraph(), weighted, op.getAxis(), compute);
  Value means = buildGather(b, op.getEnd(), op.getGraph(), mean, op.getAxis());
  return buildMap(b, op.getType(), {op, cotangent, means}, [&](ValueRange element) {
    return arith::MulFOp::create(b, element[0], arith::SubFOp::create(b, element[1], element[2]));
  });
}

static Value pullback(Builder &b, CollapseOp op, Value cotangent) {
  RankedTensorType type = op.getInput().getType();
  SmallVector<int64_t> kept = axesBut(type.getRank(), op.getAxes());
  auto spread = [&](Value total) {
    return b.createOrFold<BroadcastOp>(withElement(type, getElementTypeOrSelf(total)), total, kept);
  };
  if (op.getReducer() == Reducer::Sum)
    return buildConversion(b, spread(cotangent), type);

  Type compute = computeTypeOf(type);
  Value extreme = spread(op.getResult());
  Value one = buildFilled(b, tensorOf({}, compute), 1);
  Value tied = buildWhereEqual(b, withElement(type, compute), op.getInput(), extreme, one);
  Value count = buildCollapse(b, Reducer::Sum, tied, op.getAxes(), compute);
  return buildWhereEqual(b, type, op.getInput(), extreme, spread(buildShare(b, cotangent, count)));
}

static Value pullback(Builder &b, ConcatOp op, unsigned operand, Value cotangent) {
  int64_t start = 0;
  for (Value earlier : op.getInputs().take_front(operand))
    start += shapeOf(earlier)[op.getAxis()].size;
  return b.createOrFold<SliceOp>(op.getInputs()[operand].getType(), cotangent, op.getAxis(), start);
}

static Value productPullback(Builder &b, LinearOp op, unsigned operand, Value weight,
                             Value cotangent, Blanks blanks) {
  Value input = op.getInput();
  if (operand == 0)
    return blanks.swapped().mark(
        LinearOp::create(b, input.getType(), cotangent, weight, !op.getTransposed()));
  if (op.getTransposed())
    return blanks.swapped().mark(OuterSumOp::create(b, weight.getType(), cotangent, input));
  return blanks.mark(OuterSumOp::create(b, weight.getType(), input, cotangent));
}

namespace {
/// Adjacent columns of a cotangent.
struct Columns {
  int64_t start, size;
  bool isReached;
};
} // namespace

/// The runs of `cotangent`, if it was joined from those of slices. It may since have been copied,
/// or stacked by a scan.
static SmallVector<Columns> findRuns(Value cotangent) {
  if (auto map = cotangent.getDefiningOp<MapOp>()) {
    auto copied = dyn_cast<BlockArgument>(map.getBody()->back().getOperand(0));
    Value input = copied ? map.getInputs()[copied.getArgNumber()] : Value();
    return input && widthOf(input) == widthOf(map) ? findRuns(input) : SmallVector<Columns>();
  }
  if (auto scan = cotangent.getDefiningOp<ScanOp>(); scan && shapeOf(cotangent).size() > 1) {
    unsigned index = cast<OpResult>(cotangent).getResultNumber();
    return index < scan.getCarries().size() ? SmallVector<Columns>()
                                            : findRuns(scan.getYielded()[index]);
  }
  SmallVector<Columns> runs;
  auto concat = cotangent.getDefiningOp<ConcatOp>();
  if (!concat || concat.getAxis() + 1 != shapeOf(cotangent).size())
    return runs;
  int64_t start = 0;
  for (Value part : concat.getInputs()) {
    if (runs.empty() || runs.back().isReached == isZeros(part))
      runs.push_back({start, 0, !isZeros(part)});
    runs.back().size += widthOf(part);
    start += widthOf(part);
  }
  return runs;
}

/// Columns that no cotangent reaches are left out, since their zeros could meet a NaN. They may be
/// the whole result of a product that was joined with others.
static Value pullback(Builder &b, LinearOp op, unsigned operand, Value cotangent) {
  SmallVector<Columns> runs = findRuns(cotangent);
  Blanks blanks = Blanks::of(op);
  if (runs.size() < 2)
    return productPullback(b, op, operand, op.getWeight(), cotangent, blanks);

  auto reached = llvm::filter_to_vector(runs, std::mem_fn(&Columns::isReached));
  // The slices are not folded, so that this reads no other residuals than the whole product would.
  auto keepReached = [&](Value tensor, uint64_t axis) {
    auto parts = llvm::map_to_vector(reached, [&](Columns run) -> Value {
      return SliceOp::create(b, withExtent(tensor.getType(), axis, Extent::fixed(run.size)), tensor,
                             axis, run.start);
    });
    return buildConcat(b, parts, axis);
  };
  blanks.second = llvm::sum_of(llvm::map_range(reached, [&](Columns run) {
    return std::clamp<int64_t>(blanks.second - run.start, 0, run.size);
  }));
  uint64_t axis = op.getTransposed() ? 0 : 1;
  Value weight = keepReached(op.getWeight(), axis);
  Value shorter = keepReached(cotangent, shapeOf(cotangent).size() - 1);
  Value gradient = productPullback(b, op, operand, weight, shorter, blanks);
  if (operand == 0)
    return gradient;

  SmallVector<Value> parts;
  int64_t start = 0;
  for (Columns run : runs) {
    Type type = withExtent(weight.getType(), axis, Extent::fixed(run.size));
    parts.push_back(run.isReached ? buildSlice(b, gradient, axis, start, run.size)
                                  : buildZeros(b, type));
    start += run.isReached ? run.size : 0;
  }
  return buildConcat(b, parts, axis);
}

static Value pullback(Builder &b, OuterSumOp op, unsigned operand, Value cotangent) {
  Blanks blanks = operand == 0 ? Blanks::of(op).swapped() : Blanks::of(op);
  return blanks.mark(LinearOp::create(b, op->getOperand(operand).getType(),
                                      op->getOperand(1 - operand), cotangent, operand == 0));
}

Value tensorPullback(Builder &b, Operation *op, unsigned operand, Value cotangent) {
  Type type = op->getOperand(operand).getType();
  return TypeSwitch<Operation *, Value>(op)
      .Case<MapOp, ConcatOp, LinearOp, OuterSumOp>(
          [&](auto op) { return pullback(b, op, operand, cotangent); })
      .Case<ReduceOp, EdgeSoftmaxOp, CollapseOp>(
          [&](auto op) { return pullback(b, op, cotangent); })
      .Case([&](BroadcastOp op) { return unbroadcast(b, cotangent, type, op.getAxes()); })
      .Case([&](GatherOp op) {
        return buildReduce(b, Reducer::Sum, op.getEnd(), op.getGraph(), cotangent, op.getAxis(),
                           getElementTypeOrSelf(type));
      })
      .Case([&](ReshapeOp) { return buildReshape(b, cotangent, shapeOf(type)); })
      .Case([&](RegroupOp) { return b.createOrFold<RegroupOp>(type, cotangent); })
      .Case([&](ResizeOp op) { return b.createOrFold<ResizeOp>(type, cotangent, op.getAxis()); })
      .Case<VariableOp, CheckpointInputOp>([&](auto) { return cotangent; })
      .Default(Value());
}

} // namespace mlir::gnn
