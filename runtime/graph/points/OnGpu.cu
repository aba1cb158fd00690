// The GPU's executor for a search, whose teams are warps.

#include "graph/GpuExecutor.h"
#include "graph/points/Stages.h"

#include <cub/device/device_merge_sort.cuh>
#include <cuda_pipeline_primitives.h>

namespace gnnc::runtime::graph {

struct Warp {
  static constexpr int kLanes = 32, kFanBits = 5;
  static constexpr unsigned kAll = ~0U;
  int lane;

  __device__ static unsigned ballot(bool isSet) { return __ballot_sync(kAll, isSet); }
  __device__ static int count(unsigned lanes) { return __popc(lanes); }
  __device__ static int first(unsigned lanes) { return __ffs(lanes) - 1; }
  __device__ static void sync() { __syncwarp(); }

  __device__ static Word least(Word key) {
    auto own = static_cast<unsigned>(key >> 32);
    unsigned high = __reduce_min_sync(kAll, own);
    return Word{high} << 32 |
           __reduce_min_sync(kAll, own == high ? static_cast<unsigned>(key) : ~0U);
  }

  /// Lays the ranges end to end. A lane finds the range of its place in that by counting how many
  /// have begun. The position is 0 where none exists.
  template <typename Function>
  __device__ void forEachIn(Range range, Function function) const {
    uint32_t length = range.end - range.begin, end = length;
    unsigned filled = ballot(length > 0);
    if (filled == 0)
      return;
    for (int stride = 1; stride < kLanes; stride *= 2) {
      uint32_t before = __shfl_up_sync(kAll, end, stride);
      end += lane >= stride ? before : 0;
    }
    uint32_t start = end - length, total = __shfl_sync(kAll, end, kLanes - 1);
    // Lane i gets what turns a place into a position, for the i-th range that is not empty.
    int source = 0;
    for (int stride = kLanes / 2; stride > 0; stride /= 2)
      source += count(filled << (kLanes - source - stride)) <= lane ? stride : 0;
    uint32_t offset = __shfl_sync(kAll, range.begin - start, source);
    if (length == 0)
      start = total + kLanes;
    int begun = -1;
    for (uint32_t done = 0; done < total; done += kLanes) {
      unsigned heads = __reduce_or_sync(kAll, start - done < kLanes ? 1U << (start - done) : 0);
      uint32_t place = done + lane;
      uint32_t position =
          place + __shfl_sync(kAll, offset, begun + count(heads << (kLanes - 1 - lane)));
      begun += count(heads);
      function(place < total ? position : 0, place < total);
    }
  }

  __device__ void sort(Word *keys, int32_t count) const {
    sync();
    if (count <= kLanes)
      sortByRank<1>(keys, count);
    else if (count <= 2 * kLanes)
      sortByRank<2>(keys, count);
    else
      sortByNetwork(keys, count);
    sync();
  }

  /// Quickselect, with a bit for each key that may still be the last to stay.
  __device__ Word cut(Word *keys, int32_t staying) const {
    sync();
    Word low = keys[lane], high = keys[kLanes + lane], pivot;
    unsigned lowUpTo, highUpTo;
    for (unsigned lowLeft = kAll, highLeft = kAll;;) {
      bool isLow = lowLeft != 0;
      pivot = __shfl_sync(kAll, isLow ? low : high, first(isLow ? lowLeft : highLeft));
      highLeft &= isLow ? kAll : highLeft - 1;
      lowLeft &= lowLeft - 1;
      lowUpTo = ballot(low <= pivot);
      highUpTo = ballot(high <= pivot);
      int rank = count(lowUpTo) + count(highUpTo);
      if (rank == staying)
        break;
      unsigned flip = rank < staying ? kAll : 0;
      lowLeft &= lowUpTo ^ flip;
      highLeft &= highUpTo ^ flip;
    }
    unsigned before = (1U << lane) - 1;
    sync();
    if (low <= pivot)
      keys[count(lowUpTo & before)] = low;
    if (high <= pivot)
      keys[count(lowUpTo) + count(highUpTo & before)] = high;
    sync();
    return pivot;
  }

