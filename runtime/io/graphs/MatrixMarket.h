// Sparse matrices in Matrix Market's coordinate format.

#ifndef GNNC_RUNTIME_IO_GRAPHS_MATRIXMARKET_H
#define GNNC_RUNTIME_IO_GRAPHS_MATRIXMARKET_H

#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

/// By its banner or its name. Read as an edge list, its line of sizes would be an edge.
bool isMatrixMarket(std::string_view text, std::string_view name);

/// Edges are in the order of the file. Those that a symmetric matrix implies follow, in the same
/// order.
EdgeList parseMatrixMarket(std::string_view text, std::string_view name);

} // namespace gnnc::runtime::io

#endif
