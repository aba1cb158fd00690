// How a text lists its edges, as its first lines show.

#ifndef GNNC_RUNTIME_IO_GRAPHS_DIALECT_H
#define GNNC_RUNTIME_IO_GRAPHS_DIALECT_H

#include "gnnc/io.h"
#include "io/graphs/Columns.h"

namespace gnnc::runtime::io {

struct Dialect : Columns {
  /// A space stands for any run of spaces and tabs.
  char delimiter = ' ';
  /// The text from the first edge on, and the number of its first line.
  std::string_view body;
  int64_t firstLine = 1;
  /// The lines before it, but for a header that the caller vouched for.
  std::string_view preamble;
  /// Not counting empty ones at the end of a row.
  size_t mostFields = 2;
  bool hasNames = false;
  /// Whether nothing showed if the first row is a header, which was then taken for an edge.
  bool mayStartWithHeader = false;

  size_t leastFields() const { return std::max({source, destination, weight.value_or(0)}) + 1; }
};

Dialect sniffDialect(const Sample &sample, const gnnc_graph_file_options_t &options);

} // namespace gnnc::runtime::io

#endif
