// The unfused ops as linalg, scf and tensor ops.

#ifndef GNNC_LIB_CONVERSION_UPSTREAM_STRUCTURED_H
#define GNNC_LIB_CONVERSION_UPSTREAM_STRUCTURED_H

#include "../../Dialect/GNN/Transforms/Builders.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// What stands for a graph: its offsets, unless it is a lookup; its sources' indices; its edge ids,
/// if it is mapped; and then its number of sources. Any other type stands for itself, with neither
/// names nor signs.
SmallVector<Type> upstreamTypesOf(Type type);

/// Replaces the body and the signature of `program`, whose sizes are named.
LogicalResult lowerToStructuredOps(func::FuncOp program);

} // namespace mlir::gnn

#endif
