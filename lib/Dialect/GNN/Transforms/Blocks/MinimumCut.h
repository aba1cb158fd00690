// A minimum vertex cut, with which a block chooses the values that it stores.

#ifndef GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_MINIMUMCUT_H
#define GNNC_LIB_DIALECT_GNN_TRANSFORMS_BLOCKS_MINIMUMCUT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::gnn {

/// Finds the cheapest nodes whose removal leaves no path from a source to a sink.
class MinimumCut {
public:
  /// Nodes are numbered in the order of adding.
  size_t addNode(int64_t cost, bool isSource, bool isSink);
  void addEdge(size_t from, size_t to);

  /// Returns the nodes of a cheapest cut. In a tie, it is the cut nearest to the sinks.
  SmallVector<size_t> solve();

private:
  /// An arc of the flow network, with its remaining capacity. Each node becomes an entry vertex and
  /// an exit vertex, joined by an arc whose capacity is the node's cost. Arc `i ^ 1` is the reverse
  /// of `i`.
  struct Arc {
    size_t to;
    int64_t room;
  };
  static constexpr size_t kSource = 0, kSink = 1, kUnreached = SIZE_MAX;
  static size_t entryOf(size_t node) { return 2 + 2 * node; }
  static size_t exitOf(size_t node) { return 3 + 2 * node; }

  void addArc(size_t from, size_t to, int64_t room);
  /// For each vertex, the first arc of a shortest path with spare capacity to the sink, or
  /// `kUnreached`.
  SmallVector<size_t> waysToSink() const;

  SmallVector<Arc> arcs;
  SmallVector<SmallVector<size_t, 4>> leaving = SmallVector<SmallVector<size_t, 4>>(2);
};

} // namespace mlir::gnn

#endif
