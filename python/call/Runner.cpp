#include "Runner.h"

#include "cpu/OpenMP.h"

#include <algorithm>

namespace gnnc::python {

constexpr int64_t kUnknown = -1;

py::object keptByGraph(py::handle graph, py::handle key) {
  static const py::handle name = interned("_ports");
  return lookUp(attribute(graph, name), key);
}

static py::object partOf(py::handle graph, const gnnc_port_t &port, py::handle stream) {
  static const py::handle name = interned("_port");
  py::int_ part(static_cast<int>(port.part));
  py::bool_ reversed(port.reversed);
  py::object kept = keptByGraph(graph, tupleOf(part, reversed, stream));
  return kept ? kept : invokeMethod(graph, name, part, reversed, stream);
}

Runner::Runner(py::object function, Place place, bool allowsTf32, py::object copy)
    : owner(std::move(function)), copy(std::move(copy)), function(owner.cast<const Function &>()),
      place(place), allowsTf32(allowsTf32) {
  const gnnc_signature_t &signature = this->function.signature();
  for (const char *name : std::span(signature.size_names, signature.num_sizes))
    sizeNames.push_back(py::str(name));
  for (const gnnc_port_t &port : std::span(signature.inputs, signature.num_inputs))
    if (port.part > GNNC_PART_SCALAR &&
        std::ranges::find(graphArguments, port.index) == graphArguments.end())
      graphArguments.push_back(port.index);
}

Doubts Runner::doubtsOf(const py::list &arguments, const py::dict &namedSizes) const {
  static const py::handle ofGraph = interned("_doubts"), ofChecks = interned("#checks");
  Doubts doubts;
  for (int position : graphArguments)
    doubts.add(attribute(py::object(arguments[position]), ofGraph));
  if (py::object checks = lookUp(namedSizes, ofChecks))
    doubts.add(checks);
  return doubts;
}

bool Runner::readInput(int port, py::object &array, gnnc_tensor_t &tensor) const {
  ArrayView view;
  bool isTable = function.signature().inputs[port].part == GNNC_PART_TABLE;
  if (!readArray(array, view) || view.place.device != (isTable ? GNNC_DEVICE_CPU : place.device))
    return false;
  bool mayBeNegated = view.place.isTorch && view.tensor.dtype != GNNC_BOOL;
  if (!gnnc_function_accepts(function.get(), port, &view.tensor) ||
      (mayBeNegated && isLazilyNegated(array))) {
    array = invoke(copy, array);
    if (!readArray(array, view) || !gnnc_function_accepts(function.get(), port, &view.tensor))
      return false;
  }
  tensor = view.tensor;
  return true;
}

size_t Runner::workspaceBytes(const std::vector<int64_t> &sizes) {
  if (sizes != lastSizes) {
    lastWorkspaceBytes = function.workspace(sizes);
    lastSizes = sizes;
  }
  return lastWorkspaceBytes;
}

py::object Runner::run(const py::list &arguments, const py::dict &namedSizes) {
  // Python raises the faults.
  bool onGpu = place.device != GNNC_DEVICE_CPU;
  if (!isCurrentDevice(place.device) || (onGpu && gnnc_fault_is_posted()))
    return {};
  Doubts doubts = doubtsOf(arguments, namedSizes);
  if (!onGpu && !doubts.empty())
    return {};
  const gnnc_signature_t &signature = function.signature();
  py::object stream = currentStream(place.device);

  std::vector<int64_t> sizes;
  sizes.reserve(sizeNames.size());
  for (const py::object &name : sizeNames) {
    py::object size = lookUp(namedSizes, name);
    if (size && !PyLong_Check(size.ptr()))
      return {};
    sizes.push_back(size ? toInteger(size) : kUnknown);
  }

  struct Held {
    py::object array;
    double scalar;
  };
  std::vector<Held> held(signature.num_inputs);
  std::vector<gnnc_tensor_t> tensors(signature.num_inputs + signature.num_outputs);
  for (int index = 0; index < signature.num_inputs; ++index) {
    const gnnc_port_t &port = signature.inputs[index];
    gnnc_tensor_t &tensor = tensors[index];
    py::object argument = arguments[port.index];
    if (port.part == GNNC_PART_SCALAR) {
      if (!PyFloat_Check(argument.ptr()) && !PyLong_Check(argument.ptr()))
        return {};
      held[index].scalar = py::float_(argument);
      tensor = {&held[index].scalar, GNNC_FLOAT64, 0};
      continue;
    }
    bool isOfGraph = port.part != GNNC_PART_DATA;
    held[index].array = isOfGraph ? partOf(argument, port, stream) : argument;
    if (!readInput(index, held[index].array, tensor))
      return {};
    // The lengths of a graph's own arrays are sizes too.
    if (isOfGraph && port.shape[0] < 0 && sizes[-1 - port.shape[0]] == kUnknown)
      sizes[-1 - port.shape[0]] = tensor.shape[0];
  }

  gnnc_context_t context{place.device, toPointer(stream), nullptr, workspaceBytes(sizes),
                         allowsTf32};
  std::span outputs = std::span(tensors).subspan(signature.num_inputs);
  py::list results(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const gnnc_port_t &port = signature.outputs[index];
    gnnc_tensor_t &tensor = outputs[index];
    tensor.dtype = port.dtype;
    tensor.rank = port.rank;
    std::transform(port.shape, port.shape + port.rank, tensor.shape,
                   [&](int64_t size) { return size >= 0 ? size : sizes[-1 - size]; });
    PyList_SET_ITEM(results.ptr(), index, allocate(place, tensor).release().ptr());
  }
  py::object workspace = allocateWorkspace(place, context);
  runtime::openmp::Sharing threads(place.isTorch && place.device == GNNC_DEVICE_CPU);
  function.run(sizes.data(), tensors.data(), outputs, context);
  doubts.enforce(outputs, context);
  return results;
}

void bindRunners(py::module_ &m) {
  py::class_<Runner>(m, "Runner")
      .def(py::init([](py::object function, bool isTorch, int device, bool tf32, py::object copy) {
        return Runner(std::move(function), {isTorch, device}, tf32, std::move(copy));
      }))
      .def("run", [](Runner &self, const py::list &arguments, const py::dict &sizes) {
        py::object outputs = self.run(arguments, sizes);
        return outputs ? outputs : py::none();
      });
}

} // namespace gnnc::python
