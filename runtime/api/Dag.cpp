// The C API of gnnc/dag.h. No exception leaves it.

#include "base/Guard.h"
#include "cuda/Limits.h"
#include "dag/Dot.h"
#include "dag/Executable.h"
#include "dag/Params.h"
#include "dag/Queue.h"
#include "exec/Module.h"
#include "task/LaunchMode.h"

#include <cstring>

using namespace gnnc::runtime;

namespace gnnc::runtime {

static Dag &unwrap(gnnc_dag_t *dag) { return given(reinterpret_cast<Dag *>(dag), "dag"); }
static const Dag &unwrap(const gnnc_dag_t *dag) { return unwrap(const_cast<gnnc_dag_t *>(dag)); }
static Queue &unwrap(gnnc_queue_t *queue) {
  return given(reinterpret_cast<Queue *>(queue), "queue");
}
static Executable &unwrap(const gnnc_exec_t *exec) {
  return given(reinterpret_cast<Executable *>(const_cast<gnnc_exec_t *>(exec)), "exec");
}
static Module &unwrap(gnnc_module_t *module) {
  return given(reinterpret_cast<Module *>(module), "module");
}

} // namespace gnnc::runtime

/// Hands what `make` allocates to the caller. On failure *result is null.
template <typename Handle, typename Make>
static gnnc_status_t create(Handle **result, Make make) {
  return guarded([&] {
    given(result, "the pointer for the result") = nullptr;
    *result = reinterpret_cast<Handle *>(make());
  });
}

static gnnc_kernel *share(Kernel kernel) {
  return new gnnc_kernel{std::make_shared<Kernel>(std::move(kernel))};
}

template <typename T, typename Collect>
static gnnc_status_t list(T *entries, size_t *count, Collect collect) {
  return guarded([&] {
    size_t &written = given(count, "count");
    std::vector<T> found = collect();
    written = entries ? std::min(written, found.size()) : found.size();
    if (entries)
      std::copy_n(found.begin(), written, entries);
  });
}

static std::vector<gnnc_node_t> nodesOf(const Dag &dag, bool onlyRoots) {
  std::vector<gnnc_node_t> ids;
  for (const auto &[id, entry] : dag.nodes())
    if (!onlyRoots || entry.after.empty())
      ids.push_back(id);
  return ids;
}

template <typename Print>
static gnnc_status_t lendText(gnnc_bytes_t *text, Print print) {
  return guarded([&] {
    given(text, "text") = {};
    std::string printed = print();
    text->data = strdup(printed.c_str());
    if (!text->data)
      throw std::bad_alloc();
    text->size = printed.size();
  });
}

gnnc_status_t gnnc_kernel_from_cpu(gnnc_cpu_kernel_fn function, const char *name,
                                   gnnc_kernel_t **kernel) {
  return create(kernel, [&] {
    return share({.name = &given(name, "name"), .onHost = &given(function, "function")});
  });
}

gnnc_status_t gnnc_kernel_from_cuda(int device, void *function, gnnc_kernel_t **kernel) {
  return create(kernel, [&] {
    require(function != nullptr, "function is null");
    return share(cuda::borrowKernel(device, static_cast<CUfunction>(function)));
  });
}

gnnc_status_t gnnc_kernel_load(int device, const void *image, size_t size, const char *name,
                               gnnc_kernel_t **kernel) {
  return create(kernel, [&] {
    std::string_view bytes(&given(static_cast<const char *>(image), "image"), size);
    std::string named = &given(name, "name");
    return share(
        cuda::findKernel(device, cuda::loadImages(device, {cuda::Image{bytes}})[0], named));
  });
}

gnnc_status_t gnnc_kernel_find_symbol(const gnnc_kernel_t *kernel, const char *name, void **address,
                                      size_t *bytes) {
  return guarded([&] {
    void *&start = given(address, "address");
    size_t &size = given(bytes, "bytes");
    std::span<std::byte> found =
        cuda::findSymbol(*given(kernel, "kernel").shared, &given(name, "name"));
    start = found.data();
    size = found.size();
  });
}

gnnc_status_t gnnc_kernel_parameters(const gnnc_kernel_t *kernel, size_t *bytes, size_t *count) {
  return list(bytes, count, [&] {
    std::vector<size_t> sizes;
    for (const cuda::Parameter &parameter : cuda::parametersOf(*given(kernel, "kernel").shared))
      sizes.push_back(parameter.bytes);
    return sizes;
  });
}

