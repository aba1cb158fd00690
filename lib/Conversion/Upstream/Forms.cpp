#include "Forms.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::gnn {

std::optional<Axis> measuredAxis(OpFoldResult size) {
  auto value = dyn_cast<Value>(size);
  auto dim = value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
  std::optional<int64_t> index = dim ? dim.getConstantIndex() : std::nullopt;
  if (!index || !isSupportedTensor(dim.getSource().getType()) || *index < 0 ||
      *index >= std::ssize(shapeOf(dim.getSource())))
    return std::nullopt;
  return Axis{dim.getSource(), static_cast<uint64_t>(*index)};
}

DenseElementsAttr elementsOf(arith::ConstantOp constant) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
  if (!resource)
    return dyn_cast<DenseElementsAttr>(constant.getValue());
  ShapedType type = resource.getType();
  ArrayRef<char> bytes = resource.getData();
  if (!type.hasStaticShape() || std::ssize(bytes) != type.getNumElements() * elementBytes(type))
    return {};
  // A resource has a byte for each bool, and a dense attribute a bit.
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(type, llvm::map_to_vector(bytes, [](char c) { return c != 0; }));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

static bool isElementType(Type type) {
  return type.isIntOrFloat() && isSupportedTensor(RankedTensorType::get({}, type));
}

static bool isScalarConstant(Value value) {
  return value.getDefiningOp<arith::ConstantOp>() && isElementType(value.getType());
}

/// Whether each is a tensor, or a number that a scalar body can hold.
static bool areMapInputs(ValueRange values) {
  return llvm::all_of(values, [](Value value) {
    return isSupportedTensor(value.getType()) || isScalarConstant(value);
  });
}

static bool isDynamicSize(OpFoldResult size) {
  std::optional<Axis> axis = measuredAxis(size);
  return axis && axis->extent().isDynamic();
}

static bool isScalarBody(Block &body) {
  for (Operation &op : body) {
    auto isKnown = [&](Value value) {
      return isElementType(value.getType()) &&
             (value.getParentBlock() == &body || isScalarConstant(value));
    };
    if (!llvm::all_of(op.getOperands(), isKnown) || !llvm::all_of(op.getResults(), isKnown) ||
        (&op != &body.back() && !isScalarKind(&op) && !hasSimplerForm(&op)))
      return false;
  }
  return true;
}

static std::optional<LinalgForm::Reduction> reductionOf(BlockArgument total, Value next) {
  Operation *combiner = next.getDefiningOp();
  if (!total.hasOneUse() || *total.user_begin() != combiner || !next.hasOneUse() ||
      total.getType().isInteger(1))
    return std::nullopt;
  std::optional<Reducer> reducer;
  if (isa<arith::AddFOp, arith::AddIOp>(combiner))
    reducer = Reducer::Sum;
  else if (isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp>(combiner))
    reducer = Reducer::Max;
  else if (isa<arith::MinimumFOp, arith::MinNumFOp, arith::MinSIOp>(combiner))
    reducer = Reducer::Min;
  if (!reducer)
    return std::nullopt;
  return LinalgForm::Reduction{*reducer, combiner->getOperand(combiner->getOperand(0) == total),
                               combiner};
}

/// Nothing unless each axis of each operand follows one dimension, or has a size of 1.
static std::optional<Shape> spaceOf(linalg::LinalgOp op) {
  SmallVector<std::optional<int64_t>> sizes(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    if (isScalarConstant(operand.get()))
      continue;
    llvm::SmallDenseSet<unsigned> followed;
    for (auto [index, extent] : llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                                                shapeOf(operand.get()))) {
      if (index == 0 && extent.isOne())
        continue;
      auto dim = dyn_cast<AffineDimExpr>(index);
      if (!dim || !followed.insert(dim.getPosition()).second ||
          std::exchange(sizes[dim.getPosition()], extent.size).value_or(extent.size) != extent.size)
        return std::nullopt;
    }
  }
  if (llvm::is_contained(sizes, std::nullopt))
    return std::nullopt;
  return llvm::map_to_vector<4>(sizes, [](std::optional<int64_t> size) { return Extent{*size}; });
}

