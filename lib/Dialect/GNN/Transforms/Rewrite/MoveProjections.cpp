// Keeps narrow edge features narrow, by moving their projection into the scores and sums it feeds.

#include "../Builders.h"
#include "../Linearity.h"
#include "Homes.h"

#include "gnnc/Dialect/GNN/Transforms/Blanks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_MOVEPROJECTIONSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Sizes are not known while compiling, so costs suppose this many edges for each node.
constexpr double kTypicalDegree = 8;
/// The multiplications that take as long as one byte of memory traffic, without tensor cores and
/// with them.
constexpr double kProductsPerByte = 10, kTensorProductsPerByte = 64;

/// One way from a projection to an op that sums it: over its columns, which gives a score, or over
/// each node's edges.
struct Route {
  /// The uses on the way, from the projection's to the sum's.
  SmallVector<OpOperand *> uses;
  /// On the way to a score, the one factor that varies along the columns.
  OpOperand *query = nullptr;
  int64_t heads = 1;
  bool hasMask = false;

  Operation *end() const { return uses.back()->getOwner(); }
};

SmallVector<SignedTerm, 2> termsAt(OpOperand *use) {
  auto map = dyn_cast<MapOp>(use->getOwner());
  return map ? termsOf(map) : SmallVector<SignedTerm, 2>();
}

class Projection {
public:
  explicit Projection(LinearOp op)
      : op(op), homes(!awaitsDifferentiation(op->getParentOfType<func::FuncOp>())),
        depth(widthOf(op.getInput())), rank(op.getType().getRank()) {}

  /// Fails if some use needs the projection itself.
  bool findRoutes() { return follow(op, {}) && !routes.empty(); }

  /// Compares the time for one node, in bytes. The gradients cost each side about twice as much
  /// again.
  bool isWorthMoving(bool onTensorCores) {
    double rate = onTensorCores ? kTensorProductsPerByte : kProductsPerByte;
    auto bytes = static_cast<double>(elementBytes(op.getType()));
    auto width = static_cast<double>(widthOf(op));
    double staying = kTypicalDegree * width * (static_cast<double>(depth) / rate + bytes);
    double moving = 0;
    for (const Route &route : routes) {
      auto narrow = static_cast<double>(route.heads * depth);
      if (narrow >= width)
        return false;
      staying += kTypicalDegree * width * bytes;
      moving += narrow * width / rate + 2 * (width + narrow) * bytes +
                kTypicalDegree * narrow * (bytes + 1 / kProductsPerByte);
    }
    return moving < staying;
  }

  void move(PatternRewriter &rewriter) {
    if (llvm::any_of(routes, [](const Route &route) { return route.heads > 1; }))
      padFeatures(rewriter);
    for (const Route &route : routes) {
      Builder b = builderAt(route.end(), rewriter);
      rewriter.replaceOp(route.end(), route.query ? buildScore(b, route) : buildTotal(b, route));
    }
  }

private:
  /// Each head has a row of the features' width, and kernels access whole pieces of those fastest.
  void padFeatures(PatternRewriter &rewriter) {
    constexpr int64_t kPieceBytes = 16;
    auto padded =
        static_cast<int64_t>(llvm::alignTo(depth, kPieceBytes / elementBytes(op.getType())));
    if (padded == depth || padded > 2 * depth)
      return;
    Builder b = builderAt(op, rewriter);
    auto pad = [&](Value tensor, uint64_t axis) -> Value {
      return ResizeOp::create(b, withExtent(tensor.getType(), axis, Extent::fixed(padded)), tensor,
                              axis);
    };
    Value features = pad(op.getInput(), rank - 1), weight = pad(op.getWeight(), op.getTransposed());
    features = buildCopy(b, features, features.getType());
    features.getDefiningOp()->setAttr(kStoredAttr,
                                      b.getStringAttr("it is padded, for wider loads"));
    rewriter.modifyOpInPlace(op, [&] { op->setOperands({features, weight}); });
    depth = padded;
  }

  bool follow(Value value, const Route &before) {
    return llvm::all_of(value.getUses(), [&](OpOperand &use) {
      Operation *user = use.getOwner();
      if (isPinned(user) || !visited.insert(user).second)
        return false;
      Route route = before;
      route.uses.push_back(&use);
      if (!ends(route))
        return passes(use, route) && follow(user->getResult(0), route);
      routes.push_back(route);
      return true;
    });
  }

  bool ends(const Route &route) {
    Shape shape = shapeOf(route.uses.back()->get());
    // A mask must hide the weight too, which the query now brings in.
    if (auto score = dyn_cast<CollapseOp>(route.end()))
      return route.query && !route.hasMask && score.getReducer() == Reducer::Sum &&
             score.getAxes() == ArrayRef<int64_t>(std::ssize(shape) - 1);
    auto sum = dyn_cast<ReduceOp>(route.end());
    return sum && !route.query && !picksOne(sum.getReducer()) && sum.getGraph() == graphOfEdges(op);
  }

