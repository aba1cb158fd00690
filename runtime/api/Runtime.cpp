// The C API. No exception leaves it.

#include "base/Cache.h"
#include "base/Guard.h"
#include "base/Library.h"
#include "base/Stopping.h"
#include "cpu/Threads.h"
#include "exec/Module.h"
#include "graph/Derive.h"

#include <algorithm>
#include <cstring>

using namespace gnnc::runtime;

static std::span<const gnnc_tensor_t> listOf(const gnnc_tensor_t *outputs, int count) {
  require(count > 0, "num_outputs is ", count);
  return {&given(outputs, "outputs"), static_cast<size_t>(count)};
}

const char *gnnc_last_error(void) { return lastError().c_str(); }

/// A copy for the caller to free.
static gnnc_bytes_t handOver(std::string_view bytes) {
  auto *copy = static_cast<char *>(std::malloc(bytes.size() + 1));
  if (!copy)
    throw std::bad_alloc();
  copy[bytes.copy(copy, bytes.size())] = '\0';
  return {copy, bytes.size()};
}

gnnc_status_t gnnc_cuda_capability(int device, int *capability) {
  return guarded([&] { given(capability, "capability") = cuda::capabilityOf(device); });
}

gnnc_status_t gnnc_add_library_folder(const char *folder) {
  return guarded([&] { Library::addFolder(&given(folder, "folder")); });
}

gnnc_status_t gnnc_find_library(const char *name, gnnc_bytes_t *path) {
  return guarded([&] {
    given(path, "path") = {};
    *path = handOver(Library(&given(name, "name"), "").path());
  });
}

void gnnc_private_set_runtime_stop_check(gnnc::StopCheck check) { gnnc::stopCheck = check; }

int gnnc_get_num_threads(void) { return threadCount(); }

gnnc_status_t gnnc_set_num_threads(int threads) {
  return guarded([&] { setThreadCount(threads); });
}

gnnc_status_t gnnc_module_load(const void *artifact, size_t size, gnnc_module_t **module) {
  return guarded([&] {
    given(module, "module") = nullptr;
    std::string_view bytes(&given(static_cast<const char *>(artifact), "artifact"), size);
    *module = reinterpret_cast<gnnc_module_t *>(new Module(bytes));
  });
}

void gnnc_module_destroy(gnnc_module_t *module) { delete reinterpret_cast<Module *>(module); }

gnnc_status_t gnnc_module_link(const gnnc_module_t *module, int capability, gnnc_bytes_t *cubins) {
  return guarded([&] {
    if (cubins)
      *cubins = {};
    std::string all;
    for (const std::string &cubin :
         given(reinterpret_cast<const Module *>(module), "module").link(capability))
      all += cubin;
    if (cubins)
      *cubins = handOver(all);
  });
}

gnnc_status_t gnnc_module_find(const gnnc_module_t *module, const char *name, int device,
                               const gnnc_function_t **function) {
  return guarded([&] {
    given(function, "function") = nullptr;
    const Function &found = given(reinterpret_cast<const Module *>(module), "module")
                                .find(&given(name, "name"), device);
    *function = reinterpret_cast<const gnnc_function_t *>(&found);
  });
}

const gnnc_signature_t *gnnc_function_signature(const gnnc_function_t *function) {
  return function ? &unwrap(function).signature() : nullptr;
}

bool gnnc_function_accepts(const gnnc_function_t *function, int port, const gnnc_tensor_t *tensor) {
  return function && tensor && unwrap(function).accepts(port, *tensor);
}

gnnc_status_t gnnc_function_workspace(const gnnc_function_t *function, const int64_t *sizes,
                                      size_t *bytes) {
  return guarded([&] { given(bytes, "bytes") = unwrap(function).workspaceBytes(sizes); });
}

gnnc_status_t gnnc_function_check(const gnnc_function_t *function, const int64_t *sizes,
                                  const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs) {
  return guarded([&] { unwrap(function).check({sizes, inputs, outputs}); });
}

gnnc_status_t gnnc_function_prepare(const gnnc_function_t *function, int device) {
  return guarded([&] { unwrap(function).prepare(device, Code::Which::All); });
}

gnnc_status_t gnnc_function_call(const gnnc_function_t *function, const int64_t *sizes,
                                 const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                                 const gnnc_context_t *context) {
  return guarded(
      [&] { unwrap(function).call({sizes, inputs, outputs}, given(context, "context")); });
}

gnnc_status_t gnnc_graph_outputs(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                 int device, gnnc_tensor_t *outputs, int *num_outputs) {
  return guarded([&] {
    std::vector described = derivedOutputs(derivation, given(graph, "graph"), device);
    std::ranges::copy(described, &given(outputs, "outputs"));
    given(num_outputs, "num_outputs") = static_cast<int>(described.size());
  });
}

gnnc_status_t gnnc_graph_workspace(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                   const gnnc_tensor_t *outputs, int num_outputs, int device,
                                   size_t *bytes) {
  return guarded([&] {
    given(bytes, "bytes") = derivationWorkspace(derivation, given(graph, "graph"),
                                                listOf(outputs, num_outputs), device);
  });
}

gnnc_status_t gnnc_graph_derive(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                const gnnc_tensor_t *outputs, int num_outputs,
                                const gnnc_context_t *context) {
  return guarded([&] {
    derive(derivation, given(graph, "graph"), listOf(outputs, num_outputs),
           given(context, "context"));
  });
}

gnnc_status_t gnnc_graph_report(gnnc_derivation_t derivation, const gnnc_graph_t *graph,
                                const int64_t *status) {
  return guarded([&] { reportFault(derivation, given(graph, "graph"), &given(status, "status")); });
}

bool gnnc_cache_load(const char *key, gnnc_bytes_t *value) {
  bool found = false;
  guarded([&] {
    given(value, "value") = {};
    std::optional<std::string> bytes = loadFromCache(&given(key, "key"));
    if (bytes)
      *value = handOver(*bytes);
    found = bytes.has_value();
  });
  return found;
}

gnnc_status_t gnnc_cache_store(const char *key, const void *value, size_t size) {
  return guarded([&] {
    storeInCache(&given(key, "key"), {&given(static_cast<const char *>(value), "value"), size});
  });
}

int64_t gnnc_link_count(void) { return cuda::linkCount(); }
