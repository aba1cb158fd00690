// gnnc/dag.h for gnnc.dag, which checks arrays and keeps alive whatever a node points at.

#include "Dag.h"

#include "Function.h"
#include "gnnc/dag.h"

#include <array>
#include <mutex>
#include <unordered_set>

namespace gnnc::python {
namespace {

template <typename T, void (*destroy)(T *)>
class Handle {
public:
  /// `create` takes the address of the result last.
  template <typename Create, typename... Arguments>
  explicit Handle(Create *create, Arguments... arguments) {
    T *created = nullptr;
    check((*create)(arguments..., &created));
    owned.reset(created, destroy);
  }
  T *get() const { return owned.get(); }

private:
  std::shared_ptr<T> owned;
};
using Kernel = Handle<gnnc_kernel_t, gnnc_kernel_destroy>;
using Event = Handle<gnnc_event_t, gnnc_event_destroy>;
using Dag = Handle<gnnc_dag_t, gnnc_dag_destroy>;
using Exec = Handle<gnnc_exec_t, gnnc_exec_destroy>;
using Queue = Handle<gnnc_queue_t, gnnc_queue_destroy>;
using Nodes = std::vector<gnnc_node_t>;
using Extent = std::array<uint32_t, 3>;

template <typename Pointer = void *>
Pointer at(uintptr_t address) {
  return reinterpret_cast<Pointer>(address);
}

/// It borrows its kernel, event or DAG.
struct Params {
  gnnc_node_params_t fields{};
  std::string label, arguments;

  Params(int kind, std::string label, std::string arguments)
      : label(std::move(label)), arguments(std::move(arguments)) {
    fields.kind = static_cast<gnnc_node_kind_t>(kind);
    fields.label = this->label.empty() ? nullptr : this->label.c_str();
    fields.arguments = this->arguments.empty() ? nullptr : this->arguments.data();
    fields.argument_bytes = this->arguments.size();
  }
  Params(const Params &) = delete;
  Params &operator=(const Params &) = delete;
};

template <typename List, typename... Subject>
Nodes listed(List *list, Subject... subject) {
  size_t count = 0;
  check(list(subject..., nullptr, &count));
  Nodes nodes(count);
  check(list(subject..., nodes.data(), &count));
  return nodes;
}

py::str textOf(const Bytes &text) { return text.data; }

/// Marks that streams have yet to pass. Asking about one makes no CUDA call, so it is safe in a
/// finaliser and during a capture.
class Marks {
public:
  static uint64_t place(const Queue &queue) {
    uint64_t mark = 0;
    {
      std::lock_guard lock(all().mutex);
      all().pending.insert(mark = ++all().last);
    }
    gnnc_node_params_t params{GNNC_NODE_HOST, nullptr, &mark, sizeof mark};
    params.host.call = [](void *, const void *passed) {
      std::lock_guard lock(all().mutex);
      all().pending.erase(*static_cast<const uint64_t *>(passed));
    };
    check(withoutGil([&] { return gnnc_queue_submit(queue.get(), &params); }));
    return mark;
  }

  static bool isPending(uint64_t mark) {
    std::lock_guard lock(all().mutex);
    return all().pending.contains(mark);
  }

private:
  static Marks &all() {
    static auto *marks = new Marks; // the driver may call back while the process exits
    return *marks;
  }

