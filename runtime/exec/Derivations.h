#ifndef GNNC_RUNTIME_EXEC_DERIVATIONS_H
#define GNNC_RUNTIME_EXEC_DERIVATIONS_H

#include "exec/Host.h"

namespace gnnc::runtime::run {

/// Several derivations. On a GPU those of small graphs share a launch.
class Derivations {
public:
  explicit Derivations(Host &host) : host(host) {}

  /// In place of a graph's `edge_list`, and of a status of its own.
  struct OfList {
    graph::EdgeRows rows;
    Array status;
  };

  /// Allocates the outputs, with the usual lengths. They have their contents only after `finish`,
  /// but a later derivation may read a graph that they hold.
  std::vector<Array> add(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                         const OfList *list = nullptr);
  /// The arrays of each derivation must live until this returns.
  void finish();

  bool isForTeam(gnnc_derivation_t derivation, const gnnc_graph_t &graph) const;

  Host &host;

private:
  std::vector<graph::Derivation> forTeams;
};

struct ListOfEdges {
  /// The counts and the index type to make. Its `edge_list` is the first row.
  gnnc_graph_t graph;
  graph::EdgeRows rows;
};

/// Lists of edges in CSC form.
struct SortedLists {
  /// The offsets, neighbours and ids of each.
  std::vector<std::vector<Array>> graphs;
  /// A row for each list, which begins with its status.
  Array statuses;
  /// The same numbers, unless they were not waited for.
  std::vector<int64_t> known;
};

/// It waits for their checks once, or not at all if they
/// `areTrusted` to be valid and in the order of their destinations.
GNNC_SHARED SortedLists sortLists(Host &host, std::span<const ListOfEdges> lists, bool areTrusted);

} // namespace gnnc::runtime::run

#endif
