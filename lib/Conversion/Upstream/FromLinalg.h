#ifndef GNNC_LIB_CONVERSION_UPSTREAM_FROMLINALG_H
#define GNNC_LIB_CONVERSION_UPSTREAM_FROMLINALG_H

#include "../../Dialect/GNN/Transforms/Builders.h"
#include "Forms.h"

namespace mlir::gnn {

/// What the scalar or elementwise `op` computes from `operands`, in compute types.
Value buildScalarForm(Builder &b, Operation *op, ValueRange operands);
Value buildScalarConstant(Builder &b, TypedAttr number);

/// The results of `op`, which has a `LinalgForm`, from gnn ops. `tie` is told of axes that have
/// one size.
SmallVector<Value> buildFromLinalg(Builder &b, linalg::LinalgOp op, TieFn tie);

} // namespace mlir::gnn

#endif
