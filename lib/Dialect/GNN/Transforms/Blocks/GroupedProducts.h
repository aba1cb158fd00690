// Grouped matmuls, which multiply each row by the matrix of its type or of its head.
//
// A program expresses them as a broadcast multiplication (`gnn.map`) and a sum, which have
// derivatives and run on every target. Only the passes that choose their kernels see them as
// matmuls.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_GROUPEDPRODUCTS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_GROUPEDPRODUCTS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Replaces such sums with grouped `gnn.linear` and `gnn.outer_sum` ops, which are valid only once
/// they are inside a `gnn.block`. Without `byType`, it takes only those with a matrix for each
/// head.
void findGroupedProducts(Block &body, bool byType = true);

/// Turns the grouped matmuls that got into no block back into maps and sums.
void expandGroupedProducts(Block &body);

} // namespace mlir::gnn

#endif
