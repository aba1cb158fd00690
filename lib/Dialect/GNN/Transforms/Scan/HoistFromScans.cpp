#include "../Linearity.h"
#include "Scans.h"

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_HOISTFROMSCANSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Whether `value` has more than a number for each edge, and so should not be stored.
bool isWideOnEdges(Value value) {
  Shape shape = shapeOf(value);
  return isOnEdges(value) && llvm::count_if(shape, std::not_fn(&Extent::isOne)) > 1;
}

/// Whether the body should read `value` from memory. Otherwise its kernels compute it in passing,
/// from what was hoisted before it.
bool isWorthHoisting(Value value, Varies varies) {
  Operation *op = value.getDefiningOp();
  if (isWideOnEdges(value))
    return isa<LinearOp>(op) && !op->hasAttr(kFusedAttr);
  if (isa<LinearOp, OuterSumOp, ReduceOp, CollapseOp, ConcatOp, EdgeSoftmaxOp, ScanOp, SearchOp>(
          op))
    return true;
  bool isYielded = llvm::any_of(value.getUsers(), llvm::IsaPred<YieldOp>);
  if (op->getNumOperands() == 0 || isa<DegreeOp>(op) || (isYielded && varies == Varies::Never))
    return false;
  auto isAsLarge = [&](Value input) { return shapeOf(input) == shapeOf(value); };
  return feedsMemory(value) ||
         (isa<MapOp>(op) && varies == Varies::Never && llvm::any_of(op->getOperands(), isAsLarge));
}

bool mayScaleCotangent(Operation *op) {
  auto map = dyn_cast<MapOp>(op);
  return map ? scalesCotangent(map)
             : !isView(op) &&
                   !isa<GatherOp, ReduceOp, CollapseOp, ConcatOp, ResizeOp, RegroupOp>(op);
}

class Hoister {
public:
  explicit Hoister(ScanOp scan) : scan(scan), variation(scan), b(scan.getLoc(), scan) {}

  void run() {
    // All that can move is copied out. What the body then does not read is erased.
    for (BlockArgument argument : scan.getBody()->getArguments())
      if (!variation.isStateful(argument))
        outside.map(argument, scan.getOuter(argument));
    for (Operation &op : scan.getBody()->without_terminator())
      if (canMove(op))
        copyOut(op);

    for (Operation &op :
         llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(*scan.getBody())))) {
      for (Value result : op.getResults()) {
        Value hoisted = outside.lookupOrNull(result);
        if (hoisted && !result.use_empty() && isWorthHoisting(result, variation.of(result)))
          result.replaceAllUsesWith(isTimed(result) ? scan.addSlice(hoisted)
                                                    : scan.addInvariant(hoisted));
      }
      if (op.use_empty())
        op.erase();
    }
    scan.dropUnusedInputs();
  }

private:
  bool isTimed(Value value) { return variation.of(value) == Varies::WithTime; }

  bool canMove(Operation &op) {
    Value result = op.getResult(0);
    if (isa<VariableOp, GradientOp>(op) ||
        llvm::any_of(op.getResults(), [&](Value each) { return variation.isStateful(each); }) ||
        !llvm::all_of(op.getOperands(), [&](Value operand) { return outside.contains(operand); }))
      return false;
    if (!isTimed(result))
      return true;
    if (!canStack(scan, result) || isPinned(&op))
      return false;
    // On edges, a product for all steps at once would store them all.
    if (auto linear = dyn_cast<LinearOp>(op))
      return !isTimed(linear.getWeight()) && !isOnEdges(result);
    return isa<GatherOp, ReduceOp, EdgeSoftmaxOp, MapOp, BroadcastOp, ReshapeOp, CollapseOp,
               ResizeOp, SliceOp, ConcatOp, StopGradientOp>(op);
  }

  void copyOut(Operation &op) {
    b.setLoc(op.getLoc());
    b.setInsertionPoint(scan);
    Operation *copy = b.clone(op, outside);
    b.setInsertionPoint(copy);
    if (!isTimed(op.getResult(0)))
      return maskWithoutSteps(copy);
    for (Value result : copy->getResults())
      result.setType(scan.getStackType(result.getType()));
    addTimeAxis(op, copy);
  }

  /// Without steps, `op` gets a cotangent of 0, which its derivative could turn into NaN. A mask on
  /// its operands is also one on their gradients.
  void maskWithoutSteps(Operation *op) {
    Extent length = Extent::of(scan.getLength());
    if (length.size > 0 || !mayScaleCotangent(op))
      return;
    for (OpOperand &use : op->getOpOperands()) {
      if (masked.contains(use.get()) || !takesGradient(use.get()))
        continue;
      if (!hasSteps) {
        Value ones = buildFilled(b, tensorOf({length}, b.getF32Type()), 1);
        Value first = ResizeOp::create(b, tensorOf({Extent::fixed(1)}, b.getF32Type()), ones, 0);
        hasSteps = buildReshape(b, first, {});
      }
      use.set(buildWhereCounted(b, use.get(), hasSteps));
    }
    masked.insert_range(op->getResults());
  }

  void addTimeAxis(Operation &original, Operation *copy) {
    auto shifted = [](ArrayRef<int64_t> axes) {
      return llvm::map_to_vector(axes, [](int64_t axis) { return axis + 1; });
    };
    TypeSwitch<Operation *>(copy)
        .Case<GatherOp, ReduceOp, EdgeSoftmaxOp, ResizeOp, SliceOp, ConcatOp>(
            [](auto op) { op.setAxis(op.getAxis() + 1); })
        .Case([&](CollapseOp op) { op.setAxes(shifted(op.getAxes())); })
        .Case([&](BroadcastOp op) {
          SmallVector<int64_t> axes = shifted(op.getAxes());
          axes.insert(axes.begin(), 0);
          op.setAxes(axes);
        });

    int64_t rank = std::ssize(shapeOf(copy->getResult(0)));
    for (auto [inner, use] : llvm::zip_equal(original.getOperands(), copy->getOpOperands())) {
      if (isa<ConcatOp>(copy) && !isTimed(inner)) {
        use.set(BroadcastOp::create(b, scan.getStackType(inner.getType()), use.get(),
                                    trailingAxes(rank - 1, rank)));
      } else if (isa<MapOp>(copy) && isTimed(inner)) {
        // Broadcasting aligns the last axes, but time has to stay first.
        Shape shape = shapeOf(use.get());
        SmallVector<int64_t> axes = trailingAxes(std::ssize(shape), rank);
        axes[0] = 0;
        shape.insert(shape.begin() + 1, rank - shape.size(), Extent::fixed(1));
        use.set(b.createOrFold<BroadcastOp>(tensorOf(shape, getElementTypeOrSelf(inner)), use.get(),
                                            axes));
      }
    }
  }

  ScanOp scan;
  Variation variation;
  Builder b;
  IRMapping outside;
  /// A scalar that is 0 if the scan has no steps; and the values whose gradients it masks.
  Value hasSteps;
  DenseSet<Value> masked;
};

struct HoistFromScans : impl::HoistFromScansPassBase<HoistFromScans> {
  void runOnOperation() override {
    SmallVector<ScanOp> scans = opsOf<ScanOp>(getOperation());
    if (scans.empty())
      return markAllAnalysesPreserved();
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    for (ScanOp scan : scans) {
      eraseDeadOps(*scan.getBody());
      splitMixedProducts(scan);
      Hoister(scan).run();
    }
    eraseDeadOps(getOperation().front());
  }
};

} // namespace
} // namespace mlir::gnn
