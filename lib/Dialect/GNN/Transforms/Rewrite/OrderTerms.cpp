// A product of small matrices, one pair for each row, is a multiplication and a sum. Kernels
// vectorise the last axis of that multiplication, so it should be the one that is contiguous.

#include "../Builders.h"

#include "gnnc/Dialect/GNN/IR/Block.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_ORDERTERMSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Fewer columns fill no vector, so nothing is gained by putting them last.
constexpr int64_t kLeastColumns = 16;

bool spansLastTwoAxes(Value factor) {
  Shape shape = shapeOf(factor);
  return shape.size() >= 2 && !shape.back().isOne() && !shape.end()[-2].isOne();
}

/// Whether `factor` is a view that turns an array of matrices, whose rows are contiguous. Block
/// kernels and walks have their own ways with the matrices of a table.
bool turnsMatrices(Value factor) {
  auto view = factor.getDefiningOp<BroadcastOp>();
  return view && !view.getInput().getType().hasStaticShape() &&
         view.getAxes().back() == view.getType().getRank() - 2 &&
         !isByLookup(view.getInput().getDefiningOp<GatherOp>());
}

/// `tensor`, as it broadcasts to `rank` axes, with the last two of those swapped.
Value buildTurned(Builder &b, Value tensor, int64_t rank) {
  Shape own = shapeOf(tensor), shape(rank, Extent::fixed(1));
  SmallVector<int64_t> axes = trailingAxes(std::ssize(own), rank);
  for (auto [axis, extent] : llvm::zip_equal(axes, own)) {
    axis = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    shape[axis] = extent;
  }
  return b.createOrFold<BroadcastOp>(tensorOf(shape, getElementTypeOrSelf(tensor)), tensor, axes);
}

LogicalResult putColumnsLast(CollapseOp sum, PatternRewriter &rewriter) {
  auto terms = sum.getInput().getDefiningOp<MapOp>();
  Shape shape = shapeOf(sum.getInput());
  int64_t rank = std::ssize(shape);
  if (!terms || !terms->hasOneUse() || isPinned(terms) || isPinned(sum) || rank < 3 ||
      sum.getReducer() != Reducer::Sum || sum.getAxes() != ArrayRef(rank - 1))
    return rewriter.notifyMatchFailure(sum, "does not sum its own terms along their last axis");
  if (shape.back().size < 2 || shape.end()[-2].size < kLeastColumns)
    return rewriter.notifyMatchFailure(sum, "has too few terms or columns");
  auto matrices = llvm::filter_to_vector(terms.getInputs(), spansLastTwoAxes);
  if (matrices.empty() || !llvm::all_of(matrices, turnsMatrices))
    return rewriter.notifyMatchFailure(sum, "its columns are not contiguous");

  Builder b = builderAt(sum, rewriter);
  auto factors = llvm::map_to_vector(terms.getInputs(),
                                     [&](Value factor) { return buildTurned(b, factor, rank); });
  std::swap(shape.back(), shape.end()[-2]);
  Value turned = rebuild(b, terms, factors, shape)->getResult(0);
  rewriter.modifyOpInPlace(sum, [&] {
    sum.getInputMutable().assign(turned);
    sum.setAxes(rank - 2);
  });
  return success();
}

struct OrderTerms : impl::OrderTermsPassBase<OrderTerms> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(putColumnsLast);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
