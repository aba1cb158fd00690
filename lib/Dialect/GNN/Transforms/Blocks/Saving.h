#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_SAVING_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_SAVING_H

#include "../Unroll/Unrolling.h"

#include "gnnc/Dialect/GNN/IR/Block.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// Which values of forward a backward function reads from memory.
///
/// A block kernel can compute a product's factor as it reads. So between two such products one
/// value is saved, such as an activation's input, and not also its output. The last product of a
/// chain is computed again, since its factor and weight are in that kernel anyway.
class Saving {
public:
  /// `isRead` tells whether a derivative reads a value. `sharedBytes` is 0 without block kernels.
  Saving(func::FuncOp forward, int64_t sharedBytes, function_ref<bool(Value)> isRead);

  bool saves(Value value) const;

private:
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
