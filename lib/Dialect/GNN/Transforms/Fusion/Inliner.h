#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_FUSION_INLINER_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_FUSION_INLINER_H

#include "KernelDraft.h"

namespace mlir::gnn {

/// Computes elements of tensors inside one kernel, from as far back as it can.
class Inliner {
public:
  /// `mayWalkGraph` lets a gather or a product turn a walk of rows into a walk of its graph.
  Inliner(KernelDraft &kernel, const DenseSet<Value> &stored, bool mayWalkGraph)
      : kernel(kernel), stored(stored), mayWalkGraph(mayWalkGraph) {}

  /// The element of `tensor` at `at`, computed or read.
  Value element(Value tensor, AccessAttr at);

  /// The element of `op`'s result at `at`, or null if it has to be read from memory.
  Value compute(Operation *op, AccessAttr at);

private:
  Value inlineOp(MapOp op, AccessAttr at);
  Value inlineOp(GatherOp op, AccessAttr at);
  Value inlineOp(BroadcastOp op, AccessAttr at);
  Value inlineOp(SliceOp op, AccessAttr at);
  Value inlineOp(ReshapeOp op, AccessAttr at);
  Value inlineOp(CollapseOp op, AccessAttr at);
  Value inlineOp(LinearOp op, AccessAttr at);
  /// Whether the kernel walks `graph`, which it begins to here if it may.
  bool walks(Value graph);

  KernelDraft &kernel;
  const DenseSet<Value> &stored;
  bool mayWalkGraph;
  unsigned depth = 0;
  DenseMap<std::pair<Value, AccessAttr>, Value> elements;
};

} // namespace mlir::gnn

#endif
