#include "../CollapsedAxes.h"
#include "Inliner.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"
#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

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
    AffineMap map = AffineMap::get(kMaxSpaceRank, 0, indices, context);
    return AccessAttr::get(context, place, map.dropResults(withoutAxes));
  }

  MLIRContext *context;
};

/// Whether kernels find the elements of `value` by arithmetic on indices, with no memory of its
/// own.
bool isComputedOnRead(Value value) {
  return isa_and_nonnull<GatherOp, ResizeOp, IotaOp>(value.getDefiningOp());
}

class Outliner {
public:
  Outliner(func::FuncOp function, Block &block) : function(function), block(block) {}

  void run() {
    giveResultsMemory();
    for (Operation &op : block)
      if (op.hasAttr(kStoredAttr) ||
          (isa<MapOp, CollapseOp, LinearOp>(op) && feedsMemory(op.getResult(0))))
        stored.insert(op.getResult(0));
    cutLongChains();

    // Going backwards, an op that is still used was not inlined by all its users.
    for (Operation *op = block.back().getPrevNode(); op;) {
      bool stays = !op->use_empty() && keep(op);
      if (!stays && !op->use_empty())
        op->replaceAllUsesWith(outline(op));
      Operation *visited = std::exchange(op, op->getPrevNode());
      if (!stays) {
        stored.erase(visited->getResult(0));
        visited->erase();
      }
    }
  }

private:
  static void copy(OpOperand &use) {
    Builder b(use.getOwner()->getLoc(), use.getOwner());
    use.set(buildCopy(b, use.get(), use.get().getType()));
  }

  /// Stores the values that take many ops to compute from what is stored. Otherwise each kernel of
  /// a long backward would repeat the forward from its start.
  void cutLongChains() {
    constexpr size_t kMaxSharedOps = kMaxKernelOps * 3 / 8, kMaxOps = kMaxKernelOps * 3 / 4;
    DenseMap<Value, DenseSet<Operation *>> cones;
    for (Operation &op : block.without_terminator()) {
      Value result = op.getResult(0);
      if (stored.contains(result) ||
          !(isView(&op) || isa<MapOp>(op) || (isa<CollapseOp>(op) && isOnEdges(result))))
        continue;
      DenseSet<Operation *> cone = {&op};
      for (Value operand : op.getOperands())
        if (auto found = cones.find(operand); found != cones.end())
          cone.insert_range(found->second);
      size_t size = 0;
      for (Operation *each : cone)
        size += isa<MapOp>(each) ? each->getRegion(0).front().getOperations().size() - 1 : 0;
      if (!isView(&op) && size > (result.hasOneUse() ? kMaxOps : kMaxSharedOps))
        stored.insert(result);
      else if (cone.size() <= kMaxKernelOps * 4)
        cones[result] = std::move(cone);
    }
  }

  /// Each result needs memory of its own, which a reshaped one shares with its input.
  void giveResultsMemory() {
    DenseSet<Value> placed;
    for (OpOperand &use : block.getTerminator()->getOpOperands()) {
      Value root = use.get();
      while (isa_and_nonnull<ReshapeOp, CheckpointOp>(root.getDefiningOp()))
        root = root.getDefiningOp()->getOperand(cast<OpResult>(root).getResultNumber());
      if (isa<BlockArgument>(root) || isa<DegreeOp, RegroupOp>(root.getDefiningOp()) ||
          isComputedOnRead(root) || !placed.insert(root).second)
        copy(use);
    }
  }

  /// Each part is written in place by a kernel, under a reshape if that leaves the rows alone.
  static void giveMemory(OpOperand &part, uint64_t axis) {
    auto takesAnyLayout = [&](OpOperand &use) {
      return &use == &part || isa<AggregateOp, BlockOp>(use.getOwner());
    };
    if (part.get().getDefiningOp<BlockOp>() && llvm::all_of(part.get().getUses(), takesAnyLayout))
      return;
    if (part.get().getDefiningOp<AggregateOp>() && part.get().hasOneUse())
      return;
    auto reshape = part.get().getDefiningOp<ReshapeOp>();
    Shape shape = shapeOf(part.get()), inner = reshape ? shapeOf(reshape.getInput()) : Shape();
    if (!reshape || inner.size() < axis ||
        !std::equal(inner.begin(), inner.begin() + axis, shape.begin()))
      return copy(part);
    if (reshape.getInput().getDefiningOp<AggregateOp>() && reshape.getInput().hasOneUse() &&
        reshape->hasOneUse())
      return;
    Builder b(part.getOwner()->getLoc(), part.getOwner());
    Value written = buildCopy(b, reshape.getInput(), reshape.getInput().getType());
    part.set(ReshapeOp::create(b, reshape.getType(), written));
  }

  /// Whether `op` needs no kernel of its own. If so, this gives its operands the form that it
  /// needs.
  bool keep(Operation *op) {
    if (auto concat = dyn_cast<ConcatOp>(op)) {
      for (OpOperand &part : concat->getOpOperands())
        giveMemory(part, concat.getAxis());
      return true;
    }
    if (auto linear = dyn_cast<LinearOp>(op); linear && storesFusedProduct(linear))
      return false;
    if (!isa<GatherOp, ResizeOp, ReshapeOp, RegroupOp, LinearOp, OuterSumOp, ScanOp, SearchOp,
             BlockOp, CheckpointOp>(op) &&
        !isCudnnCall(op) && !isReadByScansInPlace(op))
      return isa<AggregateOp, DegreeOp, IotaOp>(op);
    op->removeAttr(kFusedAttr);
    for (OpOperand &use : op->getOpOperands()) {
      bool countsInPlace = isa<GatherOp, ResizeOp>(op) && use.get().getDefiningOp<IotaOp>();
      if ((isComputedOnRead(use.get()) && !countsInPlace && !takesPrefixInPlace(use)) ||
          needsValueInMemory(use))
        copy(use);
    }
    return true;
  }

