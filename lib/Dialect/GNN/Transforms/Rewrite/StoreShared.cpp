// Fusion repeats a map in every kernel that needs it. This finds the maps for which that moves more
// bytes than storing them once.

#include "../Blocks/BlockDraft.h"
#include "../CollapsedAxes.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"
#include "gnnc/Dialect/GNN/Transforms/Storage.h"
#include "gnnc/Target/Device.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_STORESHAREDPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

/// Two passes may still become one kernel, as the two of a softmax do.
constexpr int64_t kLeastPasses = 3;
/// Bounds the ops that are visited around each map.
constexpr size_t kMostVisited = 256;

/// Whether kernels compute `op` in passing, wherever they need its result.
bool isInlined(Operation *op) {
  return isView(op) ||
         (isa_and_nonnull<MapOp>(op) && !isPinned(op) && !feedsMemory(op->getResult(0)));
}

int64_t bytesOfRow(Value value) {
  return staticElements(shapeOf(value)) * elementBytes(value.getType());
}

class SharedMaps {
public:
  SharedMaps(Block &body, int64_t sharedBytes) : sharedBytes(sharedBytes) {
    for (Operation &op : body) {
      int64_t pass = passOf(&op);
      auto collapse = dyn_cast<CollapseOp>(op);
      bool endsPass = isa<ReduceOp, LinearOp, BlockOp, AggregateOp>(op) ||
                      (collapse && !CollapsedAxes(collapse).walked.empty());
      for (Value result : op.getResults())
        passesBefore[result] = pass + endsPass;
    }
  }

  bool isWorthStoring(MapOp op) const {
    Shape shape = shapeOf(op.getResult());
    if (shape.empty() || !shape[0].isDynamic() || !isInlined(op))
      return false;
    int64_t own = bytesOfRow(op), sources = bytesOfSources(op);
    if (sources <= own)
      return false;
    int64_t passes = countPasses(op);
    return passes >= kLeastPasses && passes * sources > sources + own + passes * own;
  }

private:
  int64_t passOf(Operation *op) const {
    int64_t pass = 0;
    for (Value operand : op->getOperands())
      pass = std::max(pass, passesBefore.lookup(operand));
    return pass;
  }

  /// The bytes that a kernel reads for a row of `op`, and for nothing else. It is 0 unless one
  /// source is as large as `op`: storing must not cost more memory than the program needs anyway.
  int64_t bytesOfSources(MapOp op) const {
    Extent rows = shapeOf(op.getResult())[0];
    SetVector<Operation *> cone;
    SetVector<Value> sources;
    cone.insert(op);
    for (size_t next = 0; next < std::min(cone.size(), kMostVisited); ++next)
      for (Value operand : cone[next]->getOperands())
        if (llvm::is_contained(shapeOf(operand), rows))
          isInlined(operand.getDefiningOp()) ? cone.insert(operand.getDefiningOp())
                                             : sources.insert(operand);

    int64_t bytes = 0, largest = 0;
    for (Value source : sources) {
      // A walk or a block kernel may keep a matmul's result in registers.
      auto product = source.getDefiningOp<LinearOp>();
      if (product && (product->hasAttr(kFusedAttr) || rowsIfFusible(product, sharedBytes)))
        return 0;
      bool isGathered = source.getDefiningOp<GatherOp>() != nullptr;
      largest = std::max(largest, isGathered ? 0 : bytesOfRow(source));
      // A block has its own copy of the maps that it needs, so it is none of their readers.
      auto isSpared = [&](Operation *user) { return cone.contains(user) || isa<BlockOp>(user); };
      // A gather takes whole sectors, but a cache serves many of them.
      if (llvm::all_of(source.getUsers(), isSpared))
        bytes += isGathered ? llvm::alignTo(bytesOfRow(source), Device::kSectorBytes) / 2
                            : bytesOfRow(source);
    }
    return largest >= bytesOfRow(op) ? bytes : 0;
  }

  /// How many kernels must compute `op`, one after another; or 0 if they all get it through one
  /// later map, which is then the better one to store.
  int64_t countPasses(MapOp op) const {
    Value shared = op;
    while (shared.hasOneUse() && isView(*shared.user_begin()))
      shared = shared.user_begin()->getResult(0);
    if (shared.hasOneUse())
      return 0;
    SetVector<Operation *> users(op->user_begin(), op->user_end());
    DenseSet<int64_t> passes;
    for (size_t next = 0; next < std::min(users.size(), kMostVisited); ++next) {
      Operation *user = users[next];
      if (isInlined(user))
        users.insert(user->user_begin(), user->user_end());
      else
        passes.insert(passOf(user));
    }
    return passes.size();
  }

  int64_t sharedBytes;
  /// For each value, the most passes over memory that it waits for, one after another.
  DenseMap<Value, int64_t> passesBefore;
};

struct StoreShared : impl::StoreSharedPassBase<StoreShared> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(verifyNamedProgram(getOperation())))
      return signalPassFailure();
    SharedMaps maps(getOperation().front(), sharedBytes);
    for (MapOp op : getOperation().getOps<MapOp>())
      if (maps.isWorthStoring(op))
        op->setAttr(kStoredAttr, StringAttr::get(&getContext(), "several kernels read it"));
  }
};

} // namespace
} // namespace mlir::gnn
