#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"

namespace mlir::gnn {

AxisSet axesOf(AffineMap map) {
  AxisSet axes = 0;
  for (unsigned axis = 1; axis < map.getNumDims(); ++axis)
    if (map.isFunctionOfDim(axis))
      axes |= 1U << axis;
  return axes;
}

AxisSet axesOf(ArrayRef<int64_t> axes) {
  AxisSet set = 0;
  for (int64_t axis : axes)
    set |= 1U << axis;
  return set;
}

SmallVector<int64_t> axesIn(AxisSet axes) {
  return llvm::filter_to_vector(llvm::seq<int64_t>(kMaxSpaceRank),
                                [&](int64_t axis) { return axes >> axis & 1; });
}

int64_t pointsIn(AxisSet axes, ArrayRef<Extent> space) {
  return staticElements(llvm::map_to_vector(axesIn(axes), [&](int64_t at) { return space[at]; }));
}

bool isProductMatrix(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    return isa<ProductOp>(use.getOwner()) && use.getOperandNumber() == 1;
  });
}

BodyAnalysis::BodyAnalysis(AggregateOp op) {
  for (BlockArgument argument : op.getBody()->getArguments()) {
    AccessAttr read = op.getRead(argument.getArgNumber());
    bool fixed = read.getPlace() == Place::All || read.getPlace() == op.getFixedPlace();
    facts[argument] = {fixed ? Phase::Before : Phase::During, axesOf(read.getMap())};
    if (!isProductMatrix(argument))
      together.insert(axes(argument));
  }
  for (Operation &inner : op.getBody()->without_terminator()) {
    Facts inferred = infer(inner);
    together.insert(inferred.axes);
    for (Value result : inner.getResults())
      facts[result] = inferred;
  }
  for (AccessAttr write : op.getWrites().getAsRange<AccessAttr>())
    together.insert(axesOf(write.getMap()));
  markNeededByWalk(op);
  sortAxes(op);
}

BodyAnalysis::Facts BodyAnalysis::infer(Operation &op) {
  auto accumulate = dyn_cast<AccumulateOp>(op);
  bool during = isa<ProductOp>(op), after = false;
  AxisSet varying = 0;
  for (OpOperand &operand : op.getOpOperands()) {
    bool isPeak = accumulate && operand.getOperandNumber() == 1;
    during |= phase(operand.get()) == Phase::During;
    after |= phase(operand.get()) == Phase::After && !isPeak;
    varying |= axes(operand.get());
  }
  if (after && (during || accumulate) && !conflict)
    conflict = &op;
  if (isa<AcrossOp, ProductOp>(op)) {
    auto product = dyn_cast<ProductOp>(op);
    AxisSet gone = product ? 1U << product.getAxis() : axesOf(cast<AcrossOp>(op).getAxes());
    products |= product != nullptr;
    combined.insert(gone);
    together.insert(axes(op.getOperand(0)) | gone);
    varying &= ~gone;
  }
  if (after || accumulate)
    return {Phase::After, varying};
  return {during ? Phase::During : Phase::Before, varying};
}

void BodyAnalysis::markNeededByWalk(AggregateOp op) {
  for (auto [index, value] : llvm::enumerate(op.getYielded())) {
    if (Place place = op.getWrite(index).getPlace();
        place == op.getFixedPlace() || place == Place::All)
      continue;
    neededByWalk.insert(value);
    if (phase(value) == Phase::After && !conflict)
      conflict = op.getBody()->getTerminator();
  }
  for (Operation &inner : llvm::reverse(op.getBody()->without_terminator())) {
    if (auto accumulate = dyn_cast<AccumulateOp>(inner))
      neededByWalk.insert(accumulate.getValue());
    else if (feedsWalk(inner.getResult(0)))
      neededByWalk.insert(inner.operand_begin(), inner.operand_end());
  }
}

void BodyAnalysis::sortAxes(AggregateOp op) {
  AxisSet statics = 0, inSets = 0;
  for (auto [axis, extent] : llvm::drop_begin(llvm::enumerate(op.getSpaceShape())))
    statics |= extent.isDynamic() ? 0 : 1U << axis;
  for (AxisSet set : combined) {
    tangled |= (inSets & set) != 0;
    inSets |= set;
  }
  for (AxisSet held : together) {
    tangled |= llvm::count_if(combined, [&](AxisSet set) { return (set & held) != 0; }) > 1;
    outer |= held & inSets ? held & statics & ~inSets : 0;
  }
  open = statics & ~inSets & ~outer;
  for (ProductOp product : op.getOps<ProductOp>()) {
    AxisSet columns = axes(product) & statics;
    tangled |= outer != 0 || !llvm::has_single_bit(columns) ||
               (columns != open && !combined.contains(columns));
  }
}

} // namespace mlir::gnn
