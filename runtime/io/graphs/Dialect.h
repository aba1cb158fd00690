// How a text lists its edges, as its first lines show.

#ifndef GNNC_RUNTIME_IO_GRAPHS_DIALECT_H
#define GNNC_RUNTIME_IO_GRAPHS_DIALECT_H

#include "gnnc/io.h"
#include "io/graphs/Text.h"

namespace gnnc::runtime::io {

using Fields = std::vector<std::string_view>;

struct Dialect {
  /// A space stands for any run of spaces and tabs.
  char delimiter = ' ';
  /// The text from the first edge on, and the number of its first line.
  std::string_view body;
  int64_t firstLine = 1;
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

/// Blank lines are comments too.
bool isComment(std::string_view line);

/// Leaves out quotes, spaces around fields, empty fields at the end and a closing comment. A
/// doubled quote stays doubled. False if a quote is not closed.
bool splitFields(std::string_view line, char delimiter, Fields &fields);

/// A whole number, perhaps written as a float.
std::optional<int64_t> parseId(std::string_view field);
/// Its decimal mark may be a comma.
std::optional<double> parseWeight(std::string_view field);

} // namespace gnnc::runtime::io

#endif
