// Rewrites a softmax, and the sums that it weights, into a form that one walk can compute.

#include "../Builders.h"
#include "../Linearity.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_EXPANDSOFTMAXPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// How many ops lie at most between a sum and a factor that is taken out of it.
constexpr int kMaxFactorDepth = 12;

/// The peak and the total stay apart: their sum as one logarithm would lose the total beside a
/// large peak.
LogicalResult expandSoftmax(EdgeSoftmaxOp op, PatternRewriter &rewriter) {
  Builder b = builderAt(op, rewriter);
  Type compute = computeTypeOf(op.getType());
  auto reduce = [&](Reducer reducer, Value edges) {
    return buildReduce(b, reducer, op.getEnd(), op.getGraph(), edges, op.getAxis(), compute);
  };
  auto toEdges = [&](Value nodes) {
    return buildGather(b, op.getEnd(), op.getGraph(), nodes, op.getAxis());
  };

  Value highest = reduce(Reducer::Max, op.getInput());
  Value constant = StopGradientOp::create(b, highest.getType(), highest);
  Value peak = buildMap(b, highest.getType(), constant, [&](ValueRange element) {
    Value lowest = arith::ConstantOp::create(b, b.getFloatAttr(compute, lowestOf(compute)));
    return arith::MaximumFOp::create(b, element[0], lowest);
  });
  Value weights =
      buildMap(b, withElement(op.getType(), compute), {op.getInput(), toEdges(peak)},
               [&](ValueRange element) {
                 return math::ExpOp::create(b, arith::SubFOp::create(b, element[0], element[1]));
               });
  // A total is 0 where every score is minus infinity, and otherwise at least 1.
  Value scale =
      buildMap(b, highest.getType(), reduce(Reducer::Sum, weights), [&](ValueRange element) {
        Value divisor = arith::MaximumFOp::create(b, element[0], buildFloat(b, compute, 0.5));
        return arith::DivFOp::create(b, buildFloat(b, compute, 1), divisor);
      });
  rewriter.replaceOp(op,
                     buildMap(b, op.getType(), {weights, toEdges(scale)}, [&](ValueRange element) {
                       return arith::MulFOp::create(b, element[0], element[1]);
                     }));
  return success();
}

/// Finds, in the messages of a sum, a factor that an earlier walk of the same edges gives each
/// node.
class FactorSearch {
public:
  explicit FactorSearch(ReduceOp sum) : sum(sum) {}

  /// The uses that lead from the messages to a product with the factor, which is the last one.
  SmallVector<OpOperand *> path;

  bool search(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || std::ssize(path) == kMaxFactorDepth || !visited.insert(op).second)
      return false;
    auto map = dyn_cast<MapOp>(op);
    if (!map && !isa<BroadcastOp, ReshapeOp>(op))
      return false;
    for (OpOperand &use : op->getOpOperands()) {
      if (map && !Linearity(*map.getBody(), map.getBody()->getArgument(use.getOperandNumber()))
                      .isLinear(map.getBody()->back().getOperand(0)))
        continue;
      path.push_back(&use);
      if ((map && isFactor(use.get())) || search(use.get()))
        return true;
      path.pop_back();
    }
    return false;
  }

private:
  bool isFactor(Value value) {
    auto gather = value.getDefiningOp<GatherOp>();
    // A mask may be there to hide an infinite factor.
    bool isMasked = llvm::any_of(path, [](OpOperand *use) {
      auto map = dyn_cast<MapOp>(use->getOwner());
      return map && !map.getOps<arith::SelectOp>().empty();
    });
    return gather && gather.getGraph() == sum.getGraph() && gather.getEnd() == sum.getEnd() &&
           needsWalk(gather.getInput(), kMaxFactorDepth / 3) &&
           (!isMasked || isBounded(gather.getInput()));
  }

  /// Whether `value` is `constant / max(x, positive constant)`.
  static bool isBounded(Value value) {
    auto map = value.getDefiningOp<MapOp>();
    APFloat least(0.0);
    auto floored = m_Op<arith::MaximumFOp>(matchers::m_Any(), m_ConstantFloat(&least));
    return map &&
           matchPattern(map.getBody()->back().getOperand(0),
                        m_Op<arith::DivFOp>(m_Constant(), floored)) &&
           !least.isNegative() && least.isNormal();
  }

  bool needsWalk(Value value, int depth) {
    Operation *op = value.getDefiningOp();
    if (auto reduce = dyn_cast_or_null<ReduceOp>(op))
      return reduce.getGraph() == sum.getGraph() && reduce.getEnd() == sum.getEnd();
    return depth > 0 && (isView(op) || isa_and_nonnull<MapOp>(op)) &&
           llvm::any_of(op->getOperands(),
                        [&](Value input) { return needsWalk(input, depth - 1); });
  }

  ReduceOp sum;
  DenseSet<Operation *> visited;
};

