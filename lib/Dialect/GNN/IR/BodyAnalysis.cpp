#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"

namespace mlir::gnn {

AxisSet axesOf(AffineMap map) {
  AxisSet axes = 0;
  for (unsigned axis = 1; axis < map.getNumDims(); ++axis)
    if (map.isFunctionOfDim(axis))
      axes |= 1U << axis;
  return axes;
}

BodyAnalysis::BodyAnalysis(AggregateOp op) {
  for (BlockArgument argument : op.getBody()->getArguments()) {
    AccessAttr read = op.getRead(argument.getArgNumber());
    bool fixed = read.getPlace() == Place::All || read.getPlace() == op.getFixedPlace();
    facts[argument] = {fixed ? Phase::Before : Phase::During, axesOf(read.getMap())};
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    Facts inferred = infer(inner, op.getSpace().size());
    for (Value result : inner.getResults())
      facts[result] = inferred;
  }
  markNeededByWalk(op);
}

BodyAnalysis::Facts BodyAnalysis::infer(Operation &op, unsigned rank) {
  bool during = isa<EdgeIdOp>(op), after = false;
  AxisSet varying = 0;
  for (Value operand : op.getOperands()) {
    during |= phase(operand) == Phase::During;
    after |= phase(operand) == Phase::After;
    varying |= axes(operand);
  }
  if (after && (during || isa<AccumulateOp>(op)) && !conflict)
    conflict = &op;
  if (auto across = dyn_cast<SumAcrossOp>(op)) {
    summed = across.getCount();
    varying &= (1U << (rank - summed)) - 1;
  }
  if (after || isa<AccumulateOp>(op))
    return {Phase::After, varying};
  return {during ? Phase::During : Phase::Before, varying};
}

void BodyAnalysis::markNeededByWalk(AggregateOp op) {
  for (auto [index, value] : llvm::enumerate(op.getYielded())) {
    if (op.getWrite(index).getPlace() == op.getFixedPlace())
      continue;
    neededByWalk.insert(value);
    if (phase(value) == Phase::After && !conflict)
      conflict = op.getBody()->getTerminator();
  }
  for (Operation &inner : llvm::reverse(op.getBody()->without_terminator()))
    if (isa<AccumulateOp>(inner) || (inner.getNumResults() == 1 && feedsWalk(inner.getResult(0))))
      neededByWalk.insert(inner.operand_begin(), inner.operand_end());
}

} // namespace mlir::gnn
