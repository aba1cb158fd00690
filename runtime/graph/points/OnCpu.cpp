// The CPU's executor for a search, and the choice of the device.

#include "base/Error.h"
#include "driver/Context.h"
#include "format/CpuLevel.h"
#include "graph/CpuExecutor.h"
#include "graph/GpuLibrary.h"
#include "graph/points/Stages.h"

namespace gnnc::runtime::graph {
namespace {

struct LoneThread {
  static constexpr int kLanes = 1, kFanBits = 3, lane = 0;

  static unsigned ballot(bool isSet) { return isSet; }
  static int count(unsigned lanes) { return static_cast<int>(lanes); }
  static int first(unsigned /*lanes*/) { return 0; }
  static Word least(Word key) { return key; }
  static void sync() {}
  template <typename Function>
  static void forEachIn(Range range, Function function) {
    for (uint32_t position = range.begin; position < range.end; ++position)
      function(position, true);
  }
  [[gnu::noinline]] static void sort(Word *keys, int32_t count) { std::sort(keys, keys + count); }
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

  [[gnu::target("avx2")]] void runWithAvx2() { run(); }
  [[gnu::target("avx512f")]] void runWithAvx512() { run(); }
};

class PointExecutor : public CpuExecutor {
public:
  using Team = LoneThread;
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
    constexpr int64_t kRun = 128, kRoom = 256;
    parallelFor(ceilDiv(count, kRun), [&](int64_t run) {
      Function own = function;
      std::array<Word, kRoom> room;
      for (int64_t at = run * kRun; at < std::min(run * kRun + kRun, count); ++at)
        own(Team{}, at, room.data(), kRoom);
    });
  }

  template <typename Task>
  void compareInTiles(const Task &task) {
    unsigned level = format::hostCpuLevel();
    parallelFor(ceilDiv(task.sorted.count, Tiles<Task>::kQueries), [&](int64_t tile) {
      Tiles<Task> tiles{task, tile * Tiles<Task>::kQueries};
      level >= 4 ? tiles.runWithAvx512() : level == 3 ? tiles.runWithAvx2() : tiles.run();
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
