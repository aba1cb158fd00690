// Tells the formats of arrays apart.

#ifndef GNNC_RUNTIME_IO_ARRAYS_OPEN_H
#define GNNC_RUNTIME_IO_ARRAYS_OPEN_H

#include "io/Source.h"

namespace gnnc::runtime::io {

/// `member` may be null, as for gnnc_array_file_open.
SharedSource openArray(const std::string &path, const char *member);
SharedSource openArray(const SharedFile &file, const char *member);
SharedSource openArray(const SharedFolder &folder, const char *member);

/// Names the format, if it is a well-known one that gnnc does not read.
void refuseForeign(std::string_view head, std::string_view name);

} // namespace gnnc::runtime::io

#endif
