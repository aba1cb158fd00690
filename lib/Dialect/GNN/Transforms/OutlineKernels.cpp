#include "KernelDraft.h"
#include "Sums.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// How deep inlining recurses before it stores a value instead.
constexpr unsigned kMaxInliningDepth = 128;

/// A kernel's space laid over a tensor: the walked axis, the other dynamic axes, then the static
/// ones. Axes of size 1 are left out.
struct Iteration {
  Shape space;
  SmallVector<AffineExpr> indices;

  Iteration(MLIRContext *context, ArrayRef<Extent> shape, std::optional<int64_t> walked)
      : indices(shape.size(), getAffineConstantExpr(0, context)), context(context) {
    auto add = [&](int64_t axis) {
      indices[axis] = getAffineDimExpr(space.size(), context);
      space.push_back(shape[axis]);
    };
    walked ? add(*walked) : space.push_back(Extent::fixed(1));
    for (bool dynamic : {true, false})
      for (int64_t axis : llvm::seq<int64_t>(std::ssize(shape)))
        if (axis != walked && shape[axis].isDynamic() == dynamic && !shape[axis].isOne())
          add(axis);
  }

  AccessAttr at(Place place, ArrayRef<int64_t> withoutAxes = {}) const {
    AffineMap map = AffineMap::get(space.size(), 0, indices, context);
    return AccessAttr::get(context, place, map.dropResults(withoutAxes));
  }

  MLIRContext *context;
};

AccessAttr withIndices(AccessAttr at, ArrayRef<AffineExpr> indices) {
  MLIRContext *context = at.getContext();
  return AccessAttr::get(context, at.getPlace(),
                         AffineMap::get(at.getMap().getNumDims(), 0, indices, context));
}

/// Where `input` is read when it is broadcast along `axes` to a tensor that is read at `at`.
AccessAttr throughBroadcast(AccessAttr at, Value input, ArrayRef<int64_t> axes) {
  SmallVector<AffineExpr> indices;
  for (auto [extent, axis] : llvm::zip_equal(shapeOf(input), axes))
    indices.push_back(extent.isOne() ? getAffineConstantExpr(0, at.getContext())
                                     : at.getMap().getResult(axis));
  return withIndices(at, indices);
}

/// Computes elements of tensors inside one kernel, from as far back as it can.
class Inliner {
public:
  /// `mayWalkGraph` lets a gather turn a walk of rows into a walk of its graph.
  Inliner(KernelDraft &kernel, const DenseSet<Value> &stored, bool mayWalkGraph)
      : kernel(kernel), stored(stored), mayWalkGraph(mayWalkGraph) {}

  Value element(Value tensor, AccessAttr at) {
    if (Value known = elements.lookup({tensor, at}))
      return known;
    Value result;
    if (tensor.getDefiningOp() && !stored.contains(tensor) && depth < kMaxInliningDepth &&
        !kernel.isFull()) {
      ++depth;
      result = compute(tensor.getDefiningOp(), at);
      --depth;
    }
    return elements[{tensor, at}] = result ? result : kernel.read(tensor, at);
  }

  /// The element of `op`'s result at `at`, or null if it has to be read from memory.
  Value compute(Operation *op, AccessAttr at) {
    return TypeSwitch<Operation *, Value>(op)
        .Case<MapOp, GatherOp, EdgeIdsOp, SliceOp, SumOp>([&](auto op) { return inlineOp(op, at); })
        .Case([&](BroadcastOp op) {
          return element(op.getInput(), throughBroadcast(at, op.getInput(), op.getAxes()));
        })
        .Default(Value());
  }

private:
  Value inlineOp(MapOp op, AccessAttr at) {
    // Work on nodes is done once for each node, not again for each of its edges.
    if (at.getPlace() == Place::Src || at.getPlace() == Place::Dst)
      return {};
    IRMapping mapping;
    for (auto [input, argument] : llvm::zip_equal(op.getInputs(), op.getBody()->getArguments())) {
      auto axes = trailingAxes(std::ssize(shapeOf(input)), op.getType().getRank());
      mapping.map(argument, element(input, throughBroadcast(at, input, axes)));
    }
    for (Operation &inner : op.getBody()->without_terminator())
      kernel.body().clone(inner, mapping);
    return mapping.lookup(op.getBody()->getTerminator()->getOperand(0));
  }

