// Shorthands for the small groups of unfused ops that several passes build.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BUILDERS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BUILDERS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/IR/Builders.h"

namespace mlir::gnn {

using Builder = ImplicitLocOpBuilder;
using ScalarFn = function_ref<Value(ValueRange)>;

/// A `gnn.map` whose body `scalar` builds through `b`. Inputs that the body ignores are left out.
Value buildMap(Builder &b, Type type, ValueRange inputs, ScalarFn scalar);

Value buildFloat(Builder &b, Type type, double value);
Value buildZeros(Builder &b, Type type);

/// A copy of `input` in another type of the same compute type.
Value buildCopy(Builder &b, Value input, Type type);

/// `input` in `type`, copied only if it has another.
Value buildConversion(Builder &b, Value input, Type type);

/// Views `vector` so that it broadcasts along `axis` of a tensor of rank `rank`.
Value buildAlongAxis(Builder &b, Value vector, int64_t axis, int64_t rank);

/// `total`, a tensor shaped as the result of `mean`, divided by the number of edges of each node.
Value buildDivisionByDegree(Builder &b, ReduceOp mean, Value total);

/// Sums `input` over `axes`, giving elements of type `element`.
Value buildSum(Builder &b, Value input, ArrayRef<int64_t> axes, Type element);

RankedTensorType withElement(Type tensor, Type element);
RankedTensorType withExtent(Type tensor, uint64_t axis, Extent extent);

/// Erases the ops of `block` that nothing uses, last first.
void eraseDeadOps(Block &block);

} // namespace mlir::gnn

#endif
