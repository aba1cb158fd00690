// Edge lists in text, CSV or TSV.

#ifndef GNNC_RUNTIME_IO_GRAPHS_EDGETEXT_H
#define GNNC_RUNTIME_IO_GRAPHS_EDGETEXT_H

#include "io/graphs/Dialect.h"
#include "io/graphs/EdgeList.h"

namespace gnnc::runtime::io {

/// The narrowest form in which the caller can take ids. A wider one is used if they need it.
enum class IdForm : uint8_t { Int32, Int64, Int64OrNames };

/// Reads `file` from `offset`, where the dialect's body begins. Names come back relabelled, and
/// numbers as they are.
EdgeList parseEdgeText(Dialect dialect, const File &file, uint64_t offset, IdForm form,
                       std::string_view name);

/// For a body that is all in memory.
inline EdgeList parseEdgeText(const Dialect &dialect, bool allowsNames, std::string_view name) {
  return parseEdgeText(dialect, *viewAsFile(dialect.body), 0,
                       allowsNames ? IdForm::Int64OrNames : IdForm::Int64, name);
}

} // namespace gnnc::runtime::io

#endif
