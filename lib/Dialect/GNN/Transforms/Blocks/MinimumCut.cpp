// Finds the minimum cut from a maximum flow, by augmenting along shortest paths (Edmonds-Karp).

#include "MinimumCut.h"

namespace mlir::gnn {

constexpr int64_t kUnlimitedRoom = INT64_MAX / 2;

void MinimumCut::addArc(size_t from, size_t to, int64_t room) {
  leaving[from].push_back(arcs.size());
  arcs.push_back({to, room});
  leaving[to].push_back(arcs.size());
  arcs.push_back({from, 0});
}

size_t MinimumCut::addNode(int64_t cost, bool isSource, bool isSink) {
  size_t node = leaving.size() / 2 - 1;
  leaving.resize(leaving.size() + 2);
  addArc(entryOf(node), exitOf(node), cost);
  if (isSource)
    addArc(kSource, entryOf(node), kUnlimitedRoom);
  if (isSink)
    addArc(exitOf(node), kSink, kUnlimitedRoom);
  return node;
}

void MinimumCut::addEdge(size_t from, size_t to) {
  addArc(exitOf(from), entryOf(to), kUnlimitedRoom);
}

SmallVector<size_t> MinimumCut::waysToSink() const {
  SmallVector<size_t> ways(leaving.size(), kUnreached), queue = {kSink};
  ways[kSink] = 0;
  for (size_t next = 0; next < queue.size(); ++next) {
    for (size_t arc : leaving[queue[next]]) {
      size_t from = arcs[arc].to, reverse = arc ^ 1;
      if (arcs[reverse].room > 0 && ways[from] == kUnreached) {
        ways[from] = reverse;
        queue.push_back(from);
      }
    }
  }
  return ways;
}

SmallVector<size_t> MinimumCut::solve() {
  SmallVector<size_t> ways;
  while ((ways = waysToSink())[kSource] != kUnreached) {
    int64_t flow = kUnlimitedRoom;
    for (size_t at = kSource; at != kSink; at = arcs[ways[at]].to)
      flow = std::min(flow, arcs[ways[at]].room);
    for (size_t at = kSource; at != kSink; at = arcs[ways[at]].to) {
      arcs[ways[at]].room -= flow;
      arcs[ways[at] ^ 1].room += flow;
    }
  }
  SmallVector<size_t> cut;
  for (size_t node = 0; exitOf(node) < leaving.size(); ++node)
    if (ways[exitOf(node)] != kUnreached && ways[entryOf(node)] == kUnreached)
      cut.push_back(node);
  return cut;
}

} // namespace mlir::gnn
