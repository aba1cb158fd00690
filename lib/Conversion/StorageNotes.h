#ifndef GNNC_LIB_CONVERSION_STORAGENOTES_H
#define GNNC_LIB_CONVERSION_STORAGENOTES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// For people: a line for each per-edge tensor that a fused program stores, with the reason.
ArrayAttr describeStoredEdges(func::FuncOp function);

} // namespace mlir::gnn

#endif
