#ifndef GNNC_RUNTIME_EXEC_GRAPH_H
#define GNNC_RUNTIME_EXEC_GRAPH_H

#include "exec/Topology.h"

#include <optional>

namespace gnnc::runtime::run {

/// A valid graph on a device.
class GNNC_SHARED Graph final : public Topology {
public:
  /// One step by which a graph's edges came from another's.
  struct Change {
    int64_t edgesBefore;
    /// The old ids of the edges that stayed, or nothing if loops were added.
    std::optional<Array> kept;
  };
  struct Contents {
    int64_t sources;
    /// Offsets, neighbours and, unless the edges are in CSC order, their ids.
    std::vector<Array> csc;
    std::vector<Change> changes;
    /// If rows are visited by community: the group of each source, and of each destination.
    std::vector<Array> groups;
  };

  Graph(std::shared_ptr<Host> host, Contents contents, bool isTransient = false);

  /// Checks and copies a graph in host memory.
  static GraphRef fromHost(int device, const gnnc_graph_t &graph);
  // These two take an array on the host's device, and wait for its check.
  static GraphRef fromEdges(const std::shared_ptr<Host> &host, const Array &edges, int64_t sources,
                            int64_t destinations);
  /// The graph that looks up `ids` in a table with this many rows.
  static GraphRef lookup(const std::shared_ptr<Host> &host, const Array &ids, int64_t rows);
  /// The graph whose edges go from the rows that one lookup names to those that another does.
  static GraphRef pair(const std::shared_ptr<Host> &host, Topology &from, Topology &to);

  /// A part of a graph, or of its reverse.
  struct Need {
    Graph *graph;
    gnnc_part_t part;
    bool isReversed;
  };
  /// Makes together those that are missing, where `part` would launch for each.
  static void prepare(std::span<const Need> needs);

  Array part(gnnc_part_t part) override;
  bool isMapped() const override { return contents.csc.size() == 3; }
  void trimWorkLists() override;

  /// A graph that starts with all that this one keeps, and that can keep what the host makes now.
  std::shared_ptr<Graph> copy();
  /// Keeps what was derived elsewhere, and is ready for any stream.
  void adopt(gnnc_part_t part, std::vector<Array> arrays);
  void adopt(Lineage lineage, std::shared_ptr<Graph> graph);

  const Contents contents;

private:
  /// How a part is made, and the first of those that come with it.
  struct Recipe {
    gnnc_derivation_t derivation;
    gnnc_part_t first;
  };

  /// Nothing for a part that is among the contents.
  std::optional<Recipe> recipeOf(gnnc_part_t part) const;
  gnnc_graph_t inputOf(gnnc_derivation_t derivation) const;
  void makeGraph(Kept &made) override;
  std::shared_ptr<Graph> child(Contents own) const;
  std::shared_ptr<Graph> reversed(std::vector<Array> csc);
  std::shared_ptr<Graph> withoutLoops();
  std::shared_ptr<Graph> lookupOfChange(Lineage lineage);
  std::vector<Array> derive(gnnc_derivation_t derivation) const;
  void trimOwnWorkList();

  std::atomic<bool> isTrimmed = false;
};

} // namespace gnnc::runtime::run

#endif
