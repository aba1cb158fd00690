// Edge lists in text, CSV or TSV.

#ifndef GNNC_RUNTIME_IO_GRAPHS_EDGETEXT_H
#define GNNC_RUNTIME_IO_GRAPHS_EDGETEXT_H

#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

/// `text` is as `readText` gives it. Names come back relabelled, and numbers as they are.
EdgeList parseEdgeText(std::string_view text, const gnnc_graph_file_options_t &options,
                       std::string_view name);

} // namespace gnnc::runtime::io

#endif
