#ifndef GNNC_RUNTIME_CPU_THREADS_H
#define GNNC_RUNTIME_CPU_THREADS_H

#include "base/Shared.h"

#include <cstdint>
#include <functional>

namespace gnnc::runtime {

GNNC_SHARED int threadCount();
void setThreadCount(int threads);

/// Throws GNNC_CANCELLED if the caller wants this thread's work to end. See base/Stopping.h.
GNNC_SHARED void stopIfAsked();

/// Runs `task(0)` to `task(count - 1)` on the calling thread and its helpers. Tasks must not throw.
/// Between tasks it may stop, as `stopIfAsked` does, once those that have begun have ended.
GNNC_SHARED void parallelFor(int64_t count, const std::function<void(int64_t)> &task);

/// The same for tasks that may throw. Those after a failed one may be skipped. When all have ended,
/// it throws what the first of them did.
GNNC_SHARED void parallelForChecked(int64_t count, const std::function<void(int64_t)> &task);

} // namespace gnnc::runtime

#endif
