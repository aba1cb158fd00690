// Elementary functions of scalars and vectors, in float32 and float64, with no library behind them.
//
// Each is a fixed sequence of ops, so it gives the same bits in every kernel for one target.

#ifndef GNNC_LIB_KERNELS_BUILDER_MATH_H
#define GNNC_LIB_KERNELS_BUILDER_MATH_H

#include "gnnc/Kernels/KernelBuilder.h"

namespace mlir::gnn {

Value emitExp(KernelBuilder &k, Value x);

/// What the scalar op `op` gives for `operands`, which are vectors if `width` is above 1.
Value emitScalarOp(KernelBuilder &k, Operation *op, ArrayRef<Value> operands, int64_t width);

} // namespace mlir::gnn

#endif
