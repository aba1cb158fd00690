// The derivations and checks on a GPU. They are in a library of their own, loaded on
// demand, so that the runtime links nothing of CUDA.

#include "graph/GpuExecutor.h"

#include "graph/Algorithms.h"
#include "graph/Checks.h"

const char *gnnc_derive_on_gpu(const gnnc::runtime::graph::Derivation *derivation,
                               const gnnc::runtime::graph::Request *request, size_t *usedBytes) {
  using namespace gnnc::runtime::graph;
  try {
    *usedBytes = run<GpuExecutor>(*derivation, *request);
    return nullptr;
  } catch (cudaError_t error) {
    return cudaGetErrorString(error);
  } catch (const std::length_error &) {
    *usedBytes = SIZE_MAX;
    return nullptr;
  }
}

const char *gnnc_check_on_gpu(const gnnc::runtime::graph::Check *check, void *stream) {
  using namespace gnnc::runtime::graph;
  try {
    run<GpuExecutor>(*check, stream);
    return nullptr;
  } catch (cudaError_t error) {
    return cudaGetErrorString(error);
  }
}
