#include "../Builders.h"
#include "../CollapsedAxes.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_EXPANDPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

LogicalResult expandMean(ReduceOp op, PatternRewriter &rewriter) {
  if (op.getReducer() != Reducer::Mean)
    return rewriter.notifyMatchFailure(op, "reducer is not mean");
  Builder b = builderAt(op, rewriter);
  rewriter.replaceOp(op, buildMeanFromSum(b, op));
  return success();
}

LogicalResult expandPower(math::PowFOp op, PatternRewriter &rewriter) {
  FloatAttr constant;
  double exponent =
      matchPattern(op.getRhs(), m_Constant(&constant)) ? constant.getValueAsDouble() : NAN;
  if (!(std::abs(exponent) <= 128) || std::fmod(exponent, 0.5) != 0)
    return rewriter.notifyMatchFailure(op, "the exponent is not a small constant multiple of 0.5");
  Builder b = builderAt(op, rewriter);
  auto halves = static_cast<unsigned>(std::abs(exponent) * 2);
  Value one = buildFloat(b, op.getType(), 1), square = op.getLhs();
  Value result = halves % 2 ? math::SqrtOp::create(b, square) : one;
  for (unsigned count = halves / 2; count > 0; count /= 2) {
    if (count % 2)
      result = b.createOrFold<arith::MulFOp>(square, result);
    square = arith::MulFOp::create(b, square, square);
  }
  rewriter.replaceOp(op, exponent < 0 ? arith::DivFOp::create(b, one, result) : result);
  return success();
}

LogicalResult dropUnusedWinners(ReduceOp op, PatternRewriter &rewriter) {
  if (!op.getWinners() || !op.getWinners().use_empty())
    return rewriter.notifyMatchFailure(op, "has no unused winners");
  Builder b = builderAt(op, rewriter);
  Value plain = buildReduce(b, op.getReducer(), op.getEnd(), op.getGraph(), op.getInput(),
                            op.getAxis(), op.getResult().getType().getElementType());
  plain.getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  rewriter.replaceAllUsesWith(op.getResult(), plain);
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
    if (gather && !gather.getGraph().getType().getLookup() &&
        shapeOf(gather.getGraph())[kEdgeAxis] == edges)
      return gather.getGraph();
    if (isView(op) || isa_and_nonnull<MapOp, CollapseOp>(op) || (op && op->hasAttr(kFusedAttr)))
      cone.insert(op->operand_begin(), op->operand_end());
  }
  return {};
}

/// Replaces `op` with one over `first` and then one over the rest.
void collapseFirst(CollapseOp op, ArrayRef<int64_t> first, PatternRewriter &rewriter) {
  Builder b = builderAt(op, rewriter);
  SmallVector<int64_t> rest;
  for (int64_t axis : op.getAxes())
    if (!llvm::is_contained(first, axis))
      rest.push_back(axis - llvm::count_if(first, [&](int64_t gone) { return gone < axis; }));
  Value partial =
      buildCollapse(b, op.getReducer(), op.getInput(), first, computeTypeOf(op.getType()));
  Value total = buildCollapse(b, op.getReducer(), partial, rest, op.getType().getElementType());
  total.getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  rewriter.replaceOp(op, total);
}

/// A row that is too long for registers would be walked one element at a time. So it is cut into
/// equal pieces that do fit, if it has any.
LogicalResult cutLongRows(CollapseOp op, PatternRewriter &rewriter) {
  constexpr int64_t kShortestPiece = 16, kLongestPiece = 1024;
  Shape shape = shapeOf(op.getInput());
  int64_t last = std::ssize(shape) - 1, piece = kLongestPiece;
  if (isa<BlockOp>(op->getParentOp()) || last < 1 || last + 1 == kMaxRank ||
      op.getAxes() != ArrayRef(last) || shape[last].size <= kMaxCombinedElements)
    return rewriter.notifyMatchFailure(op, "does not combine long rows");
  while (shape[last].size % piece != 0)
    --piece;
  if (piece < kShortestPiece)
    return rewriter.notifyMatchFailure(op, "its rows have no equal pieces");
  shape[last] = Extent::fixed(shape[last].size / piece);
  shape.push_back(Extent::fixed(piece));
  Builder b = builderAt(op, rewriter);
  Value pieces = buildReshape(b, op.getInput(), shape);
  rewriter.modifyOpInPlace(op, [&] {
    op.getInputMutable().assign(pieces);
    op.setAxes({last, last + 1});
  });
  return success();
}

