#ifndef GNNC_LIB_TARGET_CHECKS_H
#define GNNC_LIB_TARGET_CHECKS_H

#include "gnnc/Dialect/GPUGraph/IR/KernelModule.h"
#include "gnnc/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::gnn {

using gpugraph::isKernel;
using gpugraph::isSharedArray;

/// Whether `op` declares a function that CUDA C++ defines.
bool isFromSource(Operation &op);

/// Checks what the dialect's verifiers cannot: that a module of gpugraph programs and their kernels
/// is whole, and that `target` can run it.
LogicalResult checkPrograms(ModuleOp module, const Target &target);

} // namespace mlir::gnn

#endif
