// Verifiers, ties and folders of the unfused ops.

#include "Ties.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::gnn;

static uint64_t rankOf(Value value) { return cast<RankedTensorType>(value.getType()).getRank(); }

static bool sameElements(Value a, Value b) {
  return getElementTypeOrSelf(a) == getElementTypeOrSelf(b);
}

static bool sameComputeType(Value a, Value b) {
  return computeTypeOf(a.getType()) == computeTypeOf(b.getType());
}

void gnn::tieAllBut(uint64_t skipped, Value a, Value b, TieFn tie) {
  for (uint64_t axis : llvm::seq(rankOf(a)))
    if (axis != skipped)
      tie({a, axis}, {b, axis});
}

static void tieBroadcast(Value input, ArrayRef<int64_t> axes, Value result, TieFn tie) {
  for (auto [axis, extent] : llvm::enumerate(shapeOf(input)))
    if (!extent.isOne())
      tie({input, axis}, {result, static_cast<uint64_t>(axes[axis])});
}

static std::string describe(Axis axis) {
  std::string size = " (size " + axis.extent().str() + ")";
  if (isa<CscGraphType>(axis.value.getType())) {
    constexpr std::array counts = {"source", "destination", "edge"};
    return std::string("the graph's ") + counts[axis.index] + " count" + size;
  }
  std::string text = "axis " + std::to_string(axis.index) + " of ";
  llvm::raw_string_ostream(text) << axis.value.getType();
  return text + size;
}

LogicalResult gnn::verifyTies(TiedAxesOpInterface op) {
  LogicalResult result = success();
  op.tieAxes([&](Axis a, Axis b) {
    Extent left = a.extent(), right = b.extent();
    bool differentNames = left.name && right.name && left.name != right.name;
    if (succeeded(result) && (left.size != right.size || differentNames))
      result = op->emitOpError() << "needs " << describe(a) << " to match " << describe(b);
  });
  return result;
}

static LogicalResult verifyAxis(Operation *op, uint64_t axis, Value input, Value result) {
  if (axis >= rankOf(input))
    return op->emitOpError() << "(C1) axis " << axis << " is not an axis of " << input.getType();
  if (rankOf(input) != rankOf(result))
    return op->emitOpError("(C2) must keep the rank");
  return success();
}

static LogicalResult verifyAlike(Operation *op, Value a, Value b, StringRef constraint) {
  if (rankOf(a) != rankOf(b) || !sameElements(a, b))
    return op->emitOpError() << constraint << " needs " << a.getType() << " and " << b.getType()
                             << " to have one shape and element type";
  return success();
}

//===------------------------------------------------------------------------------------------===//
// Graph ops
//===------------------------------------------------------------------------------------------===//

void GatherOp::tieAxes(TieFn tie) {
  tie({getInput(), getAxis()}, {getGraph(), nodeAxis(getEnd())});
  tie({getResult(), getAxis()}, {getGraph(), kEdgeAxis});
  tieAllBut(getAxis(), getInput(), getResult(), tie);
}

LogicalResult GatherOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getInput(), getResult())))
    return failure();
  if (!sameElements(getInput(), getResult()))
    return emitOpError("(C2) must keep the element type");
  return verifyTies(*this);
}

void ReduceOp::tieAxes(TieFn tie) {
  tie({getInput(), getAxis()}, {getGraph(), kEdgeAxis});
  tie({getResult(), getAxis()}, {getGraph(), nodeAxis(getEnd())});
  tieAllBut(getAxis(), getInput(), getResult(), tie);
  if (getWinners())
    tieAllBut(kMaxRank, getResult(), getWinners(), tie);
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getInput(), getResult())))
    return failure();
  if (!sameComputeType(getInput(), getResult()))
    return emitOpError("(C2) must keep the compute type");
  if ((getWinners() || getSharing()) && !picksOne(getReducer()))
    return emitOpError("(C3) only max and min have winners, or share");
  if (getReducer() == Reducer::Mean && !isFloat(getInput()))
    return emitOpError("(C4) cannot take a mean of integers");
  if (Value winners = getWinners()) {
    if (rankOf(winners) != rankOf(getResult()) ||
        getElementTypeOrSelf(winners) != getGraph().getType().getIndexType())
      return emitOpError("(C3) winners must have the result's shape and the graph's index type");
  }
  return verifyTies(*this);
}

