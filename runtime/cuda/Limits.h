// Refuses a caller's node before it can fault on the device, which would end the process's use of
// it.

#ifndef GNNC_RUNTIME_CUDA_LIMITS_H
#define GNNC_RUNTIME_CUDA_LIMITS_H

#include "base/Shared.h"
#include "task/Task.h"

namespace gnnc::runtime::cuda {

struct Parameter {
  size_t offset, bytes;
};
std::vector<Parameter> parametersOf(const Kernel &kernel);

/// Checks the block, the shared memory and the size of the arguments, whose padding it drops.
void fitToKernel(task::Launch &launch);

/// Lets launches give the kernel this much dynamic shared memory, or throws.
void allowSharedMemory(const Kernel &kernel, uint32_t bytes);

/// The blocks of the cluster that the kernel is compiled for, along each axis; or ones.
std::array<uint32_t, 3> requiredCluster(const Kernel &kernel);

/// Throws unless the address is in device memory or pinned host memory.
GNNC_SHARED void requireReachable(int device, const void *address, const char *what);

} // namespace gnnc::runtime::cuda

#endif