const char *gnnc_kernel_name(const gnnc_kernel_t *kernel) {
  return kernel ? (*kernel)->name.c_str() : nullptr;
}

gnnc_status_t gnnc_kernel_retain(const gnnc_kernel_t *kernel, gnnc_kernel_t **retained) {
  return create(retained, [&] { return new gnnc_kernel(given(kernel, "kernel")); });
}

void gnnc_kernel_destroy(gnnc_kernel_t *kernel) { delete kernel; }

gnnc_status_t gnnc_event_create(int device, gnnc_event_t **event) {
  return create(event, [&] { return new gnnc_event{std::make_shared<Event>(device)}; });
}

void *gnnc_event_handle(const gnnc_event_t *event) { return event ? (*event)->handle() : nullptr; }

gnnc_status_t gnnc_event_elapsed(const gnnc_event_t *start, const gnnc_event_t *end,
                                 double *milliseconds) {
  return guarded([&] {
    double &result = given(milliseconds, "milliseconds");
    result = given(end, "end")->millisecondsSince(*given(start, "start").shared);
  });
}

gnnc_status_t gnnc_event_retain(const gnnc_event_t *event, gnnc_event_t **retained) {
  return create(retained, [&] { return new gnnc_event(given(event, "event")); });
}

void gnnc_event_destroy(gnnc_event_t *event) { delete event; }

gnnc_status_t gnnc_dag_create(int device, gnnc_dag_t **dag) {
  return create(dag, [&] { return new Dag(device); });
}

gnnc_status_t gnnc_dag_clone(const gnnc_dag_t *dag, gnnc_dag_t **clone) {
  return create(clone, [&] { return new Dag(unwrap(dag)); });
}

void gnnc_dag_destroy(gnnc_dag_t *dag) { delete reinterpret_cast<Dag *>(dag); }

gnnc_status_t gnnc_dag_add(gnnc_dag_t *dag, const gnnc_node_params_t *params,
                           const gnnc_node_t *after, size_t num_after, gnnc_node_t *node) {
  return guarded([&] {
    require(after || num_after == 0, "after is null");
    Node added = nodeFrom(given(params, "params"), unwrap(dag).device());
    gnnc_node_t id = unwrap(dag).add(std::move(added), {after, num_after});
    if (node)
      *node = id;
  });
}

gnnc_status_t gnnc_dag_remove(gnnc_dag_t *dag, gnnc_node_t node) {
  return guarded([&] { unwrap(dag).remove(node); });
}

gnnc_status_t gnnc_dag_add_edge(gnnc_dag_t *dag, gnnc_node_t before, gnnc_node_t after) {
  return guarded([&] { unwrap(dag).addEdge(before, after); });
}

gnnc_status_t gnnc_dag_remove_edge(gnnc_dag_t *dag, gnnc_node_t before, gnnc_node_t after) {
  return guarded([&] { unwrap(dag).removeEdge(before, after); });
}

gnnc_status_t gnnc_dag_get(const gnnc_dag_t *dag, gnnc_node_t node, gnnc_node_params_t *params) {
  return guarded([&] { given(params, "params") = paramsOf(unwrap(dag).at(node)); });
}

gnnc_status_t gnnc_dag_set(gnnc_dag_t *dag, gnnc_node_t node, const gnnc_node_params_t *params) {
  return guarded(
      [&] { unwrap(dag).set(node, nodeFrom(given(params, "params"), unwrap(dag).device())); });
}

gnnc_status_t gnnc_dag_nodes(const gnnc_dag_t *dag, gnnc_node_t *nodes, size_t *count) {
  return list(nodes, count, [&] { return nodesOf(unwrap(dag), /*onlyRoots=*/false); });
}

gnnc_status_t gnnc_dag_roots(const gnnc_dag_t *dag, gnnc_node_t *nodes, size_t *count) {
  return list(nodes, count, [&] { return nodesOf(unwrap(dag), /*onlyRoots=*/true); });
}

gnnc_status_t gnnc_dag_predecessors(const gnnc_dag_t *dag, gnnc_node_t node, gnnc_node_t *nodes,
                                    size_t *count) {
  return list(nodes, count, [&] {
    const std::set<gnnc_node_t> &after = unwrap(dag).at(node).after;
    return std::vector(after.begin(), after.end());
  });
}

