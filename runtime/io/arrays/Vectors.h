// The formats of nearest-neighbour data sets, which only their suffix tells apart.

#ifndef GNNC_RUNTIME_IO_ARRAYS_VECTORS_H
#define GNNC_RUNTIME_IO_ARRAYS_VECTORS_H

#include "io/Source.h"

namespace gnnc::runtime::io {

/// Null if the file's name has none of their suffixes.
SharedSource openVectors(const SharedFile &file);
bool hasVectorSuffix(std::string_view name);

} // namespace gnnc::runtime::io

#endif
