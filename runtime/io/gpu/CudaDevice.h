#ifndef GNNC_RUNTIME_IO_GPU_CUDADEVICE_H
#define GNNC_RUNTIME_IO_GPU_CUDADEVICE_H

#include "io/gpu/Device.h"

namespace gnnc::runtime::io {

/// For one load, which follows the work that `stream` holds now.
std::unique_ptr<Device> cudaDevice(int device, void *stream);

} // namespace gnnc::runtime::io

#endif
