#include "exec/Callee.h"

#include "exec/Function.h"
#include "exec/Graph.h"

#include <algorithm>
#include <array>

namespace gnnc::runtime::run {

Callee::Callee(const gnnc_function_t *function, bool allowsTf32)
    : function(function), signature(unwrap(function).signature()), allowsTf32(allowsTf32) {}

std::vector<int64_t> Callee::placesOfSizes(std::span<const std::string> names) const {
  std::vector<int64_t> places;
  for (const char *name : std::span(signature.size_names, signature.num_sizes)) {
    auto found = std::ranges::find(names, name);
    places.push_back(found == names.end() ? -1 : found - names.begin());
  }
  return places;
}

std::vector<Array> Callee::inputsFrom(std::span<const Value> arguments,
                                      std::span<int64_t> sizes) const {
  std::vector<Graph::Need> needs;
  for (const gnnc_port_t &port : std::span(signature.inputs, signature.num_inputs))
    if (const auto *given = std::get_if<GraphRef>(&arguments[port.index]))
      if (auto *graph = dynamic_cast<Graph *>(given->get()))
        needs.push_back({graph, port.part, port.reversed});
  Graph::prepare(needs);

  std::vector<Array> inputs;
  inputs.reserve(signature.num_inputs);
  for (const gnnc_port_t &port : std::span(signature.inputs, signature.num_inputs)) {
    const Value &value = arguments[port.index];
    if (const auto *array = std::get_if<Array>(&value)) {
      inputs.push_back(*array);
    } else if (const auto *number = std::get_if<double>(&value)) {
      inputs.emplace_back(GNNC_DEVICE_CPU,
                          gnnc_tensor_t{const_cast<double *>(number), GNNC_FLOAT64, 0});
    } else {
      const auto *graph = std::get_if<GraphRef>(&value);
      require(graph != nullptr, signature.name, " is not given its input ", port.name);
      inputs.push_back(port.reversed ? (*graph)->derived({format::Origin::Reverse})->part(port.part)
                                     : (*graph)->part(port.part));
    }
    if (port.rank > 0 && port.shape[0] < 0 && sizes[-1 - port.shape[0]] == kUnknownSize)
      sizes[-1 - port.shape[0]] = inputs.back().tensor().shape[0];
  }
  return inputs;
}

size_t Callee::workspaceBytes(std::span<const int64_t> sizes) {
  if (!lastSizes || !std::ranges::equal(sizes, *lastSizes)) {
    for (size_t number = 0; number < sizes.size(); ++number)
      require(sizes[number] != kUnknownSize, "no argument of ", signature.name, " tells the size ",
              signature.size_names[number]);
    lastWorkspaceBytes = unwrap(function).workspaceBytes(sizes.data());
    lastSizes.emplace(sizes.begin(), sizes.end());
  }
  return lastWorkspaceBytes;
}

std::vector<Array> Callee::launch(Host &host, std::span<const int64_t> sizes,
                                  std::span<const Array> inputs) {
  size_t bytes = workspaceBytes(sizes);
  struct {
    const int64_t *sizes;
    std::vector<gnnc_tensor_t> tensors;
    gnnc_context_t context;
  } call{sizes.data(), {}, {host.device, host.stream(), nullptr, 0, allowsTf32}};
  call.tensors.reserve(signature.num_inputs + signature.num_outputs);
  for (const Array &input : inputs)
    call.tensors.push_back(input.tensor());

  std::vector<Array> outputs;
  outputs.reserve(signature.num_outputs);
  for (const gnnc_port_t &port : std::span(signature.outputs, signature.num_outputs)) {
    std::array<int64_t, GNNC_MAX_RANK> shape{};
    std::transform(port.shape, port.shape + port.rank, shape.begin(),
                   [&](int64_t extent) { return extent >= 0 ? extent : sizes[-1 - extent]; });
    outputs.push_back(host.allocate(port.dtype, std::span(shape).first(port.rank)));
    call.tensors.push_back(outputs.back().tensor());
  }
  Array workspace = host.lendWorkspace(call.context, bytes);
  // With only two captures, std::function does not allocate.
  host.perform([this, &call] {
    run(call.sizes, call.tensors.data(), call.tensors.data() + signature.num_inputs, call.context);
  });
  return outputs;
}

void Callee::run(const int64_t *sizes, const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
                 const gnnc_context_t &context) const {
  unwrap(function).call({sizes, inputs, outputs}, context);
}

} // namespace gnnc::runtime::run
