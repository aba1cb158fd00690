// The executor of a team of thread blocks. Every thread runs the whole algorithm, and each step
// ends at a barrier. Only nvcc compiles it.

#ifndef GNNC_RUNTIME_GRAPH_TEAMEXECUTOR_H
#define GNNC_RUNTIME_GRAPH_TEAMEXECUTOR_H

#include "graph/Teams.h"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>

namespace gnnc::runtime::graph {

namespace cg = cooperative_groups;

constexpr int kTeamBlockThreads = 1024;

class TeamExecutor : public GpuLimits {
public:
  /// This is block number `block` of `blocks`, all of which are running. `*arrivals` starts at 0.
  __device__ TeamExecutor(int block, int blocks, unsigned *arrivals, char *notices)
      : block(block), blocks(blocks), arrivals(arrivals), notices(notices) {}

  __device__ void useWorkspace(char *workspace) { unused = workspace; }

  template <typename T>
  __device__ T *scratch(int64_t count) {
    T *taken = reinterpret_cast<T *>(unused);
    unused += Scratch::bytesFor<T>(count);
    return taken;
  }

  template <typename Function>
  __device__ void forEach(int64_t count, Function function) {
    if (count == 0)
      return;
    for (int64_t index = block * kTeamBlockThreads + threadIdx.x; index < count;
         index += blocks * kTeamBlockThreads)
      function(index);
    meet();
  }

  template <typename I, typename Function>
  __device__ void forEachPosition(Csc<I> graph, Function function) {
    forEach(graph.numEdges, [&](int64_t position) {
      function(countBelow(graph.offsets + 1, graph.numDst, position + 1), position);
    });
  }

  template <typename T>
  __device__ __noinline__ void exclusiveSum(T *values, int64_t count) {
    __shared__ T ofWarps[kWarps];
    auto warp = cg::tiled_partition<kLanes>(cg::this_thread_block());
    auto [begin, end] = runOfWarp(count);
    T sum = 0;
    for (int64_t at = begin + lane(); at < end; at += kLanes)
      sum += values[at];
    sum = cg::reduce(warp, sum, cg::plus<T>());
    if (lane() == 0)
      ofWarps[warpOfBlock()] = sum;
    __syncthreads();
    T ofBlock = cg::reduce(warp, ofWarps[lane()], cg::plus<T>());
    if (threadIdx.x == 0)
      *noticeOf<T>(block) = ofBlock;
    meet();

    T before = lane() < warpOfBlock() ? ofWarps[lane()] : 0;
    for (int other = lane(); other < block; other += kLanes)
      before += *noticeOf<T>(other);
    before = cg::reduce(warp, before, cg::plus<T>());
    for (int64_t at = begin + lane(); at - lane() < end; at += kLanes) {
      T value = at < end ? values[at] : 0, through = cg::inclusive_scan(warp, value);
      if (at < end)
        values[at] = before + through - value;
      before += warp.shfl(through, kLanes - 1);
    }
    meet();
  }

  /// A radix sort, from the lowest digit up.
  template <typename I>
  __device__ __noinline__ void sortByKey(const I *keys, const I *values, int64_t count,
                                         int64_t limit, I *sortedKeys, I *sortedValues) {
    I *spare = scratch<I>(2 * count);
    int passes = ceilDiv(64 - __clzll(limit | 1), kDigitBits);
    for (int pass = 0; pass < passes; ++pass) {
      bool usesSpare = (passes - pass) % 2 == 0;
      I *toKeys = usesSpare ? spare : sortedKeys;
      I *toValues = usesSpare ? spare + count : sortedValues;
      sortByDigit(keys, values, count, pass * kDigitBits, toKeys, toValues);
      keys = toKeys;
      values = toValues;
    }
  }

  /// A barrier, after which all that the team wrote can be read.
  __device__ void meet() {
    __syncthreads();
    if (blocks == 1)
      return;
    awaited += blocks;
    if (threadIdx.x == 0) {
      cuda::atomic_ref<unsigned, cuda::thread_scope_device> counter(*arrivals);
      counter.fetch_add(1, cuda::memory_order_release);
      while (counter.load(cuda::memory_order_acquire) < awaited) {
      }
    }
    __syncthreads();
  }

private:
  static constexpr int kLanes = 32, kWarps = kTeamBlockThreads / kLanes;
  static constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;
  static_assert(kWarps == kLanes && kDigits * sizeof(unsigned) <= kNoticeBytes);

