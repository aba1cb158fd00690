#ifndef GNNC_RUNTIME_CUDA_GRAPHCACHE_H
#define GNNC_RUNTIME_CUDA_GRAPHCACHE_H

#include "cuda/Graph.h"

#include <list>
#include <mutex>

namespace gnnc::runtime::cuda {

/// The CUDA graphs of one compiled function.
///
/// A training loop comes back to the same few addresses and sizes, and each such call gets a graph
/// of its own, to be launched as it is. Calls that do not recur share a roaming graph, which is
/// updated each time. That costs less than plain launches, unless CUDA keeps refusing the updates.
class GraphCache {
public:
  /// `key` holds all that the source's tasks depend on, the stream and its context included.
  /// Returns false if they should be launched plainly instead.
  bool launch(std::string_view key, const Source &source, CUstream stream, gnnc_launch_mode_t mode);

private:
  /// Launches of one graph never overlap, so each stream has its own. Every context has a default
  /// stream of the same name.
  using Lane = std::pair<const Context *, CUstream>;

  struct Entry {
    explicit Entry(Lane lane) : lane(lane) {}

    Lane lane;
    std::string key;
    bool isRoaming = false;
    uint64_t lastCall = 0;
    Graph graph;
  };
  using Entries = std::list<Entry>;

  bool hasMissed(std::string_view key);
  Entries::iterator entryToFill(bool recurs, Lane lane, gnnc_launch_mode_t mode);

  std::mutex mutex;
  /// The most recently used first.
  Entries entries;
  uint64_t calls = 0, misses = 0;
  /// Grows when a roaming graph has to be instantiated again, and shrinks with other calls.
  int debt = 0;
  /// The hashes of the latest keys that had no graph.
  std::array<size_t, 128> missed{};
};

} // namespace gnnc::runtime::cuda

#endif
