// The steps in which neighbours are sampled, as the rest of the runtime sees them.
//
// The host knows only bounds of how many nodes and edges there are. The counts stay on the device,
// and an array's entries past its count are `kAbsent`.

#ifndef GNNC_RUNTIME_GRAPH_SAMPLING_STEPS_H
#define GNNC_RUNTIME_GRAPH_SAMPLING_STEPS_H

#include "graph/Executor.h"

#include <span>
#include <variant>

namespace gnnc::runtime::graph {

constexpr int64_t kAbsent = -1;

/// The nodes of one type that a sample has so far, in the order of their hops.
struct SampledNodes {
  const int64_t *nodes;
  /// How many each hop has added. The seeds come first.
  int64_t *perHop;
  int64_t hopsTaken;

  GNNC_ANYWHERE int64_t before(int64_t hop) const {
    int64_t total = 0;
    while (hop-- > 0)
      total += perHop[hop];
    return total;
  }
};

/// One hop along one relation, from the nodes that the last hop added.
struct Hop {
  Integers offsets, neighbours, edgeIds;
  int64_t numDst;
  SampledNodes destinations;
  int64_t mostDestinations;
  /// Negative for all neighbours.
  int64_t fanOut;
  bool replaces;
  Word key;
  int64_t relation;
  /// [mostDestinations + 1]: where each destination's edges begin.
  int64_t *starts;
};

struct SetCount {
  int64_t *count, value;
};

/// Fills `hop.starts`, and `*total`.
struct CountEdges {
  Hop hop;
  int64_t *total;
};

/// Each array has `mostEdges` entries. A source is a node of the whole graph, and a destination is
/// a position among the sampled nodes.
struct DrawEdges {
  Hop hop;
  int64_t mostEdges, *sources, *destinations, *edgeIds;
};

/// Adds the sources that are new to the known nodes, in the order in which they were drawn.
struct NumberNodes {
  SampledNodes known;
  int64_t mostKnown, mostDistinct;
  /// [mostKnown + mostDrawn]: room for the known nodes, and then the sources. Each source is
  /// replaced with its position in `all`.
  int64_t *candidates, mostDrawn;
  int64_t *all;
};

/// Copies a hop's edges to their place among those of all hops.
struct JoinEdges {
  int64_t count;
  const int64_t *sources, *destinations, *edgeIds;
  int64_t *allSources, *allDestinations, *allEdgeIds;
};

using SamplingStep = std::variant<SetCount, CountEdges, DrawEdges, NumberNodes, JoinEdges>;

/// Performs them in order, and returns the bytes of workspace that they need.
size_t performSampling(std::span<const SamplingStep> steps, const Request &room, int device);

} // namespace gnnc::runtime::graph

#endif