std::optional<LinalgForm> LinalgForm::of(linalg::LinalgOp op) {
  if (op->getNumResults() == 0 || !areMapInputs(op->getOperands()) || !isScalarBody(*op.getBlock()))
    return std::nullopt;
  std::optional<Shape> space = spaceOf(op);
  // A product of matrices is the one op that needs no tensor as large as its space.
  bool isProduct = op.getNumLoops() == 3 && op.getNumReductionLoops() == 1 &&
                   linalg::isaContractionOpInterface(op);
  if (!space ||
      (!isProduct && !isSupportedTensor(tensorOf(*space, Float32Type::get(op->getContext())))))
    return std::nullopt;
  LinalgForm form{*space};
  for (auto [dim, kind] : llvm::enumerate(op.getIteratorTypesArray()))
    if (kind == utils::IteratorType::reduction)
      form.reducedDims.push_back(static_cast<int64_t>(dim));
  for (auto [result, init] : llvm::enumerate(op.getDpsInitsMutable())) {
    for (int64_t dim : llvm::seq(std::ssize(*space)))
      if (op.getMatchingIndexingMap(&init).isFunctionOfDim(dim) ==
          llvm::is_contained(form.reducedDims, dim))
        return std::nullopt;
    if (form.reducedDims.empty())
      continue;
    auto reduction =
        reductionOf(op.getMatchingBlockArgument(&init), op.getBlock()->back().getOperand(result));
    if (!reduction)
      return std::nullopt;
    form.reductions.push_back(*reduction);
  }
  return form;
}

/// Whether, from the axis `first` on, it takes a fixed run of each static axis, or else a prefix.
static bool takesRuns(tensor::ExtractSliceOp op, size_t first) {
  Shape shape = shapeOf(op.getSource());
  for (size_t axis : llvm::seq(first, shape.size())) {
    int64_t start = op.getStaticOffsets()[axis], size = op.getStaticSizes()[axis];
    bool isFixed = !shape[axis].isDynamic() && ShapedType::isStatic(size);
    if (op.getStaticStrides()[axis] != 1 ||
        (isFixed ? start < 0 || start > shape[axis].size - size : start != 0) ||
        (ShapedType::isDynamic(size) && !isDynamicSize(op.getMixedSizes()[axis])))
      return false;
  }
  return true;
}

static bool fillsRow(tensor::InsertSliceOp op) {
  Shape shape = shapeOf(op.getDest());
  return llvm::all_of(llvm::seq<size_t>(1, shape.size()), [&](size_t axis) {
    return op.getStaticOffsets()[axis] == 0 && op.getStaticStrides()[axis] == 1 &&
           op.getStaticSizes()[axis] == shape[axis].size;
  });
}

static std::optional<LoopForm> countSteps(scf::ForOp loop) {
  std::optional<int64_t> first = getConstantIntValue(loop.getLowerBound()),
                         stride = getConstantIntValue(loop.getStep()),
                         end = getConstantIntValue(loop.getUpperBound());
  std::optional<Axis> counted = measuredAxis(loop.getUpperBound());
  bool countsRows = first == 0 && stride == 1;
  if (counted && countsRows)
    return counted->extent().isDynamic() ? LoopForm{Extent(), counted}
                                         : LoopForm{counted->extent()};
  auto isSmall = [](std::optional<int64_t> n) { return n >= 0 && n <= kMaxStaticElements; };
  if (!isSmall(first) || !isSmall(end) || !isSmall(stride) || stride == 0 ||
      (!countsRows && !loop.getInductionVar().use_empty()))
    return std::nullopt;
  return LoopForm{Extent::fixed(llvm::divideCeilSigned(std::max(*end - *first, 0L), *stride))};
}

