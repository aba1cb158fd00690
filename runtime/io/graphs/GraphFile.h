// Opens a graph in any format, as arrays that are yet to be read.

#ifndef GNNC_RUNTIME_IO_GRAPHS_GRAPHFILE_H
#define GNNC_RUNTIME_IO_GRAPHS_GRAPHFILE_H

#include "gnnc/io.h"
#include "io/Source.h"

namespace gnnc::runtime::io {

/// As gnnc_graph_file_t.
struct GraphFile {
  gnnc_dtype_t indexType = GNNC_INT64, weightType = GNNC_FLOAT32;
  int64_t numSources = 0, numDestinations = 0, numEdges = 0;
  SharedSource offsets, neighbours, edgeIds, sources, destinations, weights, nodeIds, nodeNames;
  std::string remark;
};

GraphFile openGraph(const std::string &path, const char *encoding,
                    const gnnc_graph_file_options_t &options);
GraphFile openGraph(const SharedFile &file, const char *encoding,
                    const gnnc_graph_file_options_t &options);

} // namespace gnnc::runtime::io

#endif
