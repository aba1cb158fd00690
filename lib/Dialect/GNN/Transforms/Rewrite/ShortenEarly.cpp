#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_SHORTENEARLYPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Whether `value` has rows of its own along the axis that lies `fromLast` before its last.
bool hasRows(Value value, int64_t fromLast) {
  Shape shape = shapeOf(value);
  return fromLast < std::ssize(shape) && !shape.rbegin()[fromLast].isOne();
}

/// Whether fewer of those rows would spare a product some work.
bool comesFromProduct(Value value, int64_t fromLast, int depth = 16) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || !hasRows(value, fromLast) || !llvm::all_equal(value.getUsers()))
    return false;
  if (isa<LinearOp>(op))
    return fromLast > 0;
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  return isa<MapOp>(op) && llvm::any_of(inputs, [&](Value input) {
           return comesFromProduct(input, fromLast, depth - 1);
         });
}

LogicalResult shortenOperands(ResizeOp op, PatternRewriter &rewriter) {
  Shape shape = shapeOf(op.getResult());
  int64_t fromLast = std::ssize(shape) - 1 - static_cast<int64_t>(op.getAxis());
  if (!op.getShortens() || isOnEdges(op.getInput()) || !comesFromProduct(op.getInput(), fromLast))
    return rewriter.notifyMatchFailure(op, "does not only cut the rows of a product");

  Operation *source = op.getInput().getDefiningOp();
  Builder b = builderAt(op, rewriter);
  b.setLoc(source->getLoc());
  DenseMap<Value, Value> shortened;
  SmallVector<Value> operands(source->getOperands());
  for (Value &operand : MutableArrayRef(operands).drop_back(isa<LinearOp>(source))) {
    if (!hasRows(operand, fromLast))
      continue;
    uint64_t axis = shapeOf(operand).size() - 1 - fromLast;
    Value &cut = shortened[operand];
    if (!cut)
      cut = ResizeOp::create(b, withExtent(operand.getType(), axis, shape[op.getAxis()]), operand,
                             axis, /*shortens=*/true);
    operand = cut;
  }
  rewriter.replaceOp(op, rebuild(b, source, operands, shape));
  rewriter.eraseOp(source);
  return success();
}

struct ShortenEarly : impl::ShortenEarlyPassBase<ShortenEarly> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(shortenOperands);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