  /// A key that is put into a sorted list leaves at each place the middle one of itself, what was
  /// there and what was before. So each lane takes one place, and a long list goes in pieces, from
  /// which the key that falls off the end is passed to the next.
  __device__ void keepLeast(Word *keys, int32_t count, Word key, unsigned lanes) const {
    for (int32_t at = lane;; at += kLanes) {
      bool isLastPiece = at - lane + kLanes >= count;
      Word own = at < count ? keys[at] : kNothing;
      for (unsigned rest = lanes; rest != 0; rest &= rest - 1) {
        Word entering = __shfl_sync(kAll, key, first(rest));
        if (!isLastPiece) {
          Word last = __shfl_sync(kAll, own, kLanes - 1);
          key = lane == first(rest) && last > key ? last : key;
        }
        Word before = __shfl_up_sync(kAll, own, 1);
        own = lane > 0 && before > entering ? before : entering < own ? entering : own;
      }
      sync();
      if (at < count)
        keys[at] = own;
      if (isLastPiece)
        return sync();
    }
  }

private:
  /// Each key counts those below it, which needs them to differ.
  template <int kEach>
  __device__ void sortByRank(Word *keys, int32_t count) const {
    Word own[kEach];
    int rank[kEach] = {};
    for (int slot = 0; slot < kEach; ++slot)
      own[slot] = slot * kLanes + lane < count ? keys[slot * kLanes + lane] : kNothing;
#pragma unroll 4
    for (int32_t at = 0; at < count; ++at) {
      Word other = keys[at];
      for (int slot = 0; slot < kEach; ++slot)
        rank[slot] += other < own[slot];
    }
    sync();
    for (int slot = 0; slot < kEach; ++slot)
      if (own[slot] != kNothing)
        keys[rank[slot]] = own[slot];
  }

  /// A bitonic network whose comparisons all point one way, so that it serves any count.
  __device__ void sortByNetwork(Word *keys, uint32_t count) const {
    for (uint32_t half = 1; half < count; half *= 2)
      for (uint32_t stride = half; stride > 0; stride /= 2) {
        for (uint32_t pair = lane;; pair += kLanes) {
          uint32_t low = 2 * pair - (pair & (stride - 1));
          uint32_t high = low ^ (stride == half ? 2 * half - 1 : stride);
          if (low >= count)
            break;
          if (high < count && keys[high] < keys[low]) {
            Word smaller = keys[high];
            keys[high] = keys[low];
            keys[low] = smaller;
          }
        }
        sync();
      }
  }
};

constexpr int kWarps = 4, kTeamThreads = kWarps * Warp::kLanes;

template <typename Function>
__global__ void __launch_bounds__(kTeamThreads)
    teamKernel(int64_t count, const __grid_constant__ Function function) {
  constexpr int kRoom = Function::kNeedsRoom ? 256 : 1;
  __shared__ Word rooms[kWarps][kRoom];
  int warp = threadIdx.x / Warp::kLanes, lane = threadIdx.x % Warp::kLanes;
  int64_t index = int64_t{blockIdx.x} * kWarps + warp;
  if (index < count)
    function(Warp{lane}, index, rooms[warp], kRoom);
}

/// A thread block's tile of queries and a tile of points, for one slice of the axes. A warp has
/// `kOwnQueries` of the queries, and each of its lanes `kOwnPoints` of the points.
template <typename F>
struct Tile {
  static constexpr int kOwnQueries = 8, kOwnPoints = 4;
  static constexpr int kQueries = kWarps * kOwnQueries, kPoints = Warp::kLanes * kOwnPoints;
  static constexpr int kRows = kPoints + kQueries, kPack = 16 / sizeof(F), kDepth = 8 * kPack;
  static_assert(kPoints == kTeamThreads);
  struct alignas(16) Pack {
    F at[kPack];
  };

