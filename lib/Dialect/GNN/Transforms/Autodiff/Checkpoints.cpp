// The gradient of a checkpointed block is taken through a new copy of it, which is built where the
// sweep reaches the block. So the block's own values end with it, and the copy's are short-lived.

#include "Backpropagation.h"

#include "gnnc/Dialect/GNN/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

#define GEN_PASS_DEF_DROPCHECKPOINTSPASS
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

namespace {

bool isInputOf(Operation *op, CheckpointOp end) {
  auto input = dyn_cast_or_null<CheckpointInputOp>(op);
  return input && input.getId() == end.getId();
}

/// The ops that lead from the block's inputs to `end`, in order. A variable's gradient is asked of
/// the value itself, so no copy may stand for it.
SmallVector<Operation *> findBlock(CheckpointOp end, ValueRange variables) {
  SetVector<Operation *> followers;
  auto followsInput = [&](Value value) {
    return isInputOf(value.getDefiningOp(), end) || followers.contains(value.getDefiningOp());
  };
  for (Operation &op : llvm::make_range(end->getBlock()->begin(), end->getIterator()))
    if (!isInputOf(&op, end) && llvm::any_of(op.getOperands(), followsInput) &&
        !(isa<VariableOp>(op) && llvm::is_contained(variables, op.getResult(0))))
      followers.insert(&op);

  DenseSet<Operation *> needed = {end};
  auto isNeeded = [&](Operation *op) { return needed.contains(op); };
  for (Operation *op : llvm::reverse(followers))
    if (llvm::any_of(op->getUsers(), isNeeded))
      needed.insert(op);
  return llvm::filter_to_vector(followers, isNeeded);
}

uint64_t findUnusedId(Operation *function) {
  uint64_t id = 0;
  for (CheckpointInputOp op : opsOf<CheckpointInputOp>(function))
    id = std::max(id, op.getId() + 1);
  return id;
}

} // namespace

LogicalResult checkpointPullback(Builder &b, CheckpointOp end, ValueRange cotangents,
                                 ValueRange variables, function_ref<bool(Value)> isActive,
                                 function_ref<void(Value input, Value share)> add) {
  // The copy and its pullback are a block of their own. That keeps them apart from the original,
  // and has a gradient of higher order compute them again too.
  uint64_t id = findUnusedId(end->getParentOfType<func::FuncOp>());
  auto enter = [&](Value value) -> Value {
    return CheckpointInputOp::create(b, value.getType(), id, value);
  };

  IRMapping copies;
  SmallVector<Value> sources, entered;
  auto copyOf = [&](Value value) {
    if (isFloat(value) && !isa<CscGraphType>(value.getType()) && !copies.contains(value)) {
      Operation *op = value.getDefiningOp();
      copies.map(value, enter(isInputOf(op, end) ? op->getOperand(0) : value));
      if (isActive(value)) {
        sources.push_back(value);
        entered.push_back(copies.lookup(value));
      }
    }
    return copies.lookupOrDefault(value);
  };
  for (Operation *op : findBlock(end, variables)) {
    llvm::for_each(op->getOperands(), copyOf);
    b.clone(*op, copies);
  }

  SmallVector<Value> outputs, seeds;
  for (auto [output, cotangent] : llvm::zip_equal(end.getInputs(), cotangents)) {
    if (cotangent) {
      outputs.push_back(copyOf(output));
      seeds.push_back(enter(cotangent));
    }
  }
  std::optional<SmallVector<Value>> shares = findCotangents(b, outputs, seeds, entered);
  if (!shares)
    return failure();
  SmallVector<Value> present = llvm::filter_to_vector(*shares, [](Value share) { return !!share; });
  if (present.empty())
    return success();
  auto gradients = CheckpointOp::create(b, TypeRange(present), id, present);
  unsigned next = 0;
  for (auto [source, share] : llvm::zip_equal(sources, *shares))
    if (share)
      add(source, gradients.getResult(next++));
  return success();
}

namespace {

struct DropCheckpoints : impl::DropCheckpointsPassBase<DropCheckpoints> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(verifyProgram(function)))
      return signalPassFailure();
    bool hasGradients = awaitsDifferentiation(function) || function->hasAttr(kDerivedAttr);
    if (inputs || !hasGradients)
      drop<CheckpointInputOp>();
    if (results || !hasGradients)
      drop<CheckpointOp>();
  }

  template <typename Op>
  void drop() {
    for (Op op : opsOf<Op>(getOperation())) {
      op->replaceAllUsesWith(op->getOperands());
      op.erase();
    }
  }
};

} // namespace
} // namespace mlir::gnn
