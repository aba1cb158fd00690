#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_WAITINGSUMS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_WAITINGSUMS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// Spares `backward` a pass over the rows where one sum waits for another, as in a batch norm. If
/// `k` comes from the first sum, `sum(a + b * k)` becomes `sum(a) + sum(b) * k`, and those two can
/// share the first's kernel. If `b` depends on no cotangent and `forward` is given, then that
/// function takes `sum(b)`, and the two are as `Halves` describes them.
///
/// This is not done to a user's sums, whose factor may be there to prevent an overflow.
void splitWaitingSums(func::FuncOp backward, func::FuncOp forward);

} // namespace mlir::gnn

#endif
