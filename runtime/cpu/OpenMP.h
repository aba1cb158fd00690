// A framework's OpenMP threads spin for milliseconds after each of its operations, on the cores
// that a second pool would need. So work that is done for such a framework runs on its threads.

#ifndef GNNC_RUNTIME_CPU_OPENMP_H
#define GNNC_RUNTIME_CPU_OPENMP_H

#include "gnnc/runtime.h"

#include <functional>

/// For the calling thread; returns the last choice. It is exported for the Python module alone.
extern "C" GNNC_API bool gnnc_private_share_openmp(bool shares);

namespace gnnc::runtime::openmp {

class Sharing {
public:
  explicit Sharing(bool shares) : before(gnnc_private_share_openmp(shares)) {}
  Sharing(const Sharing &) = delete;
  ~Sharing() { gnnc_private_share_openmp(before); }

private:
  bool before;
};

/// The threads that `runOnTeam` has, with the caller. It is 1 unless the caller shares them, and
/// the process has loaded libgomp itself.
int teamSize();

/// Each thread of the team calls `work` with its number. The caller's is 0.
void runOnTeam(const std::function<void(int)> &work);

} // namespace gnnc::runtime::openmp

#endif
