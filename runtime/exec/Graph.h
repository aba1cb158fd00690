#ifndef GNNC_RUNTIME_EXEC_GRAPH_H
#define GNNC_RUNTIME_EXEC_GRAPH_H

#include "exec/Array.h"

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace gnnc::runtime::run {

class Graph;
using GraphRef = std::shared_ptr<const Graph>;

/// A valid graph on a device. What is derived from it is made on first use, and kept.
class Graph {
public:
  /// One step by which a graph's edges came from another's.
  struct Change {
    int64_t edgesBefore, edgesAfter;
    /// The old ids of the edges that stayed, or nothing if loops were added.
    std::optional<Array> kept;
  };

  /// `csc` is valid: offsets, neighbours and, unless the edges are in CSC order, their ids.
  Graph(int64_t sources, std::vector<Array> csc, std::vector<Change> changes = {});

  /// Checks and copies a graph in host memory.
  static GraphRef fromHost(int device, const gnnc_graph_t &graph);
  /// The graph that looks up `ids`, which are all below `rows`, in a table.
  static GraphRef lookup(const Array &ids, int64_t rows);

  int device() const { return csc[0].device(); }
  gnnc_dtype_t indexType() const { return csc[0].tensor().dtype; }
  /// Sources, destinations and edges.
  std::array<int64_t, 3> counts() const;
  bool isInCscOrder() const;
  /// Whether edge k leaves node k, for all k.
  bool isPooling() const;

  Array part(gnnc_part_t part) const;
  GraphRef reverse() const;
  GraphRef withoutLoops() const;
  GraphRef withLoops() const;
  /// The same edges, numbered in CSC order.
  GraphRef renumbered() const;

  /// Lookups for the change that came `age` changes before the last: the edges that it kept, or
  /// each new loop's row in a table with a row for each such loop, or for each destination.
  GraphRef keptEdges(int64_t age) const;
  GraphRef loopRows(int64_t age, bool forEachDestination) const;

private:
  std::vector<Array> derive(gnnc_derivation_t derivation, std::vector<Array> outputs) const;
  Array indices(const std::vector<int64_t> &shape) const;
  std::vector<Array> newCsc(int64_t rows, int64_t edges) const;
  const Change &change(int64_t age, bool addedLoops) const;

  template <typename Value, typename Make>
  Value cached(std::map<std::string, Value> &cache, const std::string &key, Make make) const;

  int64_t sources;
  std::vector<Array> csc;
  std::vector<Change> changes;
  mutable std::recursive_mutex deriving;
  mutable std::map<std::string, std::vector<Array>> arrays;
  mutable std::map<std::string, GraphRef> graphs;
  mutable std::map<std::string, bool> facts;
};

} // namespace gnnc::runtime::run

#endif