/// If the messages of `sum` are `mask ? m : 0`, how many edges of each node the mask keeps.
Value countKeptEdges(Builder &b, ReduceOp sum) {
  auto map = sum.getInput().getDefiningOp<MapOp>();
  auto select =
      map ? map.getBody()->back().getOperand(0).getDefiningOp<arith::SelectOp>() : nullptr;
  auto condition = select ? dyn_cast<BlockArgument>(select.getCondition()) : nullptr;
  if (!condition || !matchPattern(select.getFalseValue(), m_AnyZeroFloat()))
    return {};
  Value mask = map.getInputs()[condition.getArgNumber()];
  Shape shape = shapeOf(mask);
  shape.insert(shape.begin(), map.getType().getRank() - shape.size(), Extent::fixed(1));
  shape[sum.getAxis()] = shapeOf(map.getResult())[sum.getAxis()];
  Value ones = buildMap(b, tensorOf(shape, b.getF32Type()), mask, [&](ValueRange isKept) {
    return arith::UIToFPOp::create(b, b.getF32Type(), isKept[0]);
  });
  return buildReduce(b, Reducer::Sum, sum.getEnd(), sum.getGraph(), ones, sum.getAxis(),
                     b.getF32Type());
}

/// `sum(dst(c) * m)` is `c * sum(m)`, which needs no second walk. Its gradient then uses the sum
/// itself for the gradient of `c`, where it would have needed a third.
LogicalResult hoistFactor(ReduceOp op, PatternRewriter &rewriter) {
  FactorSearch found(op);
  Shape shape = shapeOf(op.getInput());
  Extent edges = shape[op.getAxis()];
  if (picksOne(op.getReducer()) || !isFloat(op.getInput()) || isPinned(op) || !edges.isDynamic() ||
      llvm::count(shape, edges) > 1 || !found.search(op.getInput()))
    return rewriter.notifyMatchFailure(op, "has no factor that needs a walk");

  // The messages are rebuilt with 1 for the factor, which takes the same views on the nodes.
  Builder b = builderAt(op, rewriter);
  Type compute = computeTypeOf(op.getInput().getType());
  Value factor = found.path.back()->get().getDefiningOp<GatherOp>().getInput();
  Type element = getElementTypeOrSelf(factor);
  Value rest = buildFilled(b, tensorOf({}, element), 1);
  for (OpOperand *use : llvm::reverse(found.path)) {
    Operation *step = use->getOwner();
    SmallVector<Value> operands(step->getOperands());
    operands[use->getOperandNumber()] = rest;
    Shape onEdges = shapeOf(step->getResult(0)), onNodes = onEdges;
    llvm::replace(onNodes, edges, shapeOf(op.getResult())[op.getAxis()]);
    rest = rebuild(b, step, operands, onEdges)->getResult(0);

    Shape from = shapeOf(factor);
    if (auto view = dyn_cast<BroadcastOp>(step); view || isa<MapOp>(step)) {
      auto axes = view ? SmallVector<int64_t>(view.getAxes())
                       : trailingAxes(std::ssize(from), std::ssize(onNodes));
      factor = b.createOrFold<BroadcastOp>(tensorOf(onNodes, element), factor, axes);
    } else {
      factor = buildReshape(b, factor, onNodes);
    }
  }

  Value total =
      buildReduce(b, op.getReducer(), op.getEnd(), op.getGraph(), rest, op.getAxis(), compute);
  Value scaled = buildScalingByNodes(b, op.getEnd(), op.getGraph(), op.getAxis(), total, factor,
                                     op.getResult().getType());
  // The factor of a node whose edges are all masked may be NaN, by the scores of those edges.
  Value kept = countKeptEdges(b, op);
  rewriter.replaceOp(op, kept ? buildWhereCounted(b, scaled, kept) : scaled);
  return success();
}

struct ExpandSoftmax : impl::ExpandSoftmaxPassBase<ExpandSoftmax> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(expandSoftmax).add(hoistFactor);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
