#ifndef GNNC_RUNTIME_EXEC_TOPOLOGY_H
#define GNNC_RUNTIME_EXEC_TOPOLOGY_H

#include "exec/Host.h"
#include "format/Artifact_generated.h"

#include <atomic>
#include <mutex>

namespace gnnc::runtime::run {

class Topology;
using GraphRef = std::shared_ptr<Topology>;

/// A way to make one graph from another. `origin` and `age` are as a value's origin and extent.
struct Lineage {
  /// The same edges, numbered in CSC order. No entry names this origin.
  static constexpr format::Origin kRenumbered{static_cast<int>(format::Origin::MAX) + 1};

  format::Origin origin;
  int64_t age = 0;

  bool operator==(const Lineage &) const = default;
};

/// Hears of what a graph has made and will keep.
class GNNC_SHARED Observer {
public:
  virtual ~Observer() = default;
  /// `part` is the first that the arrays hold.
  virtual void hasKept(gnnc_part_t part, std::span<const Array> arrays) = 0;
  virtual void hasDerived(Lineage lineage) = 0;
};

/// What a function needs of a graph, or of a sequence of graphs. Its arrays and the graphs that are
/// derived from it are made on first use, and kept for any thread and any stream.
///
/// What is made during a capture has no contents until a replay. So it is kept only by a
/// *transient* graph, which was made during a capture too, and which keeps nothing else.
class GNNC_SHARED Topology {
public:
  Topology(std::shared_ptr<Host> host, gnnc_dtype_t indexType, std::vector<int64_t> counts,
           bool isTransient);
  Topology(const Topology &) = delete;
  Topology &operator=(const Topology &) = delete;
  virtual ~Topology() = default;

  virtual Array part(gnnc_part_t part) = 0;
  GraphRef derived(Lineage lineage);
  /// Whether edge ids come with it, which may be in any order.
  virtual bool isMapped() const = 0;
  /// Drops the room for chunks from its work lists if no row is cut, and so the launches that would
  /// join them. Finding that out synchronises, once.
  virtual void trimWorkLists() {}

  // These two synchronise, once, unless the answer is plain.
  bool isInCscOrder();
  /// Whether edge k leaves node k, for all k.
  bool isPooling();
  void assumePooling() { pooling = Fact::True; }

  std::vector<Lineage> keptGraphs();

  const std::shared_ptr<Host> host;
  const gnnc_dtype_t indexType;
  /// The sizes in its MLIR type, of which the first three are sources, destinations and edges.
  const std::vector<int64_t> counts;
  const bool isTransient;
  /// The host's record of the checks that the device has yet to settle. Derived graphs share it.
  std::shared_ptr<void> doubts;
  std::unique_ptr<Observer> observer;

protected:
  /// Some arrays, by the first part that they hold; or else a graph and its own arrays.
  struct Kept {
    gnnc_part_t part = GNNC_PART_DATA;
    Lineage lineage{};
    std::vector<Array> arrays;
    GraphRef graph;
    /// Those that may use it, beginning with the one that made it. Empty if any may.
    std::vector<void *> streams;
  };

  /// Array number `index` of those that `make` gives, which are kept under `part`.
  Array keptArray(gnnc_part_t part, size_t index, const std::function<std::vector<Array>()> &make);
  /// Sets the graph of `made`, and the arrays that another stream must wait for.
  virtual void makeGraph(Kept &made) = 0;
  /// Replaces what is kept under the same key.
  void replace(Kept made);
  /// Takes what `other` keeps and knows, with `copy(graph)` in place of each graph.
  void copyFrom(Topology &other, const std::function<GraphRef(const GraphRef &)> &copy);
  /// The entry for something that the current stream has just made.
  Kept madeNow(gnnc_part_t part, Lineage lineage = {});
  /// What is kept under this key, for use on the current stream; or null.
  std::shared_ptr<const Kept> use(gnnc_part_t part, Lineage lineage);
  /// Keeps it, unless another thread has been quicker.
  std::shared_ptr<const Kept> add(Kept made);

private:
  enum class Fact : uint8_t { Unknown, False, True };

  std::shared_ptr<const Kept> find(gnnc_part_t part, Lineage lineage);
  std::shared_ptr<const Kept> keep(Kept made, bool replaces);
  void announce(const Kept &made) const;
  bool isRamp(std::atomic<Fact> &fact, gnnc_part_t part);

  /// It is never held while the host is called, which may wait for a lock of its own.
  std::mutex changing;
  std::vector<std::shared_ptr<const Kept>> kept;
  std::atomic<Fact> cscOrder = Fact::Unknown, pooling = Fact::Unknown;
};

} // namespace gnnc::runtime::run

#endif
