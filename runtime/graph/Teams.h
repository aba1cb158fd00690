// Work of many short steps, in one launch on a GPU.
//
// A launch costs the host more than a step on a small graph costs the device. So a *team* of thread
// blocks runs the algorithm itself, and meets at a barrier where the GPU's executor would launch
// again. One launch holds a team for each of several graphs.

#ifndef GNNC_RUNTIME_GRAPH_TEAMS_H
#define GNNC_RUNTIME_GRAPH_TEAMS_H

#include "graph/Executor.h"
#include "graph/sampling/Steps.h"

#include <span>

namespace gnnc::runtime::graph {

/// Beyond this many nodes and edges, launches cost little beside the work, and CUB sorts faster.
constexpr int64_t kLargestForTeam = 1 << 22;

inline bool suitsTeam(gnnc_derivation_t derivation, const gnnc_graph_t &graph) {
  return derivation != GNNC_DERIVE_BY_DETOURS && derivation != GNNC_DERIVE_WITH_REVERSE &&
         graph.num_src + graph.num_dst + graph.num_edges <= kLargestForTeam;
}

/// A derivation may read the graph that an earlier one makes. Steps of sampling run in order.
struct Teamwork {
  std::span<const Derivation> derivations;
  std::span<const SamplingStep> samplingSteps;
  /// Those of the caller's context, which may be a part of the GPU.
  int multiprocessors;
};

/// Each team of a launch has these bytes for its barrier, and each block those for what it tells
/// the rest of its team.
constexpr size_t kBarrierBytes = 256, kNoticeBytes = 1024;

/// Counts the workspace that a team takes.
class TeamMeasure : public Scratch, public GpuLimits {
public:
  TeamMeasure() : Scratch(Request{.onlyMeasure = true}) {}

  void forEach(int64_t, auto) {}
  void forEachPosition(auto, auto) {}
  void exclusiveSum(auto, int64_t) {}
  template <typename I>
  void sortByKey(const I *, const I *, int64_t count, int64_t, I *, I *) {
    scratch<I>(2 * count);
  }
};

/// Returns the bytes of workspace that the work needs. It runs unless `room` only measures.
size_t runInTeams(Teamwork work, const Request &room, int device);

/// What the host has worked out for a launch.
struct TeamLaunch {
  Teamwork work;
  /// Where each derivation's own workspace begins. The steps of sampling share one.
  std::span<char *const> workspaces;
  char *barriers, *notices;
  void *stream;
};

constexpr size_t kDerivationsOfLaunch = 24, kSamplingStepsOfLaunch = 20;

} // namespace gnnc::runtime::graph

/// An export of libgnnc_graph_cuda. Returns null, or why CUDA failed.
extern "C" GNNC_API const char *gnnc_launch_teams(const gnnc::runtime::graph::TeamLaunch *launch);

#endif
