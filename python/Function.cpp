#include "Function.h"

#include "base/Error.h"
#include "gnnc/compiler.h"

namespace gnnc::python {

static py::list describe(const gnnc_port_t *ports, int count) {
  py::list described;
  for (const gnnc_port_t *port = ports; port != ports + count; ++port)
    described.append(py::make_tuple(static_cast<int>(port->part), port->index, port->reversed,
                                    static_cast<int>(port->dtype),
                                    std::vector(port->shape, port->shape + port->rank)));
  return described;
}

static void expectCount(size_t given, int wanted) {
  if (given != static_cast<size_t>(wanted))
    throw py::value_error("the call has " + std::to_string(given) +
                          " values where its signature has " + std::to_string(wanted));
}

Function::Function(std::string bytes, const std::string &name, int device)
    : artifact(std::move(bytes)) {
  gnnc_module_t *loaded = nullptr;
  check(gnnc_module_load(artifact.data(), artifact.size(), &loaded));
  module.reset(loaded, gnnc_module_destroy);
  check(gnnc_module_find(loaded, name.c_str(), device, &function));
}

size_t Function::workspace(const std::vector<int64_t> &sizes) const {
  expectCount(sizes.size(), signature().num_sizes);
  size_t bytes = 0;
  check(gnnc_function_workspace(function, sizes.data(), &bytes));
  return bytes;
}

void Function::call(const std::vector<int64_t> &sizes, const py::list &inputs,
                    const py::list &outputs, const py::tuple &where) const {
  Tensors in(inputs), out(outputs);
  expectCount(sizes.size(), signature().num_sizes);
  expectCount(in.size(), signature().num_inputs);
  expectCount(out.size(), signature().num_outputs);
  gnnc_context_t context = toContext(where);
  check(withoutGil([&] {
    return gnnc_function_call(function, sizes.data(), in.tensors.data(), out.tensors.data(),
                              &context);
  }));
}

void Function::interpret(const int64_t *sizes, const gnnc_tensor_t *inputs,
                         const gnnc_tensor_t *outputs) const {
  if (gnnc_status_t status = gnnc_function_check(function, sizes, inputs, outputs))
    throw runtime::Error(status, gnnc_last_error());
  Bytes diagnostics;
  if (gnnc_status_t status = gnnc_interpret(artifact.data(), artifact.size(), signature().name,
                                            sizes, inputs, outputs, &diagnostics))
    throw runtime::Error(status, {diagnostics.data, diagnostics.size});
}

void bindFunctions(py::module_ &m) {
  auto strings = [](const char *const *list, int count) {
    return std::vector<std::string>(list, list + count);
  };
  py::class_<Function>(m, "Function")
      .def(py::init<std::string, const std::string &, int>())
      .def("signature",
           [=](const Function &self) {
             const gnnc_signature_t &s = self.signature();
             return py::make_tuple(
                 strings(s.size_names, s.num_sizes), describe(s.inputs, s.num_inputs),
                 describe(s.outputs, s.num_outputs), strings(s.steps, s.num_steps));
           })
      .def("notes",
           [=](const Function &self) {
             return strings(self.signature().notes, self.signature().num_notes);
           })
      .def("address", [](const Function &self) { return reinterpret_cast<uintptr_t>(self.get()); })
      .def("module_address",
           [](const Function &self) { return reinterpret_cast<uintptr_t>(self.getModule()); })
      .def("workspace", &Function::workspace)
      .def("call", &Function::call);
}

} // namespace gnnc::python
