#ifndef GNNC_RUNTIME_TASK_LAUNCHMODE_H
#define GNNC_RUNTIME_TASK_LAUNCHMODE_H

#include "gnnc/dag.h"

namespace gnnc::runtime {

/// A graph of fewer tasks than this costs more to launch than they do.
constexpr size_t kMinGraphTasks = 3;

/// Throws if GNNC_LAUNCH names no mode, and none has been set.
gnnc_launch_mode_t launchMode();
void setLaunchMode(unsigned mode);

} // namespace gnnc::runtime

#endif
