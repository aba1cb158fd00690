// What the runtime tells profilers and tests about itself.

#ifndef GNNC_RUNTIME_BASE_PROFILING_H
#define GNNC_RUNTIME_BASE_PROFILING_H

#include "base/Shared.h"
#include "gnnc/dag.h"

namespace gnnc::runtime {

/// An NVTX range in the domain "gnnc". Without a profiler it costs a few instructions.
class GNNC_SHARED ProfiledRange {
public:
  explicit ProfiledRange(const char *name);
  ProfiledRange(const ProfiledRange &) = delete;
  ProfiledRange &operator=(const ProfiledRange &) = delete;
  ~ProfiledRange();
};

void count(gnnc_counter_t counter);

} // namespace gnnc::runtime

#endif
