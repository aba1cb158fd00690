#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_EARLYSUMS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_EARLYSUMS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// Spares `backward` a walk whose sums are all linear in cotangents of the node that they go to.
/// `sum(dst(c) * m)` is `c * sum(m)`, and `forward`, which walks those edges anyway, can return
/// `sum(m)`.
///
/// The two functions are as `Halves` describes them.
void sumInForward(func::FuncOp forward, func::FuncOp backward);

} // namespace mlir::gnn

#endif
