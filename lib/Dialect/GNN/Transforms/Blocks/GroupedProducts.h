// A program multiplies each row by the matrix of its type, or of its head, with a map and a sum.
// Those have derivatives and run on every target, so only a block needs them as products.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_GROUPEDPRODUCTS_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_GROUPEDPRODUCTS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"

namespace mlir::gnn {

/// Replaces such sums with grouped products, which are not valid until they are in a `gnn.block`.
void findGroupedProducts(Block &body);

/// Turns those that got into no block back into maps and sums.
void expandGroupedProducts(Block &body);

} // namespace mlir::gnn

#endif
