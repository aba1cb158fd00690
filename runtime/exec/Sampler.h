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

/// A sample whose size only the device knows so far.
class GNNC_SHARED Sampling {
public:
  /// Samples neighbours uniformly. One key gives one sample, on every device. It waits for the
  /// device only at a hop whose size has no useful bound. `host` and the seeds must outlive it.
  static std::unique_ptr<Sampling> begin(Host &host, SamplingProblem problem);
  virtual ~Sampling() = default;

  /// On the device, in stream order.
  virtual const Array &counts() const = 0;
  /// `known` holds what `counts` does.
  virtual Sample collect(const std::vector<int64_t> &known) = 0;
};

} // namespace gnnc::runtime::run

#endif
