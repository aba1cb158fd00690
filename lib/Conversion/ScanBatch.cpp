#include "ScanBatch.h"

namespace mlir::gnn {
namespace {

struct Batch {
  Extent size;

  bool isIn(Value value) const { return llvm::is_contained(shapeOf(value), size); }

  bool leads(Value value) const {
    Shape shape = shapeOf(value);
    return isa<TensorType>(value.getType()) && llvm::count(shape, size) == 1 && shape[0] == size;
  }

  /// Whether one axis of the kernel's space picks the sample of each tensor, and nothing else.
  bool isKeptApartBy(AggregateOp op) const {
    Shape space = op.getSpaceShape();
    if (llvm::count(space, size) != 1)
      return false;
    unsigned axis = llvm::find(space, size) - space.begin();
    auto agree = [&](ValueRange tensors, ArrayAttr accesses) {
      return llvm::all_of_zip(tensors, accesses, [&](Value tensor, Attribute access) {
        AffineMap map = cast<AccessAttr>(access).getMap();
        if (!isIn(tensor))
          return !map.isFunctionOfDim(axis);
        return map.getResult(0) == getAffineDimExpr(axis, op.getContext()) &&
               !map.dropResult(0).isFunctionOfDim(axis);
      });
    };
    return agree(op.getInputs(), op.getReads()) && agree(op.getResults(), op.getWrites());
  }

  bool isKeptApartBy(Operation &op) const {
    auto isInAll = [&](ValueRange values) {
      return llvm::all_of(values, [&](Value value) { return leads(value); });
    };
    if (isa<YieldOp>(op))
      return isInAll(op.getOperands());
    if (auto kernel = dyn_cast<AggregateOp>(op))
      return isInAll(op.getResults()) && isKeptApartBy(kernel);
    if (isa<LinearOp, ConcatOp>(op))
      return isInAll(op.getResults());
    if (isa<ReshapeOp>(op) && isInAll(op.getResults()))
      return isInAll(op.getOperands());
    // The others write nothing, so every team may read them.
    return isa<ReshapeOp, RegroupOp, GatherOp, ResizeOp, DegreeOp, IotaOp>(op) &&
           !isIn(op.getResult(0)) &&
           llvm::none_of(op.getOperands(), [&](Value value) { return isIn(value); });
  }
};

} // namespace

StringAttr findBatch(ScanOp scan) {
  Shape state = scan.getCarries().empty() ? Shape() : shapeOf(scan.getCarries()[0]);
  if (state.empty() || !state[0].isDynamic() || !scan.getVaryingSizes().empty())
    return {};
  Batch batch{state[0]};
  Block &body = *scan.getBody();
  auto fits = [&](Value argument) { return !batch.isIn(argument) || batch.leads(argument); };
  bool isSeparable = llvm::all_of(body.getArguments(), fits) &&
                     llvm::all_of(body, [&](Operation &op) { return batch.isKeptApartBy(op); });
  return isSeparable ? batch.size.name : StringAttr();
}

} // namespace mlir::gnn
