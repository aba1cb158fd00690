#include "Division.h"

#include "gnnc/Dialect/GNN/IR/Search.h"
#include "gnnc/Dialect/GNN/Transforms/Marks.h"
#include "gnnc/Dialect/GNN/Transforms/Passes.h"

namespace mlir::gnn {

std::optional<GraphUse> GraphUse::of(Operation *op) {
  return TypeSwitch<Operation *, std::optional<GraphUse>>(op)
      .Case<GatherOp, ReduceOp, EdgeSoftmaxOp>(
          [](auto op) { return GraphUse{op.getGraph(), op.getEnd(), op.getAxis()}; })
      .Case([](DegreeOp op) { return GraphUse{op.getGraph(), op.getEnd(), 0}; })
      .Default(std::nullopt);
}

FailureOr<Division> Division::of(func::FuncOp program) {
  Division division;
  for (BlockArgument argument : program.getArguments()) {
    unsigned index = argument.getArgNumber();
    Attribute mark = program.getArgAttr(index, kFarEndAttr);
    auto origin = program.getArgAttrOfType<IntegerAttr>(index, kOriginAttr);
    if (!mark && !origin)
      continue;
    auto error = [&] {
      return program.emitError() << "argument " << argumentName(program, index) << " ";
    };
    uint64_t position = origin ? origin.getValue().getLimitedValue() : index;
    if (!isa<CscGraphType>(argument.getType()) || isSnapshots(argument.getType()) ||
        position > index || !program.getArgAttr(position, kFarEndAttr))
      return error() << "must be one graph, that is a partition or is derived from an earlier one";
    division.origins[argument] = position;
    if (!mark)
      continue;
    auto text = dyn_cast<StringAttr>(mark);
    std::optional<End> end = text ? symbolizeEnd(text) : std::nullopt;
    Shape counts = shapeOf(argument);
    if (!end || !llvm::all_of(counts, [](Extent count) { return count.isDynamic(); }))
      return error() << R"(must have "src" or "dst" as its far end, and no fixed counts)";
    division.farEnds[argument] = *end;
    division.nodeSizes.insert(counts[kSrcAxis].name);
    division.nodeSizes.insert(counts[kDstAxis].name);
    division.edgeSizes.insert(counts[kEdgeAxis].name);
  }
  if (auto names = program->getAttrOfType<ArrayAttr>(kDividedAttr))
    for (Attribute name : names)
      if (auto text = dyn_cast<StringAttr>(name))
        division.edgeSizes.insert(text);
  return division;
}

bool Division::isDivided(Extent extent) const {
  return extent.name && (nodeSizes.contains(extent.name) || edgeSizes.contains(extent.name));
}

SmallVector<bool> Division::dividedAxesOf(Value value) const {
  SmallVector<bool> kinds;
  for (Extent extent : shapeOf(value))
    if (isDivided(extent))
      kinds.push_back(nodeSizes.contains(extent.name));
  return kinds;
}

bool Division::isNumbering(Operation *op) const {
  return isa<IotaOp>(op) && isDivided(shapeOf(op->getResult(0))[0]);
}

bool Division::reachesAcross(Operation *op) const {
  std::optional<GraphUse> use = GraphUse::of(op);
  return use && farEnds.contains(use->graph) && farEnds.lookup(use->graph) == use->end;
}

bool Division::isPartial(Operation *op) const {
  if (!isa<CollapseOp, OuterSumOp, ReduceOp, DegreeOp>(op) ||
      !dividedAxesOf(op->getResult(0)).empty())
    return false;
  std::optional<GraphUse> use = GraphUse::of(op);
  if (!use)
    return dividedAxesOf(op->getOperand(0)).size() == 1;
  // Pooling: the rows of all ranks go to the same groups.
  auto reduce = dyn_cast<ReduceOp>(op);
  return !origins.contains(outermost(use->graph)) && isDivided(shapeOf(use->graph)[kEdgeAxis]) &&
         !(reduce && picksOne(reduce.getReducer()));
}

bool Division::mixesRows(Operation *op) const {
  SmallVector<Extent> walked;
  if (std::optional<GraphUse> use = GraphUse::of(op)) {
    if (origins.contains(outermost(use->graph)))
      return false;
    walked.push_back(shapeOf(use->graph)[isa<GatherOp>(op) ? nodeAxis(use->end) : kEdgeAxis]);
  }
  if (auto scan = dyn_cast<ScanOp>(op))
    walked.push_back(Extent::of(scan.getLength()));
  if (auto search = dyn_cast<SearchOp>(op))
    walked.push_back(search.getRowCount());
  if (llvm::any_of(walked, [&](Extent extent) { return isDivided(extent); }))
    return true;

  SmallVector<bool> written;
  for (Value result : op->getResults()) {
    SmallVector<bool> axes = dividedAxesOf(result);
    if (axes.size() > 1)
      return true;
    written.append(axes);
  }
  if (isa<ResizeOp>(op))
    return dividedAxesOf(op->getOperand(0)) != written;
  return !isa<ScanOp>(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
    SmallVector<bool> read = dividedAxesOf(operand);
    auto isKept = [&](bool kind) { return llvm::is_contained(written, kind); };
    return isa<TensorType>(operand.getType()) && (read.size() > 1 || !llvm::all_of(read, isKept));
  });
}

