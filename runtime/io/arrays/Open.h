// Tells the formats of arrays apart.

#ifndef GNNC_RUNTIME_IO_ARRAYS_OPEN_H
#define GNNC_RUNTIME_IO_ARRAYS_OPEN_H

#include "gnnc/io.h"
#include "io/Source.h"

namespace gnnc::runtime::io {

/// `member` may be null, as for gnnc_array_file_open.
SharedSource openArray(const std::string &path, const char *member,
                       const gnnc_table_options_t &options);
SharedSource openArray(SharedFile file, const char *member,
                       const gnnc_table_options_t &options = {});
SharedSource openArray(const SharedFolder &folder, const char *member);

} // namespace gnnc::runtime::io

#endif
