#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BACKPROPAGATION_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BACKPROPAGATION_H

#include "Builders.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// What operand number `operand` of the scalar op `op` receives of its result's `cotangent`, or
/// null if the result does not vary smoothly with that operand.
Value scalarPullback(Builder &b, Operation *op, unsigned operand, Value cotangent);

/// The same for an unfused op other than a slice. A `max` or `min` must have its winners.
Value tensorPullback(Builder &b, Operation *op, unsigned operand, Value cotangent);

/// Gives every `max` and `min` its winners. Those that no gradient reads are dropped later.
void requestWinners(func::FuncOp function);

/// Builds, at `b`'s insertion point, the gradient with respect to each of `variables` of `outputs`
/// weighted by `seeds`. It flows through the ops before that point.
SmallVector<Value> backpropagate(Builder &b, ValueRange outputs, ValueRange seeds,
                                 ValueRange variables);

} // namespace mlir::gnn

#endif