void DegreeOp::tieAxes(TieFn tie) { tie({getResult(), 0}, {getGraph(), nodeAxis(getEnd())}); }

LogicalResult DegreeOp::verify() {
  Type indexType = getGraph().getType().getIndexType();
  if (rankOf(getResult()) != 1 || getElementTypeOrSelf(getResult()) != indexType)
    return emitOpError() << "(C1) must give a vector of " << indexType;
  return verifyTies(*this);
}

void EdgeSoftmaxOp::tieAxes(TieFn tie) {
  tie({getInput(), getAxis()}, {getGraph(), kEdgeAxis});
  tieAllBut(kMaxRank, getInput(), getResult(), tie);
}

LogicalResult EdgeSoftmaxOp::verify() {
  return success(succeeded(verifyAxis(*this, getAxis(), getInput(), getResult())) &&
                 succeeded(verifyAlike(*this, getInput(), getResult(), "(C2)")) &&
                 succeeded(verifyTies(*this)));
}

//===------------------------------------------------------------------------------------------===//
// Elementwise ops and views
//===------------------------------------------------------------------------------------------===//

void IotaOp::tieAxes(TieFn) {}

LogicalResult IotaOp::verify() {
  if (rankOf(getResult()) != 1)
    return emitOpError("(C1) must give a vector of i32 or i64");
  return success();
}

void MapOp::tieAxes(TieFn tie) {
  for (Value input : getInputs())
    tieBroadcast(input, trailingAxes(rankOf(input), rankOf(getResult())), getResult(), tie);
}

LogicalResult MapOp::verify() {
  for (Value input : getInputs())
    if (rankOf(input) > rankOf(getResult()))
      return emitOpError() << "(C1) cannot broadcast " << input.getType() << " to " << getType();
  return verifyTies(*this);
}

LogicalResult MapOp::verifyRegions() {
  if (failed(verifyScalarSignature(*this, *getBody(), getInputs().getTypes(),
                                   getOperation()->getResultTypes(), "(C2)")))
    return failure();
  for (Operation &op : getBody()->without_terminator())
    if (!isScalarOp(&op))
      return op.emitOpError("(C3) is not supported in a scalar body");
  return success();
}

LogicalResult MapOp::canonicalize(MapOp op, PatternRewriter &rewriter) {
  Block *body = op.getBody();
  if (auto passed = dyn_cast<BlockArgument>(body->getTerminator()->getOperand(0))) {
    Value input = op.getInputs()[passed.getArgNumber()];
    if (input.getType() == op.getType() && !op->hasAttr(kStoredAttr)) {
      rewriter.replaceOp(op, input);
      return success();
    }
  }

  // Without names, an unused input may be all that says how large the result is.
  if (!op.getType().hasStaticShape() && !op.getType().getEncoding())
    return rewriter.notifyMatchFailure(op, "sizes are not named");
  llvm::BitVector unused(body->getNumArguments());
  for (BlockArgument argument : body->getArguments())
    unused[argument.getArgNumber()] = argument.use_empty();
  if (unused.none())
    return rewriter.notifyMatchFailure(op, "every input is used");
  rewriter.modifyOpInPlace(op, [&] {
    body->eraseArguments(unused);
    op->eraseOperands(unused);
  });
  return success();
}

void BroadcastOp::tieAxes(TieFn tie) { tieBroadcast(getInput(), getAxes(), getResult(), tie); }

LogicalResult BroadcastOp::verify() {
  llvm::SmallDenseSet<int64_t> seen;
  auto isNewAxis = [&](int64_t axis) {
    return axis >= 0 && axis < getType().getRank() && seen.insert(axis).second;
  };
  if (getAxes().size() != rankOf(getInput()) || !llvm::all_of(getAxes(), isNewAxis))
    return emitOpError("(C1) must name a different result axis for each input axis");
  if (!sameElements(getInput(), getResult()))
    return emitOpError("(C2) must keep the element type");
  return verifyTies(*this);
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType() && llvm::is_sorted(getAxes()))
    return getInput();
  auto inner = getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return {};
  ArrayRef<int64_t> outer = getAxes();
  setAxes(llvm::map_to_vector(inner.getAxes(), [&](int64_t axis) { return outer[axis]; }));
  getInputMutable().assign(inner.getInput());
  return getResult();
}

