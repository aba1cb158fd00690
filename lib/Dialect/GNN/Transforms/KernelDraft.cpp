#include "KernelDraft.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::gnn {

KernelDraft::KernelDraft(Location loc, Shape space)
    : extents(std::move(space)), block(std::make_unique<Block>()), builder(loc, loc.getContext()) {
  builder.setInsertionPointToEnd(block.get());
}

void KernelDraft::walk(Value graph, End by) {
  walked = graph;
  end = by;
  for (auto &[tensor, at] : reads)
    at = normalized(at);
}

AccessAttr KernelDraft::normalized(AccessAttr at) const {
  bool byEdge = walked && at.getPlace() == Place::Row;
  return byEdge ? AccessAttr::get(at.getContext(), Place::Edge, at.getMap()) : at;
}

Value KernelDraft::read(Value tensor, AccessAttr at) {
  if (!at.getMap().isFunctionOfDim(0))
    at = AccessAttr::get(at.getContext(), Place::All, at.getMap());
  std::pair access(tensor, normalized(at));
  if (auto *found = llvm::find(reads, access); found != reads.end())
    return block->getArgument(found - reads.begin());
  reads.push_back(access);
  return block->addArgument(computeTypeOf(tensor.getType()), tensor.getLoc());
}

void KernelDraft::write(Value element, Type tensor, AccessAttr at) {
  writes.emplace_back(tensor, at);
  yielded.push_back(element);
}

AggregateOp KernelDraft::finish(OpBuilder &b) {
  YieldOp::create(builder, yielded);
  eraseDeadOps(*block);

  SmallVector<Value> inputs;
  SmallVector<Attribute> readAccesses, writeAccesses, space;
  for (auto [argument, access] : llvm::zip_equal(block->getArguments(), reads)) {
    if (argument.use_empty())
      continue;
    inputs.push_back(access.first);
    readAccesses.push_back(access.second);
  }
  block->eraseArguments([](BlockArgument argument) { return argument.use_empty(); });
  for (auto [type, at] : writes)
    writeAccesses.push_back(normalized(at));
  for (Extent extent : extents)
    space.push_back(extent.name ? Attribute(extent.name) : b.getI64IntegerAttr(extent.size));

  auto op = AggregateOp::create(
      b, builder.getLoc(), llvm::to_vector(llvm::make_first_range(writes)), walked, inputs,
      walked ? EndAttr::get(b.getContext(), end) : EndAttr(), b.getArrayAttr(space),
      b.getArrayAttr(readAccesses), b.getArrayAttr(writeAccesses), ScheduleAttr());
  op.getRegion().push_back(block.release());

  IRRewriter rewriter(b.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
  return op;
}

} // namespace mlir::gnn