  /// The points' rows, and then the queries'. An odd pitch puts eight rows in different banks.
  Pack packs[kRows][kDepth / kPack + 1];

  /// Starts to copy a slice of the row `idAt(row)` into each row, in the widest pieces that it can.
  template <typename IdAt>
  __device__ void fetch(const F *rows, int64_t width, int64_t firstAxis, IdAt idAt) {
    if (width % kPack == 0 && reinterpret_cast<uintptr_t>(rows) % sizeof(Pack) == 0)
      fetchAs<Pack>(rows, width, firstAxis, idAt);
    else
      fetchAs<F>(rows, width, firstAxis, idAt);
    __pipeline_commit();
  }

  template <typename Piece, typename IdAt>
  __device__ void fetchAs(const F *rows, int64_t width, int64_t firstAxis, IdAt idAt) {
    constexpr int kLength = sizeof(Piece) / sizeof(F), kPieces = kDepth / kLength;
    constexpr int kStep = kTeamThreads / kPieces;
    int piece = threadIdx.x % kPieces, firstRow = threadIdx.x / kPieces;
    int64_t axis = firstAxis + piece * kLength;
    auto target = [&](int row) { return reinterpret_cast<Piece *>(packs[row]) + piece; };
    if (axis >= width) {
      for (int row = firstRow; row < kRows; row += kStep)
        *target(row) = {};
      return;
    }
    constexpr int kAtOnce = 10;
    static_assert(kRows % (kAtOnce * kStep) == 0);
#pragma unroll 1
    for (int row = firstRow; row < kRows; row += kAtOnce * kStep) {
      int32_t ids[kAtOnce];
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step)
        ids[step] = idAt(row + step * kStep);
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step)
        __pipeline_memcpy_async(target(row + step * kStep), rows + ids[step] * width + axis,
                                sizeof(Piece));
    }
  }

  __device__ void addSquares(int depth, int firstQuery, int lane,
                             F (&squared)[kOwnQueries][kOwnPoints]) const {
#pragma unroll 2
    for (int pack = 0; pack * kPack < depth; ++pack) {
      Pack points[kOwnPoints];
#pragma unroll
      for (int point = 0; point < kOwnPoints; ++point)
        points[point] = packs[point * Warp::kLanes + lane][pack];
#pragma unroll
      for (int query = 0; query < kOwnQueries; ++query) {
        Pack own = packs[kPoints + firstQuery + query][pack];
#pragma unroll
        for (int axis = 0; axis < kPack; ++axis)
#pragma unroll
          for (int point = 0; point < kOwnPoints; ++point) {
            F difference = own.at[axis] - points[point].at[axis];
            squared[query][point] = fma(difference, difference, squared[query][point]);
          }
      }
    }
  }
};

