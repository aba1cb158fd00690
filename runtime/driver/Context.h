// The CUDA context that a call works in. It is the caller's choice: primary, green or its own.

#ifndef GNNC_RUNTIME_DRIVER_CONTEXT_H
#define GNNC_RUNTIME_DRIVER_CONTEXT_H

#include "base/Shared.h"
#include "driver/Driver.h"

#include <atomic>

namespace gnnc::runtime::cuda {

struct QueuedHandle;

/// There is one of these for each context that has been used, and it lasts for good. So its address
/// identifies the context, whereas the driver gives a destroyed context's handle to a new one.
struct Context {
  int device;
  CUcontext handle;
  int multiprocessors;
  /// The multiprocessors that are sure to be able to form a cluster.
  int clusterBlocks;
  /// See Release.h.
  std::atomic<QueuedHandle *> released = nullptr;
};

/// Makes a context of the device current, and restores the thread's own afterwards.
class GNNC_SHARED DeviceScope {
public:
  /// The context of the stream. For a default stream that is the thread's current context, or the
  /// primary one if the thread has none on this device.
  explicit DeviceScope(int device, CUstream stream = nullptr);
  explicit DeviceScope(Context &context);
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;
  ~DeviceScope();

  Context &context() const { return chosen; }

private:
  const Driver &api = driver();
  Context &chosen;
  Context *outer;
  bool pushed = false;
};

Context &primaryOf(int device);

/// Within a DeviceScope, its context.
Context &currentContext();

} // namespace gnnc::runtime::cuda

#endif
