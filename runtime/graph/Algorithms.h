// The derivations of a graph in CSC form, and the choice among all derivations.

#ifndef GNNC_RUNTIME_GRAPH_ALGORITHMS_H
#define GNNC_RUNTIME_GRAPH_ALGORITHMS_H

#include "graph/Executor.h"
#include "graph/NeighbourTables.h"

#include <cmath>

namespace gnnc::runtime::graph {

constexpr Word kNothing = ~Word{0};

/// While other threads may lower it, so perhaps an earlier value.
GNNC_ANYWHERE inline Word glanceAt(const Word *target) {
#ifdef __CUDA_ARCH__
  return *target;
#else
  return __atomic_load_n(target, __ATOMIC_RELAXED);
#endif
}

GNNC_ANYWHERE inline void lowerTo(Word *target, Word value) {
#ifdef __CUDA_ARCH__
  if (value < *static_cast<volatile Word *>(target))
    atomicMin(target, value);
#else
  Word seen = glanceAt(target);
  while (value < seen && !__atomic_compare_exchange_n(target, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
#endif
}

/// The first fault found, by kind and then by position, whichever thread finds it.
struct FirstFault {
  Word *word;

  GNNC_ANYWHERE void clear() const { *word = kNothing; }
  GNNC_ANYWHERE bool isClear() const { return *word == kNothing; }
  GNNC_ANYWHERE int64_t kind() const { return isClear() ? 0 : static_cast<int64_t>(*word >> 56); }
  GNNC_ANYWHERE int64_t position() const {
    return isClear() ? 0 : static_cast<int64_t>(*word << 8 >> 8);
  }
  GNNC_ANYWHERE void reportIf(bool found, gnnc_graph_fault_t fault, int64_t at) const {
    if (found)
      lowerTo(word, static_cast<Word>(fault) << 56 | at);
  }
  /// `values` is the array that the fault was found in.
  template <typename Values>
  GNNC_ANYWHERE void describe(int64_t *status, Values values) const {
    status[0] = kind();
    status[1] = position();
    status[2] = isClear() ? 0 : values[position()];
  }
};

template <typename X, typename I>
GNNC_ALGORITHM void checkedCopy(X &x, Csc<I> g, NewCsc<I> out, int64_t *status) {
  FirstFault fault{x.template scratch<Word>(1)};
  Word *firstUse = x.template scratch<Word>(g.ids ? g.numEdges : 0);
  int64_t longest = g.numEdges > g.numDst ? g.numEdges : g.numDst + 1;
  x.forEach(g.ids ? g.numEdges + 1 : 1, [=] GNNC_ANYWHERE(int64_t i) {
    i == 0 ? fault.clear() : void(firstUse[i - 1] = kNothing);
  });
  x.forEach(longest, [=] GNNC_ANYWHERE(int64_t i) {
    if (i <= g.numDst) {
      fault.reportIf(i == 0 && g.offsets[i] != 0, GNNC_FAULT_FIRST_OFFSET, i);
      fault.reportIf(i > 0 && g.offsets[i] < g.offsets[i - 1], GNNC_FAULT_DECREASING_OFFSET, i);
      fault.reportIf(i == g.numDst && g.offsets[i] != g.numEdges, GNNC_FAULT_LAST_OFFSET, i);
    }
    if (i >= g.numEdges)
      return;
    fault.reportIf(g.neighbours[i] < 0 || g.neighbours[i] >= g.numSrc, GNNC_FAULT_SOURCE_RANGE, i);
    bool isId = g.idAt(i) >= 0 && g.idAt(i) < g.numEdges;
    fault.reportIf(!isId, GNNC_FAULT_EDGE_ID_RANGE, i);
    if (g.ids && isId)
      lowerTo(&firstUse[g.ids[i]], i);
  });
  x.forEach(g.ids ? g.numEdges : 0, [=] GNNC_ANYWHERE(int64_t i) {
    bool isId = g.ids[i] >= 0 && g.ids[i] < g.numEdges;
    fault.reportIf(isId && firstUse[g.ids[i]] != static_cast<Word>(i), GNNC_FAULT_EDGE_ID_REPEATED,
                   i);
  });
  x.forEach(longest, [=] GNNC_ANYWHERE(int64_t i) {
    bool valid = fault.isClear();
    if (i == 0)
      fault.describe(status, fault.kind() <= GNNC_FAULT_LAST_OFFSET    ? g.offsets
                             : fault.kind() == GNNC_FAULT_SOURCE_RANGE ? g.neighbours
                                                                       : g.ids);
    if (i <= g.numDst)
      out.offsets[i] = valid ? g.offsets[i] : 0;
    if (i < g.numEdges)
      out.neighbours[i] = valid ? g.neighbours[i] : 0;
    if (i < g.numEdges && g.ids)
      out.ids[i] = valid ? g.ids[i] : i;
  });
}

template <typename X, typename I>
GNNC_ALGORITHM FirstFault checkEdges(X &x, Csc<I> g, Integers src, Integers dst,
                                     bool mustBeSorted) {
  FirstFault fault{x.template scratch<Word>(1)};
  x.forEach(1, [=] GNNC_ANYWHERE(int64_t) { fault.clear(); });
  x.forEach(g.numEdges, [=] GNNC_ANYWHERE(int64_t i) {
    fault.reportIf(src[i] < 0 || src[i] >= g.numSrc, GNNC_FAULT_SOURCE_RANGE, i);
    fault.reportIf(dst[i] < 0 || dst[i] >= g.numDst, GNNC_FAULT_DESTINATION_RANGE, i);
    // One fault settles it, and a CPU would mispredict half of the comparisons that follow.
    if (mustBeSorted && i > 0 && glanceAt(fault.word) == kNothing)
      fault.reportIf(dst[i] < dst[i - 1], GNNC_FAULT_UNSORTED, 0);
  });
  return fault;
}

template <typename X, typename I>
GNNC_ALGORITHM void fromSortedEdges(X &x, Csc<I> g, EdgeRows list, NewCsc<I> out, int64_t *status) {
  Integers src{list.sources, list.isWide}, dst{list.destinations, list.isWide};
  FirstFault fault = checkEdges(x, g, src, dst, /*mustBeSorted=*/true);
  x.forEach(g.numEdges > g.numDst ? g.numEdges : g.numDst + 1, [=] GNNC_ANYWHERE(int64_t i) {
    bool valid = fault.isClear();
    if (i == 0)
      fault.describe(status, fault.kind() == GNNC_FAULT_SOURCE_RANGE ? src : dst);
    if (i <= g.numDst)
      out.offsets[i] = valid ? countBelow(dst, g.numEdges, i) : 0;
    if (i < g.numEdges) {
      out.neighbours[i] = valid ? src[i] : 0;
      out.ids[i] = i;
    }
  });
}

template <typename X, typename I>
GNNC_ALGORITHM void fromEdges(X &x, Csc<I> g, EdgeRows list, NewCsc<I> out, int64_t *status) {
  Integers src{list.sources, list.isWide}, dst{list.destinations, list.isWide};
  FirstFault fault = checkEdges(x, g, src, dst, /*mustBeSorted=*/false);
  I *rows = x.template scratch<I>(g.numEdges);
  x.forEach(g.numEdges + 1, [=] GNNC_ANYWHERE(int64_t i) {
    if (i == g.numEdges)
      return fault.describe(status, fault.kind() == GNNC_FAULT_SOURCE_RANGE ? src : dst);
    rows[i] = fault.isClear() ? dst[i] : g.numDst;
    out.neighbours[i] = i;
  });
  sortEdges(x, rows, g.numEdges, g.numDst, out,
            [=] GNNC_ANYWHERE(I i) { return Edge<I>{I(fault.isClear() ? src[i] : 0), i}; });
}

template <typename X, typename I>
GNNC_ALGORITHM void reverse(X &x, Csc<I> g, NewCsc<I> out) {
  I *src = x.template scratch<I>(g.numEdges), *dst = x.template scratch<I>(g.numEdges);
  x.forEachPosition(g, [=] GNNC_ANYWHERE(int64_t row, int64_t i) {
    src[i] = row < g.numDst ? g.neighbours[i] : g.numSrc;
    dst[i] = row < g.numDst ? row : 0;
    out.neighbours[i] = i;
  });
  sortEdges(x, src, g.numEdges, g.numSrc, out,
            [=] GNNC_ANYWHERE(I i) { return Edge<I>{dst[i], g.idAt(i)}; });
}

template <typename X, typename I>
GNNC_ALGORITHM void edgeList(X &x, Csc<I> g, I *out) {
  x.forEachPosition(g, [=] GNNC_ANYWHERE(int64_t row, int64_t i) {
    out[g.idAt(i)] = g.neighbours[i];
    out[g.numEdges + g.idAt(i)] = row < g.numDst ? row : 0;
  });
}

template <typename X, typename I>
GNNC_ALGORITHM void addLoops(X &x, Csc<I> g, NewCsc<I> out) {
  int64_t loops = lesser(g.numSrc, g.numDst);
  x.forEachPosition(g, [=] GNNC_ANYWHERE(int64_t row, int64_t i) {
    out.neighbours[i + lesser(row, loops)] = g.neighbours[i];
    out.ids[i + lesser(row, loops)] = g.idAt(i);
  });
  x.forEach(g.numDst + 1, [=] GNNC_ANYWHERE(int64_t row) {
    out.offsets[row] = g.offsets[row] + lesser(row, loops);
    if (row < loops) {
      out.neighbours[g.offsets[row + 1] + row] = row;
      out.ids[g.offsets[row + 1] + row] = g.numEdges + row;
    }
  });
}

template <typename X, typename I>
GNNC_ALGORITHM void removeLoops(X &x, Csc<I> g, NewCsc<I> out, I *kept, int64_t *count) {
  // Each holds first whether an edge stays, and then how many before it do.
  I *newPosition = x.template scratch<I>(g.numEdges + 1),
    *newId = x.template scratch<I>(g.numEdges + 1);
  x.forEach(1, [=] GNNC_ANYWHERE(int64_t) { newPosition[g.numEdges] = newId[g.numEdges] = 0; });
  x.forEachPosition(g, [=] GNNC_ANYWHERE(int64_t row, int64_t i) {
    newPosition[i] = newId[g.idAt(i)] = row == g.numDst || g.neighbours[i] != row;
  });
  x.exclusiveSum(newPosition, g.numEdges + 1);
  x.exclusiveSum(newId, g.numEdges + 1);
  x.forEach(g.numEdges, [=] GNNC_ANYWHERE(int64_t i) {
    if (newPosition[i + 1] > newPosition[i]) {
      out.neighbours[newPosition[i]] = g.neighbours[i];
      out.ids[newPosition[i]] = newId[g.idAt(i)];
      kept[newId[g.idAt(i)]] = g.idAt(i);
    }
    if (i >= newPosition[g.numEdges])
      out.neighbours[i] = out.ids[i] = kept[i] = 0;
  });
  x.forEach(g.numDst + 1, [=] GNNC_ANYWHERE(int64_t row) {
    out.offsets[row] = newPosition[g.offsets[row]];
    if (row == 0)
      *count = newPosition[g.numEdges];
  });
}

template <typename I>
struct alignas(16) WorkItem {
  I row, begin, end, slot;
};

/// How rows are cut. Chunks are whole batches of a walk's unrolled loop.
struct Chunking {
  static constexpr int64_t kBatch = 8;
  int64_t length;

  /// A hub gets about as many chunks as each has edges, so that joining them is no slower than
  /// walking one.
  GNNC_ANYWHERE int64_t lengthFor(int64_t degree) const {
    if (degree <= length)
      return length;
    auto root = static_cast<int64_t>(sqrtf(static_cast<float>(degree)));
    return ceilDiv(ceilDiv(degree, lesser(ceilDiv(degree, length), root)), kBatch) * kBatch;
  }
  GNNC_ANYWHERE int64_t countFor(int64_t degree) const {
    return degree <= length ? 1 : ceilDiv(degree, lengthFor(degree));
  }

  /// Longest first, so that no long chunk starts last, and the chunks of one warp are alike.
  GNNC_ANYWHERE int64_t rankOf(int64_t edges) const {
    return kLastRank - 1 - lesser(ceilDiv(edges, ceilDiv(length, kLastRank / 2)), kLastRank - 1);
  }
  static constexpr int64_t kLastRank = 255;
};

template <typename X, typename I>
GNNC_ALGORITHM void workList(X &x, Csc<I> g, WorkItem<I> *items, WorkItem<I> *splits,
                             int64_t capacity) {
  // Rows then have fewer than numEdges / length extra chunks in all, which is at most the capacity.
  int64_t fitting = g.numEdges / (capacity + 1) + 1;
  Chunking chunking{fitting > X::kShortestChunk ? fitting : X::kShortestChunk};

  // One sum counts both the extra chunks (low half) and the split rows (high half) before each row.
  int64_t *before = x.template scratch<int64_t>(g.numDst + 1);
  x.forEach(g.numDst + 1, [=] GNNC_ANYWHERE(int64_t row) {
    int64_t extra = row < g.numDst ? chunking.countFor(g.offsets[row + 1] - g.offsets[row]) - 1 : 0;
    before[row] = extra > 0 ? extra + (int64_t{1} << 32) : 0;
  });
  x.exclusiveSum(before, g.numDst + 1);

  int64_t count = g.numDst + capacity;
  bool sorts = g.numEdges >= X::kFewestEdgesToSort;
  WorkItem<I> *unsorted = sorts ? x.template scratch<WorkItem<I>>(count) : items;
  I *ranks = x.template scratch<I>(sorts ? count : 0),
    *positions = x.template scratch<I>(sorts ? count : 0);
  x.forEach(count, [=] GNNC_ANYWHERE(int64_t row) {
    auto put = [&](int64_t at, WorkItem<I> item) {
      unsorted[at] = item;
      if (sorts) {
        ranks[at] = item.row < 0 ? Chunking::kLastRank : chunking.rankOf(item.end - item.begin);
        positions[at] = at;
      }
    };
    int64_t counts = before[lesser(row, g.numDst)], extraBefore = counts & 0xffffffff,
            splitsBefore = counts >> 32;
    if (row >= g.numDst) {
      if (row - g.numDst >= extraBefore)
        put(row, {-1, 0, 0, -1});
      if (row - g.numDst >= splitsBefore)
        splits[row - g.numDst] = {-1, 0, 0, -1};
      return;
    }
    int64_t begin = g.offsets[row], end = g.offsets[row + 1], slot = extraBefore + splitsBefore;
    int64_t chunks = chunking.countFor(end - begin), length = chunking.lengthFor(end - begin);
    for (int64_t chunk = 0; chunk < chunks; ++chunk, begin += length)
      put(row + extraBefore + chunk,
          {I(row), I(begin), I(lesser(begin + length, end)), I(chunks > 1 ? slot + chunk : -1)});
    if (chunks > 1)
      splits[splitsBefore] = {I(row), I(slot), I(slot + chunks), -1};
  });
  if (!sorts)
    return;
  I *sortedRanks = x.template scratch<I>(count), *order = x.template scratch<I>(count);
  x.sortByKey(ranks, positions, count, Chunking::kLastRank, sortedRanks, order);
  x.forEach(count, [=] GNNC_ANYWHERE(int64_t i) { items[i] = unsorted[order[i]]; });
}

template <typename X, typename I>
GNNC_ALGORITHM void degrees(X &x, Csc<I> g, I *out) {
  x.forEach(g.numDst,
            [=] GNNC_ANYWHERE(int64_t row) { out[row] = g.offsets[row + 1] - g.offsets[row]; });
}

template <typename X, typename I>
GNNC_ALGORITHM void ramp(X &x, int64_t top, I *out, int64_t count) {
  x.forEach(count, [=] GNNC_ANYWHERE(int64_t i) { out[i] = lesser(i, top); });
}

template <typename X, typename I>
GNNC_ALGORITHM void lookup(X &x, Csc<I> g, I *offsets, I *rows, int64_t *status) {
  FirstFault fault{x.template scratch<Word>(1)};
  x.forEach(1, [=] GNNC_ANYWHERE(int64_t) { fault.clear(); });
  x.forEach(g.numEdges, [=] GNNC_ANYWHERE(int64_t i) {
    fault.reportIf(g.neighbours[i] < -g.numSrc || g.neighbours[i] >= g.numSrc,
                   GNNC_FAULT_SOURCE_RANGE, i);
  });
  x.forEach(g.numEdges + 1, [=] GNNC_ANYWHERE(int64_t i) {
    bool valid = fault.isClear();
    if (i < g.numEdges) {
      rows[i] = valid ? g.neighbours[i] + (g.neighbours[i] < 0 ? g.numSrc : 0) : 0;
      return;
    }
    fault.describe(status, g.neighbours);
    offsets[0] = 0;
    offsets[1] = valid ? g.numEdges : 0;
  });
}

template <typename X, typename I>
GNNC_ALGORITHM void cyclicLookup(X &x, Csc<I> g, I *offsets, I *rows) {
  int64_t period = g.numDst > 0 ? g.numDst : 1, shift = period - g.numSrc % period;
  x.forEach(g.numEdges + 1, [=] GNNC_ANYWHERE(int64_t i) {
    if (i < g.numEdges) {
      rows[i] = (i + shift) % period;
      return;
    }
    offsets[0] = 0;
    offsets[1] = g.numEdges;
  });
}

template <typename I, typename X>
GNNC_ALGORITHM void performWithIndex(X &x, const Derivation &derivation) {
  const gnnc_graph_t &graph = derivation.graph;
  auto in = [](const void *array) { return static_cast<const I *>(array); };
  auto out = [&](int index) { return static_cast<I *>(derivation.outputs[index]); };
  auto words = [&](int index) { return static_cast<int64_t *>(derivation.outputs[index]); };
  auto items = [&](int index) { return static_cast<WorkItem<I> *>(derivation.outputs[index]); };
  auto csc = [&] { return NewCsc<I>{out(0), out(1), out(2)}; };
  Csc<I> g{graph.num_src,     graph.num_dst,        graph.num_edges,
           in(graph.offsets), in(graph.neighbours), in(graph.edge_ids)};

  switch (derivation.kind) {
  case GNNC_DERIVE_CHECKED_COPY:
    return checkedCopy(x, g, csc(), words(3));
  case GNNC_DERIVE_FROM_EDGES:
    return fromEdges(x, g, derivation.list, csc(), words(3));
  case GNNC_DERIVE_FROM_SORTED_EDGES:
    return fromSortedEdges(x, g, derivation.list, csc(), words(3));
  case GNNC_DERIVE_REVERSE:
    return reverse(x, g, csc());
  case GNNC_DERIVE_EDGE_LIST:
    return edgeList(x, g, out(0));
  case GNNC_DERIVE_DEGREES:
    return degrees(x, g, out(0));
  case GNNC_DERIVE_WORK_LIST:
    return workList(x, g, items(0), items(1), derivation.lastLength);
  case GNNC_DERIVE_ADD_LOOPS:
    return addLoops(x, g, csc());
  case GNNC_DERIVE_REMOVE_LOOPS:
    return removeLoops(x, g, csc(), out(3), words(4));
  case GNNC_DERIVE_RAMP:
    return ramp(x, g.numEdges, out(0), derivation.lastLength);
  case GNNC_DERIVE_LOOKUP:
    return lookup(x, g, out(0), out(1), words(2));
  case GNNC_DERIVE_CYCLIC_LOOKUP:
    return cyclicLookup(x, g, out(0), out(1));
  case GNNC_DERIVE_BY_DETOURS:
  case GNNC_DERIVE_WITH_REVERSE:
    // A team has no workers, and is given no tables.
    if constexpr (requires { X::kWorkers; }) {
      Table<I> table{g.numSrc, g.numEdges, g.neighbours};
      derivation.kind == GNNC_DERIVE_BY_DETOURS ? sortByDetours(x, table, g.numDst, out(0))
                                                : addReverseEdges(x, table, out(0));
    }
  }
}

template <typename X>
GNNC_ALGORITHM void perform(X &x, const Derivation &derivation) {
  if (derivation.graph.index_type == GNNC_INT32)
    performWithIndex<int32_t>(x, derivation);
  else
    performWithIndex<int64_t>(x, derivation);
}

/// Returns the bytes of workspace used.
template <typename X>
size_t run(const Derivation &derivation, const Request &request) {
  X x(request);
  perform(x, derivation);
  return x.usedBytes();
}

} // namespace gnnc::runtime::graph

/// An export of libgnnc_graph_cuda. Returns null, or why CUDA failed. `*usedBytes` is SIZE_MAX
/// if the workspace is too small.
extern "C" GNNC_API const char *
gnnc_derive_on_gpu(const gnnc::runtime::graph::Derivation *derivation,
                   const gnnc::runtime::graph::Request *request, size_t *usedBytes);

#endif
