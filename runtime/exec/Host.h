#ifndef GNNC_RUNTIME_EXEC_HOST_H
#define GNNC_RUNTIME_EXEC_HOST_H

#include "exec/Array.h"
#include "graph/Executor.h"

#include <functional>

namespace gnnc::runtime::run {

/// Whoever calls an entry or owns a graph: its allocator and its stream, on one device.
class GNNC_SHARED Host {
public:
  explicit Host(int device) : device(device) {}
  Host(const Host &) = delete;
  Host &operator=(const Host &) = delete;
  virtual ~Host() = default;

  /// That of gnnc/run.h, which uses the legacy default stream and waits for all that it starts.
  static std::shared_ptr<Host> ofRuntime(int device);

  /// A contiguous array.
  virtual Array allocate(gnnc_dtype_t dtype, std::span<const int64_t> shape) = 0;
  /// Calls `work`, which enqueues on `stream()`, or computes on the CPU. The arrays that it uses
  /// may be freed as soon as this returns.
  virtual void perform(const std::function<void()> &work) = 0;
  /// Waits for the device.
  virtual std::vector<int64_t> read(const Array &indices) = 0;

  virtual void *stream() { return nullptr; }
  virtual bool isCapturing() { return false; }
  /// Lets `stream()` use arrays that the stream `maker` has produced.
  virtual void waitFor(void * /*maker*/, std::span<const Array> /*arrays*/) {}
  /// A work list's items, in the order of their rows' groups.
  virtual Array orderByGroup(const Array &items, const Array & /*groups*/, int64_t /*edges*/) {
    return items;
  }

  /// Allocates the outputs of a derivation, with the usual lengths, and computes them.
  std::vector<Array> derive(gnnc_derivation_t derivation, const gnnc_graph_t &graph);
  /// Sets the workspace of `context`, which is good while the result lives.
  Array lendWorkspace(gnnc_context_t &context, size_t bytes);
  /// Calls `work` once to learn how many bytes it needs, and then performs it.
  void performInWorkspace(const std::function<size_t(const graph::Request &)> &work);

  const int device;
};

} // namespace gnnc::runtime::run

#endif
