// Loads GPU kernels.

#ifndef GNNC_RUNTIME_CUDA_KERNELS_H
#define GNNC_RUNTIME_CUDA_KERNELS_H

#include "cuda/Linker.h"
#include "task/Kernel.h"

#include <span>
#include <vector>

namespace gnnc::runtime::cuda {

/// Libraries are never unloaded, since a caller's CUDA
/// graph may outlive whatever it was captured from; loading one image many times still loads it
/// once.
std::vector<CUlibrary> loadImages(int device, const std::vector<Image> &images);

/// These give a kernel that is ready to launch on the device.
Kernel findKernel(int device, CUlibrary library, const std::string &name);
Kernel borrowKernel(int device, CUfunction function);

/// A global variable beside the kernel.
std::span<std::byte> findSymbol(const Kernel &kernel, const char *name);

} // namespace gnnc::runtime::cuda

#endif
