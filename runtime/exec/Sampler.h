#ifndef GNNC_RUNTIME_EXEC_SAMPLER_H
#define GNNC_RUNTIME_EXEC_SAMPLER_H

#include "exec/Host.h"
#include "graph/Executor.h"

namespace gnnc::runtime::run {

struct SamplingProblem {
  struct NodeType {
    int64_t count;
    /// Contiguous int64 on the host's device. They may repeat, and there may be none.
    const int64_t *seeds;
    int64_t numSeeds;
  };
  /// A valid CSC graph from nodes of the type `src` to those of `dst`.
  struct Relation {
    size_t src, dst;
    graph::Integers offsets, neighbours, edgeIds;
    /// For each hop. A negative one takes all neighbours.
    std::vector<int64_t> fanOuts;
  };

  std::vector<NodeType> types;
  std::vector<Relation> relations;
  int64_t hops;
  bool replaces;
  uint64_t key;
};

struct Sample {
  /// The seeds, and then what each hop added. `ids` may be longer than all those.
  struct Nodes {
    Array ids;
    std::vector<int64_t> perHop;
  };
  /// `ends` is [2, E], numbers the sampled nodes, and is sorted by destination.
  struct Edges {
    Array ends, ids;
    std::vector<int64_t> perHop;
  };

  std::vector<Nodes> nodes;
  std::vector<Edges> edges;
};

/// Samples neighbours uniformly. One key gives one sample, on every device. It waits for the device
/// at the end, and at each hop whose size has no useful bound.
GNNC_SHARED Sample sampleNeighbours(Host &host, const SamplingProblem &problem);

} // namespace gnnc::runtime::run

#endif