void ReshapeOp::tieAxes(TieFn tie) {
  auto from = staticRuns(shapeOf(getInput())), to = staticRuns(shapeOf(getResult()));
  for (auto [a, b] : llvm::zip(llvm::drop_end(from), llvm::drop_end(to)))
    tie({getInput(), static_cast<uint64_t>(*a.end())},
        {getResult(), static_cast<uint64_t>(*b.end())});
}

LogicalResult ReshapeOp::verify() {
  auto elementsByRun = [](Value tensor) {
    Shape shape = shapeOf(tensor);
    return llvm::map_to_vector(staticRuns(shape), [&](auto run) {
      return staticElements(ArrayRef(shape).slice(*run.begin(), run.size()));
    });
  };
  if (elementsByRun(getInput()) != elementsByRun(getResult()))
    return emitOpError("(C1) must keep the dynamic axes, and the number of elements around them");
  if (!sameElements(getInput(), getResult()))
    return emitOpError("(C2) must keep the element type");
  return verifyTies(*this);
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType())
    return getInput();
  auto inner = getInput().getDefiningOp<ReshapeOp>();
  if (!inner)
    return {};
  if (inner.getInput().getType() == getType())
    return inner.getInput();
  getInputMutable().assign(inner.getInput());
  return getResult();
}

void RegroupOp::tieAxes(TieFn) {}

LogicalResult RegroupOp::verify() {
  if (getInput().getType().hasStaticShape() && getType().hasStaticShape() &&
      staticElements(shapeOf(getInput())) != staticElements(shapeOf(getResult())))
    return emitOpError("(C1) must keep the number of elements");
  if (!sameElements(getInput(), getResult()))
    return emitOpError("(C2) must keep the element type");
  return success();
}

OpFoldResult RegroupOp::fold(FoldAdaptor) {
  auto inner = getInput().getDefiningOp<RegroupOp>();
  Value source = inner ? inner.getInput() : getInput();
  auto isKnown = [](Extent size) { return size.name || !size.isDynamic(); };
  return source.getType() == getType() && llvm::all_of(shapeOf(source), isKnown) ? source : Value();
}

void ResizeOp::tieAxes(TieFn tie) { tieAllBut(getAxis(), getInput(), getResult(), tie); }

LogicalResult ResizeOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getInput(), getResult())))
    return failure();
  if (!sameElements(getInput(), getResult()))
    return emitOpError("(C2) must keep the element type");
  return verifyTies(*this);
}

OpFoldResult ResizeOp::fold(FoldAdaptor) {
  Extent size = shapeOf(getResult())[getAxis()];
  return getInput().getType() == getType() && (size.name || !size.isDynamic()) ? getInput()
                                                                               : Value();
}

void CollapseOp::tieAxes(TieFn tie) {
  uint64_t kept = 0;
  for (uint64_t axis : llvm::seq(rankOf(getInput())))
    if (!llvm::is_contained(getAxes(), static_cast<int64_t>(axis)))
      tie({getInput(), axis}, {getResult(), kept++});
}

LogicalResult CollapseOp::verify() {
  int64_t previous = -1;
  for (int64_t axis : getAxes())
    if (axis <= std::exchange(previous, axis) || axis >= getInput().getType().getRank())
      return emitOpError("(C1) axes must increase, and be axes of the input");
  if (rankOf(getResult()) + getAxes().size() != rankOf(getInput()) ||
      !sameComputeType(getInput(), getResult()))
    return emitOpError("(C2) must keep the other axes and the compute type");
  if (getReducer() == Reducer::Mean)
    return emitOpError("(C3) cannot take a mean");
  return verifyTies(*this);
}

OpFoldResult CollapseOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

void SliceOp::tieAxes(TieFn tie) { tieAllBut(getAxis(), getInput(), getResult(), tie); }

LogicalResult SliceOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getInput(), getResult())))
    return failure();
  Extent whole = shapeOf(getInput())[getAxis()], run = shapeOf(getResult())[getAxis()];
  if (whole.isDynamic() || run.isDynamic() ||
      static_cast<int64_t>(getStart()) > whole.size - run.size)
    return emitOpError("(C1) the run must lie inside a static axis");
  if (!sameElements(getInput(), getResult()))
    return emitOpError("(C2) must keep the element type");
  return verifyTies(*this);
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  if (auto concat = getInput().getDefiningOp<ConcatOp>(); concat && concat.getAxis() == getAxis()) {
    uint64_t start = 0;
    for (Value part : concat.getInputs()) {
      if (start == getStart() && part.getType() == getType())
        return part;
      start += shapeOf(part)[getAxis()].size;
    }
  }
  return getInput().getType() == getType() ? getInput() : Value();
}

