// Finds the values around each matmul for which a block kernel changes what is worth saving.

#include "Saving.h"

#include "BlockDraft.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"

namespace mlir::gnn {

Saving::Saving(func::FuncOp forward, int64_t sharedBytes, function_ref<bool(Value)> isRead)
    : sharedBytes(sharedBytes), unrolling(forward) {
  for (LinearOp product : forward.getOps<LinearOp>()) {
    if (!isTrained(product))
      continue;
    BlockRows rows = *BlockRows::ofProduct(product);
    planAfter(product, rows, isRead);
    // Recompute the matmul's input if it is a concatenation, or a map of gathers. The parts and the
    // gathered tables are in memory already.
    Value factor = product.getInput();
    Operation *source = factor.getDefiningOp();
    if (isRepeatable(source, rows) && !isNeededInMemory(factor) &&
        (isa<ConcatOp>(source) || (isa<MapOp>(source) && isCheaperToRecompute(factor))))
      decisions.try_emplace(factor, false);
  }
}

bool Saving::saves(Value value) const {
  // Backward may compute a narrow factor again as a slope, and should then multiply only once.
  if (unrolling.isComputedInPlace(value) || unrolling.isNarrowFactor(value))
    return false;
  auto found = decisions.find(value);
  return found == decisions.end() ? isWorthSaving(value) : found->second;
}

bool Saving::isTrained(Operation *op) const {
  return isa<LinearOp>(op) && !op->hasAttr(kFusedAttr) &&
         !unrolling.isComputedInPlace(op->getResult(0)) &&
         rowsIfFusible(op, sharedBytes, /*withGradient=*/true);
}

bool Saving::isNeededInMemory(Value value) const {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return !isTrained(user) && !isView(user) && !isa<MapOp, CollapseOp, ConcatOp, ReduceOp>(user);
  });
}

void Saving::planAfter(LinearOp product, const BlockRows &rows, function_ref<bool(Value)> isRead) {
  auto hasRows = [&](Value value) { return rows.spans(value); };

  // 1. Follow the chain of maps after the matmul, such as a bias, up to the first value that a
  // derivative reads.
  SmallVector<Value> chain = {product};
  bool readsOtherRows = false;
  while (!isRead(chain.back()) && chain.back().hasOneUse()) {
    auto next = dyn_cast<MapOp>(*chain.back().user_begin());
    if (!isRepeatable(next, rows) || next.getType() != product.getType())
      break;
    readsOtherRows |= llvm::count_if(next.getInputs(), hasRows) > 1;
    chain.push_back(next);
  }

  // 2. Find all that can be computed from the end of that chain alone.
  SetVector<Value> following;
  following.insert(chain.back());
  bool feedsProduct = false, staysInBlock = true;
  for (size_t next = 0; next < following.size(); ++next) {
    for (Operation *user : following[next].getUsers()) {
      feedsProduct |= isTrained(user);
      staysInBlock &= next > 0 || isRepeatable(user, rows);
      if (isRepeatable(user, rows) && llvm::all_of(user->getOperands(), [&](Value operand) {
            return !hasRows(operand) || following.contains(operand);
          }))
        following.insert(user->getResult(0));
    }
  }

  // 3. Save the end of the chain in place of the matmul, if it spares backward the other rows or
  // the values before a next matmul. Otherwise backward may repeat the matmul, and need neither.
  bool repeatsProduct =
      !feedsProduct && !readsOtherRows && staysInBlock && isRead(product.getInput());
  if (feedsProduct || repeatsProduct)
    for (Value value : llvm::concat<const Value>(ArrayRef(chain), following.getArrayRef()))
      if (!isNeededInMemory(value))
        decisions.try_emplace(value, false);
  if (feedsProduct || readsOtherRows)
    decisions[chain.back()] = true;
}

} // namespace mlir::gnn
