#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_SINKRESHAPESPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// A value before a reshape joined some of its axes.
struct Unjoined {
  Value value;
  Shape shape;
  /// For each of its axes, the one that it became part of; -1 if its size is 1.
  SmallVector<int64_t> owners;

  static std::optional<Unjoined> of(Value joined) {
    auto reshape = joined.getDefiningOp<ReshapeOp>();
    if (!reshape || splitAxes(shapeOf(reshape.getInput()), shapeOf(joined)))
      return std::nullopt;
    auto owners = splitAxes(shapeOf(joined), shapeOf(reshape.getInput()));
    if (!owners)
      return std::nullopt;
    return Unjoined{reshape.getInput(), shapeOf(reshape.getInput()), *owners};
  }
};

LogicalResult replaceWithJoined(Operation *op, Operation *unjoined, Builder &b,
                                PatternRewriter &rewriter) {
  rewriter.replaceOp(op, llvm::map_to_vector(unjoined->getResults(), [&](Value result) {
                       return buildReshape(b, result, shapeOf(op->getResult(0)));
                     }));
  return success();
}

LogicalResult sinkPastMap(MapOp op, PatternRewriter &rewriter) {
  for (Value input : op.getInputs()) {
    std::optional<Unjoined> inner = Unjoined::of(input);
    if (!inner || shapeOf(input) != shapeOf(op.getResult()))
      continue;
    Builder b = builderAt(op, rewriter);
    auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value other) {
      Shape own = shapeOf(other), split = inner->shape;
      int64_t missing = op.getType().getRank() - std::ssize(own);
      for (auto [extent, owner] : llvm::zip_equal(split, inner->owners))
        if (owner < missing || own[owner - missing].isOne())
          extent = Extent::fixed(1);
      return own.empty() ? other : buildReshape(b, other, split);
    });
    return replaceWithJoined(op, rebuild(b, op, inputs, inner->shape), b, rewriter);
  }
  return rewriter.notifyMatchFailure(op, "reads no whole reshape that joins axes");
}

LogicalResult sinkPastReduce(ReduceOp op, PatternRewriter &rewriter) {
  std::optional<Unjoined> inner = Unjoined::of(op.getInput());
  auto axis = static_cast<int64_t>(op.getAxis());
  if (!inner || llvm::count(inner->owners, axis) != 1)
    return rewriter.notifyMatchFailure(op, "reads no reshape that joins other axes");
  int64_t position = llvm::find(inner->owners, axis) - inner->owners.begin();
  inner->shape[position] = shapeOf(op.getResult())[axis];
  Builder b = builderAt(op, rewriter);
  auto unjoined = cast<ReduceOp>(rebuild(b, op, {op.getGraph(), inner->value}, inner->shape));
  unjoined.setAxis(position);
  return replaceWithJoined(op, unjoined, b, rewriter);
}

LogicalResult sinkPastCollapse(CollapseOp op, PatternRewriter &rewriter) {
  std::optional<Unjoined> inner = Unjoined::of(op.getInput());
  if (!inner)
    return rewriter.notifyMatchFailure(op, "reads no reshape that joins axes");
  SmallVector<int64_t> gone;
  Shape kept;
  for (auto [axis, owner] : llvm::enumerate(inner->owners))
    llvm::is_contained(op.getAxes(), owner) ? gone.push_back(static_cast<int64_t>(axis))
                                            : kept.push_back(inner->shape[axis]);
  Builder b = builderAt(op, rewriter);
  auto unjoined = cast<CollapseOp>(rebuild(b, op, inner->value, kept));
  unjoined.setAxes(gone);
  return replaceWithJoined(op, unjoined, b, rewriter);
}

struct SinkReshapes : impl::SinkReshapesPassBase<SinkReshapes> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(sinkPastMap).add(sinkPastReduce).add(sinkPastCollapse);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