gnnc_status_t gnnc_dag_dot(const gnnc_dag_t *dag, unsigned flags, gnnc_bytes_t *text) {
  return lendText(text, [&] { return toDot(unwrap(dag), flags); });
}

gnnc_status_t gnnc_exec_create(const gnnc_dag_t *dag, gnnc_exec_t **exec) {
  return create(exec, [&] { return new Executable(unwrap(dag)); });
}

void gnnc_exec_destroy(gnnc_exec_t *exec) { delete reinterpret_cast<Executable *>(exec); }

gnnc_status_t gnnc_exec_launch(gnnc_exec_t *exec, void *stream) {
  return guarded([&] { unwrap(exec).launch(static_cast<CUstream>(stream)); });
}

gnnc_status_t gnnc_exec_set(gnnc_exec_t *exec, gnnc_node_t node, const gnnc_node_params_t *params) {
  return guarded(
      [&] { unwrap(exec).set(node, nodeFrom(given(params, "params"), unwrap(exec).device())); });
}

gnnc_status_t gnnc_exec_update(gnnc_exec_t *exec, const gnnc_dag_t *dag) {
  return guarded([&] { unwrap(exec).update(unwrap(dag)); });
}

gnnc_status_t gnnc_exec_set_enabled(gnnc_exec_t *exec, gnnc_node_t node, bool enabled) {
  return guarded([&] { unwrap(exec).setEnabled(node, enabled); });
}

gnnc_status_t gnnc_exec_get_enabled(const gnnc_exec_t *exec, gnnc_node_t node, bool *enabled) {
  return guarded([&] { given(enabled, "enabled") = unwrap(exec).isEnabled(node); });
}

gnnc_status_t gnnc_queue_create(int device, void *stream, gnnc_queue_t **queue) {
  return create(queue, [&] { return new Queue(device, static_cast<CUstream>(stream)); });
}

void gnnc_queue_destroy(gnnc_queue_t *queue) { delete reinterpret_cast<Queue *>(queue); }

gnnc_status_t gnnc_queue_submit(gnnc_queue_t *queue, const gnnc_node_params_t *params) {
  return guarded(
      [&] { unwrap(queue).submit(nodeFrom(given(params, "params"), unwrap(queue).device())); });
}

gnnc_status_t gnnc_queue_synchronize(gnnc_queue_t *queue) {
  return guarded([&] { unwrap(queue).synchronize(); });
}

gnnc_status_t gnnc_queue_begin_recording(gnnc_queue_t *queue) {
  return guarded([&] { unwrap(queue).beginRecording(); });
}

gnnc_status_t gnnc_queue_end_recording(gnnc_queue_t *queue, gnnc_dag_t **dag) {
  return create(dag, [&] { return unwrap(queue).endRecording().release(); });
}

gnnc_status_t gnnc_function_dag(const gnnc_function_t *function, const int64_t *sizes,
                                const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                                const gnnc_context_t *context, gnnc_dag_t **dag) {
  return create(dag, [&] {
    return new Dag(unwrap(function).toDag({sizes, inputs, outputs}, given(context, "context")));
  });
}

gnnc_status_t gnnc_function_dot(const gnnc_function_t *function, gnnc_bytes_t *text) {
  return lendText(text, [&] { return toDot(unwrap(function).program()); });
}

gnnc_status_t gnnc_module_bind_host(gnnc_module_t *module, const char *name, gnnc_host_fn call,
                                    void *user_data) {
  return guarded([&] {
    unwrap(module).bindings().bind(&given(name, "name"),
                                   task::Host{&given(call, "call"), user_data});
  });
}

gnnc_status_t gnnc_module_bind_event(gnnc_module_t *module, const char *name,
                                     const gnnc_event_t *event) {
  return guarded(
      [&] { unwrap(module).bindings().bind(&given(name, "name"), given(event, "event")); });
}

gnnc_status_t gnnc_set_launch_mode(gnnc_launch_mode_t mode) {
  unsigned number = 0;
  std::memcpy(&number, &mode, sizeof number);
  return guarded([&] { setLaunchMode(number); });
}

gnnc_launch_mode_t gnnc_get_launch_mode(void) {
  gnnc_launch_mode_t mode = GNNC_LAUNCH_AUTO;
  guarded([&] { mode = launchMode(); });
  return mode;
}