LogicalResult Division::verify(Operation *op, bool mayExchange) const {
  auto refuse = [&](const char *problem) { return emitError(op->getLoc(), problem); };
  if (isa<GradientOp>(op))
    return refuse("gnnc.grad cannot follow rows to other ranks; use torch's autograd");
  bool isInScan = isa<ScanOp>(op->getParentOp());
  auto isPart = [&](Value operand) { return farEnds.contains(operand); };
  if ((isa<ScanOp>(op) && llvm::any_of(op->getOperands(), isPart)) ||
      (isInScan && (isNumbering(op) || isPartial(op))))
    return refuse("the step of a scan cannot use a partition, nor dropout or sums over its nodes "
                  "or edges; write a Python loop");
  auto reduce = dyn_cast<ReduceOp>(op);
  if (reachesAcross(op) && !isa<GatherOp, DegreeOp>(op) &&
      !(reduce && reduce.getReducer() == Reducer::Sum))
    return refuse("a reversed partition has a node's in-edges on several ranks, so of the "
                  "reductions it has only sum; partition the reversed edges with the same owners");
  if (mixesRows(op) && !(mayExchange && isPartial(op)))
    return refuse("this cuts, indexes or pairs the nodes or edges of a partition, and would see "
                  "only this rank's; do it outside the jit function, where gather_nodes and "
                  "gnnc.distributed.all_sum reach the other ranks");
  return success();
}

/// Such a function runs before any exchange. Each rank checks its own rows, so a check may reduce
/// them, as long as nothing but its verdict follows from that.
LogicalResult Division::verifyRunningFirst(func::FuncOp function) const {
  DenseSet<Value> partial;
  auto isShared = [&](Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    return argument && argument.getOwner() == &function.front() &&
           (farEnds.contains(value) || function.getArgAttr(argument.getArgNumber(), kCountAttr));
  };
  for (Block *block : blocksOf(function)) {
    for (Operation &op : block->without_terminator()) {
      bool followsPartial =
          llvm::any_of(op.getOperands(), [&](Value each) { return partial.contains(each); });
      bool givesRows =
          llvm::any_of(op.getResults(), [&](Value each) { return !dividedAxesOf(each).empty(); });
      bool isCheck = function->hasAttr(kCheckAttr);
      if (isNumbering(&op) || llvm::any_of(op.getOperands(), isShared) ||
          (isCheck ? followsPartial && givesRows : isPartial(&op)))
        return emitError(op.getLoc(), "indices and labels cannot be computed from a partition in "
                                      "the jit function that uses them; compute them in an earlier "
                                      "call");
      if (!isCheck && failed(verify(&op, /*mayExchange=*/false)))
        return failure();
      if (followsPartial || isPartial(&op))
        partial.insert_range(op.getResults());
    }
  }
  return success();
}

LogicalResult Division::verify(func::FuncOp program) const {
  if (program->hasAttr(kRunsFirstAttr))
    return verifyRunningFirst(program);
  SmallVector<Block *> blocks = blocksOf(program);
  for (Block *block : llvm::reverse(blocks))
    for (Operation &op : block->without_terminator())
      if (failed(verify(&op, /*mayExchange=*/true)))
        return failure();
  return success();
}

} // namespace mlir::gnn
