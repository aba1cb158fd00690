// Tasks on the CPU.

#ifndef GNNC_RUNTIME_TASK_RUN_H
#define GNNC_RUNTIME_TASK_RUN_H

#include "task/Sink.h"

namespace gnnc::runtime {

/// Runs the tasks one after another. Each kernel has all the threads.
void runOnHost(const Source &source);

/// For emulation: each time in another order that the edges allow, so that a missing edge shows.
void runOnHostShuffled(const Source &source);

} // namespace gnnc::runtime

#endif