  Value inlineOp(GatherOp op, AccessAttr at) {
    if (!walksEdges(op.getGraph(), at, op.getAxis()))
      return {};
    return element(op.getInput(),
                   AccessAttr::get(op.getContext(), placeOf(op.getEnd()), at.getMap()));
  }

  Value inlineOp(EdgeIdsOp op, AccessAttr at) {
    if (!walksEdges(op.getGraph(), at, 0))
      return {};
    return EdgeIdOp::create(kernel.body(), op.getType().getElementType());
  }

  Value inlineOp(SliceOp op, AccessAttr at) {
    SmallVector<AffineExpr> indices(at.getMap().getResults());
    indices[op.getAxis()] = indices[op.getAxis()] + static_cast<int64_t>(op.getStart());
    return element(op.getInput(), withIndices(at, indices));
  }

  /// A sum over axes of size 1 is a view.
  Value inlineOp(SumOp op, AccessAttr at) {
    if (SummedAxes axes(op); !axes.across.empty() || !axes.walked.empty())
      return {};
    SmallVector<AffineExpr> indices(at.getMap().getResults());
    for (int64_t axis : op.getAxes())
      indices.insert(indices.begin() + axis, getAffineConstantExpr(0, op.getContext()));
    return element(op.getInput(), withIndices(at, indices));
  }

  /// Whether `axis` of the access follows a walk of `graph`, which begins here if it may.
  bool walksEdges(Value graph, AccessAttr at, uint64_t axis) {
    if (at.getPlace() != Place::Row ||
        at.getMap().getResult(axis) != getAffineDimExpr(0, at.getContext()))
      return false;
    if (!kernel.graph() && mayWalkGraph)
      kernel.walk(graph, End::Dst);
    return kernel.graph() == graph;
  }

  KernelDraft &kernel;
  const DenseSet<Value> &stored;
  bool mayWalkGraph;
  unsigned depth = 0;
  DenseMap<std::pair<Value, AccessAttr>, Value> elements;
};

class Outliner {
public:
  explicit Outliner(func::FuncOp function) : function(function) {}

  void run() {
    insertCopies();
    for (MapOp op : function.getOps<MapOp>())
      if (llvm::any_of(op->getUsers(),
                       llvm::IsaPred<func::ReturnOp, GatherOp, LinearOp, OuterSumOp>))
        stored.insert(op);

    // Going backwards, an op that is still used was not inlined by all its users.
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front()))) {
      if (isa<func::ReturnOp>(op))
        continue;
      if (!op.use_empty()) {
        if (isa<AggregateOp, DegreeOp, ConcatOp, LinearOp, OuterSumOp>(op))
          continue;
        op.replaceAllUsesWith(outline(&op));
      }
      op.erase();
    }
  }

