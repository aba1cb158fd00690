// Cuts matmuls that are too large for one block kernel.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_LARGEPRODUCTS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_LARGEPRODUCTS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Cuts the weights of grouped matmuls, and of matmuls in strict float32, into parts that each fit
/// a block kernel. Outside a block these matmuls would not run on tensor cores at all.
void cutLargeProducts(Block &body, int64_t sharedBytes);

} // namespace mlir::gnn

#endif
