// What every pass may assume of a program.

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

/// These keep the passes that compare ops pairwise quick.
constexpr size_t kMaxOps = 20000;
constexpr size_t kMaxBodyOps = 4096;

static bool isScalarByValue(Type type) {
  return type == RankedTensorType::get({}, Float64Type::get(type.getContext()));
}

static LogicalResult verifyArgument(func::FuncOp function, BlockArgument argument) {
  unsigned index = argument.getArgNumber();
  Type type = argument.getType();
  auto error = [&] {
    return function.emitError() << "argument " << argumentName(function, index) << " of type "
                                << type << " ";
  };
  if (!isa<CscGraphType>(type) && !isSupportedTensor(type))
    return error() << "is neither a graph nor a supported tensor";
  if (isSet(function.getArgAttr(index, kByValueAttr)) && !isScalarByValue(type))
    return error() << "cannot be passed by value; only a tensor<f64> can";
  if (isSet(function.getArgAttr(index, kDifferentiableAttr)) &&
      !isa<FloatType>(getElementTypeOrSelf(type)))
    return error() << "cannot be differentiable";
  if (Attribute contents = function.getArgAttr(index, kContentsAttr)) {
    auto floats = dyn_cast<DenseFPElementsAttr>(contents);
    if (!floats || floats.getType() != type)
      return error() << "needs dense floats of that type as its contents";
  }
  if (Attribute constant = function.getArgAttr(index, kConstantAttr)) {
    auto elements = dyn_cast<DenseElementsAttr>(constant);
    if (!elements || elements.getType() != type || isSet(function.getArgAttr(index, kByValueAttr)))
      return error() << "needs dense elements of that type as its constant, in memory";
  }
  return success();
}

LogicalResult verifyProgram(func::FuncOp function, bool mayExchange) {
  if (!function.getBody().hasOneBlock())
    return function.emitError("a program must have a body of one block");
  for (BlockArgument argument : function.getArguments())
    if (failed(verifyArgument(function, argument)))
      return failure();
  for (Type type : function.getResultTypes())
    if (!isSupportedTensor(type))
      return function.emitError() << "a program returns only tensors, not " << type;
  size_t count = 0;
  for (Block *block : blocksOf(function)) {
    for (Operation &op : *block) {
      if (!isa<TiedAxesOpInterface, AggregateOp, BlockOp, func::ReturnOp, YieldOp>(op))
        return op.emitOpError("cannot be compiled; a program holds only gnn ops");
      if (isa<ExchangeOp>(op) && !(mayExchange && block == &function.front()))
        return op.emitOpError(
            "cannot be compiled; --gnn-cut-at-exchanges takes those outside scans");
      if (!isa<ScanOp>(op) && llvm::any_of(op.getOperandTypes(), isSnapshots))
        return op.emitOpError("cannot take a sequence of snapshots; use it in a gnn.scan");
      auto isLong = [](Region &body) {
        return llvm::hasNItemsOrMore(body.getOps(), kMaxBodyOps + 1);
      };
      if (!isa<ScanOp>(op) && llvm::any_of(op.getRegions(), isLong))
        return op.emitOpError() << "may have at most " << kMaxBodyOps << " ops in its body";
      if (++count > kMaxOps)
        return function.emitError() << "a program may have at most " << kMaxOps << " ops";
    }
  }
  return success();
}

/// Checks that all the sizes in `block` are among those `bound`.
static LogicalResult verifySizes(Block &block, DenseSet<StringAttr> &bound) {
  for (Operation &op : block.without_terminator()) {
    Shape extents;
    if (auto kernel = dyn_cast<AggregateOp>(op))
      extents = kernel.getSpaceShape();
    if (auto search = dyn_cast<SearchOp>(op))
      extents = {search.getRowCount()};
    auto scan = dyn_cast<ScanOp>(op);
    if (scan)
      extents = {Extent::of(scan.getLength())};
    if (scan && scan.getCheckpointsAttr())
      extents.push_back(Extent::of(scan.getCheckpointsAttr()));
    for (Type type : op.getResultTypes())
      extents.append(shapeOf(type));
    for (Extent extent : extents)
      if (extent.isDynamic() && (!extent.name || !bound.contains(extent.name)))
        return op.emitOpError() << "has a size, " << extent.str() << ", that no argument gives";
    if (!scan)
      continue;
    SmallVector<Extent> varying = scan.getVaryingSizes();
    for (Extent size : varying)
      if (!bound.insert(size.name).second)
        return op.emitOpError() << "names its " << (scan.getRun() ? "run " : "snapshots' edges ")
                                << size.name << ", as another size is";
    for (Value snapshots : scan.getSnapshots())
      for (Extent extent : shapeOf(snapshots))
        if (extent.isDynamic() && !bound.contains(extent.name))
          return op.emitOpError() << "has a size, " << extent.str() << ", that no argument gives";
    if (failed(verifySizes(*scan.getBody(), bound)))
      return failure();
    for (Extent size : varying)
      bound.erase(size.name);
  }
  return success();
}

LogicalResult verifyNamedProgram(func::FuncOp function) {
  if (failed(verifyProgram(function)))
    return failure();
  DenseSet<StringAttr> bound;
  for (Type type : function.getArgumentTypes()) {
    for (Extent extent : shapeOf(type)) {
      if (extent.isDynamic() && !extent.name)
        return function.emitError() << type << " has unnamed sizes; run --gnn-name-sizes first";
      bound.insert(extent.name);
    }
  }
  // The edges of one snapshot have a count only inside a scan.
  for (Type type : function.getArgumentTypes())
    if (isSnapshots(type))
      bound.erase(shapeOf(type)[kSnapshotEdgeAxis].name);
  for (Type type : llvm::make_filter_range(function.getArgumentTypes(), std::not_fn(isSnapshots)))
    for (Extent extent : shapeOf(type))
      if (extent.isDynamic() && !bound.contains(extent.name))
        return function.emitError() << type << " cannot count the edges of one snapshot";
  return verifySizes(function.front(), bound);
}

int64_t pendingDerivatives(func::FuncOp function) {
  return std::ssize(opsOf<GradientOp>(function)) +
         llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned index) {
           return isSet(function.getArgAttr(index, kDifferentiableAttr));
         });
}

bool awaitsDifferentiation(func::FuncOp function) { return pendingDerivatives(function) > 0; }

static bool isVaried(BlockArgument argument) {
  Operation *owner = argument.getOwner()->getParentOp();
  auto function = dyn_cast<func::FuncOp>(owner);
  if (!function)
    return awaitsDifferentiation(owner->getParentOfType<func::FuncOp>());
  return isSet(function.getArgAttr(argument.getArgNumber(), kDifferentiableAttr)) ||
         llvm::any_of(argument.getUsers(), llvm::IsaPred<GradientOp>);
}

bool takesGradient(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = outermost(sources[next]);
    Operation *op = source.getDefiningOp();
    if (!isFloat(source) || isa_and_nonnull<StopGradientOp>(op))
      continue;
    if (op ? isa<VariableOp>(op) : isVaried(cast<BlockArgument>(source)))
      return true;
    if (op)
      sources.insert(op->operand_begin(), op->operand_end());
  }
  return false;
}

std::string argumentName(func::FuncOp function, unsigned index) {
  auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttr);
  return name ? name.str() : "arg" + std::to_string(index);
}

} // namespace mlir::gnn
