#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_DERIVATIVES_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_DERIVATIVES_H

#include "Builders.h"

namespace mlir::gnn {

/// What operand number `operand` of the scalar op `op` receives of its result's `cotangent`, or
/// null if the result does not vary smoothly with that operand.
Value scalarPullback(Builder &b, Operation *op, unsigned operand, Value cotangent);

/// The same for an unfused op. A `max` or `min` must have its winners.
Value tensorPullback(Builder &b, Operation *op, unsigned operand, Value cotangent);

} // namespace mlir::gnn

#endif
