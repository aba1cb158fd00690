// The CPU's executor for a search, and the choice of the device.

#include "base/Error.h"
#include "driver/Context.h"
#include "format/CpuLevel.h"
#include "graph/CpuExecutor.h"
#include "graph/GpuLibrary.h"
#include "graph/points/SievedGrid.h"
#include "graph/points/Stages.h"

namespace gnnc::runtime::graph {
namespace {

template <typename Function>
[[gnu::target("avx2")]] void withAvx2(Function function) {
  function();
}

template <typename Function>
[[gnu::target("avx512f,avx512bw,avx512vl")]] void withAvx512(Function function) {
  function();
}

/// Compiles `function`, and all that is inlined into it, for each width of vectors.
template <typename Function>
void withWidestVectors(Function function) {
  static const unsigned level = format::hostCpuLevel();
  level >= 4 ? withAvx512(function) : level == 3 ? withAvx2(function) : function();
}

/// Up to here, comparing all pairs in vectors beats a sort's unpredictable branches.
constexpr int32_t kMostRanked = 512;

/// Puts each key after those whose high halves are less. Keys with equal high halves stay unsorted.
[[gnu::always_inline]] inline void placeByRank(Word *keys, int32_t count) {
  constexpr int32_t kLanes = 16;
  using Lanes [[gnu::vector_size(kLanes * sizeof(int32_t))]] = int32_t;
  std::array<Word, kMostRanked> given;
  std::array<int32_t, kMostRanked + kLanes> highs, ranks;
  std::array<int16_t, kMostRanked> ties;
  std::fill_n(ties.begin(), count, 0);
  for (int32_t at = 0; at < count; ++at) {
    given[at] = keys[at];
    highs[at] = static_cast<int32_t>(keys[at] >> 32) ^ INT32_MIN; // Vectors compare with signs.
  }
  std::fill_n(&highs[count], kLanes, 0);
  for (int32_t first = 0; first < count; first += kLanes) {
    Lanes own, less{};
    std::memcpy(&own, &highs[first], sizeof own);
    for (int32_t other = 0; other < count; ++other)
      less -= own > highs[other];
    std::memcpy(&ranks[first], &less, sizeof less);
  }
  for (int32_t at = 0; at < count; ++at)
    keys[ranks[at] + ties[ranks[at]]++] = given[at];
}

struct LoneThread {
  static constexpr int kLanes = 1, kFanBits = 3, lane = 0;

  static unsigned ballot(bool isSet) { return isSet; }
  static int count(unsigned lanes) { return static_cast<int>(lanes); }
  static int first(unsigned /*lanes*/) { return 0; }
  static Word least(Word key) { return key; }
  static void sync() {}
  [[gnu::noinline]] static void sort(Word *keys, int32_t count) {
    if (count > kMostRanked)
      return std::sort(keys, keys + count);
    withWidestVectors([=]() __attribute__((always_inline)) { placeByRank(keys, count); });
    for (int32_t at = 1; at < count; ++at)
      if (keys[at - 1] > keys[at])
        keepLeast(keys, at + 1, keys[at], 1);
  }
  static Word cut(Word *keys, int32_t /*count*/) { return keys[0] = std::min(keys[0], keys[1]); }
  static void keepLeast(Word *keys, int32_t count, Word key, unsigned /*lanes*/) {
    int32_t at = count - 1;
    for (; at > 0 && keys[at - 1] > key; --at)
      keys[at] = keys[at - 1];
    keys[at] = key;
  }
};

/// One thread's tile of queries, against all that they may be joined to.
template <typename Task>
struct Tiles {
  using F = typename Task::Real;
  static constexpr int64_t kQueries = 64, kPoints = 128 / sizeof(F), kDepth = 128;
  using Row = std::array<F, kPoints>;

  const Task &task;
  int64_t first, live = std::min(kQueries, task.sorted.count - first);
  std::array<typename Task::Query, kQueries> queries{};

  [[gnu::always_inline]] void run() {
    LoneThread team;
    for (int64_t query = 0; query < live; ++query)
      queries[query] = task.begin(team, first + query, nullptr, 0);
    auto isWanting = [](const auto &query) { return query.state.limit != 0; };
    int64_t end = queries[live - 1].range.end;
    for (int64_t start = queries[0].range.begin;
         start < end && std::any_of(&queries[0], &queries[0] + live, isWanting); start += kPoints) {
      std::array<int32_t, kPoints> ids;
      for (int64_t point = 0; point < kPoints; ++point)
        ids[point] = task.idAt(std::min(start + point, end - 1));
      std::array<Row, kQueries> squared{};
      for (int64_t axis = 0; axis < task.width; axis += kDepth)
        addSquares(ids, axis, std::min(kDepth, task.width - axis), squared);
      for (int64_t query = 0; query < live; ++query) {
        typename Task::Query own = queries[query];
        for (int64_t point = 0; point < kPoints; ++point)
          task.offer(team, own, start + point, ids[point], squared[query][point]);
        queries[query] = own;
      }
    }
    for (int64_t query = 0; query < live; ++query)
      task.end(team, queries[query]);
  }