  std::mutex mutex;
  std::unordered_set<uint64_t> pending;
  uint64_t last = 0;
};

void bindKernelsAndEvents(py::module_ &m) {
  py::class_<Kernel>(m, "Kernel")
      .def_static("from_cpu",
                  [](uintptr_t function, const std::string &name) {
                    return Kernel(gnnc_kernel_from_cpu, at<gnnc_cpu_kernel_fn>(function),
                                  name.c_str());
                  })
      .def_static("from_cuda",
                  [](int device, uintptr_t function) {
                    return Kernel(gnnc_kernel_from_cuda, device, at(function));
                  })
      .def_static("load",
                  [](int device, const std::string &image, const std::string &name) {
                    auto load = +[](int device, std::string_view image, const char *name,
                                    gnnc_kernel_t **kernel) {
                      return withoutGil([&] {
                        return gnnc_kernel_load(device, image.data(), image.size(), name, kernel);
                      });
                    };
                    return Kernel(load, device, std::string_view(image), name.c_str());
                  })
      .def("name", [](const Kernel &self) { return gnnc_kernel_name(self.get()); })
      .def("parameters",
           [](const Kernel &self) { return listed(gnnc_kernel_parameters, self.get()); })
      .def("find_symbol", [](const Kernel &self, const std::string &name) {
        void *address = nullptr;
        size_t bytes = 0;
        check(gnnc_kernel_find_symbol(self.get(), name.c_str(), &address, &bytes));
        return std::pair(reinterpret_cast<uintptr_t>(address), bytes);
      });

  py::class_<Event>(m, "Event")
      .def(py::init([](int device) { return Event(gnnc_event_create, device); }))
      .def("handle",
           [](const Event &self) {
             return reinterpret_cast<uintptr_t>(gnnc_event_handle(self.get()));
           })
      .def("elapsed", [](const Event &self, const Event &end) {
        double milliseconds = 0;
        check(withoutGil([&] { return gnnc_event_elapsed(self.get(), end.get(), &milliseconds); }));
        return milliseconds;
      });
}

void bindParams(py::module_ &m) {
  py::class_<Params>(m, "Params")
      .def(py::init<int, std::string, std::string>())
      .def("kernel",
           [](Params &self, const Kernel &kernel, Extent grid, Extent block, uint32_t shared) {
             self.fields.kernel = {
                 kernel.get(), {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared};
           })
      .def("library",
           [](Params &self, uintptr_t call) { self.fields.library = {at<gnnc_library_fn>(call)}; })
      .def("host",
           [](Params &self, uintptr_t call) { self.fields.host = {at<gnnc_host_fn>(call)}; })
      .def("copy", [](Params &self, uintptr_t to, uintptr_t from,
                      size_t bytes) { self.fields.copy = {at(to), at(from), bytes}; })
      .def("fill", [](Params &self, uintptr_t to, size_t count, uint32_t value,
                      uint32_t width) { self.fields.fill = {at(to), count, value, width}; })
      .def("event", [](Params &self, const Event &event) { self.fields.event = event.get(); })
      .def("child", [](Params &self, const Dag &child) { self.fields.child = child.get(); })
      .def("loop", [](Params &self, const Dag &body, int32_t count, uintptr_t counter) {
        self.fields.loop = {body.get(), count, at<int32_t *>(counter)};
      });
}

// These keep the GIL, which is what keeps two threads from changing one DAG.
void bindDags(py::module_ &m) {
  py::class_<Dag>(m, "Dag")
      .def(py::init([](int device) { return Dag(gnnc_dag_create, device); }))
      .def("clone", [](const Dag &self) { return Dag(gnnc_dag_clone, self.get()); })
      .def("add",
           [](const Dag &self, const Params &params, const Nodes &after) {
             gnnc_node_t node = 0;
             check(gnnc_dag_add(self.get(), &params.fields, after.data(), after.size(), &node));
             return node;
           })
      .def("set",
           [](const Dag &self, gnnc_node_t node, const Params &params) {
             check(gnnc_dag_set(self.get(), node, &params.fields));
           })
      .def("remove",
           [](const Dag &self, gnnc_node_t node) { check(gnnc_dag_remove(self.get(), node)); })
      .def("add_edge",
           [](const Dag &self, gnnc_node_t before, gnnc_node_t after) {
             check(gnnc_dag_add_edge(self.get(), before, after));
           })
      .def("remove_edge",
           [](const Dag &self, gnnc_node_t before, gnnc_node_t after) {
             check(gnnc_dag_remove_edge(self.get(), before, after));
           })
      .def("roots", [](const Dag &self) { return listed(gnnc_dag_roots, self.get()); })
      .def("predecessors",
           [](const Dag &self, gnnc_node_t node) {
             return listed(gnnc_dag_predecessors, self.get(), node);
           })
      .def("dot", [](const Dag &self, unsigned flags) {
        Bytes text;
        check(gnnc_dag_dot(self.get(), flags, &text));
        return textOf(text);
      });
}

void bindRunning(py::module_ &m) {
  // A launch takes the GIL while it holds its lock, so nothing may wait for that lock with the GIL.
  py::class_<Exec>(m, "Exec")
      .def(py::init([](const Dag &dag) { return Exec(gnnc_exec_create, dag.get()); }))
      .def("launch",
           [](const Exec &self, uintptr_t stream) {
             check(withoutGil([&] { return gnnc_exec_launch(self.get(), at(stream)); }));
           })
      .def("set",
           [](const Exec &self, gnnc_node_t node, const Params &params) {
             check(withoutGil([&] { return gnnc_exec_set(self.get(), node, &params.fields); }));
           })
      .def("update",
           [](const Exec &self, const Dag &dag) {
             check(withoutGil([&] { return gnnc_exec_update(self.get(), dag.get()); }));
           })
      .def("set_enabled",
           [](const Exec &self, gnnc_node_t node, bool enabled) {
             check(withoutGil([&] { return gnnc_exec_set_enabled(self.get(), node, enabled); }));
           })
      .def("is_enabled", [](const Exec &self, gnnc_node_t node) {
        bool enabled = false;
        check(withoutGil([&] { return gnnc_exec_get_enabled(self.get(), node, &enabled); }));
        return enabled;
      });

  py::class_<Queue>(m, "Queue")
      .def(py::init([](int device, uintptr_t stream) {
        return Queue(gnnc_queue_create, device, at(stream));
      }))
      .def("submit",
           [](const Queue &self, const Params &params) {
             check(withoutGil([&] { return gnnc_queue_submit(self.get(), &params.fields); }));
           })
      .def("synchronize",
           [](const Queue &self) {
             check(withoutGil([&] { return gnnc_queue_synchronize(self.get()); }));
           })
      .def("mark", &Marks::place);
  m.def("is_pending", &Marks::isPending);

  m.def("get_launch_mode", [] { return static_cast<int>(gnnc_get_launch_mode()); });
  m.def("set_launch_mode",
        [](int mode) { check(gnnc_set_launch_mode(static_cast<gnnc_launch_mode_t>(mode))); });
  m.def("count", [](int counter) { return gnnc_count(static_cast<gnnc_counter_t>(counter)); });
}

void bindCompiledFunctions(py::module_ &m) {
  m.def("function_dag",
        [](const Function &function, const std::vector<int64_t> &sizes, const py::list &inputs,
           const py::list &outputs, const py::tuple &where) {
          Tensors in(inputs), out(outputs);
          const gnnc_signature_t &signature = function.signature();
          if (std::ssize(sizes) != signature.num_sizes || in.size() != signature.num_inputs ||
              out.size() != signature.num_outputs)
            throw py::value_error("the call does not have the values that its signature lists");
          gnnc_context_t context = toContext(where);
          auto create = [&](gnnc_dag_t **dag) {
            return withoutGil([&] {
              return gnnc_function_dag(function.get(), sizes.data(), in.tensors.data(),
                                       out.tensors.data(), &context, dag);
            });
          };
          return Dag(&create);
        });
  m.def("function_dot", [](const Function &function) {
    Bytes text;
    check(gnnc_function_dot(function.get(), &text));
    return textOf(text);
  });
  m.def("bind_host", [](const Function &function, const std::string &name, uintptr_t call) {
    check(
        gnnc_module_bind_host(function.getModule(), name.c_str(), at<gnnc_host_fn>(call), nullptr));
  });
  m.def("bind_event", [](const Function &function, const std::string &name, const Event &event) {
    check(gnnc_module_bind_event(function.getModule(), name.c_str(), event.get()));
  });
}

} // namespace

void bindLaunchDags(py::module_ &m) {
  bindKernelsAndEvents(m);
  bindDags(m);
  bindParams(m);
  bindRunning(m);
  bindCompiledFunctions(m);
}

} // namespace gnnc::python
