// The derivations, checks and sampling on a GPU. They are in a library of their own, loaded on
// demand, so that the runtime links nothing of CUDA.

#include "graph/GpuExecutor.h"

#include "graph/Algorithms.h"
#include "graph/Checks.h"
#include "graph/sampling/Algorithms.h"

const char *gnnc_derive_on_gpu(const gnnc::runtime::graph::Request *request, size_t *usedBytes) {
  using namespace gnnc::runtime::graph;
  try {
    *usedBytes = run<GpuExecutor>(*request);
    return nullptr;
  } catch (cudaError_t error) {
    return cudaGetErrorString(error);
  } catch (const std::length_error &) {
    *usedBytes = SIZE_MAX;
    return nullptr;
  }
}

const char *gnnc_sample_on_gpu(const gnnc::runtime::graph::SamplingRequest *request,
                               size_t *usedBytes) {
  using namespace gnnc::runtime::graph;
  try {
    *usedBytes = sampling::run<GpuExecutor>(*request);
    return nullptr;
  } catch (cudaError_t error) {
    return cudaGetErrorString(error);
  } catch (const std::length_error &) {
    return "the workspace is too small";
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
