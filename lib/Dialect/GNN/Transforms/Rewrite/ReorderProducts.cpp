#include "../Builders.h"
#include "../Linearity.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_REORDERPRODUCTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// The operand of `op` whose columns it treats all alike, and linearly; or null.
OpOperand *linearOperand(Operation *op) {
  if (!op || isPinned(op) || !isa<GatherOp, ReduceOp, MapOp>(op) || widthOf(op->getResult(0)) < 2)
    return nullptr;
  OpOperand *rows = nullptr;
  uint64_t last = shapeOf(op->getResult(0)).size() - 1;
  if (auto gather = dyn_cast<GatherOp>(op)) {
    rows = gather.getAxis() == last || gather.getGraph().getType().getLookup()
               ? nullptr
               : &gather.getInputMutable();
  } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
    rows = reduce.getAxis() == last || picksOne(reduce.getReducer()) ? nullptr
                                                                     : &reduce.getInputMutable();
  } else {
    auto isRows = [](Value input) { return widthOf(input) != 1; };
    if (llvm::count_if(op->getOperands(), isRows) == 1 && isLinearIn(cast<MapOp>(op), isRows))
      rows = llvm::find_if(op->getOpOperands(), [&](OpOperand &use) { return isRows(use.get()); });
  }
  return rows && getElementTypeOrSelf(rows->get()) == getElementTypeOrSelf(op->getResult(0))
             ? rows
             : nullptr;
}

/// Ops that commute with a linear map, last first. Each feeds only the one after it.
struct Chain {
  SmallVector<OpOperand *> uses;

  Value start() const { return uses.back()->get(); }
  template <typename Op>
  bool has() const {
    return llvm::any_of(uses, [](OpOperand *use) { return isa<Op>(use->getOwner()); });
  }

  /// Goes on from `value` until `isLast` accepts an op, or the chain can go no further.
  void extend(Value value, function_ref<bool(Operation *)> isLast) {
    while (OpOperand *use = linearOperand(value.getDefiningOp())) {
      uses.push_back(use);
      value = use->get();
      if (isLast(use->getOwner()) || !value.hasOneUse())
        return;
    }
  }
};

/// If `value` is something plus a row of constants, those two; otherwise `value` and null.
std::pair<Value, Value> withoutBias(Value value) {
  auto map = value.getDefiningOp<MapOp>();
  if (!map || isPinned(map) || map.getInputs().size() != 2 || !value.hasOneUse())
    return {value, {}};
  auto add = map.getBody()->back().getOperand(0).getDefiningOp<arith::AddFOp>();
  Value term = map.getInputs()[0], bias = map.getInputs()[1];
  bool isBias = add && llvm::equal(add->getOperands(), map.getBody()->getArguments()) &&
                term.getType() == value.getType() && shapeOf(bias).size() == 1;
  return isBias ? std::pair(term, bias) : std::pair(value, Value());
}

/// Adds `bias` to `total`, as often as the `counts` of `sum` say. Where it was never added, it must
/// not get the node's cotangent either, which may be NaN.
Value buildRepeatedBias(Builder &b, ReduceOp sum, Value total, Value counts, Value bias) {
  // Weights that add up to 0 still have a gradient.
  Value uses = takesGradient(counts)
                   ? buildDegreesLike(b, sum.getEnd(), sum.getGraph(), sum.getAxis(), total)
                   : counts;
  return buildMap(b, total.getType(), {total, counts, bias, uses}, [&](ValueRange element) {
    Value isUsed = buildIsNonzero(b, element[3]), zero = buildFloat(b, element[0].getType(), 0);
    Value repeated = arith::MulFOp::create(b, element[1], element[2]);
    return arith::AddFOp::create(b, element[0], arith::SelectOp::create(b, isUsed, repeated, zero));
  });
}

/// Whether each use of `product` leads to a sum that it could move past.
bool leadsOnlyToSums(Value product) {
  return llvm::all_of(product.getUsers(), [&](Operation *user) {
    while (isa<MapOp>(user) && user->hasOneUse())
      user = *user->user_begin();
    Chain chain;
    if (isa<ReduceOp>(user))
      chain.extend(user->getResult(0), [](Operation *step) { return isa<GatherOp>(step); });
    return !chain.uses.empty() && chain.start() == product;
  });
}

LogicalResult aggregateFirst(ReduceOp op, PatternRewriter &rewriter) {
  Chain chain;
  chain.extend(op.getResult(), [](Operation *step) { return isa<GatherOp>(step); });
  if (chain.has<GatherOp>() && chain.start().hasOneUse())
    chain.extend(chain.start(), [](Operation *) { return false; });
  if (chain.uses.empty())
    return rewriter.notifyMatchFailure(op, "is not linear");
  auto [product, bias] = withoutBias(chain.start());
  auto linear = product.getDefiningOp<LinearOp>();
  if (!linear || isPinned(linear) || !(product.hasOneUse() || leadsOnlyToSums(product)))
    return rewriter.notifyMatchFailure(op, "its messages are not a product that only sums use");
  if (chain.has<GatherOp>() ? widthOf(linear.getInput()) >= widthOf(product) : !isOnEdges(product))
    return rewriter.notifyMatchFailure(op, "the product is cheaper where it is");

  auto isSum = [](OpOperand *use) {
    auto reduce = dyn_cast<ReduceOp>(use->getOwner());
    return reduce && reduce.getReducer() == Reducer::Sum;
  };
  if (getElementTypeOrSelf(product).isF16() && llvm::any_of(chain.uses, isSum))
    return rewriter.notifyMatchFailure(op, "a sum of the rows as they were could overflow");

  Builder b = builderAt(op, rewriter);
  Value result = buildLinear(b, replay(b, chain.uses, linear.getInput()), linear.getWeight(),
                             linear.getTransposed());
  Blanks::inInput(result).markIfTrained(result);
  result = restoreBlanks(b, result, chain.uses);
  if (bias) {
    Type column = withExtent(product.getType(), shapeOf(product).size() - 1, Extent::fixed(1));
    Value counts = replay(b, chain.uses, buildFilled(b, column, 1));
    result = buildRepeatedBias(b, op, result, counts, bias);
  }
  rewriter.replaceOp(op, result);
  return success();
}

LogicalResult projectFirst(LinearOp op, PatternRewriter &rewriter) {
  if (isPinned(op) || widthOf(op) >= widthOf(op.getInput()) || !op.getInput().hasOneUse())
    return rewriter.notifyMatchFailure(op, "does not narrow a value that only it uses");
  Chain chain;
  chain.extend(op.getInput(), [](Operation *step) { return isa<GatherOp>(step); });
  // A sampled block has many more sources than destinations.
  if (!chain.has<GatherOp>() || !chain.has<ReduceOp>() ||
      shapeOf(chain.start()) != shapeOf(op.getInput()))
    return rewriter.notifyMatchFailure(op, "does not follow a sum from and to the same nodes");
  Builder b = builderAt(op, rewriter);
  Value projected = buildLinear(b, chain.start(), op.getWeight(), op.getTransposed());
  Blanks::inResult(projected).markIfTrained(projected);
  rewriter.replaceOp(op, replay(b, chain.uses, projected));
  return success();
}

struct ReorderProducts : impl::ReorderProductsPassBase<ReorderProducts> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(aggregateFirst).add(projectFirst);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
