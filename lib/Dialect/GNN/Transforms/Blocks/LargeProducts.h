#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_LARGEPRODUCTS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_LARGEPRODUCTS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Cuts the matrices of grouped products, and of those in strict float32, into parts that fit a
/// block kernel. Without a block these products would not run on tensor cores at all.
void cutLargeProducts(Block &body, int64_t sharedBytes);

} // namespace mlir::gnn

#endif
