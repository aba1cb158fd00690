#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_WAITINGSUMS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_AUTODIFF_WAITINGSUMS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// Spares `backward` a pass over the rows where one sum waits for another, as in a batch norm. If
/// `k` comes from the first sum, `sum(a + b * k)` becomes `sum(a) + sum(b) * k`, and those two can
/// share the first's kernel. With `sumsEarly`, `forward` takes the sums that need no cotangent.
///
/// Only sums of cotangents are split: in a user's sum, a factor may be there to prevent an
/// overflow. The two functions are as `Halves` describes them.
void splitWaitingSums(func::FuncOp forward, func::FuncOp backward, bool sumsEarly);

} // namespace mlir::gnn

#endif
