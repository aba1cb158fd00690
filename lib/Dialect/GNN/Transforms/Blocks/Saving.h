// Chooses between saving and recomputing for differentiation, with block kernels in mind.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_SAVING_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_SAVING_H

#include "../Unroll/Unrolling.h"

#include "gnnc/Dialect/GNN/IR/Block.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// Which values of a forward function are saved for its backward, rather than recomputed.
///
/// A block kernel can compute a matmul's operand as it loads. So between two such matmuls only one
/// value is saved, such as an activation's input but not its output. The last matmul of a chain is
/// recomputed, since its operand and its weight are in the backward kernel anyway.
class Saving {
public:
  /// `isRead` tells whether a derivative reads a value. `sharedBytes` is 0 without block kernels.
  Saving(func::FuncOp forward, int64_t sharedBytes, function_ref<bool(Value)> isRead);

  bool saves(Value value) const;

private:
  /// Whether `op` is a matmul that fits a block kernel together with the gradient of its weight.
  bool isTrained(Operation *op) const;
  bool isNeededInMemory(Value value) const;
  void planAfter(LinearOp product, const BlockRows &rows, function_ref<bool(Value)> isRead);

  int64_t sharedBytes;
  Unrolling unrolling;
  /// The exceptions to `isWorthSaving`.
  DenseMap<Value, bool> decisions;
};

} // namespace mlir::gnn

#endif
