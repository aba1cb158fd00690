#include "graph/Teams.h"

#include "base/Error.h"
#include "driver/Context.h"
#include "graph/GpuLibrary.h"
#include "graph/sampling/Algorithms.h"

#include <algorithm>
#include <vector>

namespace gnnc::runtime::graph {

static size_t workspaceOfTeam(const Derivation &derivation) {
  TeamMeasure x;
  perform(x, derivation);
  return x.usedBytes();
}

static size_t workspaceOfTeam(const SamplingStep &step) {
  TeamMeasure x;
  std::visit([&](auto each) { sampling::perform(x, each); }, step);
  return x.usedBytes();
}

template <typename T>
static std::span<T> takeFirst(std::span<T> &all, size_t most) {
  std::span<T> first = all.first(std::min(all.size(), most));
  all = all.subspan(first.size());
  return first;
}

size_t runInTeams(Teamwork work, const Request &room, int device) {
  cuda::DeviceScope scope(device, static_cast<CUstream>(room.stream));
  work.multiprocessors = static_cast<int>(scope.context().multiprocessors);

  Scratch memory(room);
  auto take = [&](size_t bytes) { return memory.scratch<char>(static_cast<int64_t>(bytes)); };
  char *barriers = take(kDerivationsOfLaunch * kBarrierBytes);
  char *notices = take(work.multiprocessors * kNoticeBytes);
  std::vector<char *> workspaces;
  for (const Derivation &derivation : work.derivations)
    workspaces.push_back(take(workspaceOfTeam(derivation)));
  size_t samplingBytes = 0;
  for (const SamplingStep &step : work.samplingSteps)
    samplingBytes = std::max(samplingBytes, workspaceOfTeam(step));
  char *forSampling = take(samplingBytes);
  if (room.onlyMeasure)
    return memory.usedBytes();

  // The library loads its kernels when they are first used.
  cuda::RelaxedCapture relaxed;
  static const auto onGpu = onGpuNamed<decltype(gnnc_launch_teams)>("gnnc_launch_teams");
  auto launch = [&](Teamwork part, std::span<char *const> own) {
    part.multiprocessors = work.multiprocessors;
    TeamLaunch described{part, own, barriers, notices, room.stream};
    if (const char *problem = onGpu(&described))
      fail(GNNC_DEVICE_ERROR, "CUDA cannot prepare or sample the graph: ", problem);
  };
  // No team is smaller than a block.
  size_t most = std::min<size_t>(kDerivationsOfLaunch, work.multiprocessors);
  for (std::span<char *const> rest = workspaces; !rest.empty();)
    launch({.derivations = takeFirst(work.derivations, most)}, takeFirst(rest, most));
  while (!work.samplingSteps.empty())
    launch({.samplingSteps = takeFirst(work.samplingSteps, kSamplingStepsOfLaunch)},
           {&forSampling, 1});
  return memory.usedBytes();
}

} // namespace gnnc::runtime::graph
