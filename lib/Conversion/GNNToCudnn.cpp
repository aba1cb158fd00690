#include "../Dialect/GNN/Transforms/Builders.h"
#include "AttentionMatch.h"

#include "gnnc/Conversion/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_GNNTOCUDNNPASS
#include "gnnc/Conversion/Passes.h.inc"

namespace {

/// A reduction of rows that lie in a table of the sources, or else of the edges.
struct Aggregation {
  Value rows;
  bool isOnSources;
};

/// What cuDNN would do for a reduction, or why it cannot.
using Match = std::variant<Aggregation, Attention, StringRef>;

bool isRequested(ReduceOp op) {
  return op->hasAttr(kBackendAttr) || (op->getParentOfType<func::FuncOp>()->hasAttr(kBackendAttr) &&
                                       !op.getGraph().getType().getLookup());
}

Match match(ReduceOp op) {
  Shape shape = shapeOf(op.getInput());
  ArrayRef<Extent> row = ArrayRef(shape).drop_front();
  if (op.getEnd() != End::Dst || op.getGraph().getType().getLookup())
    return "it reduces only at the destinations of a graph";
  if (op.getAxis() != 0 || llvm::any_of(row, std::mem_fn(&Extent::isDynamic)))
    return "it takes no batch: the edges must be the first axis, and the only dynamic one";
  if (!isFloat(op.getInput()))
    return "it reduces no integers";
  if (getElementTypeOrSelf(op.getInput()).isF64())
    return "it has no float64; use float32, float16 or bfloat16";
  if (staticElements(row) == kMaxStaticElements)
    return "it takes rows of fewer than 2^31 elements";
  if (op.getSharing() || op.getWinners())
    return "it neither shares a gradient among ties nor says which edge won";

  if (isWeightedBySoftmax(op))
    return std::visit([](auto found) -> Match { return found; }, matchAttention(op));
  auto gather = op.getInput().getDefiningOp<GatherOp>();
  if (gather && gather.getGraph() == op.getGraph() && gather.getEnd() == End::Src &&
      gather.getAxis() == 0)
    return Aggregation{gather.getInput(), /*isOnSources=*/true};
  if (!isa<BlockArgument>(op.getInput()) && !isRequested(op))
    return "the messages are computed, and would have to be stored for it";
  return Aggregation{op.getInput(), /*isOnSources=*/false};
}

/// The one element type for a call: that of all its tensors, or else `f32`.
Type commonElement(ValueRange tensors) {
  auto elements = llvm::map_to_vector(tensors, [](Value t) { return getElementTypeOrSelf(t); });
  return llvm::all_equal(elements) ? elements[0] : Float32Type::get(elements[0].getContext());
}

Value buildAs(Builder &b, Value tensor, ArrayRef<Extent> shape, Type element) {
  return buildConversion(b, buildReshape(b, tensor, shape), tensorOf(shape, element));
}

Value buildCall(Builder &b, Reducer reducer, TypedValue<CscGraphType> graph, Value nodes,
                Value edges, Value own) {
  auto columns = [](Value matrix) { return matrix ? widthOf(matrix) : 0; };
  auto matrix = [&](int64_t width, Type element) -> Type {
    return tensorOf({shapeOf(graph)[kDstAxis], Extent::fixed(width)}, element);
  };
  int64_t reduced = columns(nodes) + columns(edges);
  Type result = matrix(reduced + columns(own), getElementTypeOrSelf(nodes ? nodes : edges));
  Type winners = picksOne(reducer) ? matrix(reduced, graph.getType().getIndexType()) : Type();
  return CudnnAggregateOp::create(b, result, winners, reducer, graph, nodes, edges, own)
      .getResult();
}

Value lower(Builder &b, ReduceOp op, Aggregation aggregation) {
  Shape shape = shapeOf(aggregation.rows);
  Value rows = buildAs(b, aggregation.rows,
                       {shape[0], Extent::fixed(staticElements(ArrayRef(shape).drop_front()))},
                       commonElement({aggregation.rows, op.getResult()}));
  return buildCall(b, op.getReducer(), op.getGraph(), aggregation.isOnSources ? rows : Value(),
                   aggregation.isOnSources ? Value() : rows, Value());
}

Value lower(Builder &b, ReduceOp op, const Attention &attention) {
  SmallVector<Value> tensors = {attention.sources, attention.destinations, op.getResult()};
  tensors.append(attention.extra);
  Shape given = shapeOf(attention.sources), counts = shapeOf(op.getGraph());
  Extent one = Extent::fixed(1), heads = given.size() == 3 ? given[1] : one, width = given.back();
  // The root may have been rounded, and then its reciprocal too.
  double ratio = attention.scale * std::sqrt(static_cast<double>(width.size));
  bool scaled =
      attention.scale != 1 && std::abs(ratio - 1) <= 2 * std::numeric_limits<float>::epsilon();
  // cuDNN knows no other scale, and 16 bits might not hold the queries that take it instead.
  bool scalesQueries = attention.scale != 1 && !scaled;
  Type element = scalesQueries ? b.getF32Type() : commonElement(tensors);

  auto features = [&](Value table) {
    return buildAs(b, table, {shapeOf(table)[0], heads, width}, element);
  };
  auto weights = [&](Value weight) -> Value {
    Value spread =
        b.createOrFold<BroadcastOp>(tensorOf({one, heads, width}, getElementTypeOrSelf(weight)),
                                    weight, trailingAxes(std::ssize(shapeOf(weight)), 3));
    return buildConversion(b, spread, withElement(spread.getType(), element));
  };

  Value sources = features(attention.sources), destinations = features(attention.destinations);
  Value extra;
  if (attention.scoring == Scoring::Gat)
    extra = buildConcat(b, llvm::map_to_vector(attention.extra, weights), 0);
  else if (attention.scoring == Scoring::GatV2)
    extra = buildReshape(b, weights(attention.extra[0]), {heads, width});
  else
    extra = features(attention.extra[0]);

  if (scalesQueries)
    destinations = buildMap(b, destinations.getType(), destinations, [&](ValueRange query) {
      return arith::MulFOp::create(b, query[0], buildFloat(b, b.getF32Type(), attention.scale));
    });

  Type scores = tensorOf({Extent::fixed(2), heads, counts[kEdgeAxis]}, b.getF32Type());
  Type hidden = attention.scoring == Scoring::GatV2
                    ? Type(tensorOf({counts[kEdgeAxis], heads, width}, element))
                    : Type();
  return CudnnAttentionOp::create(b, destinations.getType(), scores, hidden, attention.scoring,
                                  op.getGraph(), sources, destinations, extra,
                                  APFloat(attention.slope), scaled)
      .getResult();
}

/// The call whose one reduction is `part`, and serves nothing else.
CudnnAggregateOp soleCall(Value part) {
  auto call = part.getDefiningOp<CudnnAggregateOp>();
  return call && part.hasOneUse() && call->getNumOperands() == 2 &&
                 (!call.getWinners() || call.getWinners().use_empty())
             ? call
             : CudnnAggregateOp();
}

/// One call writes a reduction of nodes, one of edges and a copy side by side.
void joinCalls(ConcatOp op) {
  RankedTensorType type = op.getType();
  if (type.getRank() != 2 || op.getAxis() != 1 || type.getDimSize(1) == kMaxStaticElements)
    return;
  SmallVector<Value> parts =
      llvm::filter_to_vector<6>(op.getInputs(), [](Value part) { return widthOf(part) > 0; });
  CudnnAggregateOp first = parts.size() > 1 ? soleCall(parts[0]) : CudnnAggregateOp();
  if (!first)
    return;
  CudnnAggregateOp second = soleCall(parts[1]);
  bool takesBoth = first.getNodes() && second && second.getEdges() &&
                   second.getGraph() == first.getGraph() &&
                   second.getReducer() == first.getReducer();
  ArrayRef<Value> rest = ArrayRef(parts).drop_front(takesBoth ? 2 : 1);
  if (rest.size() > 1)
    return;
  Builder b(op.getLoc(), op);
  op.replaceAllUsesWith(buildCall(b, first.getReducer(), first.getGraph(), first.getNodes(),
                                  (takesBoth ? second : first).getEdges(),
                                  rest.empty() ? Value() : rest[0]));
}

/// cuDNN's maximum passes over NaN and minus infinity, and its minimum over NaN and infinity. Where
/// the right result is one of those, it is taken from a `gnn.reduce`, and has no gradient.
void restoreNonFinite(CudnnAggregateOp call) {
  Builder b(call.getLoc(), call.getContext());
  b.setInsertionPointAfter(call);
  Value result = call.getResult(), graph = call.getGraph();
  Type element = getElementTypeOrSelf(result);
  auto reduce = [&](Value messages) {
    return buildReduce(b, call.getReducer(), End::Dst, graph, messages, 0, element);
  };
  SmallVector<Value> parts;
  if (call.getNodes())
    parts.push_back(reduce(buildGather(b, End::Src, graph, call.getNodes(), 0)));
  if (call.getEdges())
    parts.push_back(reduce(call.getEdges()));
  if (call.getOwn())
    parts.push_back(buildZeros(b, call.getOwn().getType()));
  Value exact = buildConcat(b, parts, 1);
  exact = StopGradientOp::create(b, exact.getType(), exact);

  double infinity = std::numeric_limits<double>::infinity();
  Value restored = buildMap(b, result.getType(), {exact, result}, [&](ValueRange in) {
    Value missed =
        buildFloat(b, in[0].getType(), call.getReducer() == Reducer::Max ? -infinity : infinity);
    Value isMissed = arith::CmpFOp::create(b, arith::CmpFPredicate::UEQ, in[0], missed);
    return arith::SelectOp::create(b, isMissed, in[0], in[1]);
  });
  result.replaceAllUsesExcept(restored, restored.getDefiningOp());
}

LogicalResult verifyRequest(Operation *op) {
  Attribute backend = op->getAttr(kBackendAttr);
  if (backend && backend != StringAttr::get(op->getContext(), "cudnn"))
    return emitError(op->getLoc()) << "unknown backend " << backend << "; use \"cudnn\"";
  if (backend && !isa<ReduceOp, func::FuncOp>(op))
    return op->emitOpError("cannot ask for a backend; only gnn.reduce and func.func can");
  return success();
}

struct GNNToCudnn : impl::GNNToCudnnPassBase<GNNToCudnn> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

private:
  /// Rows without elements leave nothing to compute.
  bool isCandidate(ReduceOp op) {
    return (!onlyRequested || isRequested(op)) &&
           staticElements(ArrayRef<Extent>(shapeOf(op.getInput())).drop_front()) > 0;
  }