  /// Only kernels, and the scans that pass it on to them, can take a scalar by value.
  bool needsValueInMemory(OpOperand &use) {
    auto argument = dyn_cast<BlockArgument>(outermost(use.get()));
    if (!argument || argument.getOwner() != &function.front() ||
        !isSet(function.getArgAttr(argument.getArgNumber(), kByValueAttr)))
      return false;
    if (isa<BlockOp>(use.getOwner()))
      return false;
    auto scan = dyn_cast<ScanOp>(use.getOwner());
    return !scan || use.getOperandNumber() < scan.getCarries().size();
  }

  /// A product whose result is stored still spares storing its operand, unless that is stored too.
  bool storesFusedProduct(LinearOp op) {
    Value input = op.getInput();
    Shape shape = shapeOf(op.getResult());
    return op->hasAttr(kFusedAttr) && isOnEdges(op) && shape.size() == 2 && shape[1].size > 1 &&
           computeTypeOf(op.getType()).isF32() &&
           op.getWeight().getType().getNumElements() <= kMaxKernelMatrixElements &&
           isa_and_nonnull<MapOp, GatherOp>(input.getDefiningOp()) && !stored.contains(input);
  }

  /// Edges if the shape has them, since only then can gathers be inlined; else nodes, so that the
  /// kernel can merge with a walk; else the longest-looking axis.
  std::optional<int64_t> chooseWalkedAxis(ArrayRef<Extent> shape, bool keepsLast) {
    auto score = [&](Extent extent) {
      int best = extent.isDynamic() ? 2 : !extent.isOne();
      for (Type type :
           llvm::make_filter_range(function.getArgumentTypes(), llvm::IsaPred<CscGraphType>))
        for (auto [axis, count] : llvm::enumerate(shapeOf(type)))
          if (count == extent && extent.isDynamic() && axis != kStepAxis)
            best =
                std::max(best, axis >= kEdgeAxis && !cast<CscGraphType>(type).getLookup() ? 4 : 3);
      return best;
    };
    SmallVector<int> scores = llvm::map_to_vector(shape, score);
    const int *best = llvm::max_element(scores);
    // The last static axis may be kept for vectors.
    size_t longAxes = scores.size() - llvm::count(scores, 0);
    if (longAxes == 0 || (*best == 1 && longAxes == 1 && keepsLast))
      return std::nullopt;
    return best - scores.begin();
  }

  AggregateOp outline(Operation *op) {
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return outlineReduce(reduce);
    auto collapse = dyn_cast<CollapseOp>(op);
    if (collapse && !CollapsedAxes(collapse).walked.empty())
      return outlineWalkedCollapse(collapse);

    Value result = op->getResult(0);
    Shape shape = shapeOf(result);
    bool keepsLast = !collapse || CollapsedAxes(collapse).across.empty();
    Iteration points(op->getContext(), shape, chooseWalkedAxis(shape, keepsLast));
    KernelDraft kernel(op->getLoc(), points.space);
    GatherOp heavy = collapse ? findHeavyGather(collapse) : nullptr;
    if (heavy && points.space[0].isDynamic() &&
        points.space[0] == shapeOf(heavy.getGraph())[kEdgeAxis])
      kernel.walk(heavy.getGraph(), End::Src);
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
    auto total = AccumulateOp::create(kernel.body(), message.getType(), winner, op.getReducer(),
                                      message, Value(), op.getSharing());
    for (auto [element, type] : llvm::zip_equal(total->getResults(), op.getResultTypes()))
      kernel.write(element, type, points.at(placeOf(op.getEnd())));
    return finish(kernel, op);
  }

  AggregateOp outlineWalkedCollapse(CollapseOp op) {
    Iteration points(op.getContext(), shapeOf(op.getInput()), CollapsedAxes(op).walked[0]);
    KernelDraft kernel(op.getLoc(), points.space);
    Value term = Inliner(kernel, stored, false).element(op.getInput(), points.at(Place::Row));
    auto total =
        AccumulateOp::create(kernel.body(), term.getType(), Type(), op.getReducer(), term, Value());
    kernel.write(total.getResult(), op.getType(), points.at(Place::All, op.getAxes()));
    return finish(kernel, op);
  }

  /// The kernel goes after `op`, where the backward loop has been already.
  static AggregateOp finish(KernelDraft &kernel, Operation *op) {
    OpBuilder b(op->getNextNode());
    AggregateOp finished = kernel.finish(b);
    if (Attribute reason = op->getAttr(kStoredAttr))
      finished->setAttr(kStoredAttr, reason);
    return finished;
  }

  func::FuncOp function;
  Block &block;
  DenseSet<Value> stored;
};

bool needsExpanding(Operation &op) {
  if (auto collapse = dyn_cast<CollapseOp>(op))
    return !CollapsedAxes(collapse).fitOneKernel();
  if (isa<EdgeSoftmaxOp, StopGradientOp, VariableOp, GradientOp, CheckpointInputOp>(op))
    return true;
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && reduce.getReducer() == Reducer::Mean;
}

struct OutlineKernels : impl::OutlineKernelsPassBase<OutlineKernels> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyNamedProgram(function)))
      return signalPassFailure();
    for (Block *block : blocksOf(function)) {
      if (auto op = llvm::find_if(*block, needsExpanding); op != block->end()) {
        op->emitOpError("is more than one kernel can do; run the --gnn-expand passes first");
        return signalPassFailure();
      }
    }
    for (Block *block : blocksOf(function))
      Outliner(function, *block).run();
  }
};

} // namespace
} // namespace mlir::gnn
