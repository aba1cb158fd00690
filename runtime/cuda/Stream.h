// Tasks as plain launches. The device's context must be current.

#ifndef GNNC_RUNTIME_CUDA_STREAM_H
#define GNNC_RUNTIME_CUDA_STREAM_H

#include "base/Shared.h"
#include "task/Sink.h"

namespace gnnc::runtime::cuda {

GNNC_SHARED bool isCapturing(CUstream stream);

/// Enqueues the tasks one after another.
void enqueue(const Source &source, CUstream stream);

/// Adds the tasks to the stream's capture, in which independent ones stay independent.
void enqueueInCapture(const Source &source, CUstream stream);

/// A copy of `task` that lasts as long as the graph, its executables and their launches.
const Task &keepWith(CUgraph graph, const Task &task);

/// A CUhostFn for a `task::Host`.
void callHost(void *host);

/// The `extra` of a launch. It points into itself and into the task.
struct PackedArguments {
  explicit PackedArguments(const task::Launch &launch);
  PackedArguments(const PackedArguments &) = delete;
  PackedArguments &operator=(const PackedArguments &) = delete;

  void **extra() { return bytes > 0 ? list.data() : nullptr; }

private:
  size_t bytes;
  std::array<void *, 5> list;
};

} // namespace gnnc::runtime::cuda

#endif
