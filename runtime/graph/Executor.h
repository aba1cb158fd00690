// What the derivations of gnnc/runtime.h are written with, once for the CPU and the GPU.
//
// An executor `x` provides, for its device:
// - `x.scratch<T>(count)`: memory from the workspace.
// - `x.forEach(count, f)`: `f(i)`, in any order.
// - `x.forEachWorker(count, f)`: the same for at most `X::kWorkers` tasks, which are long.
// - `x.forEachPosition(graph, f)`: `f(row, position)`, where row is numDst past the last offset.
// - `x.sumInGroups(list)`: for each `sum` of a list, `sum.finish(group, total)`, for a fixed split
//   of its `sum.count` terms `sum.term(i)` into `sum.groups()`.
// - `x.exclusiveSum(values, count)`: in place.
// - `x.sortByKey(keys, values, count, limit, ...)`: stable, for keys from 0 to limit.
// While it only measures the workspace, it runs nothing.

#ifndef GNNC_RUNTIME_GRAPH_EXECUTOR_H
#define GNNC_RUNTIME_GRAPH_EXECUTOR_H

#include "gnnc/runtime.h"

#include <stdexcept>

#ifdef __CUDACC__
#define GNNC_ANYWHERE __host__ __device__
#else
#define GNNC_ANYWHERE
#endif

// Marks a function that gives steps to an executor. It runs on the host, except in a team's kernel.
#ifndef GNNC_ALGORITHM
#define GNNC_ALGORITHM
#endif

namespace gnnc::runtime::graph {

/// Where an executor works.
struct Request {
  void *stream, *workspace;
  size_t workspaceBytes;
  bool onlyMeasure;
};

using Word = unsigned long long;

/// Hands out the workspace, and counts how much was asked for.
class Scratch {
public:
  explicit Scratch(const Request &request)
      : base(static_cast<char *>(request.workspace)), available(request.workspaceBytes),
        measuring(request.onlyMeasure) {}

  template <typename T>
  T *scratch(int64_t count) {
    size_t offset = used;
    used += bytesFor<T>(count);
    if (!measuring && used > available)
      throw std::length_error("the workspace is too small");
    return measuring ? nullptr : reinterpret_cast<T *>(base + offset);
  }
  size_t usedBytes() const { return used; }

  template <typename T>
  GNNC_ANYWHERE static size_t bytesFor(int64_t count) {
    return (count * sizeof(T) + 255) / 256 * 256;
  }

protected:
  char *base;
  size_t available, used = 0;
  bool measuring;
};

/// What a GPU's executors share, so that both cut rows alike.
struct GpuLimits {
  static constexpr int64_t kShortestChunk = 64;
  /// Below this a walk is over so soon that sorting its work would never pay.
  static constexpr int64_t kFewestEdgesToSort = 1 << 18;
};

/// A contiguous array that holds the 32-bit or the 64-bit kind of `Wide`. It may be absent.
template <typename Narrow, typename Wide>
struct Numbers {
  const void *data = nullptr;
  bool isWide = false;

  GNNC_ANYWHERE explicit operator bool() const { return data != nullptr; }
  GNNC_ANYWHERE Wide operator[](int64_t at) const {
    return isWide ? static_cast<const Wide *>(data)[at] : static_cast<const Narrow *>(data)[at];
  }
};
using Reals = Numbers<float, double>;
using Integers = Numbers<int32_t, int64_t>;

/// The two rows of a list of edges, which may be wider than the graph that is made of them.
struct EdgeRows {
  const void *sources, *destinations;
  bool isWide;
};

/// Its arguments have been checked.
struct Derivation {
  gnnc_derivation_t kind;
  gnnc_graph_t graph;
  void *outputs[5]; // NOLINT(modernize-avoid-c-arrays): a GPU indexes it.
  /// The length of the last output, which for some kinds the caller chooses.
  int64_t lastLength;
  /// For the kinds that read a list of edges.
  EdgeRows list;
};

template <typename I>
struct Csc {
  int64_t numSrc, numDst, numEdges;
  const I *offsets, *neighbours, *ids;

  GNNC_ANYWHERE I idAt(int64_t position) const { return ids ? ids[position] : position; }
};

template <typename I>
struct Edge {
  I neighbour, id;
};

template <typename I>
struct NewCsc {
  I *offsets, *neighbours, *ids;

  GNNC_ANYWHERE void set(int64_t position, Edge<I> edge) const {
    neighbours[position] = edge.neighbour;
    ids[position] = edge.id;
  }
};

/// As many as one launch takes as its parameter.
template <typename T, int Capacity>
struct ShortList {
  int count;
  T items[Capacity]; // NOLINT(modernize-avoid-c-arrays): a GPU indexes it.
};

GNNC_ANYWHERE inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
GNNC_ANYWHERE inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// How many of the sorted `values` are below `limit`.
template <typename Values>
GNNC_ANYWHERE int64_t countBelow(Values values, int64_t count, int64_t limit) {
  int64_t low = 0;
  while (low < count) {
    int64_t middle = low + (count - low) / 2;
    if (values[middle] < limit)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

/// Sorts `positions` by `rows` into `order`, and finds the offsets. An edge in row `numRows`
/// belongs to an invalid graph, and ends up past the last offset.
template <typename X, typename I>
GNNC_ALGORITHM void groupByRow(X &x, const I *rows, const I *positions, int64_t count,
                               int64_t numRows, I *offsets, I *order) {
  I *sorted = x.template scratch<I>(count);
  x.sortByKey(rows, positions, count, numRows, sorted, order);
  x.forEach(numRows + 1,
            [=] GNNC_ANYWHERE(int64_t row) { offsets[row] = countBelow(sorted, count, row); });
}

/// Makes a graph of `edgeAt(position)` for each position, in the order of their `rows`. The caller
/// numbers the positions in `out.neighbours`, which spares a GPU a launch.
template <typename X, typename I, typename EdgeAt>
GNNC_ALGORITHM void sortEdges(X &x, const I *rows, int64_t count, int64_t numRows, NewCsc<I> out,
                              EdgeAt edgeAt) {
  groupByRow(x, rows, out.neighbours, count, numRows, out.offsets, out.ids);
  x.forEach(count, [=] GNNC_ANYWHERE(int64_t i) { out.set(i, edgeAt(out.ids[i])); });
}

} // namespace gnnc::runtime::graph

#endif
