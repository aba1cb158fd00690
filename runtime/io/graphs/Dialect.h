// How a text lists its edges, as its first lines show.

#ifndef GNNC_RUNTIME_IO_GRAPHS_DIALECT_H
#define GNNC_RUNTIME_IO_GRAPHS_DIALECT_H

#include "gnnc/io.h"
#include "io/graphs/Fields.h"

namespace gnnc::runtime::io {

struct Dialect {
  /// A space stands for any run of spaces and tabs.
  char delimiter = ' ';
  /// The text from the first edge on, and the number of its first line.
  std::string_view body;
  int64_t firstLine = 1;
  /// The lines before it, but for a header that the caller vouched for.
  std::string_view preamble;
  /// A row has from `leastFields` to `mostFields`, not counting empty ones at its end.
  size_t leastFields = 2, mostFields = 2;
  size_t source = 0, destination = 1;
  std::optional<size_t> weight;
  bool hasNames = false;
  /// Whether nothing showed if the first row is a header, which was then taken for an edge.
  bool mayStartWithHeader = false;
};

Dialect sniffDialect(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name);

} // namespace gnnc::runtime::io

#endif
