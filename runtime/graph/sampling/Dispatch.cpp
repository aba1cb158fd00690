#include "graph/CpuExecutor.h"
#include "graph/Teams.h"
#include "graph/sampling/Algorithms.h"

namespace gnnc::runtime::graph {

size_t performSampling(std::span<const SamplingStep> steps, const Request &room, int device) {
  if (device != GNNC_DEVICE_CPU)
    return runInTeams({.samplingSteps = steps}, room, device);
  size_t bytes = 0;
  for (const SamplingStep &step : steps) {
    CpuExecutor x(room);
    std::visit([&](auto each) { sampling::perform(x, each); }, step);
    bytes = std::max(bytes, x.usedBytes());
  }
  return bytes;
}

} // namespace gnnc::runtime::graph
