// The formats of KONECT and DIMACS, which number nodes from 1.

#ifndef GNNC_RUNTIME_IO_GRAPHS_COLLECTIONS_H
#define GNNC_RUNTIME_IO_GRAPHS_COLLECTIONS_H

#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

bool isKonect(std::string_view text);
bool isDimacs(std::string_view text);

/// These number nodes from 0, unless they are to be relabelled. The reverses of undirected edges
/// come last.
EdgeList parseKonect(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name);
EdgeList parseDimacs(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name);

} // namespace gnnc::runtime::io

#endif