void ConcatOp::tieAxes(TieFn tie) {
  for (Value input : getInputs())
    tieAllBut(getAxis(), input, getResult(), tie);
}

LogicalResult ConcatOp::verify() {
  if (getInputs().empty())
    return emitOpError("(C1) needs an input");
  int64_t total = 0;
  for (Value input : getInputs()) {
    if (failed(verifyAxis(*this, getAxis(), input, getResult())))
      return failure();
    if (!sameElements(input, getResult()))
      return emitOpError("(C2) must keep the element type");
    Extent run = shapeOf(input)[getAxis()];
    if (run.isDynamic())
      return emitOpError("(C1) joins only along a static axis");
    total += run.size;
  }
  if (total != getType().getDimSize(getAxis()))
    return emitOpError() << "(C1) the inputs add up to " << total << " along the axis";
  return verifyTies(*this);
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  return getInputs().size() == 1 && getInputs()[0].getType() == getType() ? getInputs()[0]
                                                                          : Value();
}

//===------------------------------------------------------------------------------------------===//
// Dense products
//===------------------------------------------------------------------------------------------===//

static LogicalResult verifyProduct(TiedAxesOpInterface op, Value matrix, Value a, Value b) {
  bool isGrouped = rankOf(matrix) == 3 && isa_and_nonnull<BlockOp>(op->getParentOp());
  ArrayRef<int64_t> shape =
      cast<RankedTensorType>(matrix.getType()).getShape().drop_front(isGrouped);
  if (shape.size() != 2 || ShapedType::isDynamicShape(shape))
    return op->emitOpError() << "(C1) needs a static matrix, not " << matrix.getType();
  if (rankOf(a) + 1 < rankOf(matrix) || rankOf(a) != rankOf(b))
    return op->emitOpError("(C2) the leading axes must match, and be followed by one more");
  if (!sameElements(matrix, a) || !sameElements(matrix, b))
    return op->emitOpError("(C2) all element types must agree");
  return verifyTies(op);
}

/// The last axes of `down` and `across` are the rows and the columns of `matrix`.
static void tieProduct(Value matrix, Value down, Value across, TieFn tie) {
  uint64_t last = rankOf(down) - 1, groupAxes = rankOf(matrix) - 2;
  tie({down, last}, {matrix, groupAxes});
  tie({across, last}, {matrix, groupAxes + 1});
  if (groupAxes > 0)
    tie({down, last - 1}, {matrix, 0});
  tieAllBut(last, down, across, tie);
}

void LinearOp::tieAxes(TieFn tie) {
  if (getTransposed())
    tieProduct(getWeight(), getResult(), getInput(), tie);
  else
    tieProduct(getWeight(), getInput(), getResult(), tie);
}

LogicalResult LinearOp::verify() {
  return verifyProduct(*this, getWeight(), getInput(), getResult());
}

LogicalResult LinearOp::canonicalize(LinearOp op, PatternRewriter &rewriter) {
  auto view = op.getWeight().getDefiningOp<BroadcastOp>();
  if (!view || view.getAxes() != ArrayRef<int64_t>{1, 0} ||
      view.getInput().getType().getNumElements() != view.getType().getNumElements() ||
      view.getType().getNumElements() == 0)
    return rewriter.notifyMatchFailure(op, "the weight is not a transposed matrix");
  rewriter.modifyOpInPlace(op, [&] {
    op.getWeightMutable().assign(view.getInput());
    op.setTransposed(!op.getTransposed());
  });
  return success();
}

void OuterSumOp::tieAxes(TieFn tie) { tieProduct(getResult(), getLhs(), getRhs(), tie); }

LogicalResult OuterSumOp::verify() { return verifyProduct(*this, getResult(), getLhs(), getRhs()); }

//===------------------------------------------------------------------------------------------===//
// Differentiation
//===------------------------------------------------------------------------------------------===//

static bool changesAxis(ExchangeOp op) {
  return op.getKind() == ExchangeKind::Extend || op.getKind() == ExchangeKind::Fold;
}

