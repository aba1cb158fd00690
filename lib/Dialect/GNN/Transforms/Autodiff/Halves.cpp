#include "Halves.h"

namespace mlir::gnn {

Halves::Halves(func::FuncOp forward, func::FuncOp backward)
    : forward(forward), backward(backward),
      early(forward.getLoc(), forward.front().getTerminator()) {
  SmallVector<Value> known(forward.getArguments());
  llvm::append_range(known, forward.front().getTerminator()->getOperands());
  originals.map(backward.getArguments(), known);
  linear.insert_range(backward.getArguments().drop_front(known.size()));
  for (Operation &op : backward.front())
    if (llvm::any_of(op.getOperands(), [&](Value operand) { return linear.contains(operand); }))
      linear.insert_range(op.getResults());
}

Value Halves::inForward(Value value) {
  SetVector<Operation *> missing;
  auto need = [&](Value each) {
    if (!originals.contains(each))
      missing.insert(each.getDefiningOp());
  };
  need(value);
  for (size_t next = 0; next < missing.size(); ++next)
    llvm::for_each(missing[next]->getOperands(), need);
  SmallVector<Operation *> ops = missing.takeVector();
  llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : ops)
    early.clone(*op, originals);
  return originals.lookup(value);
}

Value Halves::save(Value value) {
  Operation *end = forward.front().getTerminator();
  Value saved = backward.front().insertArgument(forward.getNumArguments() + end->getNumOperands(),
                                                value.getType(), forward.getLoc());
  end->insertOperands(end->getNumOperands(), value);
  originals.map(saved, value);
  return saved;
}

} // namespace mlir::gnn
