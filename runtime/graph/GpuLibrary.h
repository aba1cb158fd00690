#ifndef GNNC_RUNTIME_GRAPH_GPULIBRARY_H
#define GNNC_RUNTIME_GRAPH_GPULIBRARY_H

#include "base/Library.h"

namespace gnnc::runtime {

/// An export of the library that holds the GPU's executor.
template <typename Function>
Function *onGpuNamed(const char *name) {
  Function *function = nullptr;
  Library("libgnnc_graph_cuda.so", "it is part of gnnc, so reinstall that").bind(function, name);
  return function;
}

} // namespace gnnc::runtime

#endif
