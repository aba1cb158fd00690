// The part of a program that some of its values need.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_SLICES_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_SLICES_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

struct ProgramSlice {
  /// In their block's order.
  SmallVector<Operation *> ops;
  /// The arguments and the known values that they read, or that were asked for.
  SetVector<Value> inputs;
};

/// The ops that lead to `values`, which are of one block, from its arguments and from what
/// `isKnown`.
ProgramSlice sliceFor(ValueRange values, function_ref<bool(Value)> isKnown = nullptr);

/// A new function, in no module yet, that computes `results` by `ops`. It takes the first `count`
/// arguments of `program`, with their attributes, and then the values that are `passed`.
func::FuncOp outlineSlice(func::FuncOp program, const Twine &name, ArrayRef<Operation *> ops,
                          unsigned count, ValueRange passed, ValueRange results);

/// Removes these attributes from all the arguments of `function`.
void removeArgumentMarks(func::FuncOp function, ArrayRef<StringRef> names);

} // namespace mlir::gnn

#endif