template <typename Task>
__global__ void __launch_bounds__(kTeamThreads, sizeof(typename Task::Real) == 4 ? 4 : 3)
    tileKernel(const __grid_constant__ Task task) {
  using F = typename Task::Real;
  using T = Tile<F>;
  constexpr int kRoom = Task::kNeedsRoom ? 64 : 1;
  __shared__ T tile;
  __shared__ typename Task::Query queries[T::kQueries];
  __shared__ Word rooms[T::kQueries][kRoom];

  Warp team{static_cast<int>(threadIdx.x % Warp::kLanes)};
  int64_t first = int64_t{blockIdx.x} * T::kQueries;
  int live = lesser(T::kQueries, task.sorted.count - first);
  int firstOwn = threadIdx.x / Warp::kLanes * T::kOwnQueries;
  int endOwn = min(firstOwn + T::kOwnQueries, live);
  bool isWanting = false;
  for (int query = firstOwn; query < endOwn; ++query) {
    typename Task::Query own = task.begin(team, first + query, rooms[query], kRoom);
    isWanting |= own.state.limit != 0;
    if (team.lane == 0)
      queries[query] = own;
  }

  uint32_t start = task.sorted.rangeAt(first).begin,
           end = task.sorted.rangeAt(first + live - 1).end;
  auto fetch = [&](uint32_t from, int64_t axis) {
    tile.fetch(task.rows, task.width, axis, [&](int row) {
      return task.idAt(row < T::kPoints ? min(from + row, end - 1)
                                        : uint32_t(first) + min(row - T::kPoints, live - 1));
    });
  };
  // Unsorted members may give any ranges, but then no query wants anything.
  if (__syncthreads_or(isWanting))
    fetch(start, 0);
  for (; __syncthreads_or(isWanting) && start < end; start += T::kPoints) {
    F squared[T::kOwnQueries][T::kOwnPoints] = {};
    for (int64_t axis = 0; axis < task.width; axis += T::kDepth) {
      __pipeline_wait_prior(0);
      __syncthreads();
      tile.addSquares(lesser(T::kDepth, task.width - axis), firstOwn, team.lane, squared);
      __syncthreads();
      // The next tile arrives while this one's distances are offered.
      bool isLast = axis + T::kDepth >= task.width;
      if (!isLast || start + T::kPoints < end)
        fetch(isLast ? start + T::kPoints : start, isLast ? 0 : axis + T::kDepth);
    }

    int32_t ids[T::kOwnPoints];
    for (int point = 0; point < T::kOwnPoints; ++point)
      ids[point] = task.idAt(min(start + point * Warp::kLanes + team.lane, end - 1));
    isWanting = false;
#pragma unroll 1
    for (int query = firstOwn; query < endOwn; ++query) {
      typename Task::Query own = queries[query];
#pragma unroll
      for (int point = 0; point < T::kOwnPoints; ++point) {
        int row = point * Warp::kLanes + team.lane;
        task.offer(team, own, start + row, ids[point], squared[0][point]);
        // Registers cannot be indexed, so the next query's move to the front.
#pragma unroll
        for (int next = 1; next < T::kOwnQueries; ++next)
          squared[next - 1][point] = squared[next][point];
      }
      isWanting |= own.state.limit != 0;
      team.sync();
      if (team.lane == 0)
        queries[query].state = own.state;
    }
  }
  __pipeline_wait_prior(0);
  for (int query = firstOwn; query < endOwn; ++query)
    task.end(team, typename Task::Query(queries[query]));
}

class PointExecutor : public GpuExecutor {
public:
  using Team = Warp;
  template <typename F>
  using GridOf = Grid<F>;
  using GpuExecutor::GpuExecutor;

  template <typename T, typename IsLess>
  void sortWith(T *items, int64_t count, IsLess isLess) {
    withStorage([&](void *storage, size_t &bytes) {
      return cub::DeviceMergeSort::SortKeys(storage, bytes, items, static_cast<uint32_t>(count),
                                            isLess, stream);
    });
  }

  template <typename Function>
  void forEachInTeam(int64_t count, const Function &function) {
    teamKernel<<<ceilDiv(count, kWarps), kTeamThreads, 0, stream>>>(count, function);
    check(cudaGetLastError());
  }

  template <typename Task>
  void compareInTiles(const Task &task) {
    int64_t tiles = ceilDiv(task.sorted.count, Tile<typename Task::Real>::kQueries);
    tileKernel<<<tiles, kTeamThreads, 0, stream>>>(task);
    check(cudaGetLastError());
  }

  void read(const int64_t *values, size_t count, int64_t *into) {
    check(cudaMemcpyAsync(into, values, count * sizeof *into, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
  }
};

} // namespace gnnc::runtime::graph

const char *gnnc_search_points_on_gpu(gnnc::runtime::graph::PointRequest *request) {
  using namespace gnnc::runtime::graph;
  try {
    performStage<PointExecutor>(*request);
    return nullptr;
  } catch (cudaError_t error) {
    return cudaGetErrorString(error);
  } catch (const std::length_error &) {
    return "the workspace is too small";
  }
}
