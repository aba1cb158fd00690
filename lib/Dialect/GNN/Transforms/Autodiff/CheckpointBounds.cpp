// A checkpointed block's inputs are all that it reads from outside, and its results all that is
// read of it.

#include "../Builders.h"

#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_BOUNDCHECKPOINTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

constexpr size_t kMaxCheckpointDepth = 1024;

ArrayRef<int64_t> blocksAround(Operation *op) {
  auto label = op->getAttrOfType<DenseI64ArrayAttr>(kBlocksAttr);
  return label ? label.asArrayRef() : ArrayRef<int64_t>();
}

/// Replaces the ops that begin and end blocks by a label on each op between them.
LogicalResult labelBlocks(Block &body) {
  SmallVector<int64_t> open;
  int64_t count = 0;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    if (std::max(open.size(), blocksAround(&op).size()) > kMaxCheckpointDepth)
      return op.emitError() << "checkpoints may nest at most " << kMaxCheckpointDepth << " deep";
    if (isa<EnterCheckpointOp>(op)) {
      open.push_back(count++);
      op.erase();
    } else if (isa<LeaveCheckpointOp>(op)) {
      if (open.empty())
        return op.emitOpError("has no gnn.enter_checkpoint before it");
      open.pop_back();
      op.erase();
    } else if (!open.empty()) {
      if (&op == &body.back())
        return op.emitError("a gnn.enter_checkpoint has no gnn.leave_checkpoint after it");
      op.setAttr(kBlocksAttr, DenseI64ArrayAttr::get(op.getContext(), open));
    }
  }
  return success();
}

class CheckpointBounder {
public:
  explicit CheckpointBounder(func::FuncOp function) {
    for (CheckpointInputOp op : opsOf<CheckpointInputOp>(function))
      nextId = std::max(nextId, op.getId() + 1);
  }

  /// Bounds each run of `ops` that is one block inside `depth` others.
  void boundRuns(ArrayRef<Operation *> ops, size_t depth) {
    auto blockOf = [&](Operation *op) {
      ArrayRef<int64_t> blocks = blocksAround(op);
      return depth < blocks.size() ? std::optional(blocks[depth]) : std::nullopt;
    };
    while (!ops.empty()) {
      std::optional<int64_t> block = blockOf(ops.front());
      ArrayRef run = ops.take_while([&](Operation *op) { return blockOf(op) == block; });
      if (block) {
        bound(run);
        boundRuns(run, depth + 1);
      }
      ops = ops.drop_front(run.size());
    }
  }

private:
  void bound(ArrayRef<Operation *> run) {
    DenseSet<Operation *> inside(run.begin(), run.end());
    auto isOutside = [&](Operation *op) { return !inside.contains(op); };
    SetVector<Value> entering, leaving;
    for (Operation *op : run) {
      for (Value operand : llvm::make_filter_range(op->getOperands(), isFloat))
        if (isOutside(operand.getDefiningOp()))
          entering.insert(operand);
      for (Value result : llvm::make_filter_range(op->getResults(), isFloat))
        if (llvm::any_of(result.getUsers(), isOutside))
          leaving.insert(result);
    }
    if (leaving.empty())
      return;

    uint64_t id = nextId++;
    Builder b(run.front()->getLoc(), run.front());
    for (Value value : entering)
      value.replaceUsesWithIf(CheckpointInputOp::create(b, value.getType(), id, value),
                              [&](OpOperand &use) { return !isOutside(use.getOwner()); });
    b.setInsertionPointAfter(run.back());
    ValueRange ends = leaving.getArrayRef();
    auto end = CheckpointOp::create(b, ends.getTypes(), id, ends);
    inside.insert(end);
    for (auto [value, result] : llvm::zip_equal(ends, end.getResults()))
      Value(value).replaceUsesWithIf(result,
                                     [&](OpOperand &use) { return isOutside(use.getOwner()); });
  }

  uint64_t nextId = 0;
};

struct BoundCheckpoints : impl::BoundCheckpointsPassBase<BoundCheckpoints> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<Block *> bodies = blocksOf(function);
    for (Block *body : bodies)
      if (failed(labelBlocks(*body)))
        return signalPassFailure();
    if (onlyLabel)
      return;
    CheckpointBounder bounder(function);
    for (Block *body : llvm::reverse(bodies)) {
      auto ops = llvm::to_vector(llvm::make_pointer_range(body->without_terminator()));
      if (failed(verifyBounded(ops)))
        return signalPassFailure();
      bounder.boundRuns(ops, 0);
      for (Operation *op : ops)
        op->removeAttr(kBlocksAttr);
    }
  }

  /// The bounds take only tensors.
  static LogicalResult verifyBounded(ArrayRef<Operation *> ops) {
    for (Operation *op : ops)
      if (!blocksAround(op).empty() && !isa<TiedAxesOpInterface>(op))
        return op->emitOpError("cannot be part of a checkpointed block");
    return success();
  }
};

} // namespace
} // namespace mlir::gnn