  struct Run {
    int64_t begin, end;
  };
  /// For each warp and digit: first a count, and then where its next key goes.
  using Cursors = unsigned[kWarps][kDigits];

  __device__ static int lane() { return threadIdx.x % kLanes; }
  __device__ static int warpOfBlock() { return threadIdx.x / kLanes; }

  template <typename T>
  __device__ T *noticeOf(int member) const {
    return reinterpret_cast<T *>(notices + member * kNoticeBytes);
  }

  /// The warps' runs follow each other in order, which keeps a sort stable.
  __device__ Run runOfWarp(int64_t count) const {
    int64_t length = ceilDiv(count, blocks * kTeamBlockThreads) * kLanes;
    int64_t begin = (block * kWarps + warpOfBlock()) * length;
    return {lesser(begin, count), lesser(begin + length, count)};
  }

  /// One array for all types of key.
  __device__ static Cursors &cursors() {
    __shared__ Cursors shared;
    return shared;
  }

  /// Turns the warps' counts into positions in the whole team's result.
  __device__ void placeDigits() {
    __shared__ unsigned ofTeam[kDigits], ofEarlierBlocks[kDigits];
    int digit = threadIdx.x % kDigits;
    __syncthreads();
    if (threadIdx.x < kDigits) {
      unsigned sum = 0;
      for (auto &ofWarp : cursors()) {
        unsigned count = ofWarp[digit];
        ofWarp[digit] = sum;
        sum += count;
      }
      noticeOf<unsigned>(block)[digit] = sum;
      ofTeam[digit] = ofEarlierBlocks[digit] = 0;
    }
    meet();

    unsigned all = 0, earlier = 0;
#pragma unroll 8
    for (int other = threadIdx.x / kDigits; other < blocks; other += kTeamBlockThreads / kDigits) {
      unsigned count = noticeOf<unsigned>(other)[digit];
      all += count;
      earlier += other < block ? count : 0;
    }
    atomicAdd(&ofTeam[digit], all);
    atomicAdd(&ofEarlierBlocks[digit], earlier);
    __syncthreads();

    auto warp = cg::tiled_partition<kLanes>(cg::this_thread_block());
    unsigned below = 0;
    for (digit = lane(); digit < kDigits; digit += kLanes) {
      unsigned through = cg::inclusive_scan(warp, unsigned{ofTeam[digit]});
      cursors()[warpOfBlock()][digit] += below + through - ofTeam[digit] + ofEarlierBlocks[digit];
      below += warp.shfl(through, kLanes - 1);
    }
    __syncwarp();
  }

  template <typename I>
  __device__ void sortByDigit(const I *keys, const I *values, int64_t count, int shift, I *toKeys,
                              I *toValues) {
    unsigned *own = cursors()[warpOfBlock()];
    auto digitOf = [=](I key) { return static_cast<int>(key >> shift) & (kDigits - 1); };
    auto [begin, end] = runOfWarp(count);
    for (int digit = lane(); digit < kDigits; digit += kLanes)
      own[digit] = 0;
    __syncwarp();
    for (int64_t at = begin + lane(); at < end; at += kLanes)
      atomicAdd(&own[digitOf(keys[at])], 1);
    placeDigits();

    for (int64_t at = begin + lane(); at - lane() < end; at += kLanes) {
      bool exists = at < end;
      I key = exists ? keys[at] : 0, value = exists ? values[at] : 0;
      int digit = digitOf(key);
      unsigned alike = __match_any_sync(~0U, exists ? digit : -1);
      unsigned first = own[digit], rank = __popc(alike & ((1U << lane()) - 1));
      __syncwarp();
      if (exists) {
        toKeys[first + rank] = key;
        toValues[first + rank] = value;
        if (rank == 0)
          own[digit] = first + __popc(alike);
      }
      __syncwarp();
    }
    meet();
  }

  int block, blocks;
  unsigned *arrivals, awaited = 0;
  char *notices, *unused = nullptr;
};

} // namespace gnnc::runtime::graph

#endif
