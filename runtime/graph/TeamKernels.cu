// The kernels in which teams prepare and sample graphs.

#define GNNC_ALGORITHM __device__

#include "graph/TeamExecutor.h"
#include "graph/sampling/Algorithms.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace gnnc::runtime::graph {
namespace {

/// A derivation, and the team that takes it.
struct Assignment {
  Derivation derivation;
  char *workspace;
  int team, firstBlock, blocks;
};

template <typename Task, size_t Capacity>
struct Agenda {
  char *barriers, *notices, *workspace;
  int count;
  Task tasks[Capacity];
};
using Derivations = Agenda<Assignment, kDerivationsOfLaunch>;
using Sampling = Agenda<SamplingStep, kSamplingStepsOfLaunch>;

/// Every block of the launch calls this once.
__device__ TeamExecutor joinTeam(char *barriers, char *notices, int team, int firstBlock,
                                 int blocks) {
  auto *arrivals = reinterpret_cast<unsigned *>(barriers + team * kBarrierBytes);
  if (blockIdx.x == firstBlock && threadIdx.x == 0)
    *arrivals = 0;
  cg::this_grid().sync();
  return {static_cast<int>(blockIdx.x) - firstBlock, blocks, arrivals,
          notices + firstBlock * kNoticeBytes};
}

/// Samplers and batches give their edges sorted, which the check finds out in passing.
__device__ void performInTeam(TeamExecutor &x, const Assignment &task) {
  Derivation derivation = task.derivation;
  bool maySort = derivation.kind == GNNC_DERIVE_FROM_EDGES;
  if (maySort)
    derivation.kind = GNNC_DERIVE_FROM_SORTED_EDGES;
  for (;; maySort = false, derivation.kind = GNNC_DERIVE_FROM_EDGES) {
    x.useWorkspace(task.workspace);
    perform(x, derivation);
    // The status is written again only after more barriers, so all threads read the same.
    if (!maySort || *static_cast<const int64_t *>(derivation.outputs[3]) != GNNC_FAULT_UNSORTED)
      return;
  }
}

__global__ void __launch_bounds__(kTeamBlockThreads)
    deriveInTeams(const __grid_constant__ Derivations agenda) {
  int first = 0;
  while (blockIdx.x >= agenda.tasks[first].firstBlock + agenda.tasks[first].blocks)
    ++first;
  const Assignment &own = agenda.tasks[first];
  TeamExecutor x = joinTeam(agenda.barriers, agenda.notices, own.team, own.firstBlock, own.blocks);
  for (int at = first; at < agenda.count; ++at)
    if (agenda.tasks[at].team == own.team)
      performInTeam(x, agenda.tasks[at]);
}

template <typename... Steps>
__device__ void performStep(TeamExecutor &x, const std::variant<Steps...> &step) {
  ((std::holds_alternative<Steps>(step) ? sampling::perform(x, *std::get_if<Steps>(&step))
                                        : void()),
   ...);
}

__global__ void __launch_bounds__(kTeamBlockThreads)
    sampleInTeam(const __grid_constant__ Sampling agenda) {
  TeamExecutor x = joinTeam(agenda.barriers, agenda.notices, 0, 0, gridDim.x);
  for (int at = 0; at < agenda.count; ++at) {
    x.useWorkspace(agenda.workspace);
    performStep(x, agenda.tasks[at]);
  }
}

/// Puts each derivation in the team that makes its graph, or else in a new one, and shares out the
/// blocks by the teams' work. Returns how many those are.
int formTeams(std::span<Assignment> tasks, int mostBlocks) {
  constexpr int64_t kElementsOfBlock = 2 * kTeamBlockThreads;
  std::array<int64_t, kDerivationsOfLaunch> extraBlocks{};
  int teams = 0;
  for (auto task = tasks.begin(); task != tasks.end(); ++task) {
    const gnnc_graph_t &graph = task->derivation.graph;
    auto maker = std::find_if(tasks.begin(), task, [&](const Assignment &earlier) {
      return graph.offsets && earlier.derivation.outputs[0] == graph.offsets;
    });
    task->team = maker == task ? teams++ : maker->team;
    int64_t rows = task->derivation.kind == GNNC_DERIVE_REVERSE ? graph.num_src : graph.num_dst;
    extraBlocks[task->team] += (graph.num_edges + rows) / kElementsOfBlock;
  }
  int64_t wanted = std::reduce(extraBlocks.begin(), extraBlocks.end()), spare = mostBlocks - teams;
  std::array<int, kDerivationsOfLaunch + 1> firstBlocks{};
  for (int team = 0; team < teams; ++team)
    firstBlocks[team + 1] =
        firstBlocks[team] + 1 +
        (wanted <= spare ? extraBlocks[team] : extraBlocks[team] * spare / wanted);
  for (Assignment &task : tasks) {
    task.firstBlock = firstBlocks[task.team];
    task.blocks = firstBlocks[task.team + 1] - task.firstBlock;
  }
  return firstBlocks[teams];
}

/// A cooperative launch runs all its blocks at once, so none waits at a barrier for one that cannot
/// start.
template <typename Parameter>
cudaError_t launchTogether(void (*kernel)(Parameter), Parameter &agenda, int blocks, void *stream) {
  static_assert(sizeof agenda <= 4096, "larger parameters need a newer GPU, and take longer");
  void *parameters[] = {&agenda};
  return cudaLaunchCooperativeKernel(kernel, blocks, kTeamBlockThreads, parameters, 0,
                                     static_cast<cudaStream_t>(stream));
}

cudaError_t launchTeams(const TeamLaunch &launch) {
  auto [derivations, steps, multiprocessors] = launch.work;
  if (!steps.empty()) {
    Sampling agenda{launch.barriers, launch.notices, launch.workspaces[0],
                    static_cast<int>(steps.size())};
    std::ranges::copy(steps, agenda.tasks);
    return launchTogether(sampleInTeam, agenda, multiprocessors, launch.stream);
  }
  Derivations agenda{launch.barriers, launch.notices, nullptr,
                     static_cast<int>(derivations.size())};
  for (int at = 0; at < agenda.count; ++at)
    agenda.tasks[at] = {derivations[at], launch.workspaces[at]};
  int blocks = formTeams({agenda.tasks, derivations.size()}, multiprocessors);
  return launchTogether(deriveInTeams, agenda, blocks, launch.stream);
}

} // namespace
} // namespace gnnc::runtime::graph

const char *gnnc_launch_teams(const gnnc::runtime::graph::TeamLaunch *launch) {
  gnnc::runtime::graph::TeamLaunch tried = *launch;
  cudaError_t error = gnnc::runtime::graph::launchTeams(tried);
  // A process may be allowed fewer multiprocessors than its context has, as under MPS.
  int &blocks = tried.work.multiprocessors, least = static_cast<int>(tried.workspaces.size());
  while (error == cudaErrorCooperativeLaunchTooLarge && blocks > least) {
    blocks = std::max(blocks / 2, least);
    error = gnnc::runtime::graph::launchTeams(tried);
  }
  // Or else the next launch from this library would report it again.
  cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
