#ifndef GNNC_RUNTIME_IO_GPU_CUDADEVICE_H
#define GNNC_RUNTIME_IO_GPU_CUDADEVICE_H

#include "io/Load.h"

namespace gnnc::runtime::io {

/// A load to the CPU or to a GPU, where it follows the work that `stream` holds now.
gnnc_read_report_t load(std::span<const Source *const> sources, const gnnc_tensor_t &out,
                        int device, void *stream, const gnnc_read_options_t &options);

} // namespace gnnc::runtime::io

#endif