  LogicalResult run(func::FuncOp function) {
    if (failed(verifyNamedProgram(function)) || failed(verifyRequest(function)) ||
        llvm::any_of(function.front(), [](Operation &op) { return failed(verifyRequest(&op)); }))
      return failure();
    for (ReduceOp op : opsOf<ReduceOp>(function))
      if (isa<ScanOp>(op->getParentOp()) && isRequested(op))
        return emitError(op.getLoc(), "cuDNN was asked for, but is not called inside a scan");
    if (llvm::any_of(function.getOps<ReduceOp>(), [&](ReduceOp op) { return isCandidate(op); }) &&
        failed(lowerCandidates(function)))
      return failure();

    auto call = llvm::find_if(function.front(), [](Operation &op) { return isCudnnCall(&op); });
    if (function->removeAttr(kBackendAttr) && call == function.front().end())
      return emitError(function.getLoc(), "cuDNN was asked for, but there is no graph reduction");
    std::optional<Target> machine = Target::parse(target, function.getLoc());
    if (machine && !machine->hasGpuKernels() && call != function.front().end())
      return emitError(call->getLoc()) << "cuDNN runs only on a GPU, but the target is " << target;
    return success(machine.has_value());
  }

  LogicalResult lowerCandidates(func::FuncOp function) {
    // GAT is known by its scores and its messages reading the very same table.
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, function);
    auto written = llvm::to_vector(function.getOps<CudnnAggregateOp>());

