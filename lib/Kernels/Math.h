// Elementary functions of scalars and vectors, in float32 and float64, with no library behind them.
//
// Each is a fixed sequence of ops, so it gives the same bits in every kernel for one target.

#ifndef GNNC_LIB_KERNELS_MATH_H
#define GNNC_LIB_KERNELS_MATH_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

Value emitExp(KernelBuilder &k, Value x);

/// The function of the scalar op `op` at `operands`, or null if the op is a single instruction.
Value emitElementary(KernelBuilder &k, Operation *op, ArrayRef<Value> operands);

} // namespace mlir::gnn

#endif
