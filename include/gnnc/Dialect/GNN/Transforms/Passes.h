#ifndef GNNC_DIALECT_GNN_TRANSFORMS_PASSES_H
#define GNNC_DIALECT_GNN_TRANSFORMS_PASSES_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::gnn {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "gnnc/Dialect/GNN/Transforms/Passes.h.inc"

/// Checks that `function` is one block of gnn ops over supported tensors and graphs.
LogicalResult verifyProgram(func::FuncOp function, bool mayExchange = false);

/// The same, and that every dynamic axis has a name that an argument binds.
LogicalResult verifyNamedProgram(func::FuncOp function);

/// Names the dynamic axes of `function` after its arguments'. Axes have one size if an op needs
/// that, or if they are among `ties`. Those that no argument reaches stay without a name.
LogicalResult nameSizes(func::FuncOp function, ArrayRef<std::pair<Axis, Axis>> ties = {});

/// Whether a gradient is still to be taken through the ops of `function`.
bool awaitsDifferentiation(func::FuncOp function);

/// The highest order that those gradients can have.
int64_t pendingDerivatives(func::FuncOp function);

/// Whether one of them may flow through `value`.
bool takesGradient(Value value);

/// What errors and signatures call an argument.
std::string argumentName(func::FuncOp function, unsigned index);

} // namespace mlir::gnn

#endif
