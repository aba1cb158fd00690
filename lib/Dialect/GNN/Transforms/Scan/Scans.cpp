#include "Scans.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

static bool hasVaryingSize(ScanOp scan, Type type) {
  return isa<RankedTensorType, CscGraphType>(type) &&
         llvm::any_of(scan.getVaryingSizes(),
                      [&](Extent size) { return llvm::is_contained(shapeOf(type), size); });
}

/// Whether `op`, or one inside it, needs a size that differs between the rounds of `scan`.
static bool usesVaryingSize(ScanOp scan, Operation *op) {
  SmallVector<Extent> sizes = scan.getVaryingSizes();
  auto stopAtUse = [&](Operation *each) {
    auto inner = dyn_cast<ScanOp>(each);
    bool uses =
        (inner && llvm::is_contained(sizes, Extent::of(inner.getLength()))) ||
        llvm::any_of(each->getResultTypes(), [&](Type type) { return hasVaryingSize(scan, type); });
    return uses ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !sizes.empty() && op->walk(stopAtUse).wasInterrupted();
}

bool canStack(ScanOp scan, Value part) {
  RankedTensorType stack = scan.getStackType(part.getType());
  return isSupportedTensor(stack) && !hasVaryingSize(scan, stack);
}

Value findStack(ScanOp scan, Value part) {
  if (auto argument = dyn_cast<BlockArgument>(part); argument && scan.isSlice(argument))
    return scan.getOuter(argument);
  for (auto [stacked, stack] : llvm::zip(scan.getStacked(), scan.getStacks()))
    if (stacked == part)
      return stack;
  return {};
}

ScanOp addStacks(ScanOp scan, ArrayRef<Value> parts) {
  SetVector<Value> added;
  for (Value part : parts)
    if (!findStack(scan, part))
      added.insert(part);
  if (added.empty())
    return scan;
  Operation &yield = scan.getBody()->back();
  yield.insertOperands(yield.getNumOperands(), added.getArrayRef());
  OpBuilder b(scan);
  ScanOp wider = scan.withYieldedResults(b);
  scan->replaceAllUsesWith(wider.getResults().take_front(scan.getNumResults()));
  scan.erase();
  return wider;
}

bool isAddition(Operation *op) {
  auto map = dyn_cast_or_null<MapOp>(op);
  if (!map || isPinned(map) || map.getInputs().size() != 2)
    return false;
  auto add = map.getBody()->back().getOperand(0).getDefiningOp<arith::AddFOp>();
  return add && add.getLhs() != add.getRhs() &&
         llvm::all_of(add->getOperands(), llvm::IsaPred<BlockArgument>);
}

bool isWholeSum(MapOp op) {
  Operation *user = op->hasOneUse() ? *op->user_begin() : nullptr;
  return isAddition(op) && !(isAddition(user) && user->getResult(0).getType() == op.getType());
}

SmallVector<Value> addendsOf(Value sum) {
  SmallVector<Value> addends;
  for (SmallVector<Value> pending = {sum}; !pending.empty();) {
    Value term = pending.pop_back_val();
    Operation *op = term.getDefiningOp();
    if (isAddition(op) && term.getType() == sum.getType() && (term == sum || term.hasOneUse()))
      llvm::append_range(pending, llvm::reverse(op->getOperands()));
    else
      addends.push_back(term);
  }
  return addends;
}

Value buildSum(Builder &b, Type type, ArrayRef<Value> terms) {
  Value total = terms.front();
  for (Value term : terms.drop_front())
    total = buildMap(b, type, {total, term}, [&](ValueRange pair) {
      return buildCombination(b, Reducer::Sum, pair[0], pair[1]);
    });
  return buildConversion(b, total, type);
}

Variation::Variation(ScanOp scan) : scan(scan) {
  for (BlockArgument argument : scan.getBody()->getArguments()) {
    // A run has no one length outside the scan, and a snapshot no one count of edges.
    bool isUneven = scan.getRun() || hasVaryingSize(scan, argument.getType());
    known[argument] = scan.isInvariant(argument)           ? Varies::Never
                      : scan.isCarry(argument) || isUneven ? Varies::WithState
                                                           : Varies::WithTime;
  }
  for (Operation &op : *scan.getBody())
    for (Value result : op.getResults())
      of(result);
}

Varies Variation::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Varies varies = Varies::Never;
  Operation *op = value.getDefiningOp();
  for (Value operand : op->getOperands())
    varies = std::max(varies, of(operand));
  if (usesVaryingSize(scan, op))
    varies = Varies::WithState;
  return known[value] = varies;
}

} // namespace mlir::gnn
