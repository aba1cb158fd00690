#include "Builders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::gnn {

Value buildMap(Builder &b, Type type, ValueRange inputs, ScalarFn scalar) {
  auto map = MapOp::create(b, type, inputs);
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&map.getRegion());
  for (Value input : inputs)
    body->addArgument(computeTypeOf(input.getType()), b.getLoc());
  YieldOp::create(b, scalar(body->getArguments()));

  eraseDeadOps(*body);
  for (unsigned index : llvm::reverse(llvm::seq(body->getNumArguments()))) {
    if (body->getArgument(index).use_empty()) {
      body->eraseArgument(index);
      map->eraseOperand(index);
    }
  }
  return map;
}

Value buildFloat(Builder &b, Type type, double value) {
  return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
}

Value buildZeros(Builder &b, Type type) {
  return buildMap(b, type, {}, [&](ValueRange) {
    return arith::ConstantOp::create(b, b.getZeroAttr(computeTypeOf(type)));
  });
}

Value buildFilled(Builder &b, Type type, double value) {
  return buildMap(b, type, {},
                  [&](ValueRange) { return buildFloat(b, computeTypeOf(type), value); });
}

bool isZeros(Value tensor) {
  auto map = tensor.getDefiningOp<MapOp>();
  return map && matchPattern(map.getBody()->back().getOperand(0), m_AnyZeroFloat());
}

Value buildCopy(Builder &b, Value input, Type type) {
  return buildMap(b, type, input, [](ValueRange element) { return element[0]; });
}

Value buildConversion(Builder &b, Value input, Type type) {
  return input.getType() == type ? input : buildCopy(b, input, type);
}

Value buildAlongAxis(Builder &b, Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, Extent::fixed(1));
  shape[0] = shapeOf(vector)[0];
  return b.createOrFold<BroadcastOp>(tensorOf(shape, getElementTypeOrSelf(vector)), vector,
                                     ArrayRef<int64_t>{0});
}

Value buildDivisionByDegree(Builder &b, ReduceOp mean, Value total) {
  Value counts = buildDegreesLike(b, mean.getEnd(), mean.getGraph(), mean.getAxis(), total);
  return buildDivisionByCounts(b, mean.getResult().getType(), total, counts);
}

Value buildDivisionByCounts(Builder &b, Type type, Value total, Value counts) {
  return buildMap(b, type, {total, counts}, [&](ValueRange element) -> Value {
    Value one = arith::ConstantIntOp::create(b, element[1].getType(), 1);
    Value count = arith::MaxSIOp::create(b, element[1], one);
    Value divisor = arith::SIToFPOp::create(b, element[0].getType(), count);
    return arith::DivFOp::create(b, element[0], divisor);
  });
}

Value buildMeanFromSum(Builder &b, ReduceOp mean) {
  // The total keeps the compute type: it may overflow a 16-bit one where the mean does not.
  Value sum = buildReduce(b, Reducer::Sum, mean.getEnd(), mean.getGraph(), mean.getInput(),
                          mean.getAxis(), computeTypeOf(mean.getResult().getType()));
  Value quotient = buildDivisionByDegree(b, mean, sum);
  quotient.getDefiningOp()->setDiscardableAttrs(mean->getDiscardableAttrDictionary());
  return quotient;
}

Value buildIsNonzero(Builder &b, Value scalar) {
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(scalar.getType()));
  if (isFloat(scalar))
    return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, scalar, zero);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, scalar, zero);
}

Value buildDegreesLike(Builder &b, End end, Value graph, uint64_t axis, Value nodes) {
  return buildAlongAxis(b, buildDegree(b, end, graph), static_cast<int64_t>(axis),
                        std::ssize(shapeOf(nodes)));
}

static Value zeroWithoutEdges(Builder &b, Value element, Value degree) {
  Value hasEdges = buildIsNonzero(b, degree);
  return arith::SelectOp::create(b, hasEdges, element, buildFloat(b, element.getType(), 0));
}

Value buildWhereCounted(Builder &b, Value nodes, Value counts) {
  return buildMap(b, nodes.getType(), {nodes, counts},
                  [&](ValueRange at) { return zeroWithoutEdges(b, at[0], at[1]); });
}

