// nvCOMP's batched decoders, of version 5 or 6, opened at run time.

#ifndef GNNC_RUNTIME_IO_GPU_NVCOMP_H
#define GNNC_RUNTIME_IO_GPU_NVCOMP_H

#include "io/gpu/Device.h"

namespace gnnc::runtime::io::nvcomp {

/// Null if it can be used.
const char *whyMissing();

/// These need the device's context to be current.
size_t scratchBytes(Codec codec, size_t tiles, size_t tileBytes, void *stream);
void decode(const Decoding &decoding, void *stream);

} // namespace gnnc::runtime::io::nvcomp

#endif
