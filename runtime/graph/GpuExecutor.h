// The GPU's executor, with CUB's sort and scan. Only nvcc compiles it.

#ifndef GNNC_RUNTIME_GRAPH_GPUEXECUTOR_H
#define GNNC_RUNTIME_GRAPH_GPUEXECUTOR_H

#include "graph/Executor.h"

#include <cub/block/block_reduce.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include <algorithm>
#include <bit>
#include <type_traits>

namespace gnnc::runtime::graph {

constexpr int kBlockThreads = 256;

template <typename Function>
__global__ void __launch_bounds__(kBlockThreads)
    forEachKernel(int64_t count, const __grid_constant__ Function function) {
  int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < count)
    function(index);
}

constexpr int kSummingThreads = 512;

template <typename Sums>
__global__ void __launch_bounds__(kSummingThreads) sumKernel(const __grid_constant__ Sums sums) {
  const auto &sum = sums.items[blockIdx.y];
  int64_t groups = sum.groups();
  if (blockIdx.x >= groups)
    return;
  Word total = 0;
#pragma unroll 4
  for (int64_t at = int64_t{blockIdx.x} * kSummingThreads + threadIdx.x; at < sum.count;
       at += groups * kSummingThreads)
    total += sum.term(at);
  total = cub::BlockReduce<Word, kSummingThreads>().Sum(total);
  if (threadIdx.x == 0)
    sum.finish(blockIdx.x, total);
}

template <typename I, typename Function>
struct AtPosition {
  Csc<I> graph;
  Function function;

  __device__ void operator()(int64_t position) const {
    function(countBelow(graph.offsets + 1, graph.numDst, position + 1), position);
  }
};

class GpuExecutor : public Scratch, public GpuLimits {
public:
  static constexpr int64_t kWorkers = 1 << 15;

  explicit GpuExecutor(const Request &request)
      : Scratch(request), stream(static_cast<cudaStream_t>(request.stream)) {}

  template <typename Function>
  void forEach(int64_t count, Function function) {
    if (measuring || count == 0)
      return;
    forEachKernel<<<ceilDiv(count, kBlockThreads), kBlockThreads, 0, stream>>>(count, function);
    check(cudaGetLastError());
  }

  template <typename Function>
  void forEachWorker(int64_t count, Function function) {
    forEach(count, function);
  }

  template <typename I, typename Function>
  void forEachPosition(Csc<I> graph, Function function) {
    forEach(graph.numEdges, AtPosition<I, Function>{graph, function});
  }

  template <typename Sums>
  void sumInGroups(const Sums &sums) {
    int64_t groups = 0;
    for (int at = 0; at < sums.count; ++at)
      groups = std::max(groups, sums.items[at].groups());
    sumKernel<<<dim3(groups, sums.count), kSummingThreads, 0, stream>>>(sums);
    check(cudaGetLastError());
  }

  template <typename T>
  void exclusiveSum(T *values, int64_t count) {
    withStorage([&](void *storage, size_t &bytes) {
      return cub::DeviceScan::ExclusiveSum(storage, bytes, values, values, count, stream);
    });
  }

  template <typename I>
  void sortByKey(const I *keys, const I *values, int64_t count, int64_t limit, I *sortedKeys,
                 I *sortedValues) {
    using Key = std::make_unsigned_t<I>;
    int bits = std::bit_width(static_cast<uint64_t>(limit) | 1);
    withStorage([&](void *storage, size_t &bytes) {
      return cub::DeviceRadixSort::SortPairs(
          storage, bytes, reinterpret_cast<const Key *>(keys), reinterpret_cast<Key *>(sortedKeys),
          values, sortedValues, static_cast<Key>(count), 0, bits, stream);
    });
  }

protected:
  static void check(cudaError_t error) {
    if (error != cudaSuccess)
      throw error;
  }

  template <typename Algorithm>
  void withStorage(Algorithm algorithm) {
    size_t bytes = 0;
    check(algorithm(nullptr, bytes));
    char *storage = scratch<char>(static_cast<int64_t>(bytes));
    if (!measuring)
      check(algorithm(storage, bytes));
  }

  cudaStream_t stream;
};

} // namespace gnnc::runtime::graph

#endif
