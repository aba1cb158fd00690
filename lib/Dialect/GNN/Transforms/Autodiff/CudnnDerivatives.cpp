// Derivatives of the calls of cuDNN, which are its backward calls.
//
// Those add with atomics in the gradient's own type, where a 16-bit sum would stop growing after a
// few hundred terms. So they always give `f32`.

#include "Backpropagation.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"

namespace mlir::gnn {

static Type widened(Value tensor) {
  return tensor ? withElement(tensor.getType(), computeTypeOf(tensor.getType())) : Type();
}

static Operation *buildBackward(Builder &b, CudnnAggregateOp op, Value cotangent) {
  return CudnnAggregateBackwardOp::create(
      b, widened(op.getNodes()), widened(op.getEdges()), widened(op.getOwn()), op.getReducer(),
      op.getGraph(), buildConversion(b, cotangent, widened(cotangent)), op.getWinners());
}

static Operation *buildBackward(Builder &b, CudnnAttentionOp op, Value cotangent) {
  return CudnnAttentionBackwardOp::create(
      b, widened(op.getSources()), widened(op.getDestinations()), widened(op.getExtra()),
      op.getScoring(), op.getGraph(), op.getSources(), op.getDestinations(), op.getExtra(),
      cotangent, op.getScores(), op.getHidden(), op.getSlope(), op.getScaled());
}

LogicalResult cudnnPullback(Builder &b, Operation *op, ValueRange cotangents,
                            function_ref<void(Value input, Value share)> add) {
  auto isGiven = [](Value cotangent) { return cotangent != nullptr; };
  if (llvm::none_of(cotangents, isGiven))
    return success();
  auto aggregate = dyn_cast<CudnnAggregateOp>(op);
  auto attention = dyn_cast<CudnnAttentionOp>(op);
  if (!(aggregate || attention) || llvm::any_of(cotangents.drop_front(), isGiven))
    return emitError(op->getLoc(), "cuDNN has no second derivatives; leave out backend=\"cudnn\", "
                                   "or detach the inputs of the first gradient");

  Operation *backward = aggregate ? buildBackward(b, aggregate, cotangents[0])
                                  : buildBackward(b, attention, cotangents[0]);
  for (auto [input, share] :
       llvm::zip_equal(op->getOperands().drop_front(), backward->getResults()))
    add(input, buildConversion(b, share, input.getType()));
  return success();
}

} // namespace mlir::gnn
