// The gradient of a scan is a scan the other way, over what the first one stacked.

#include "../Scan/Scans.h"
#include "Backpropagation.h"

#include "gnnc/Dialect/GNN/Transforms/Storage.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

void stackResiduals(ScanOp scan) {
  SmallVector<Value> parts(scan.getCurrent());
  // A scan in runs keeps only its checkpoints. And if tied messages have to be computed again, so
  // has their maximum, or the two might differ.
  bool recomputesAll = scan.getRun() || llvm::any_of(*scan.getBody(), [&](Operation &op) {
                         return op.hasAttr(kStoredAttr) && !canStack(scan, op.getResult(0));
                       });
  for (Operation &op : scan.getBody()->without_terminator())
    for (Value result : op.getResults())
      if (!recomputesAll && isWorthSaving(result) && !isCheaperToRecompute(result) &&
          canStack(scan, result))
        parts.push_back(result);
  addStacks(scan, parts);
}

/// Recomputes one round of `scan` at the end of `reversed`.
static IRMapping replayRound(Builder &b, ScanOp scan, ScanOp reversed) {
  IRMapping copies;
  // Snapshots go first, since they say how packed tensors are sliced.
  for (BlockArgument slice : scan.getSliceArguments())
    if (isa<CscGraphType>(slice.getType()))
      copies.map(slice, reversed.addSlice(scan.getOuter(slice)));
  for (BlockArgument argument : scan.getBody()->getArguments()) {
    if (scan.isInvariant(argument))
      copies.map(argument, reversed.addInvariant(scan.getOuter(argument)));
    else if (!copies.contains(argument))
      copies.map(argument, reversed.addSlice(findStack(scan, argument)));
  }
  for (Operation &op : scan.getBody()->without_terminator())
    b.clone(op, copies);
  return copies;
}

LogicalResult scanPullback(Builder &b, ScanOp scan, ValueRange cotangents,
                           function_ref<bool(Value)> isActive,
                           function_ref<void(Value input, Value share)> add) {
  SetVector<Value> varying = findVarying(scan, isActive);
  // Zeros in place of the cotangents that never come could meet an infinite derivative: NaN.
  SmallVector<Value> seeded;
  for (auto [yielded, cotangent] : llvm::zip_equal(scan.getYielded(), cotangents))
    if (cotangent)
      seeded.push_back(yielded);
  SetVector<Value> reached =
      findReached(seeded, [&](Value value) { return varying.contains(value); }, scan);

  // The reversed scan carries the carries' cotangents and the invariants' sums, and stacks the
  // slices' cotangents. `sources` are the arguments that those belong to, in that order.
  SmallVector<BlockArgument> sources;
  SmallVector<Value> initial;
  for (auto [current, cotangent] : llvm::zip(scan.getCurrent(), cotangents)) {
    if (!reached.contains(current) && !(cotangent && varying.contains(current)))
      continue;
    sources.push_back(current);
    initial.push_back(cotangent ? cotangent : buildZeros(b, current.getType()));
  }
  size_t carried = sources.size();
  for (BlockArgument invariant : scan.getInvariantArguments()) {
    if (!reached.contains(invariant))
      continue;
    sources.push_back(invariant);
    initial.push_back(
        buildZeros(b, withElement(invariant.getType(), computeTypeOf(invariant.getType()))));
  }
  llvm::copy_if(scan.getSliceArguments(), std::back_inserter(sources),
                [&](Value slice) { return reached.contains(slice); });
  if (sources.empty())
    return success();

  auto reversed = ScanOp::create(b, initial, scan.getLength(), !scan.getReverse());
  reversed->setAttr(kDerivedAttr, b.getUnitAttr());
  if (scan.getRun()) {
    reversed.setCheckpointsAttr(scan.getCheckpointsAttr());
    reversed.setRunAttr(scan.getRunAttr());
  }
  auto inner = Builder::atBlockEnd(scan.getLoc(), reversed.getBody());
  IRMapping copies = replayRound(inner, scan, reversed);

  SmallVector<Value> outputs, seeds;
  for (size_t index : llvm::seq(carried)) {
    outputs.push_back(copies.lookup(scan.getNext()[sources[index].getArgNumber()]));
    seeds.push_back(reversed.getCurrent()[index]);
  }
  for (auto [part, cotangent] :
       llvm::zip_equal(scan.getStacked(), cotangents.drop_front(scan.getCarries().size()))) {
    if (cotangent) {
      outputs.push_back(copies.lookup(part));
      seeds.push_back(reversed.addSlice(cotangent));
    }
  }
  auto variables =
      llvm::map_to_vector(sources, [&](Value source) { return copies.lookup(source); });
  std::optional<SmallVector<Value>> shares = backpropagate(inner, outputs, seeds, variables);
  if (!shares)
    return failure();
  for (size_t index : llvm::seq(carried, initial.size()))
    (*shares)[index] = buildAddition(inner, reversed.getCurrent()[index], (*shares)[index]);
  YieldOp::create(inner, *shares);

  for (auto [part, stack] : llvm::zip_equal(scan.getStacked(), scan.getStacks()))
    if (!scan.getRun() && isa<OpResult>(part))
      copies.lookup(part).replaceAllUsesWith(reversed.addSlice(stack));
  eraseDeadOps(*reversed.getBody());
  reversed.dropUnusedInputs();
  ScanOp finished = reversed.withYieldedResults(b);
  reversed.erase();

  for (auto [source, share] : llvm::zip_equal(sources, finished.getResults()))
    if (Value input = scan.getOuter(source); isActive(input))
      add(input, buildConversion(b, share, input.getType()));
  return success();
}

} // namespace mlir::gnn