Value replay(Builder &b, ArrayRef<OpOperand *> steps, Value rows) {
  for (OpOperand *use : llvm::reverse(steps)) {
    Operation *op = use->getOwner();
    SmallVector<Value> operands(op->getOperands());
    operands[use->getOperandNumber()] = rows;
    Shape shape = shapeOf(op->getResult(0));
    shape.back() = shapeOf(rows).back();
    rows = rebuild(b, op, operands, shape)->getResult(0);
  }
  return rows;
}

Value buildScalingByNodes(Builder &b, End end, Value graph, uint64_t axis, Value total,
                          Value factor, Type type) {
  Value degrees = buildDegreesLike(b, end, graph, axis, total);
  return buildMap(b, type, {total, factor, degrees}, [&](ValueRange at) {
    return arith::MulFOp::create(b, at[0], zeroWithoutEdges(b, at[1], at[2]));
  });
}

Value buildCollapse(Builder &b, Reducer reducer, Value input, ArrayRef<int64_t> axes,
                    Type element) {
  Shape kept;
  for (auto [axis, extent] : llvm::enumerate(shapeOf(input)))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      kept.push_back(extent);
  return b.createOrFold<CollapseOp>(tensorOf(kept, element), reducer, input, axes);
}

Value buildAddition(Builder &b, Value left, Value right) {
  return buildMap(b, left.getType(), {left, right}, [&](ValueRange terms) {
    return buildCombination(b, Reducer::Sum, terms[0], terms[1]);
  });
}

Value buildNegation(Builder &b, Value floats) {
  return buildMap(b, floats.getType(), floats,
                  [&](ValueRange element) { return arith::NegFOp::create(b, element[0]); });
}

Value buildGather(Builder &b, End end, Value graph, Value input, uint64_t axis) {
  return GatherOp::create(b, withExtent(input.getType(), axis, shapeOf(graph)[kEdgeAxis]), end,
                          graph, input, axis);
}

Value buildReduce(Builder &b, Reducer reducer, End end, Value graph, Value input, uint64_t axis,
                  Type element) {
  Type type =
      withElement(withExtent(input.getType(), axis, shapeOf(graph)[nodeAxis(end)]), element);
  return ReduceOp::create(b, type, Type(), reducer, end, graph, input, axis).getResult();
}

Value buildDegree(Builder &b, End end, Value graph) {
  Type indexType = cast<CscGraphType>(graph.getType()).getIndexType();
  return DegreeOp::create(b, tensorOf(shapeOf(graph)[nodeAxis(end)], indexType), end, graph);
}

Value buildSlice(Builder &b, Value input, uint64_t axis, int64_t start, int64_t size) {
  return b.createOrFold<SliceOp>(withExtent(input.getType(), axis, Extent::fixed(size)), input,
                                 axis, start);
}

Value buildConcat(Builder &b, ValueRange inputs, uint64_t axis) {
  int64_t size = 0;
  for (Value input : inputs)
    size += shapeOf(input)[axis].size;
  return b.createOrFold<ConcatOp>(withExtent(inputs[0].getType(), axis, Extent::fixed(size)),
                                  inputs, axis);
}

Value buildReshape(Builder &b, Value input, ArrayRef<Extent> shape) {
  return b.createOrFold<ReshapeOp>(tensorOf(shape, getElementTypeOrSelf(input)), input);
}

Value buildLinear(Builder &b, Value input, Value weight, bool transposed) {
  Type type = withExtent(input.getType(), shapeOf(input).size() - 1,
                         shapeOf(weight).end()[-1 - transposed]);
  return LinearOp::create(b, type, input, weight, transposed);
}

/// `tensor` with an axis of size 1 before its last `following` ones.
static Value buildNewAxis(Builder &b, Value tensor, int64_t following) {
  Shape shape = shapeOf(tensor);
  int64_t axis = std::ssize(shape) - following;
  shape.insert(shape.begin() + axis, Extent::fixed(1));
  return BroadcastOp::create(b, tensorOf(shape, getElementTypeOrSelf(tensor)), tensor,
                             axesBut(std::ssize(shape), axis));
}

static Value buildProducts(Builder &b, ArrayRef<Extent> shape, Value left, Value right) {
  return buildMap(b, tensorOf(shape, computeTypeOf(left.getType())), {left, right},
                  [&](ValueRange factors) -> Value {
                    if (isFloat(left))
                      return arith::MulFOp::create(b, factors[0], factors[1]);
                    return arith::MulIOp::create(b, factors[0], factors[1]);
                  });
}