LogicalResult expandCollapse(CollapseOp op, PatternRewriter &rewriter) {
  if (isa<BlockOp>(op->getParentOp()))
    return rewriter.notifyMatchFailure(op, "a block kernel computes it");
  CollapsedAxes axes(op);
  if (!axes.across.empty() && !axes.walked.empty()) {
    collapseFirst(op, axes.across, rewriter);
    return success();
  }

  Shape shape = shapeOf(op.getInput());
  for (int64_t axis : axes.walked) {
    Value graph = findGatheredGraph(op.getInput(), shape[axis]);
    // A node without edges gives 0, which only a sum ignores.
    if (!graph || op.getReducer() != Reducer::Sum)
      continue;
    Builder b = builderAt(op, rewriter);
    Value perNode = buildReduce(b, Reducer::Sum, End::Dst, graph, op.getInput(), axis,
                                computeTypeOf(op.getType()));
    rewriter.modifyOpInPlace(op, [&] { op.getInputMutable().assign(perNode); });
    return success();
  }

  // A walk keeps a heavy gather in registers, where its layout does not matter.
  if (axes.walked.size() == 1 && op.getAxes().size() == 1 && shape[axes.walked[0]].size > 0 &&
      shape[axes.walked[0]].size <= kMaxCombinedElements && findHeavyGather(op)) {
    int64_t axis = axes.walked[0], last = std::ssize(shape) - 1;
    auto order = llvm::map_to_vector(
        llvm::seq(last + 1), [&](int64_t at) { return at == axis ? last : at - (at > axis); });
    std::rotate(shape.begin() + axis, shape.begin() + axis + 1, shape.end());
    Value turned = BroadcastOp::create(rewriter, op.getLoc(),
                                       tensorOf(shape, getElementTypeOrSelf(op.getInput())),
                                       op.getInput(), order);
    rewriter.modifyOpInPlace(op, [&] {
      op.getInputMutable().assign(turned);
      op.setAxes(last);
    });
    return success();
  }

  if (axes.fitOneKernel())
    return rewriter.notifyMatchFailure(op, "one kernel can do this");
  // Dynamic axes are the long ones, so summing one first leaves the least to store.
  auto backwards = llvm::reverse(axes.walked);
  auto dynamic = llvm::find_if(backwards, [&](int64_t axis) { return shape[axis].isDynamic(); });
  collapseFirst(op, dynamic == backwards.end() ? axes.walked.front() : *dynamic, rewriter);
  return success();
}

/// No library multiplies integers, and a sum over rows shares a long axis among more threads than
/// a generated product does.
LogicalResult expandIntegerOuterSum(OuterSumOp op, PatternRewriter &rewriter) {
  Shape shape = shapeOf(op.getLhs());
  int64_t rank = std::ssize(shape) + 1;
  shape.push_back(shapeOf(op.getRhs()).back());
  RankedTensorType type = tensorOf(shape, op.getType().getElementType());
  if (isFloat(op) || type.hasStaticShape() || !isSupportedTensor(type))
    return rewriter.notifyMatchFailure(op, "is not a long sum of integers");
  Builder b = builderAt(op, rewriter);
  Value terms = buildOuterTerms(b, op.getLhs(), op.getRhs());
  rewriter.replaceOp(
      op, buildCollapse(b, Reducer::Sum, terms, axesBut(rank - 2, {}), type.getElementType()));
  return success();
}

LogicalResult dropStopGradient(StopGradientOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, op.getInput());
  return success();
}

void flipWeight(LinearOp op, PatternRewriter &rewriter) {
  Shape shape = shapeOf(op.getWeight());
  Value weight = BroadcastOp::create(rewriter, op.getLoc(),
                                     tensorOf({shape[1], shape[0]}, op.getType().getElementType()),
                                     op.getWeight(), ArrayRef<int64_t>{1, 0});
  rewriter.modifyOpInPlace(op, [&] {
    op.getWeightMutable().assign(weight);
    op.setTransposed(!op.getTransposed());
  });
}

/// Tensor cores take runs of the contracted axis.
LogicalResult layOutFusedWeight(LinearOp op, PatternRewriter &rewriter) {
  if (!op->hasAttr(kFusedAttr) || op.getTransposed())
    return rewriter.notifyMatchFailure(op, "not fused, or transposed already");
  flipWeight(op, rewriter);
  return success();
}

LogicalResult storeTransposedWeight(LinearOp op, PatternRewriter &rewriter) {
  if (op->hasAttr(kFusedAttr) || !op.getTransposed())
    return rewriter.notifyMatchFailure(op, "fused, or not transposed");
  flipWeight(op, rewriter);
  return success();
}

/// Hopper's tensor cores take runs of the contracted axis, which pays in a deep product that
/// narrows its rows. The library is as fast or faster on the others in the plain layout, and so is
/// a generated product.
LogicalResult layOutWeightInScan(LinearOp op, PatternRewriter &rewriter) {
  constexpr int64_t kLeastDepth = 128;
  int64_t depth = widthOf(op.getInput());
  bool isDeep = depth >= kLeastDepth && depth > widthOf(op.getResult());
  if (!isa<ScanOp>(op->getParentOp()) || op->hasAttr(kFusedAttr) || op.getTransposed() == isDeep)
    return rewriter.notifyMatchFailure(op, "not in a scan, fused, or laid out already");
  flipWeight(op, rewriter);
  return success();
}

/// Hopper multiplies TF32 at full speed only if both factors have runs of the contracted axis.
LogicalResult layOutTf32Weight(LinearOp op, PatternRewriter &rewriter) {
  constexpr int64_t kLeastElements = 64 * 64;
  if (!isa<func::FuncOp>(op->getParentOp()) || op.getTransposed() ||
      op.getType().hasStaticShape() || !op.getType().getElementType().isF32() ||
      !suitsTensorCores(op) || op.getWeight().getType().getNumElements() < kLeastElements)
    return rewriter.notifyMatchFailure(op, "not a large product in TF32, or laid out already");
  flipWeight(op, rewriter);
  return success();
}

struct Expand : impl::ExpandPassBase<Expand> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(expandMean)
        .add(expandPower)
        .add(dropUnusedWinners)
        .add(cutLongRows)
        .add(expandCollapse)
        .add(expandIntegerOuterSum)
        .add(dropStopGradient)
        .add(layOutFusedWeight);
    if (transposes)
      patterns.add(storeTransposedWeight);
    else
      patterns.add(layOutWeightInScan).add(layOutTf32Weight);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
