#include "Runner.h"

#include "Doubts.h"
#include "Graphs.h"

#include <algorithm>
#include <set>

namespace gnnc::python {

static py::list listOf(std::span<const run::Array> outputs) {
  py::list list(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index)
    PyList_SET_ITEM(list.ptr(), index, ownerOf(outputs[index]).release().ptr());
  return list;
}

Runner::Runner(py::object function, std::shared_ptr<Host> host, bool allowsTf32, bool isInterpreted)
    : Callee(function.cast<const Function &>().get(), allowsTf32), owner(std::move(function)),
      compiled(owner.cast<const Function &>()), host(std::move(host)),
      isInterpreted(isInterpreted) {
  for (const char *name : std::span(signature.size_names, signature.num_sizes))
    sizeNames.push_back(py::str(name));
  std::set<size_t> positions;
  for (const gnnc_port_t &port : std::span(signature.inputs, signature.num_inputs))
    positions.insert(port.index);
  read.assign(positions.begin(), positions.end());
}

void Runner::run(const int64_t *sizes, const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                 const gnnc_context_t &context) const {
  if (isInterpreted)
    compiled.interpret(sizes, inputs, outputs);
  else
    Callee::run(sizes, inputs, outputs, context);
}

std::vector<run::Array> Runner::launchOn(std::span<const int64_t> sizes,
                                         std::span<run::Array> inputs) {
  for (int port = 0; port < signature.num_inputs; ++port) {
    run::Array &input = inputs[port];
    gnnc_part_t part = signature.inputs[port].part;
    if (part == GNNC_PART_SCALAR)
      continue;
    if (input.device() != (part == GNNC_PART_TABLE ? GNNC_DEVICE_CPU : host->device))
      throw py::value_error(std::string(signature.inputs[port].name) +
                            " is on another device than the call");
    if (!gnnc_function_accepts(function, port, &input.tensor()) ||
        (part == GNNC_PART_DATA && isLazilyNegated(ownerOf(input))))
      input = copyOf(input);
  }
  return launch(*host, sizes, inputs);
}

py::list Runner::call(std::span<const run::Value> arguments, std::vector<int64_t> sizes,
                      py::handle checks) {
  py::object listed; // only if there are any
  auto add = [&](py::handle list) {
    if (list && PyList_GET_SIZE(list.ptr()) > 0)
      listed = listed ? listed + list : shared(list);
  };
  for (size_t position : read)
    if (const auto *graph = std::get_if<run::GraphRef>(&arguments[position]))
      add(referent((*graph)->doubts));
  add(checks);
  bool onGpu = host->device != GNNC_DEVICE_CPU;
  if (onGpu ? gnnc_fault_is_posted() : static_cast<bool>(listed))
    host->raiseFaults(listed ? py::list(listed) : py::list());

  std::vector<run::Array> inputs = inputsFrom(arguments, sizes);
  std::vector<run::Array> outputs = launchOn(sizes, inputs);
  if (onGpu && listed) {
    Doubts doubts;
    doubts.add(listed);
    doubts.enforce(outputs, host->device, host->stream());
  }
  return listOf(outputs);
}

py::list Runner::callWithObjects(const py::list &arguments, const py::dict &namedSizes) {
  static const py::handle checksKey = interned("#checks");
  std::vector<run::Value> values(read.empty() ? 0 : read.back() + 1);
  for (size_t position : read)
    values[position] = valueOf(py::object(arguments[position]));
  std::vector<int64_t> sizes;
  sizes.reserve(sizeNames.size());
  for (const py::object &name : sizeNames) {
    py::object size = lookUp(namedSizes, name);
    sizes.push_back(size ? toInteger(size) : run::kUnknownSize);
  }
  return call(values, std::move(sizes), lookUp(namedSizes, checksKey));
}

py::list Runner::callWithInputs(const std::vector<int64_t> &sizes, const py::list &inputs) {
  if (std::ssize(sizes) != signature.num_sizes || std::ssize(inputs) != signature.num_inputs)
    throw py::value_error("the call does not have the values that its signature lists");
  std::vector<double> numbers(inputs.size());
  std::vector<run::Array> arrays;
  for (int port = 0; port < signature.num_inputs; ++port) {
    py::object input = inputs[port];
    if (signature.inputs[port].part != GNNC_PART_SCALAR) {
      arrays.push_back(borrow(input));
      continue;
    }
    numbers[port] = py::float_(input);
    arrays.emplace_back(GNNC_DEVICE_CPU, gnnc_tensor_t{&numbers[port], GNNC_FLOAT64, 0});
  }
  return listOf(launchOn(sizes, arrays));
}

void bindRunners(py::module_ &m) {
  py::class_<Runner>(m, "Runner")
      .def(py::init<py::object, std::shared_ptr<Host>, bool, bool>())
      .def("run", &Runner::callWithObjects)
      .def("launch", &Runner::callWithInputs);
}

} // namespace gnnc::python
