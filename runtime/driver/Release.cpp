#include "driver/Release.h"

#include <new>

namespace gnnc::runtime::cuda {

/// A list without a lock, which a forked child could find held.
struct QueuedHandle {
  Handle handle;
  QueuedHandle *next;
};

void releaseLater(Context &context, Handle handle) noexcept {
  auto *entry = new (std::nothrow) QueuedHandle{handle, context.released};
  while (entry && !context.released.compare_exchange_weak(entry->next, entry)) {
  }
}

void releaseQueued() {
  std::atomic<QueuedHandle *> &queued = currentContext().released;
  if (!queued.load(std::memory_order_relaxed))
    return;
  RelaxedCapture relaxed;
  for (QueuedHandle *entry = queued.exchange(nullptr); entry;) {
    auto [handle, next] = *entry;
    delete entry;
    entry = next;
    // The driver itself waits for work that still uses a handle.
    if (auto *exec = std::get_if<CUgraphExec>(&handle))
      driver().GraphExecDestroy(*exec);
    else if (auto *graph = std::get_if<CUgraph>(&handle))
      driver().GraphDestroy(*graph);
    else
      driver().EventDestroy(std::get<CUevent>(handle));
  }
}

} // namespace gnnc::runtime::cuda
