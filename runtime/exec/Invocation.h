// The interpreter of entries, behind eager calls in Python, `gnnc.load`, `gnn-run` and the C API.

#ifndef GNNC_RUNTIME_EXEC_INVOCATION_H
#define GNNC_RUNTIME_EXEC_INVOCATION_H

#include "base/Error.h"
#include "exec/Callee.h"

namespace gnnc::runtime::run {

/// An argument of the wrong kind or element type, which Python tells from a wrong value.
struct GNNC_SHARED WrongType : Error {
  explicit WrongType(const std::string &message) : Error(GNNC_INVALID_ARGUMENT, message) {}
};

inline bool isDerivedGraph(format::Origin origin) {
  return origin >= format::Origin::Reverse && origin <= format::Origin::LoopDestinations;
}

inline bool comparesSizes(format::Test test) {
  return test != format::Test::Probability && test != format::Test::Pooling;
}

inline Lineage lineageOf(const format::ValueT &derived) {
  return {derived.origin, derived.origin >= format::Origin::KeptEdges ? derived.extent : 0};
}

/// One call of an entry. The caller sets the parameters and constants among `values`, binds them,
/// has the rest completed, and runs the function.
class GNNC_SHARED Invocation {
public:
  explicit Invocation(const format::EntryT &entry);

  /// Checks the values that are set, learns the sizes from them, derives graphs, and tests the
  /// conditions. It throws at the first that does not fit `function`, the entry's own.
  void bind(const gnnc_function_t *function);
  /// As `bind`, for a caller that has seen to the values' types, and only wants to know whether
  /// they fit. `function` may be null if all graphs are `mapped`.
  bool fits(const gnnc_function_t *function);

  /// Makes the lookups and runs the checks, waiting for each. A host that keeps lookups between
  /// calls, or that must not wait, sets those values itself.
  void complete(const std::shared_ptr<Host> &host,
                const std::function<const gnnc_function_t *(const std::string &)> &findFunction);

  /// The sizes of a callee, from its `placesOfSizes` among the entry's.
  std::vector<int64_t> sizesAt(std::span<const int64_t> places) const;
  std::vector<Array> run(Host &host, const gnnc_function_t *function, bool allowsTf32);

  const format::EntryT &entry;
  std::vector<Value> values;
  /// The entry's.
  std::vector<int64_t> sizes;
  struct EdgeList {
    Array edges;
    int64_t sources, destinations;
  };
  /// Gives a graph for each list.
  std::function<std::vector<GraphRef>(std::span<const EdgeList>)> graphsOfEdges;

private:
  /// An axis of a value, or one of a graph's counts.
  struct Axis {
    const format::ValueT *value;
    size_t number;
  };

  template <typename... Parts>
  bool expect(bool condition, const Parts &...parts) const;
  bool bindSize(Axis axis, int64_t extent, int64_t size);
  bool measure(const format::ValueT &value, const Value &given);
  bool holds(const format::Condition &condition) const;
  bool sizesAllow() const;
  bool makeGraphs();
  void makeGraphsOfEdges(size_t first);
  void checkType(const format::ValueT &value, const Value &given) const;
  bool putInCscOrder(size_t position, const gnnc_signature_t &signature);
  bool isKnown(int64_t extent) const { return extent >= 0 || sizes[-1 - extent] >= 0; }
  int64_t sizeOf(int64_t extent) const;

  bool explains = false;
  /// Only if it explains: what told each size.
  std::vector<Axis> tellers;
};

} // namespace gnnc::runtime::run

#endif
