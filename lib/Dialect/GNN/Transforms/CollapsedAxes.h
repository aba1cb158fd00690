// The three ways in which a kernel can combine the elements along an axis.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_COLLAPSEDAXES_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_COLLAPSEDAXES_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// The axes of a `gnn.collapse`, without those of size 1, by how a kernel combines them.
struct CollapsedAxes {
  /// So few elements that each is computed by its own ops, as for the mean of four heads.
  SmallVector<int64_t> unrolled;
  /// Trailing static axes, which threads combine in registers.
  SmallVector<int64_t> across;
  /// The others. A kernel walks one of them.
  SmallVector<int64_t> walked;

  explicit CollapsedAxes(CollapseOp op) {
    constexpr int64_t kMaxUnrolled = 8, kMaxTrailingUnrolled = 3;
    Shape shape = shapeOf(op.getInput());
    int64_t elements = 1;
    bool trailing = true;
    for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(std::ssize(shape)))) {
      int64_t size = shape[axis].size;
      if (size == 1)
        continue;
      bool gone = llvm::is_contained(op.getAxes(), axis);
      trailing = trailing && gone && size > 0 && elements * size <= kMaxCombinedElements;
      elements *= trailing ? size : 1;
      if (SmallVector<int64_t> &kind = trailing ? across : walked; gone)
        kind.insert(kind.begin(), axis);
    }
    if (walked.empty() && elements <= kMaxTrailingUnrolled)
      std::swap(unrolled, across);
    else if (across.empty() && walked.size() == 1 && shape[walked[0]].size > 0 &&
             shape[walked[0]].size <= kMaxUnrolled)
      std::swap(unrolled, walked);
  }

  bool fitOneKernel() const { return walked.empty() || (walked.size() == 1 && across.empty()); }
};

} // namespace mlir::gnn

#endif
