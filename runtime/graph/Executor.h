// What the derivations of gnnc/runtime.h are written with, once for the CPU and the GPU.
//
// An executor `x` provides, for its device:
// - `x.scratch<T>(count)`: memory from the workspace.
// - `x.forEach(count, f)`: `f(i)`, in any order.
// - `x.forEachWorker(count, f)`: the same for at most `X::kWorkers` tasks, which are long.
// - `x.forEachPosition(graph, f)`: `f(row, position)`, where row is numDst past the last offset.
// - `x.sumInGroups(count, groups, f, g)`: `g(group, sum)`, for a fixed split of all `f(i)` into
// groups.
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

namespace gnnc::runtime::graph {

/// One derivation, whose arguments have been checked.
struct Request {
  gnnc_derivation_t derivation;
  gnnc_graph_t graph;
  const gnnc_tensor_t *outputs;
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
    used += (count * sizeof(T) + 255) / 256 * 256;
    if (!measuring && used > available)
      throw std::length_error("the workspace is too small");
    return measuring ? nullptr : reinterpret_cast<T *>(base + offset);
  }
  size_t usedBytes() const { return used; }

protected:
  char *base;
  size_t available, used = 0;
  bool measuring;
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

GNNC_ANYWHERE inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
GNNC_ANYWHERE inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// How many of the sorted `values` are below `limit`.
template <typename I>
GNNC_ANYWHERE int64_t countBelow(const I *values, int64_t count, int64_t limit) {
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
void groupByRow(X &x, const I *rows, const I *positions, int64_t count, int64_t numRows, I *offsets,
                I *order) {
  I *sorted = x.template scratch<I>(count);
  x.sortByKey(rows, positions, count, numRows, sorted, order);
  x.forEach(numRows + 1,
            [=] GNNC_ANYWHERE(int64_t row) { offsets[row] = countBelow(sorted, count, row); });
}

/// Makes a graph of `edgeAt(position)` for each position, in the order of their `rows`. The caller
/// numbers the positions in `out.neighbours`, which spares a GPU a launch.
template <typename X, typename I, typename EdgeAt>
void sortEdges(X &x, const I *rows, int64_t count, int64_t numRows, NewCsc<I> out, EdgeAt edgeAt) {
  groupByRow(x, rows, out.neighbours, count, numRows, out.offsets, out.ids);
  x.forEach(count, [=] GNNC_ANYWHERE(int64_t i) { out.set(i, edgeAt(out.ids[i])); });
}

} // namespace gnnc::runtime::graph

#endif
