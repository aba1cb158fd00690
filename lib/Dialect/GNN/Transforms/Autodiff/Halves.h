#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_HALVES_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_HALVES_H

#include "../Builders.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::gnn {

/// A forward function and its backward, for moving work from the second into the first.
///
/// Backward's arguments are forward's, then forward's results, and then the cotangents. The types
/// of both functions are left to be updated.
class Halves {
public:
  Halves(func::FuncOp forward, func::FuncOp backward);

  /// Forward's copy of `value`, which is backward's and depends on no cotangent.
  Value inForward(Value value);
  /// Makes forward return `value`, and gives the argument by which backward reads it.
  Value save(Value value);

  func::FuncOp forward, backward;
  /// Builds at the end of forward.
  Builder early;
  /// Backward's values that depend on a cotangent.
  DenseSet<Value> linear;

private:
  IRMapping originals;
};

} // namespace mlir::gnn

#endif
