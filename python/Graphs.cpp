#include "Graphs.h"

#include "call/Arrays.h"
#include "cpu/OpenMP.h"

namespace gnnc::python {

gnnc_graph_t toGraph(const py::tuple &fields) {
  return {static_cast<gnnc_dtype_t>(fields[0].cast<int>()),
          fields[1].cast<int64_t>(),
          fields[2].cast<int64_t>(),
          fields[3].cast<int64_t>(),
          toPointer(fields[4]),
          toPointer(fields[5]),
          toPointer(fields[6]),
          toPointer(fields[7])};
}

/// Also makes the outputs, from a list of (shape, dtype), and the workspace. None, with nothing
/// run, if that needs Python.
static py::object deriveNew(int number, const py::tuple &fields, const py::list &layouts,
                            bool isTorch, int device) {
  if (!isCurrentDevice(device))
    return py::none();
  auto derivation = static_cast<gnnc_derivation_t>(number);
  gnnc_graph_t graph = toGraph(fields);
  std::vector<gnnc_tensor_t> tensors;
  py::list outputs;
  for (py::handle layout : layouts) {
    auto [shape, dtype] = fieldsOf<2>(layout);
    gnnc_tensor_t &tensor = tensors.emplace_back();
    tensor.dtype = static_cast<gnnc_dtype_t>(toInteger(dtype));
    for (py::handle size : itemsOf(shape))
      tensor.shape[tensor.rank++] = toInteger(size);
    outputs.append(allocate({isTorch, device}, tensor));
  }
  int count = static_cast<int>(tensors.size());
  gnnc_context_t context{device, toPointer(currentStream(device))};
  check(gnnc_graph_workspace(derivation, &graph, tensors.data(), count, device,
                             &context.workspace_bytes));
  py::object workspace = allocateWorkspace({isTorch, device}, context);
  runtime::openmp::Sharing threads(isTorch && device == GNNC_DEVICE_CPU);
  check(withoutGil(
      [&] { return gnnc_graph_derive(derivation, &graph, tensors.data(), count, &context); }));
  return outputs;
}

void bindGraphs(py::module_ &m) {
  m.def("graph_derive_new", deriveNew);
  m.def("graph_workspace",
        [](int derivation, const py::tuple &fields, const py::list &outputs, int device) {
          gnnc_graph_t graph = toGraph(fields);
          Tensors out(outputs);
          size_t bytes = 0;
          check(gnnc_graph_workspace(static_cast<gnnc_derivation_t>(derivation), &graph,
                                     out.tensors.data(), out.size(), device, &bytes));
          return bytes;
        });
  m.def("graph_derive", [](int derivation, const py::tuple &fields, const py::list &outputs,
                           const py::tuple &where) {
    gnnc_graph_t graph = toGraph(fields);
    Tensors out(outputs);
    gnnc_context_t context = toContext(where);
    check(withoutGil([&] {
      return gnnc_graph_derive(static_cast<gnnc_derivation_t>(derivation), &graph,
                               out.tensors.data(), out.size(), &context);
    }));
  });
}

} // namespace gnnc::python