void ExchangeOp::tieAxes(TieFn tie) {
  uint64_t added = getKind() == ExchangeKind::Stack;
  for (uint64_t axis : llvm::seq(rankOf(getInput())))
    if (!changesAxis(*this) || axis != getAxis())
      tie({getInput(), axis}, {getResult(), axis + added});
}

LogicalResult ExchangeOp::verify() {
  uint64_t rank = rankOf(getInput()), added = getKind() == ExchangeKind::Stack;
  if (rankOf(getResult()) != rank + added || !sameElements(getInput(), getResult()))
    return emitOpError() << "(C1) must give " << rank + added << " axes of the input's elements";
  if (changesAxis(*this) && getAxis() >= rank)
    return emitOpError() << "(C1) axis " << getAxis() << " is not an axis of the input";
  return verifyTies(*this);
}

void StopGradientOp::tieAxes(TieFn tie) { tieAllBut(kMaxRank, getInput(), getResult(), tie); }

LogicalResult StopGradientOp::verify() {
  return failed(verifyAlike(*this, getInput(), getResult(), "(C1)")) ? failure()
                                                                     : verifyTies(*this);
}

void VariableOp::tieAxes(TieFn tie) { tieAllBut(kMaxRank, getInput(), getResult(), tie); }

LogicalResult VariableOp::verify() {
  return failed(verifyAlike(*this, getInput(), getResult(), "(C1)")) ? failure()
                                                                     : verifyTies(*this);
}

void CheckpointInputOp::tieAxes(TieFn tie) { tieAllBut(kMaxRank, getInput(), getResult(), tie); }

LogicalResult CheckpointInputOp::verify() {
  return failed(verifyAlike(*this, getInput(), getResult(), "(C1)")) ? failure()
                                                                     : verifyTies(*this);
}

void CheckpointOp::tieAxes(TieFn tie) {
  for (auto [input, result] : llvm::zip_equal(getInputs(), getResults()))
    tieAllBut(kMaxRank, input, result, tie);
}

LogicalResult CheckpointOp::verify() {
  if (getInputs().empty() || getInputs().size() != getNumResults())
    return emitOpError("(C1) needs an input, and a result for each");
  for (auto [input, result] : llvm::zip_equal(getInputs(), getResults()))
    if (failed(verifyAlike(*this, input, result, "(C1)")))
      return failure();
  return verifyTies(*this);
}

/// Drops the results that nothing uses, which would otherwise be computed and stored.
LogicalResult CheckpointOp::canonicalize(CheckpointOp op, PatternRewriter &rewriter) {
  SmallVector<Value> inputs, used;
  for (auto [input, result] : llvm::zip_equal(op.getInputs(), op.getResults())) {
    if (!result.use_empty()) {
      inputs.push_back(input);
      used.push_back(result);
    }
  }
  if (used.empty() || used.size() == op.getNumResults())
    return rewriter.notifyMatchFailure(op, "all results are used, or none");
  auto fewer = CheckpointOp::create(rewriter, op.getLoc(), TypeRange(used), op.getId(), inputs);
  rewriter.replaceAllUsesWith(used, fewer.getResults());
  rewriter.eraseOp(op);
  return success();
}

void GradientOp::tieAxes(TieFn tie) {
  for (auto [output, seed] : llvm::zip_equal(getOutputs(), getSeeds()))
    tieAllBut(kMaxRank, output, seed, tie);
  for (auto [variable, gradient] : llvm::zip_equal(getVariables(), getGradients()))
    tieAllBut(kMaxRank, variable, gradient, tie);
}

LogicalResult GradientOp::verify() {
  if (getOutputs().size() != getSeeds().size() || getVariables().size() != getNumResults())
    return emitOpError("(C1) needs a seed for each output, and a result for each variable");
  for (auto [output, seed] : llvm::zip_equal(getOutputs(), getSeeds()))
    if (failed(verifyAlike(*this, output, seed, "(C1)")))
      return failure();
  for (auto [variable, gradient] : llvm::zip_equal(getVariables(), getGradients())) {
    if (failed(verifyAlike(*this, variable, gradient, "(C1)")))
      return failure();
    bool isArgument = isa<BlockArgument>(variable) && !isa<ScanOp>((*this)->getParentOp());
    if (!isArgument && !variable.getDefiningOp<VariableOp>())
      return emitOpError("(C2) varies only arguments and the results of gnn.variable");
  }
  return verifyTies(*this);
}
