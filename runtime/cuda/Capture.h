// A library's call, recorded as a CUDA graph.

#ifndef GNNC_RUNTIME_CUDA_CAPTURE_H
#define GNNC_RUNTIME_CUDA_CAPTURE_H

#include "task/Task.h"

#include <vector>

namespace gnnc::runtime::cuda {

/// Lends a stream of the current context. Streams are few, and are kept for good.
class SpareStream {
public:
  SpareStream();
  SpareStream(const SpareStream &) = delete;
  SpareStream &operator=(const SpareStream &) = delete;
  ~SpareStream();

  CUstream stream = nullptr;

private:
  const Context &context = currentContext();
};

/// What an executable graph fixes about a captured call: its edges, the kinds of its nodes, and its
/// kernels' attributes. A library picks other kernels for other sizes, and the driver accepts an
/// update to one with another cluster size but keeps the old size, so that the kernel faults.
struct Structure {
  std::vector<uint64_t> words;
  /// False if it has a node whose update is not known to be safe.
  bool isKnown = false;

  bool canBecome(const Structure &next) const {
    return isKnown && next.isKnown && words == next.words;
  }
};

struct CapturedCall {
  /// Captures in the current context.
  explicit CapturedCall(const task::Library &library);

  std::unique_ptr<CUgraph_st, PFN_cuGraphDestroy_v10000> graph;
  Structure structure;
};

} // namespace gnnc::runtime::cuda

#endif
