#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_KERNELDRAFT_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_KERNELDRAFT_H

#include "Builders.h"

namespace mlir::gnn {

/// Past these a kernel would spill registers, so fusion stores a value instead.
constexpr size_t kMaxKernelOps = 192;
constexpr size_t kMaxKernelReads = 32;

/// A `gnn.aggregate` under construction.
class KernelDraft {
public:
  KernelDraft(Location loc, Shape space);

  /// Builds at the end of the body.
  Builder &body() { return builder; }
  ArrayRef<Extent> space() const { return extents; }
  Value graph() const { return walked; }
  bool isFull() const { return reads.size() >= kMaxKernelReads || opCount() >= kMaxKernelOps; }

  /// Makes this a walk of `graph`. What was or will be accessed by `row` is accessed by `edge`.
  void walk(Value graph, End by);

  /// The element of `tensor` at `at`. Asking twice reads once.
  Value read(Value tensor, AccessAttr at);
  void write(Value element, Type tensor, AccessAttr at);

  /// Creates the op at `b`'s insertion point, with one result for each `write`.
  AggregateOp finish(OpBuilder &b);

private:
  size_t opCount() const { return block->getOperations().size(); }
  AccessAttr normalized(AccessAttr at) const;

  Shape extents;
  Value walked;
  End end = End::Dst;
  std::unique_ptr<Block> block;
  Builder builder;
  SmallVector<std::pair<Value, AccessAttr>> reads;
  SmallVector<std::pair<Type, AccessAttr>> writes;
  SmallVector<Value> yielded;
};

} // namespace mlir::gnn

#endif
