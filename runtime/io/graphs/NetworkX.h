// NetworkX's edge lists, whose lines end in a Python dict of attributes.

#ifndef GNNC_RUNTIME_IO_GRAPHS_NETWORKX_H
#define GNNC_RUNTIME_IO_GRAPHS_NETWORKX_H

#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

bool isNetworkX(std::string_view text);

/// The attributes are the columns from 2 on, in the order in which they first occur.
EdgeList parseNetworkX(std::string_view text, const gnnc_graph_file_options_t &options,
                       std::string_view name);

} // namespace gnnc::runtime::io

#endif
