// What every pass may assume of a program.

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
  if (function.getArgAttr(index, kByValueAttr) && !isScalarByValue(type))
    return error() << "cannot be passed by value; only a tensor<f64> can";
  if (function.getArgAttr(index, kDifferentiableAttr) &&
      !isa<FloatType>(getElementTypeOrSelf(type)))
    return error() << "cannot be differentiable";
  return success();
}

LogicalResult verifyProgram(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return function.emitError("a program must have a body of one block");
  for (BlockArgument argument : function.getArguments())
    if (failed(verifyArgument(function, argument)))
      return failure();
  for (Type type : function.getResultTypes())
    if (!isSupportedTensor(type))
      return function.emitError() << "a program returns only tensors, not " << type;
  for (Operation &op : function.front()) {
    if (!isa<TiedAxesOpInterface, AggregateOp, func::ReturnOp>(op))
      return op.emitOpError("cannot be compiled; a program holds only gnn ops");
    for (Region &body : op.getRegions())
      if (llvm::hasNItemsOrMore(body.front(), kMaxBodyOps + 1))
        return op.emitOpError() << "may have at most " << kMaxBodyOps << " ops in its body";
  }
  if (llvm::hasNItemsOrMore(function.front(), kMaxOps + 1))
    return function.emitError() << "a program may have at most " << kMaxOps << " ops";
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
  for (Operation &op : function.front().without_terminator()) {
    Shape extents;
    if (auto kernel = dyn_cast<AggregateOp>(op))
      extents = kernel.getSpaceShape();
    for (Type type : op.getResultTypes())
      extents.append(shapeOf(type));
    for (Extent extent : extents)
      if (extent.isDynamic() && (!extent.name || !bound.contains(extent.name)))
        return op.emitOpError() << "has a size, " << extent.str() << ", that no argument gives";
  }
  return success();
}

bool awaitsDifferentiation(func::FuncOp function) {
  return !function.getOps<GradientOp>().empty() ||
         llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned index) {
           return function.getArgAttr(index, kDifferentiableAttr) != nullptr;
         });
}

std::string argumentName(func::FuncOp function, unsigned index) {
  auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttr);
  return name ? name.str() : "arg" + std::to_string(index);
}

} // namespace mlir::gnn