    for (ReduceOp op : llvm::to_vector(function.getOps<ReduceOp>())) {
      if (!isCandidate(op))
        continue;
      Match found = match(op);
      if (const auto *reason = std::get_if<StringRef>(&found)) {
        if (isRequested(op))
          return emitError(op.getLoc()) << "cuDNN cannot compute this reduction: " << *reason;
        emitRemark(op.getLoc()) << "not lowered to cuDNN: " << *reason;
        continue;
      }
      Builder b(op.getLoc(), op);
      const auto *attention = std::get_if<Attention>(&found);
      Value result =
          attention ? lower(b, op, *attention) : lower(b, op, std::get<Aggregation>(found));
      op.getResult().replaceAllUsesWith(
          buildAs(b, result, shapeOf(op.getResult()), getElementTypeOrSelf(op.getResult())));
      if (!onlyRequested)
        emitRemark(op.getLoc()) << "lowered to cuDNN's "
                                << (attention ? stringifyScoring(attention->scoring) + " attention"
                                              : stringifyReducer(op.getReducer()) + " aggregation")
                                       .str();
      op.erase();
    }
    llvm::for_each(llvm::to_vector(function.getOps<ConcatOp>()), joinCalls);
    for (CudnnAggregateOp call : llvm::to_vector(function.getOps<CudnnAggregateOp>()))
      if (picksOne(call.getReducer()) && !llvm::is_contained(written, call))
        restoreNonFinite(call);
    eraseDeadOps(function.front());
    return success();
  }
};

} // namespace
} // namespace mlir::gnn
