#include "base/Error.h"
#include "driver/Context.h"
#include "graph/CpuExecutor.h"
#include "graph/GpuLibrary.h"
#include "graph/sampling/Algorithms.h"

namespace gnnc::runtime::graph {

size_t performSamplingStep(const SamplingRequest &request, int device) {
  if (device == GNNC_DEVICE_CPU)
    return sampling::run<CpuExecutor>(request);
  cuda::DeviceScope scope(device, static_cast<CUstream>(request.room.stream));
  // The library loads its kernels when they are first used.
  cuda::RelaxedCapture relaxed;
  static const auto onGpu = onGpuNamed<decltype(gnnc_sample_on_gpu)>("gnnc_sample_on_gpu");
  size_t bytes = 0;
  if (const char *problem = onGpu(&request, &bytes))
    fail(GNNC_DEVICE_ERROR, "CUDA cannot sample neighbours: ", problem);
  return bytes;
}

} // namespace gnnc::runtime::graph
