#ifndef GNNC_RUNTIME_GRAPH_CPUEXECUTOR_H
#define GNNC_RUNTIME_GRAPH_CPUEXECUTOR_H

#include "cpu/Threads.h"
#include "graph/Algorithms.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace gnnc::runtime::graph {

class CpuExecutor : public Scratch {
public:
  static constexpr int64_t kShortestChunk = 1024;
  /// Work stays in row order, which is the order of the indices in memory.
  static constexpr int64_t kFewestEdgesToSort = INT64_MAX;
  static constexpr int64_t kWorkers = 509;

  using Scratch::Scratch;

  template <typename Function>
  void forEach(int64_t count, Function function) {
    forEachRun(count, [&](int64_t begin, int64_t end) {
      // No store can reach a copy, so what it captured stays in registers.
      Function own = function;
      for (int64_t index = begin; index < end; ++index)
        own(index);
    });
  }

  template <typename Function>
  void forEachWorker(int64_t count, Function function) {
    parallelFor(measuring ? 0 : count, function);
  }

  template <typename I, typename Function>
  void forEachPosition(Csc<I> graph, Function function) {
    forEachRun(graph.numEdges, [&](int64_t begin, int64_t end) {
      int64_t row = countBelow(graph.offsets + 1, graph.numDst, begin + 1);
      for (int64_t position = begin; position < end; ++position) {
        while (row < graph.numDst && graph.offsets[row + 1] <= position)
          ++row;
        function(row, position);
      }
    });
  }

  template <typename Sums>
  void sumInGroups(const Sums &sums) {
    for (const auto &sum : std::span(sums.items, sums.count))
      parallelFor(sum.groups(), [&, count = sum.count, groups = sum.groups()](int64_t group) {
        Word total = 0;
        for (int64_t at = count * group / groups; at < count * (group + 1) / groups; ++at)
          total += sum.term(at);
        sum.finish(group, total);
      });
  }

  template <typename T>
  void exclusiveSum(T *values, int64_t count) {
    if (!measuring)
      std::exclusive_scan(values, values + count, values, T{0});
  }

  template <typename I>
  void sortByKey(const I *keys, const I *values, int64_t count, int64_t limit, I *sortedKeys,
                 I *sortedValues) {
    I *starts = scratch<I>(limit + 1);
    groupByRow(*this, keys, values, count, limit, starts, sortedValues);
    forEach(limit + 1, [&](int64_t key) {
      std::fill(sortedKeys + starts[key], sortedKeys + (key < limit ? starts[key + 1] : count),
                key);
    });
  }

  /// A counting sort, which also finds where each key from 0 to `limit` starts. A large one is
  /// first split by its high bits, so that each part is sorted by one thread, within its cache.
  template <typename I, typename ValueAt, typename Store>
  void groupByKey(const I *keys, int64_t count, int64_t limit, I *starts, ValueAt valueAt,
                  Store store) {
    struct Entry {
      I key;
      std::invoke_result_t<ValueAt, I> value;
    };
    constexpr int64_t kFewestToSplit = 1 << 18, kRuns = 32, kEntriesAhead = 16;
    constexpr int kPartBits = 8;
    auto given = [=](int64_t index) { return Entry{keys[index], valueAt(index)}; };
    if (count < kFewestToSplit)
      return countingSort(given, 0, count, 0, measuring ? 0 : limit + 1, starts, store);
    Entry *split = scratch<Entry>(count);
    if (measuring)
      return;

    int shift = std::max<int>(std::bit_width(static_cast<uint64_t>(limit)) - kPartBits, 0);
    using Cursors = std::array<int64_t, 1 << kPartBits>;
    std::vector<Cursors> cursors(kRuns);
    auto forEachInRuns = [&](auto visit) {
      parallelFor(kRuns, [&](int64_t run) {
        Cursors own = cursors[run];
        for (int64_t at = count * run / kRuns, end = count * (run + 1) / kRuns; at < end; ++at)
          visit(at, own[keys[at] >> shift]);
        cursors[run] = own;
      });
    };
    forEachInRuns([](int64_t, int64_t &entries) { ++entries; });
    int64_t parts = (limit >> shift) + 1, total = 0;
    for (int64_t part = 0; part < parts; ++part)
      for (Cursors &run : cursors)
        total += std::exchange(run[part], total);
    forEachInRuns([=](int64_t at, int64_t &next) {
      // The hardware follows only a few streams.
      __builtin_prefetch(split + std::min(next + kEntriesAhead, count), /*write=*/1);
      split[next++] = given(at);
    });

    const Cursors &ends = cursors.back();
    parallelFor(parts, [&](int64_t part) {
      countingSort([=](int64_t at) -> const Entry & { return split[at]; },
                   part ? ends[part - 1] : 0, ends[part], part << shift,
                   std::min((part + 1) << shift, limit + 1), starts, store);
    });
  }

private:
  /// Of the entries from `begin` to `end`, whose keys are from `firstKey` to `endKey`.
  template <typename I, typename EntryAt, typename Store>
  static void countingSort(EntryAt entryAt, int64_t begin, int64_t end, int64_t firstKey,
                           int64_t endKey, I *starts, Store store) {
    if (firstKey == endKey)
      return;
    std::fill(starts + firstKey, starts + endKey, 0);
    // Storing in order first brings the results into the cache, where random stores would wait.
    for (int64_t at = begin; at < end; ++at) {
      const auto &[key, value] = entryAt(at);
      ++starts[key];
      store(at, value);
    }
    std::inclusive_scan(starts + firstKey, starts + endKey, starts + firstKey, std::plus(),
                        static_cast<I>(begin));
    for (int64_t at = end; at-- > begin;) {
      const auto &[key, value] = entryAt(at);
      store(--starts[key], value);
    }
  }

  template <typename Function>
  void forEachRun(int64_t count, Function function) {
    constexpr int64_t kRun = 1 << 15;
    parallelFor(measuring ? 0 : ceilDiv(count, kRun),
                [&](int64_t run) { function(run * kRun, std::min(run * kRun + kRun, count)); });
  }
};

/// Its sort finds the offsets anyway.
template <typename I>
void groupByRow(CpuExecutor &x, const I *rows, const I *positions, int64_t count, int64_t numRows,
                I *offsets, I *order) {
  x.groupByKey(
      rows, count, numRows, offsets, [=](I at) { return positions[at]; },
      [=](I at, I position) { order[at] = position; });
}

/// It moves whole edges, since fetching them afterwards would miss the cache for each.
template <typename I, typename EdgeAt>
void sortEdges(CpuExecutor &x, const I *rows, int64_t count, int64_t numRows, NewCsc<I> out,
               EdgeAt edgeAt) {
  x.groupByKey(rows, count, numRows, out.offsets, edgeAt,
               [=](I at, Edge<I> edge) { out.set(at, edge); });
}

} // namespace gnnc::runtime::graph

#endif
