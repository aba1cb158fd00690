// One line of an edge list.

#ifndef GNNC_RUNTIME_IO_GRAPHS_FIELDS_H
#define GNNC_RUNTIME_IO_GRAPHS_FIELDS_H

#include "io/graphs/Text.h"

namespace gnnc::runtime::io {

using Fields = std::vector<std::string_view>;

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
