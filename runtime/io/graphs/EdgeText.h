// Edge lists in text, CSV or TSV.

#ifndef GNNC_RUNTIME_IO_GRAPHS_EDGETEXT_H
#define GNNC_RUNTIME_IO_GRAPHS_EDGETEXT_H

#include "io/graphs/Dialect.h"
#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

/// Names come back relabelled, and numbers as they are.
EdgeList parseEdgeText(Dialect dialect, bool allowsNames, std::string_view name);

} // namespace gnnc::runtime::io

#endif