  /// Whether the user of `use` splits it into heads, adds a term to it, or scales it.
  bool passes(OpOperand &use, Route &route) {
    Operation *user = use.getOwner();
    if (!isa<ReshapeOp, MapOp>(user))
      return false;
    Shape from = shapeOf(use.get()), to = shapeOf(user->getResult(0));
    if (std::ssize(to) == kMaxRank)
      return false;
    auto map = dyn_cast<MapOp>(user);
    if (!map) {
      if (route.query || std::ssize(from) != rank || std::ssize(to) != rank + 1 ||
          ArrayRef(from).drop_back() != ArrayRef(to).drop_back(2))
        return false;
      route.heads = to[rank - 1].size;
      return true;
    }
    if (from != to)
      return false;
    if (SmallVector<SignedTerm, 2> terms = termsOf(map); !terms.empty())
      return (terms[0].value == use.get()) != (terms[1].value == use.get());
    route.hasMask |= !map.getOps<arith::SelectOp>().empty();
    auto isLinear = [&](Value input) {
      return isLinearIn(map, [&](Value v) { return v == input; });
    };
    for (OpOperand &factor : map->getOpOperands()) {
      if (&factor == &use || widthOf(factor.get()) == 1)
        continue;
      if (route.query || !isLinear(factor.get()) || !isQuery(factor.get(), to))
        return false;
      route.query = &factor;
    }
    return isLinear(use.get());
  }

  /// Whether `factor` has every column of `shape`, and belongs to one end of the edges or to none.
  bool isQuery(Value factor, ArrayRef<Extent> shape) {
    Shape own = shapeOf(factor);
    size_t columns = shape.size() + 1 - rank;
    return own.size() >= columns && ArrayRef(own).take_back(columns) == shape.take_back(columns) &&
           computeTypeOf(factor.getType()) == computeTypeOf(op.getType()) &&
           (homes.of(factor) || !isOnEdges(factor));
  }

  bool hasHeadAxis(const Route &route) const {
    return std::ssize(shapeOf(route.uses.back()->get())) > rank;
  }

  /// Multiplies each head of `rows` by its part of the weight, or `back` by the transpose of that.
  /// The zeros of one block-diagonal weight would carry a head's NaN to the others.
  Value multiplyHeads(Builder &b, Value rows, const Route &route, bool back) {
    rows = buildConversion(b, rows, withElement(rows.getType(), op.getType().getElementType()));
    bool transposed = op.getTransposed() != back;
    if (route.heads == 1) {
      Shape shape = shapeOf(rows), flat = shape;
      if (hasHeadAxis(route))
        flat.erase(flat.end() - 2);
      Value product = buildLinear(b, buildReshape(b, rows, flat), op.getWeight(), transposed);
      if (!back)
        Blanks::inInput(product).markIfTrained(product);
      shape.back() = shapeOf(product).back();
      return buildReshape(b, product, shape);
    }
    Extent heads = Extent::fixed(route.heads), wide = Extent::fixed(widthOf(op) / route.heads),
           narrow = Extent::fixed(depth);
    Value weight = op.getWeight();
    if (op.getTransposed())
      weight = buildReshape(b, weight, {heads, wide, narrow});
    else
      weight = BroadcastOp::create(b, tensorOf({heads, narrow, wide}, getElementTypeOrSelf(weight)),
                                   buildReshape(b, weight, {narrow, heads, wide}),
                                   ArrayRef<int64_t>{1, 0, 2});
    return buildLinearFromTerms(b, rows, weight, transposed);
  }

  /// Only a `gnn.linear` can be marked with blanks, so the heads of a node without edges are
  /// masked.
  Value projectQuery(Builder &b, Value query, const Route &route) {
    auto gather =
        route.heads > 1 ? homes.gatherFromNodes(b, query).getDefiningOp<GatherOp>() : nullptr;
    if (!gather || !homes.of(query))
      return homes.gatherFromNodes(b, multiplyHeads(b, query, route, /*back=*/true));
    Value nodes = gather.getInput();
    if (takesGradient(query) || takesGradient(op.getWeight()))
      nodes = buildWhereCounted(
          b, nodes,
          buildDegreesLike(b, gather.getEnd(), gather.getGraph(), gather.getAxis(), nodes));
    return buildGather(b, gather.getEnd(), gather.getGraph(),
                       multiplyHeads(b, nodes, route, /*back=*/true), gather.getAxis());
  }

  /// Of what reaches the end of `route`, the terms without the projection. Null if there are none.
  static Value buildRest(Builder &b, const Route &route) {
    Value rest;
    for (OpOperand *use : llvm::drop_end(route.uses)) {
      Operation *step = use->getOwner();
      if (rest) {
        SmallVector<Value> operands(step->getOperands());
        operands[use->getOperandNumber()] = rest;
        rest = rebuild(b, step, operands, shapeOf(step->getResult(0)))->getResult(0);
        continue;
      }
      for (SignedTerm term : termsAt(use)) {
        if (term.value == use->get())
          continue;
        rest = buildConversion(b, term.value, step->getResult(0).getType());
        rest = term.isNegated ? buildNegation(b, rest) : rest;
      }
    }
    return rest;
  }

