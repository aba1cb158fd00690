#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_BACKPROPAGATION_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_BACKPROPAGATION_H

#include "../Builders.h"
#include "Activity.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// What operand number `operand` of the scalar op `op` receives of its result's `cotangent`, or
/// null if the result does not vary smoothly with that operand.
Value scalarPullback(Builder &b, Operation *op, unsigned operand, Value cotangent);

/// `factor` times the derivative of each element of `op` by its element of input number `operand`.
Value scaleBySlope(Builder &b, MapOp op, unsigned operand, Value factor, Type type);

/// The transpose of broadcasting a tensor of type `type` along `axes`.
Value unbroadcast(Builder &b, Value cotangent, Type type, ArrayRef<int64_t> axes);

/// As `scalarPullback`, for an unfused op other than a slice. A `max` or `min` must have its
/// winners.
Value tensorPullback(Builder &b, Operation *op, unsigned operand, Value cotangent);

/// Calls `add` with each input of `op`, a call of cuDNN, and its share of the results'
/// `cotangents`, of which some are null. Fails, with a diagnostic, for the calls that have no
/// derivative.
LogicalResult cudnnPullback(Builder &b, Operation *op, ValueRange cotangents,
                            function_ref<void(Value input, Value share)> add);

/// The same for a scan, of whose operands only the active ones get a share.
LogicalResult scanPullback(Builder &b, ScanOp scan, ValueRange cotangents,
                           function_ref<bool(Value)> isActive,
                           function_ref<void(Value input, Value share)> add);

/// The same for the block that ends at `end`, which it computes again. `variables` are the sweep's.
LogicalResult checkpointPullback(Builder &b, CheckpointOp end, ValueRange cotangents,
                                 ValueRange variables, function_ref<bool(Value)> isActive,
                                 function_ref<void(Value input, Value share)> add);

/// Gives every `max` and `min` its winners, and has every scan stack its carries and its costly
/// values. Those that no gradient reads are dropped later.
void requestResiduals(func::FuncOp function);
void stackResiduals(ScanOp scan);

/// Builds, at `b`'s insertion point, the gradient with respect to each of `variables` of `outputs`
/// weighted by `seeds`. It flows through the ops before that point. Nothing, after a diagnostic,
/// if one of them has no derivative.
std::optional<SmallVector<Value>> backpropagate(Builder &b, ValueRange outputs, ValueRange seeds,
                                                ValueRange variables);

/// The same, with null for a variable that no cotangent reaches.
std::optional<SmallVector<Value>> findCotangents(Builder &b, ValueRange outputs, ValueRange seeds,
                                                 ValueRange variables);

} // namespace mlir::gnn

#endif
