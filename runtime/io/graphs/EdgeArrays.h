// Graphs in NumPy's files: SciPy's sparse matrices, and arrays of edges.

#ifndef GNNC_RUNTIME_IO_GRAPHS_EDGEARRAYS_H
#define GNNC_RUNTIME_IO_GRAPHS_EDGEARRAYS_H

#include "io/arrays/Npz.h"
#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

/// From [2, E] or, failing that, [E, 2].
EdgeList readEdgeIndex(const Source &array);

/// What `scipy.sparse.save_npz` wrote, or an `edge_index` with perhaps `edge_weight` or
/// `edge_attr`, and `num_nodes`.
EdgeList readEdgeArchive(const Npz &archive);

/// These refuse an array that is not a vector.
Buffer<int64_t> readIndices(const Source &vector);
void readWeights(const Source &vector, EdgeList &edges);

} // namespace gnnc::runtime::io

#endif
