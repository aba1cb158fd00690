#include "cuda/Limits.h"

#include "base/Error.h"

#include <algorithm>
#include <mutex>

namespace gnnc::runtime::cuda {

static uint32_t attributeOf(const Kernel &kernel, CUfunction_attribute which) {
  int value = 0;
  check(kernel.function ? driver().FuncGetAttribute(&value, which, kernel.function)
                        : driver().KernelGetAttribute(&value, which, kernel.handle, kernel.device),
        "describe a kernel");
  return value;
}

std::vector<Parameter> parametersOf(const Kernel &kernel) {
  require(kernel.device != GNNC_DEVICE_CPU, kernel.name,
          " is for the CPU, and lists no parameters");
  DeviceScope scope(kernel.device);
  RelaxedCapture relaxed;
  std::vector<Parameter> parameters;
  auto describeNext = [&](Parameter &next) {
    size_t index = parameters.size();
    return kernel.function
               ? driver().FuncGetParamInfo(kernel.function, index, &next.offset, &next.bytes)
               : driver().KernelGetParamInfo(kernel.handle, index, &next.offset, &next.bytes);
  };
  for (Parameter next{}; describeNext(next) == CUDA_SUCCESS;)
    parameters.push_back(next);
  return parameters;
}

void fitToKernel(task::Launch &launch) {
  const Kernel &kernel = *launch.kernel.shared;
  DeviceScope scope(kernel.device);
  RelaxedCapture relaxed;

  // A struct ends in padding up to its alignment.
  std::vector<Parameter> parameters = parametersOf(kernel);
  size_t needed = parameters.empty() ? 0 : parameters.back().offset + parameters.back().bytes,
         given = launch.arguments.size();
  require(given >= needed && given <= (needed + 15) / 16 * 16, kernel.name, " takes ", needed,
          " bytes of arguments, not ", given);
  launch.arguments.resize(needed);

  auto [x, y, z] = launch.block;
  uint32_t most = attributeOf(kernel, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  require(std::min({x, y, z}) > 0 && std::max(x, y) <= most && z <= 64 && x * y * z <= most,
          "a block of ", kernel.name, " may have 1 to ", most, " threads, at most 64 along z, not ",
          x, " x ", y, " x ", z);
  allowSharedMemory(kernel, launch.sharedBytes);
}

void allowSharedMemory(const Kernel &kernel, uint32_t sharedBytes) {
  DeviceScope scope(kernel.device);
  RelaxedCapture relaxed;
  // The kernel's allowance only ever grows, since other nodes may rely on it.
  static std::mutex raising;
  std::lock_guard lock(raising);
  if (sharedBytes <= attributeOf(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES))
    return;
  uint32_t room =
      attributeOf(kernel.device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
      attributeOf(kernel, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  require(sharedBytes <= room, kernel.name, " may have at most ", room,
          " bytes of dynamic shared memory, not ", sharedBytes);
  constexpr auto kAllowance = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  int bytes = static_cast<int>(sharedBytes);
  check(kernel.function
            ? driver().FuncSetAttribute(kernel.function, kAllowance, bytes)
            : driver().KernelSetAttribute(kAllowance, bytes, kernel.handle, kernel.device),
        "give a kernel more shared memory");
}

std::array<uint32_t, 3> requiredCluster(const Kernel &kernel) {
  if (currentContext().clusterBlocks == 1)
    return {1, 1, 1};
  auto blocksAlong = [&](CUfunction_attribute axis) {
    return std::max(attributeOf(kernel, axis), 1U);
  };
  return {blocksAlong(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
          blocksAlong(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
          blocksAlong(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)};
}

void requireReachable(int device, const void *address, const char *what) {
  DeviceScope scope(device);
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void *answer = &type;
  check(driver().PointerGetAttributes(1, &attribute, &answer, addressOf(address)),
        "describe an address");
  require(type != 0, what, " is neither device memory nor pinned host memory");
}

} // namespace gnnc::runtime::cuda
