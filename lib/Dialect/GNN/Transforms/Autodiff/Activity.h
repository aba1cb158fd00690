// Which values a gradient can pass through.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_ACTIVITY_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_ACTIVITY_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// The operands that `result` is computed from. A checkpoint passes each on by itself.
OperandRange operandsBehind(OpResult result);

/// The floats that vary with `variables`, in their block and in the scans there.
SetVector<Value> findVarying(ValueRange variables);

/// The same for the arguments of `function` that are `gnn.differentiable`.
SetVector<Value> findVarying(func::FuncOp function);

/// The floats inside `scan` that vary with an active operand, in some round.
SetVector<Value> findVarying(ScanOp scan, function_ref<bool(Value)> isActive);

/// The values that a cotangent of `outputs` reaches, by way of values that are `isActive`. It goes
/// through inner scans. If the outputs are inside `scan`, it goes round that one but never leaves
/// it.
SetVector<Value> findReached(ValueRange outputs, function_ref<bool(Value)> isActive,
                             ScanOp scan = {});

SmallVector<BlockArgument> differentiableArguments(func::FuncOp function);

} // namespace mlir::gnn

#endif