  /// The remaining term, with the edge's features in place of their projection. `steps` gets the
  /// new uses that scale and mask them, last first.
  Value buildNarrow(Builder &b, const Route &route, SmallVectorImpl<OpOperand *> &steps) {
    Value narrow = op.getInput();
    if (hasHeadAxis(route)) {
      Shape shape = shapeOf(narrow);
      shape.insert(shape.end() - 1, Extent::fixed(route.heads));
      narrow = BroadcastOp::create(b, tensorOf(shape, getElementTypeOrSelf(narrow)), narrow,
                                   axesBut(rank + 1, rank - 1));
    }
    for (OpOperand *use : llvm::drop_end(route.uses)) {
      auto map = dyn_cast<MapOp>(use->getOwner());
      SmallVector<SignedTerm, 2> terms = termsAt(use);
      for (SignedTerm term : terms)
        if (term.value == use->get() && term.isNegated)
          narrow = buildNegation(b, narrow);
      if (!map || !terms.empty())
        continue;
      auto operands = llvm::map_to_vector(map->getOpOperands(), [&](OpOperand &operand) -> Value {
        if (&operand == use)
          return narrow;
        if (&operand == route.query)
          return projectQuery(b, operand.get(), route);
        // A factor from before the split into heads is the same for all of them.
        Shape shape = shapeOf(operand.get());
        if (!shape.empty() && shapeOf(narrow).size() > shapeOf(use->get()).size())
          shape.push_back(Extent::fixed(1));
        return buildReshape(b, operand.get(), shape);
      });
      Operation *scaled = rebuild(b, map, operands, shapeOf(narrow));
      steps.insert(steps.begin(), &scaled->getOpOperand(use->getOperandNumber()));
      narrow = scaled->getResult(0);
    }
    return narrow;
  }

  Value buildScore(Builder &b, const Route &route) {
    auto score = cast<CollapseOp>(route.end());
    SmallVector<OpOperand *> steps;
    Value narrow = buildNarrow(b, route, steps), rest = buildRest(b, route);
    auto collapse = [&](Value terms) {
      return buildCollapse(b, Reducer::Sum, terms, score.getAxes(), computeTypeOf(score.getType()));
    };
    Value total = collapse(narrow);
    if (rest)
      total = buildAddition(b, collapse(rest), total);
    return buildConversion(b, total, score.getType());
  }

  Value buildTotal(Builder &b, const Route &route) {
    auto sum = cast<ReduceOp>(route.end());
    Type type = sum.getResult().getType();
    SmallVector<OpOperand *> steps;
    Value narrow = buildNarrow(b, route, steps), rest = buildRest(b, route);
    auto reduce = [&](Value messages, Type element) {
      return buildReduce(b, sum.getReducer(), sum.getEnd(), sum.getGraph(), messages, sum.getAxis(),
                         element);
    };
    Value wide = rest ? reduce(rest, getElementTypeOrSelf(type)) : Value();
    Value features = reduce(narrow, op.getType().getElementType());
    steps.insert(steps.begin(), &features.getDefiningOp<ReduceOp>().getInputMutable());
    Value total = restoreBlanks(b, multiplyHeads(b, features, route, /*back=*/false), steps);
    // The heads' products have no blanks, so this mask must reach their gradients.
    if (route.heads > 1)
      total.getDefiningOp()->removeAttr(kBlanksAttr);
    return wide ? buildAddition(b, wide, total) : buildConversion(b, total, type);
  }

  LinearOp op;
  Homes homes;
  int64_t depth, rank;
  SmallVector<Route> routes;
  DenseSet<Operation *> visited;
};

struct MoveProjection : OpRewritePattern<LinearOp> {
  MoveProjection(MLIRContext *context, bool tensorCores)
      : OpRewritePattern(context), tensorCores(tensorCores) {}

  LogicalResult matchAndRewrite(LinearOp op, PatternRewriter &rewriter) const override {
    if (!isOnEdges(op) || !isFloat(op) || isPinned(op) || Blanks::of(op) ||
        widthOf(op.getInput()) == 0)
      return rewriter.notifyMatchFailure(op, "is not a plain projection of edges");
    if (op.getType().getElementType().isF16())
      return rewriter.notifyMatchFailure(op, "other products and sums could overflow");
    Projection projection(op);
    if (!projection.findRoutes())
      return rewriter.notifyMatchFailure(op, "has a use other than scores and sums");
    if (!projection.isWorthMoving(tensorCores && suitsTensorCores(op)))
      return rewriter.notifyMatchFailure(op, "is cheaper where it is");
    projection.move(rewriter);
    return success();
  }

  bool tensorCores;
};

struct MoveProjections : impl::MoveProjectionsPassBase<MoveProjections> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<MoveProjection>(&getContext(), tensorCores);
    if (failed(verifyNamedProgram(getOperation())) ||
        failed(rewriteUntilStable(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gnn
