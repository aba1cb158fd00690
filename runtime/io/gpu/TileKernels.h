// Calls the kernels of format/Tiles.h, which the compiler generates when gnnc is built.

#ifndef GNNC_RUNTIME_IO_GPU_TILEKERNELS_H
#define GNNC_RUNTIME_IO_GPU_TILEKERNELS_H

#include "io/gpu/Device.h"

namespace gnnc::runtime::io {

/// With GNNC_DEVICE_CPU the kernel is emulated, which first fills its outputs with ones.
void placeByKernel(const Placing &placing, int device, void *stream);

} // namespace gnnc::runtime::io

#endif