std::optional<LoopForm> LoopForm::of(scf::ForOp loop) {
  std::optional<LoopForm> form = countSteps(loop);
  if (!form || loop.getNumResults() == 0 || !llvm::all_of(loop.getResultTypes(), isSupportedTensor))
    return std::nullopt;
  form->writes.resize(loop.getNumResults());
  Value counter = loop.getInductionVar();
  for (Operation *user : counter.getUsers()) {
    auto row = dyn_cast<OffsetSizeAndStrideOpInterface>(user);
    if (!row || !isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(user) ||
        user->getBlock() != loop.getBody() || llvm::count(user->getOperands(), counter) != 1 ||
        row.getMixedOffsets()[0] != OpFoldResult(counter) || row.getStaticSizes()[0] != 1 ||
        !isSupportedTensor(user->getOperand(0).getType()) ||
        !isSupportedTensor(user->getResult(0).getType()))
      return std::nullopt;
    if (auto read = dyn_cast<tensor::ExtractSliceOp>(user)) {
      Extent rows = shapeOf(read.getSource())[0];
      if (!loop.isDefinedOutsideOfLoop(read.getSource()) || !takesRuns(read, 1) ||
          (!rows.isDynamic() && rows.size < form->steps.size))
        return std::nullopt;
      form->reads.push_back(read);
      continue;
    }
    auto write = cast<tensor::InsertSliceOp>(user);
    auto stack = dyn_cast<BlockArgument>(write.getDest());
    OpOperand *next = stack ? loop.getTiedLoopYieldedValue(stack) : nullptr;
    if (!next || next->get() != write || !stack.hasOneUse() || !write->hasOneUse() ||
        !fillsRow(write) || shapeOf(stack)[0].size != form->steps.size)
      return std::nullopt;
    form->writes[next->getOperandNumber()] = write;
  }
  llvm::sort(form->reads, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return form;
}

/// Whether a `gnn.reshape` goes from one to the other.
static bool keepsDynamicAxes(Value input, Value result) {
  auto elementsByRun = [](Value tensor) {
    Shape shape = shapeOf(tensor);
    return llvm::map_to_vector(staticRuns(shape), [&](auto run) {
      return staticElements(ArrayRef(shape).slice(*run.begin(), run.size()));
    });
  };
  return isSupportedTensor(input.getType()) && elementsByRun(input) == elementsByRun(result);
}

static bool joinsStaticRuns(tensor::ConcatOp op) {
  Shape whole = shapeOf(op.getResult());
  return !whole[op.getDim()].isDynamic() && llvm::all_of(op.getInputs(), [&](Value part) {
    return isSupportedTensor(part.getType()) &&
           llvm::all_of_zip(shapeOf(part), whole,
                            [](Extent a, Extent b) { return a.isDynamic() == b.isDynamic(); });
  });
}

static bool isElementwise(Operation *op) {
  if (!op->hasTrait<OpTrait::Elementwise>() || !(isScalarKind(op) || hasSimplerForm(op)) ||
      !areMapInputs(op->getOperands()))
    return false;
  ArrayRef<int64_t> shape = cast<ShapedType>(op->getResult(0).getType()).getShape();
  return llvm::all_of(op->getOperandTypes(), [&](Type type) {
    return !isa<ShapedType>(type) || cast<ShapedType>(type).getShape() == shape;
  });
}

bool hasGnnForm(Operation *op) {
  // These two leave nothing behind, once the ops that use them are converted.
  if (isa<tensor::DimOp>(op))
    return measuredAxis(op->getResult(0)).has_value();
  if (isa<arith::ConstantOp>(op) && op->getResult(0).getType().isIntOrIndexOrFloat())
    return true;
  if (op->getNumResults() == 0 || !llvm::all_of(op->getResultTypes(), isSupportedTensor))
    return false;
  return TypeSwitch<Operation *, bool>(op)
      .Case([](arith::ConstantOp op) { return elementsOf(op) != nullptr; })
      .Case([](linalg::LinalgOp op) { return LinalgForm::of(op).has_value(); })
      .Case([](scf::ForOp op) { return LoopForm::of(op).has_value(); })
      .Case([](tensor::EmptyOp op) { return llvm::all_of(op.getDynamicSizes(), isDynamicSize); })
      .Case([](tensor::SplatOp op) {
        return isScalarConstant(op.getInput()) && llvm::all_of(op.getDynamicSizes(), isDynamicSize);
      })
      .Case<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>([](Operation *op) {
        return keepsDynamicAxes(op->getOperand(0), op->getResult(0)) &&
               llvm::all_of(op->getOperands().drop_front(), isDynamicSize);
      })
      .Case([](tensor::ExtractSliceOp op) {
        return isSupportedTensor(op.getSourceType()) && takesRuns(op, 0);
      })
      .Case([](tensor::ConcatOp op) { return joinsStaticRuns(op); })
      .Default(isElementwise);
}

} // namespace mlir::gnn
