// The two kinds of sum that a kernel can do.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_SUMS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_SUMS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// The axes of a `gnn.sum`, without those of size 1, by how a kernel sums them.
struct SummedAxes {
  /// Trailing static axes, which threads sum in registers.
  SmallVector<int64_t> across;
  /// The others. A kernel walks one of them.
  SmallVector<int64_t> walked;

  explicit SummedAxes(SumOp op) {
    Shape shape = shapeOf(op.getInput());
    int64_t elements = 1;
    bool trailing = true;
    for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(std::ssize(shape)))) {
      int64_t size = shape[axis].size;
      if (size == 1)
        continue;
      bool summed = llvm::is_contained(op.getAxes(), axis);
      trailing = trailing && summed && size > 0 && elements * size <= kMaxSummedElements;
      elements *= trailing ? size : 1;
      if (SmallVector<int64_t> &kind = trailing ? across : walked; summed)
        kind.insert(kind.begin(), axis);
    }
  }

  bool fitOneKernel() const { return walked.empty() || (walked.size() == 1 && across.empty()); }
};

} // namespace mlir::gnn

#endif
