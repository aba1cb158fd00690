// What the columns of an edge list mean, as their names and their first cells show.

#ifndef GNNC_RUNTIME_IO_GRAPHS_COLUMNS_H
#define GNNC_RUNTIME_IO_GRAPHS_COLUMNS_H

#include "io/text/Sample.h"

namespace gnnc::runtime::io {

using Names = std::span<const std::string>;

struct Columns {
  size_t source = 0, destination = 1;
  std::optional<size_t> weight;
  /// The names of those that are not read, apart from one that counts the rows.
  std::vector<std::string> leftOut;
};

constexpr const char *kAskForColumns =
    "; give the columns of the source, the destination and any weight";

/// The positions of the source and the destination, if the names tell both.
std::optional<std::pair<size_t, size_t>> findEnds(Names names);

/// Whether one is a usual name of a weight or a label, and they are no phrase.
bool areKnownNames(Names names);

/// Refuses what is ambiguous. `header` may be null, and otherwise has a field for each column.
Columns chooseColumns(const Sample &sample, const Row *header, std::span<const Row> edges,
                      size_t width);
/// The same where the ends are known.
Columns chooseColumns(const Sample &sample, const Row &header, std::pair<size_t, size_t> ends,
                      std::span<const Row> edges);

} // namespace gnnc::runtime::io

#endif