Value buildLinearFromTerms(Builder &b, Value input, Value weight, bool transposed) {
  // Kernels vectorise the last axis. So a few terms go before many columns, here and thereby in the
  // gradients of both factors.
  constexpr int64_t kFewTerms = 4;
  Type element = getElementTypeOrSelf(input);
  Shape matrix = shapeOf(weight);
  Extent depth = shapeOf(input).back(), columns = matrix.end()[transposed ? -2 : -1];
  bool endsInColumns = !depth.isDynamic() && depth.size <= kFewTerms && columns.size > kFewTerms;
  if (transposed == endsInColumns) {
    auto axes = llvm::to_vector(llvm::seq(std::ssize(matrix)));
    std::swap(matrix.end()[-2], matrix.back());
    std::swap(axes.end()[-2], axes.back());
    weight = b.createOrFold<BroadcastOp>(tensorOf(matrix, element), weight, axes);
  }
  Value rows = buildNewAxis(b, input, endsInColumns ? 0 : 1);
  Shape shape = shapeOf(rows);
  llvm::copy(ArrayRef(matrix).take_back(2), shape.end() - 2);
  return buildCollapse(b, Reducer::Sum, buildProducts(b, shape, rows, weight),
                       std::ssize(shape) - (endsInColumns ? 2 : 1), element);
}

Value buildOuterTerms(Builder &b, Value lhs, Value rhs) {
  Shape shape = shapeOf(lhs);
  shape.push_back(shapeOf(rhs).back());
  Value rows = buildNewAxis(b, lhs, 0), columns = buildNewAxis(b, rhs, 1);
  return buildProducts(b, shape, rows, columns);
}

Operation *rebuild(Builder &b, Operation *op, ValueRange operands, ArrayRef<Extent> shape) {
  Operation *copy = op->clone();
  copy->setOperands(operands);
  for (Value result : copy->getResults())
    result.setType(tensorOf(shape, getElementTypeOrSelf(result)));
  return b.insert(copy);
}

APFloat lowestOf(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics(), /*Negative=*/true);
}

SmallVector<int64_t> axesBut(int64_t rank, ArrayRef<int64_t> others) {
  return llvm::filter_to_vector(llvm::seq(rank),
                                [&](int64_t axis) { return !llvm::is_contained(others, axis); });
}

int64_t widthOf(Value tensor) {
  Shape shape = shapeOf(tensor);
  return shape.empty() ? 1 : shape.back().size;
}

std::optional<SmallVector<int64_t>> splitAxes(ArrayRef<Extent> coarse, ArrayRef<Extent> fine) {
  if (staticElements(fine) == 0)
    return std::nullopt;
  SmallVector<int64_t> owners;
  int64_t owner = -1, left = 1;
  for (Extent extent : fine) {
    while (left == 1 && !extent.isOne())
      left = coarse[++owner].size;
    if (!extent.isOne() && !extent.isDynamic() && left % extent.size != 0)
      return std::nullopt;
    left = extent.isDynamic() ? 1 : left / extent.size;
    owners.push_back(extent.isOne() ? -1 : owner);
  }
  return owners;
}

RankedTensorType withElement(Type tensor, Type element) {
  return tensorOf(shapeOf(tensor), element);
}

RankedTensorType withExtent(Type tensor, uint64_t axis, Extent extent) {
  Shape shape = shapeOf(tensor);
  shape[axis] = extent;
  return tensorOf(shape, getElementTypeOrSelf(tensor));
}

bool suitsTensorCores(Value tensor) {
  auto function = tensor.getParentRegion()->getParentOfType<func::FuncOp>();
  return elementBytes(tensor.getType()) == 2 ||
         (getElementTypeOrSelf(tensor).isF32() && isSet(function->getAttr(kTf32Attr)));
}

LogicalResult rewriteUntilStable(Operation *function, RewritePatternSet &&patterns) {
  // A product may pass just one op in each round.
  constexpr int64_t kMaxRounds = 1000;
  if (failed(applyPatternsGreedily(function, std::move(patterns),
                                   GreedyRewriteConfig().setMaxIterations(kMaxRounds))))
    return function->emitError() << "is still being rewritten after " << kMaxRounds << " rounds";
  return success();
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.use_empty() && !op.hasTrait<OpTrait::IsTerminator>())
      op.erase();
}

} // namespace mlir::gnn
