// A destructor may run inside someone's stream capture, from a garbage collector, or on one of the
// driver's threads. So it only queues its handles, and a later call in the same context releases
// them. Those of a context that the caller has destroyed are never touched again.

#ifndef GNNC_RUNTIME_DRIVER_RELEASE_H
#define GNNC_RUNTIME_DRIVER_RELEASE_H

#include "base/Shared.h"
#include "driver/Context.h"

#include <variant>

namespace gnnc::runtime::cuda {

using Handle = std::variant<CUgraphExec, CUgraph, CUevent>;

GNNC_SHARED void releaseLater(Context &context, Handle handle) noexcept;

/// Those of the current context, for a thread that is not capturing.
GNNC_SHARED void releaseQueued();

} // namespace gnnc::runtime::cuda

#endif
