// A table of numbers in text, as an array.

#ifndef GNNC_RUNTIME_IO_ARRAYS_TABLE_H
#define GNNC_RUNTIME_IO_ARRAYS_TABLE_H

#include "gnnc/io.h"
#include "io/Source.h"

namespace gnnc::runtime::io {

/// Parses all of it. `column` is null, or a name in its header.
SharedSource openTable(const File &file, const char *column, const gnnc_table_options_t &options);

} // namespace gnnc::runtime::io

#endif
