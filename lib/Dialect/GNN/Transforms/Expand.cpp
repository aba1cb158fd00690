#include "Builders.h"
#include "Sums.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_EXPANDPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Lets the shorthands, which take a `Builder`, report to a pattern's rewriter.
Builder builderAt(Operation *op, PatternRewriter &rewriter) {
  return {op->getLoc(), op, rewriter.getListener()};
}

LogicalResult expandMean(ReduceOp op, PatternRewriter &rewriter) {
  if (op.getReducer() != Reducer::Mean)
    return rewriter.notifyMatchFailure(op, "reducer is not mean");
  Builder b = builderAt(op, rewriter);
  Type type = op.getResult().getType();
  // The total keeps the compute type: it may overflow a 16-bit one where the mean does not.
  auto sum = ReduceOp::create(b, withElement(type, computeTypeOf(type)), Type(), Reducer::Sum,
                              op.getEnd(), op.getGraph(), op.getInput(), op.getAxis());
  rewriter.replaceOp(op, buildDivisionByDegree(b, op, sum.getResult()));
  return success();
}

LogicalResult expandPower(math::PowFOp op, PatternRewriter &rewriter) {
  std::optional<double> exponent = constantExponent(op);
  if (!exponent)
    return rewriter.notifyMatchFailure(op, "the exponent is not a constant multiple of 0.5");
  Builder b = builderAt(op, rewriter);
  auto halves = static_cast<unsigned>(std::abs(*exponent) * 2);
  Value one = buildFloat(b, op.getType(), 1), square = op.getLhs();
  Value result = halves % 2 ? math::SqrtOp::create(b, square) : one;
  for (unsigned count = halves / 2; count > 0; count /= 2) {
    if (count % 2)
      result = b.createOrFold<arith::MulFOp>(square, result);
    square = arith::MulFOp::create(b, square, square);
  }
  rewriter.replaceOp(op, *exponent < 0 ? arith::DivFOp::create(b, one, result) : result);
  return success();
}

LogicalResult dropUnusedWinners(ReduceOp op, PatternRewriter &rewriter) {
  if (!op.getWinners() || !op.getWinners().use_empty())
    return rewriter.notifyMatchFailure(op, "has no unused winners");
  auto plain =
      ReduceOp::create(rewriter, op.getLoc(), op.getResult().getType(), Type(), op.getReducer(),
                       op.getEnd(), op.getGraph(), op.getInput(), op.getAxis());
  rewriter.replaceAllUsesWith(op.getResult(), plain.getResult());
  rewriter.eraseOp(op);
  return success();
}

/// The graph from whose gathers `value` gets an axis of `edges`, if a kernel could inline one.
Value findGatheredGraph(Value value, Extent edges) {
  SetVector<Value> cone;
  cone.insert(value);
  for (size_t next = 0; next < cone.size(); ++next) {
    Operation *op = cone[next].getDefiningOp();
    auto gather = dyn_cast_or_null<GatherOp>(op);
    if (gather && shapeOf(gather.getGraph())[kEdgeAxis] == edges)
      return gather.getGraph();
    if (isa_and_nonnull<MapOp, BroadcastOp, SliceOp, SumOp>(op))
      cone.insert(op->operand_begin(), op->operand_end());
  }
  return {};
}

/// Replaces `op` with a sum over `first` and then one over the rest.
void sumFirst(SumOp op, ArrayRef<int64_t> first, PatternRewriter &rewriter) {
  Builder b = builderAt(op, rewriter);
  SmallVector<int64_t> rest;
  for (int64_t axis : op.getAxes())
    if (!llvm::is_contained(first, axis))
      rest.push_back(axis - llvm::count_if(first, [&](int64_t gone) { return gone < axis; }));
  Value partial = buildSum(b, op.getInput(), first, computeTypeOf(op.getType()));
  rewriter.replaceOp(op, buildSum(b, partial, rest, op.getType().getElementType()));
}

LogicalResult expandSum(SumOp op, PatternRewriter &rewriter) {
  SummedAxes axes(op);
  if (!axes.across.empty() && !axes.walked.empty()) {
    sumFirst(op, axes.across, rewriter);
    return success();
  }

  Shape shape = shapeOf(op.getInput());
  for (int64_t axis : axes.walked) {
    Value graph = findGatheredGraph(op.getInput(), shape[axis]);
    if (!graph)
      continue;
    Builder b = builderAt(op, rewriter);
    shape[axis] = shapeOf(graph)[kDstAxis];
    auto perNode = ReduceOp::create(b, tensorOf(shape, computeTypeOf(op.getType())), Type(),
                                    Reducer::Sum, End::Dst, graph, op.getInput(), axis);
    rewriter.replaceOpWithNewOp<SumOp>(op, op.getType(), perNode.getResult(), op.getAxes());
    return success();
  }

  if (axes.fitOneKernel())
    return rewriter.notifyMatchFailure(op, "one kernel can do this sum");
  // Dynamic axes are the long ones, so summing one first leaves the least to store.
  auto backwards = llvm::reverse(axes.walked);
  auto dynamic = llvm::find_if(backwards, [&](int64_t axis) { return shape[axis].isDynamic(); });
  sumFirst(op, dynamic == backwards.end() ? axes.walked.front() : *dynamic, rewriter);
  return success();
}

LogicalResult storeTransposedWeight(LinearOp op, PatternRewriter &rewriter) {
  if (!op.getTransposed())
    return rewriter.notifyMatchFailure(op, "the weight is not transposed");
  Shape shape = shapeOf(op.getWeight());
  Value weight = BroadcastOp::create(rewriter, op.getLoc(),
                                     tensorOf({shape[1], shape[0]}, op.getType().getElementType()),
                                     op.getWeight(), ArrayRef<int64_t>{1, 0});
  rewriter.replaceOpWithNewOp<LinearOp>(op, op.getType(), op.getInput(), weight);
  return success();
}

struct Expand : impl::ExpandPassBase<Expand> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(expandMean).add(expandPower).add(dropUnusedWinners).add(expandSum);
    if (transposes)
      patterns.add(storeTransposedWeight);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