  /// Vectors run along the points, so each sum has the same order with any instructions.
  [[gnu::always_inline]] void addSquares(const std::array<int32_t, kPoints> &ids, int64_t firstAxis,
                                         int64_t depth, std::array<Row, kQueries> &squared) const {
    using Lanes [[gnu::vector_size(sizeof(Row))]] = F;
    std::array<Row, kDepth> columns;
    for (int64_t point = 0; point < kPoints; ++point)
      for (int64_t axis = 0; axis < depth; ++axis)
        columns[axis][point] = task.rows[ids[point] * task.width + firstAxis + axis];
    for (int64_t query = 0; query < live; ++query) {
      const F *row = task.rows + queries[query].id * task.width + firstAxis;
      Lanes sums, column;
      std::memcpy(&sums, &squared[query], sizeof sums);
      for (int64_t axis = 0; axis < depth; ++axis) {
        std::memcpy(&column, &columns[axis], sizeof column);
        column -= row[axis];
        sums += column * column;
      }
      std::memcpy(&squared[query], &sums, sizeof sums);
    }
  }
};

/// Points are searched in their order in space, but their results lie in the order of their
/// numbers. So the cache gets what the `next` point writes, and what says where a `later` one will
/// write.
void prefetch(const Counting &pass, int32_t next, int32_t /*later*/) {
  __builtin_prefetch(pass.counts + next);
}

[[gnu::always_inline]] inline void prefetch(const Listing &pass, int32_t next, int32_t later) {
  constexpr int64_t kLineBytes = 64, kMostEdges = 256;
  __builtin_prefetch(pass.starts + later);
  __builtin_prefetch(pass.offsets + later + 1);
  int64_t start = pass.starts[next], length = std::min(pass.starts[next + 1] - start, kMostEdges);
  auto fetch = [](auto list) {
    for (size_t at = 0; at < list.size(); at += kLineBytes / sizeof list[0])
      __builtin_prefetch(&list[at]);
  };
  fetch(std::span(pass.sources + start, length));
  if (pass.shifts)
    fetch(std::span(pass.shifts + 3 * start, 3 * length));
}

class PointExecutor : public CpuExecutor {
public:
  using Team = LoneThread;
  template <typename F>
  using GridOf = SievedGrid<F>;
  using CpuExecutor::CpuExecutor;

  /// Sorts runs, and then merges them in pairs.
  template <typename T, typename IsLess>
  void sortWith(T *items, int64_t count, IsLess isLess) {
    constexpr int64_t kRun = 1 << 12;
    T *from = items, *to = scratch<T>(count);
    if (measuring)
      return;
    auto at = [=](T *base, int64_t position) { return base + std::min(position, count); };
    parallelFor(ceilDiv(count, kRun), [&](int64_t run) {
      std::sort(at(items, run * kRun), at(items, run * kRun + kRun), isLess);
    });
    for (int64_t length = kRun; length < count; length *= 2, std::swap(from, to))
      parallelFor(ceilDiv(count, 2 * length), [&](int64_t pair) {
        int64_t begin = 2 * pair * length;
        T *middle = at(from, begin + length);
        std::merge(from + begin, middle, middle, at(from, begin + 2 * length), to + begin, isLess);
      });
    if (from != items)
      std::copy_n(from, count, items);
  }

  template <typename Function>
  void forEachInTeam(int64_t count, const Function &function) {
    constexpr int64_t kRun = 128, kRoom = kMostRanked;
    parallelFor(ceilDiv(count, kRun), [&](int64_t run) {
      withWidestVectors([&]() __attribute__((always_inline)) {
        Function own = function;
        std::array<Word, kRoom> room;
        auto idAt = [&](int64_t at) { return own.index.pointAt(std::min(at, count - 1)).id; };
        for (int64_t at = run * kRun; at < std::min(run * kRun + kRun, count); ++at) {
          prefetch(own.pass, idAt(at + 1), idAt(at + 4));
          own(Team{}, at, room.data(), kRoom);
        }
      });
    });
  }

  template <typename Task>
  void compareInTiles(const Task &task) {
    parallelFor(ceilDiv(task.sorted.count, Tiles<Task>::kQueries), [&](int64_t tile) {
      Tiles<Task> tiles{task, tile * Tiles<Task>::kQueries};
      withWidestVectors([&]() __attribute__((always_inline)) { tiles.run(); });
    });
  }

  static void read(const int64_t *values, size_t count, int64_t *into) {
    std::copy_n(values, count, into);
  }
};

} // namespace

void searchPoints(PointRequest &request, int device) {
  if (device == GNNC_DEVICE_CPU)
    return performStage<PointExecutor>(request);
  cuda::DeviceScope scope(device, static_cast<CUstream>(request.stream));
  // The library loads its kernels when they are first used.
  cuda::RelaxedCapture relaxed;
  static const auto onGpu =
      onGpuNamed<decltype(gnnc_search_points_on_gpu)>("gnnc_search_points_on_gpu");
  if (const char *problem = onGpu(&request))
    fail(GNNC_DEVICE_ERROR, "CUDA cannot find the neighbours: ", problem);
}

} // namespace gnnc::runtime::graph
