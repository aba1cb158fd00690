// Puts a decoded tile's elements in their places, on the CPU.

#ifndef GNNC_RUNTIME_IO_PLACE_H
#define GNNC_RUNTIME_IO_PLACE_H

#include "format/Tiles.h"
#include "io/Source.h"

namespace gnnc::runtime::io {

using format::Box;

/// Sets the axes of a box that covers `region`, joining those that are adjacent on both sides.
void setAxes(Box &box, const Region &region, const int64_t *fromStrides, const int64_t *toStrides);

/// Whether placing it is a copy of adjacent bytes.
bool isPlainCopy(const Box &box, gnnc_dtype_t type);

/// False if an element does not fit `type`.
[[nodiscard]] bool place(const Box &box, const char *staged, void *destination, gnnc_dtype_t type);

} // namespace gnnc::runtime::io

#endif