private:
  /// Gives each result, and each part of a concatenation, memory of its own.
  void insertCopies() {
    auto copy = [](OpOperand &use) {
      Builder b(use.getOwner()->getLoc(), use.getOwner());
      use.set(buildCopy(b, use.get(), use.get().getType()));
    };
    for (ConcatOp concat : function.getOps<ConcatOp>())
      llvm::for_each(concat->getOpOperands(), copy);
    DenseSet<Value> returned;
    for (OpOperand &use : function.front().getTerminator()->getOpOperands())
      if (isa<BlockArgument>(use.get()) || use.get().getDefiningOp<DegreeOp>() ||
          !returned.insert(use.get()).second)
        copy(use);
  }

  /// Edges if the shape has them, since only then can gathers be inlined; else nodes, so that the
  /// kernel can merge with a walk; else the longest-looking axis.
  std::optional<int64_t> chooseWalkedAxis(ArrayRef<Extent> shape, size_t summedAxes) {
    auto score = [&](Extent extent) {
      int best = extent.isDynamic() ? 2 : !extent.isOne();
      for (Type type :
           llvm::make_filter_range(function.getArgumentTypes(), llvm::IsaPred<CscGraphType>))
        for (auto [axis, count] : llvm::enumerate(shapeOf(type)))
          if (count == extent)
            best = std::max(best, axis == kEdgeAxis ? 4 : 3);
      return best;
    };
    SmallVector<int> scores = llvm::map_to_vector(shape, score);
    const int *best = llvm::max_element(scores);
    // The last static axis is kept for vectors, and so are those being summed.
    size_t longAxes = scores.size() - llvm::count(scores, 0);
    if (longAxes == 0 || (*best == 1 && longAxes <= std::max<size_t>(summedAxes, 1)))
      return std::nullopt;
    return best - scores.begin();
  }

  AggregateOp outline(Operation *op) {
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return outlineReduce(reduce);
    if (auto sum = dyn_cast<SumOp>(op))
      return outlineSum(sum);

    Value result = op->getResult(0);
    Shape shape = shapeOf(result);
    auto gather = dyn_cast<GatherOp>(op);
    Iteration points(op->getContext(), shape,
                     gather ? gather.getAxis() : chooseWalkedAxis(shape, 0));
    KernelDraft kernel(op->getLoc(), points.space);
    AccessAttr at = points.at(Place::Row);
    kernel.write(Inliner(kernel, stored, true).compute(op, at), result.getType(), at);
    return finish(kernel, op);
  }

  AggregateOp outlineReduce(ReduceOp op) {
    Iteration points(op.getContext(), shapeOf(op.getInput()), op.getAxis());
    KernelDraft kernel(op.getLoc(), points.space);
    kernel.walk(op.getGraph(), op.getEnd());
    Value message = Inliner(kernel, stored, false).element(op.getInput(), points.at(Place::Row));
    Type winner = op.getWinners() ? getElementTypeOrSelf(op.getWinners()) : Type();
    auto total =
        AccumulateOp::create(kernel.body(), message.getType(), winner, op.getReducer(), message);
    for (auto [element, type] : llvm::zip_equal(total->getResults(), op.getResultTypes()))
      kernel.write(element, type, points.at(placeOf(op.getEnd())));
    return finish(kernel, op);
  }

  AggregateOp outlineSum(SumOp op) {
    SummedAxes axes(op);
    bool walks = !axes.walked.empty();
    Shape shape = shapeOf(op.getInput());
    Iteration points(op.getContext(), shape,
                     walks ? axes.walked[0] : chooseWalkedAxis(shape, axes.across.size()));
    KernelDraft kernel(op.getLoc(), points.space);
    Value total = Inliner(kernel, stored, !walks).element(op.getInput(), points.at(Place::Row));
    Builder &b = kernel.body();
    if (walks)
      total = AccumulateOp::create(b, total.getType(), Type(), Reducer::Sum, total).getResult();
    else if (!axes.across.empty())
      total = SumAcrossOp::create(b, total.getType(), axes.across.size(), total);
    kernel.write(total, op.getType(), points.at(walks ? Place::All : Place::Row, op.getAxes()));
    return finish(kernel, op);
  }

  /// The kernel goes after `op`, where the backward loop has been already.
  static AggregateOp finish(KernelDraft &kernel, Operation *op) {
    OpBuilder b(op->getNextNode());
    return kernel.finish(b);
  }

  func::FuncOp function;
  DenseSet<Value> stored;
};

bool needsExpanding(Operation &op) {
  if (auto sum = dyn_cast<SumOp>(op))
    return !SummedAxes(sum).fitOneKernel();
  if (auto map = dyn_cast<MapOp>(op))
    return !llvm::all_of(llvm::make_pointer_range(map.getBody()->without_terminator()), isScalarOp);
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && reduce.getReducer() == Reducer::Mean;
}

struct OutlineKernels : impl::OutlineKernelsPassBase<OutlineKernels> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    if (auto op = llvm::find_if(function.front(), needsExpanding); op != function.front().end()) {
      op->emitOpError("is more than one kernel can do; run --gnn-expand first");
      return signalPassFailure();
    }
    Outliner(function).run();
  }
};

} // namespace
} // namespace mlir::gnn
