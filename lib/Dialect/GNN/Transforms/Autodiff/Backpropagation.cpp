#include "Backpropagation.h"

#include "../Unroll/Unrolling.h"
#include "Influence.h"
#include "Tangents.h"

#include "gnnc/Dialect/GNN/IR/Cudnn.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <map>
#include <set>

namespace mlir::gnn {
namespace {

/// The cotangents that a sweep has gathered so far.
class Cotangents {
public:
  explicit Cotangents(Builder &b) : b(b) {}

  void add(Value value, Value share) { whole[value] = plus(whole.lookup(value), share); }

  /// The cotangents of a value's slices are joined once, rather than each padded and then added.
  void addSlice(SliceOp op, Value share) {
    slices[op.getInput()][op.getAxis()].push_back({static_cast<int64_t>(op.getStart()), share});
  }

  /// Null if nothing flows to `value`.
  Value total(Value value) {
    for (const auto &[axis, parts] : std::exchange(slices[value], {}))
      add(value, join(cast<RankedTensorType>(value.getType()), axis, parts));
    return whole.lookup(value);
  }

private:
  struct Part {
    int64_t start;
    Value share;
  };

  Value plus(Value total, Value share) { return total ? buildAddition(b, total, share) : share; }

  Value join(RankedTensorType type, uint64_t axis, ArrayRef<Part> parts) {
    auto endOf = [&](Part part) { return part.start + shapeOf(part.share)[axis].size; };
    std::set<int64_t> cuts = {0, type.getDimSize(axis)};
    for (Part part : parts)
      cuts.insert({part.start, endOf(part)});

    SmallVector<Value> runs;
    for (auto [begin, end] : llvm::zip(cuts, llvm::drop_begin(cuts))) {
      Value run;
      for (Part part : parts)
        if (part.start <= begin && end <= endOf(part))
          run = plus(run, buildSlice(b, part.share, axis, begin - part.start, end - begin));
      if (!run) {
        run = buildZeros(b, withExtent(type, axis, Extent::fixed(end - begin)));
        run.getDefiningOp()->setAttr(kAbsentAttr, b.getUnitAttr());
      }
      runs.push_back(run);
    }
    return runs.empty() ? buildZeros(b, type) : buildConcat(b, runs, axis);
  }

  Builder &b;
  DenseMap<Value, Value> whole;
  DenseMap<Value, std::map<uint64_t, SmallVector<Part>>> slices;
};

} // namespace

void requestResiduals(func::FuncOp function) {
  for (ReduceOp op : opsOf<ReduceOp>(function)) {
    if (op.getWinners() || !picksOne(op.getReducer()) || !isFloat(op.getResult()))
      continue;
    OpBuilder b(op);
    Type type = op.getResult().getType();
    Type winners = withElement(type, op.getGraph().getType().getIndexType());
    auto both =
        ReduceOp::create(b, op.getLoc(), {type, winners}, op->getOperands(), op->getAttrs());
    op.getResult().replaceAllUsesWith(both.getResult());
    op.erase();
  }
  llvm::for_each(opsOf<ScanOp>(function), stackResiduals);
}

std::optional<SmallVector<Value>> findCotangents(Builder &b, ValueRange outputs, ValueRange seeds,
                                                 ValueRange variables) {
  SetVector<Value> active = findVarying(variables);
  auto isActive = [&](Value value) { return active.contains(value); };
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::make_range(b.getInsertionBlock()->begin(), b.getInsertionPoint()))
    if (llvm::any_of(op.getResults(), isActive) && llvm::any_of(op.getOperands(), isActive))
      ops.push_back(&op);

  Cotangents cotangents(b);
  for (auto [output, seed] : llvm::zip_equal(outputs, seeds))
    cotangents.add(output, seed);
  Influence influence(b, outputs, active);
  Location start = b.getLoc();
  for (Operation *op : llvm::reverse(ops)) {
    b.setLoc(op->getLoc());
    if (isa<ScanOp, CheckpointOp>(op) || isCudnnCall(op)) {
      auto totals = llvm::map_to_vector(op->getResults(),
                                        [&](Value result) { return cotangents.total(result); });
      if (llvm::any_of(totals, [](Value total) { return total != nullptr; }))
        influence.reach(op);
      auto add = [&](Value input, Value share) { cotangents.add(input, share); };
      auto scan = dyn_cast<ScanOp>(op);
      auto end = dyn_cast<CheckpointOp>(op);
      if (failed(scan  ? scanPullback(b, scan, totals, isActive, add)
                 : end ? checkpointPullback(b, end, totals, variables, isActive, add)
                       : cudnnPullback(b, op, totals, add)))
        return std::nullopt;
      continue;
    }
    Value cotangent = cotangents.total(op->getResult(0));
    if (!cotangent)
      continue;
    influence.reach(op);
    if (auto slice = dyn_cast<SliceOp>(op)) {
      cotangents.addSlice(slice, cotangent);
      continue;
    }
    std::optional<FunctionsOfScalar> radial = FunctionsOfScalar::of(op, active, variables);
    if (radial) {
      cotangents.add(radial->scalar(), radial->pullback(b, cotangent));
      for (Operation *skipped : radial->ops())
        influence.reach(skipped);
    }
    for (OpOperand &use : op->getOpOperands().drop_front(radial ? 1 : 0))
      if (active.contains(use.get()))
        cotangents.add(use.get(), Influence::isAskedFor(use)
                                      ? influence.cotangentOf(use)
                                      : tensorPullback(b, op, use.getOperandNumber(), cotangent));
  }

  b.setLoc(start);
  return llvm::map_to_vector(variables, [&](Value variable) { return cotangents.total(variable); });
}

std::optional<SmallVector<Value>> backpropagate(Builder &b, ValueRange outputs, ValueRange seeds,
                                                ValueRange variables) {
  std::optional<SmallVector<Value>> gradients = findCotangents(b, outputs, seeds, variables);
  if (gradients)
    for (auto [variable, gradient] : llvm::zip_equal(variables, *gradients))
      if (!gradient)
        gradient = buildZeros(b, variable.getType());
  return gradients;
}

} // namespace mlir::gnn
