#include "exec/Entry.h"

#include "exec/Function.h"
#include "exec/Graph.h"
#include "exec/Invocation.h"

#include <algorithm>

namespace gnnc::runtime::run {

using format::Kind;
using format::Origin;

static const gnnc_signature_t &signatureOf(const gnnc_function_t *function) {
  return unwrap(function).signature();
}

Entry::Entry(const format::EntryT &stored, std::span<const gnnc_function_t *const> functions,
             const Constants &constants)
    : gnnc_entry_t{stored.name.c_str()}, stored(stored), constants(constants),
      functions(functions) {
  function = findFunction(stored.name);
  validate();
  for (const std::string &size : stored.sizes)
    sizeNames.push_back(size.c_str());
  // A key comes last, so that the caller's own arguments keep their places.
  for (Origin origin : {Origin::Parameter, Origin::Key})
    for (const auto &value : stored.values)
      if (value->origin == origin)
        described.push_back({value->name.c_str(), static_cast<gnnc_value_kind_t>(value->kind),
                             static_cast<gnnc_dtype_t>(value->element),
                             static_cast<int>(value->shape.size()), value->shape.data()});
  num_parameters = static_cast<int>(described.size());

  const gnnc_signature_t &signature = signatureOf(function);
  for (const gnnc_port_t &port : std::span(signature.outputs, signature.num_outputs)) {
    std::vector<int64_t> &shape = resultShapes.emplace_back(port.shape, port.shape + port.rank);
    for (int64_t &extent : shape) {
      if (extent >= 0)
        continue;
      const char *size = signature.size_names[-1 - extent];
      extent = -1 - (std::ranges::find(stored.sizes, size) - stored.sizes.begin());
      if (!isExtent(extent))
        fail(GNNC_INVALID_ARTIFACT, "the artifact's entry '", name, "' has no size ", size);
    }
    described.push_back({port.name, GNNC_VALUE_ARRAY, port.dtype, port.rank, shape.data()});
  }
  num_sizes = static_cast<int>(sizeNames.size());
  num_results = signature.num_outputs;
  size_names = sizeNames.data();
  parameters = described.data();
  results = described.data() + num_parameters;
}

const gnnc_function_t *Entry::findFunction(std::string_view wanted) const {
  for (const gnnc_function_t *candidate : functions)
    if (signatureOf(candidate).name == wanted)
      return candidate;
  return nullptr;
}

bool Entry::isExtent(int64_t extent) const { return extent >= -std::ssize(stored.sizes); }

bool Entry::canCall(const gnnc_function_t *callee, size_t count) const {
  if (!callee)
    return false;
  const gnnc_signature_t &signature = signatureOf(callee);
  return std::all_of(
      signature.inputs, signature.inputs + signature.num_inputs, [&](const gnnc_port_t &port) {
        Kind kind = port.part == GNNC_PART_DATA     ? Kind::Array
                    : port.part == GNNC_PART_SCALAR ? Kind::Number
                                                    : Kind::Graph;
        return static_cast<size_t>(port.index) < count && stored.values[port.index]->kind == kind &&
               stored.values[port.index]->origin != Origin::Check;
      });
}

bool Entry::isValid(const format::ValueT &value, size_t position) const {
  bool isGraph = value.kind == Kind::Graph;
  bool isIndex = value.element == format::Element::I32 || value.element == format::Element::I64;
  if (value.kind > Kind::MAX || value.element > format::Element::MAX ||
      value.shape.size() > (value.kind == Kind::Number ? 0 : GNNC_MAX_RANK) ||
      (isGraph && (value.shape.size() != 3 || !isIndex)) ||
      !std::ranges::all_of(value.shape, [&](int64_t extent) { return isExtent(extent); }))
    return false;

  const format::ValueT *source =
      value.source < position ? stored.values[value.source].get() : nullptr;
  auto computesIndices = [&] {
    const gnnc_function_t *callee = findFunction(value.function);
    return canCall(callee, position) && signatureOf(callee).num_outputs == 1 &&
           signatureOf(callee).outputs->rank >= 1;
  };
  auto isEarlierGraph = [&](size_t at) {
    return at < position && stored.values[at]->kind == Kind::Graph;
  };
  switch (value.origin) {
  case Origin::Parameter:
  case Origin::Key:
    return isExtent(value.extent) && (value.extent >= 0 || value.element == format::Element::I64);
  case Origin::Constant:
    return constants.holds(value);
  case Origin::Size:
    return value.kind == Kind::Number && isExtent(value.extent);
  case Origin::Reverse:
  case Origin::RemoveLoops:
  case Origin::AddLoops:
  case Origin::KeptEdges:
  case Origin::LoopRows:
  case Origin::LoopDestinations:
    return isGraph && source && source->kind == Kind::Graph &&
           (source->origin < Origin::KeptEdges || source->origin == Origin::FromEdges);
  case Origin::FromEdges:
    return isGraph && source && source->kind == Kind::Array && source->origin <= Origin::Constant;
  case Origin::Pair:
    return isGraph && isEarlierGraph(value.source) && isEarlierGraph(value.extent);
  case Origin::Lookup:
    return isGraph && (value.function.empty() ? source && source->kind == Kind::Array &&
                                                    source->origin != Origin::Check
                                              : computesIndices());
  case Origin::Check:
    return computesIndices();
  }
  return false;
}

bool Entry::isValid(const format::Condition &condition) const {
  if (condition.test() > format::Test::MAX)
    return false;
  if (comparesSizes(condition.test()))
    return isExtent(condition.a()) && isExtent(condition.b());
  if (static_cast<size_t>(condition.a()) >= stored.values.size())
    return false;
  const format::ValueT &value = *stored.values[condition.a()];
  return value.origin <= Origin::Size &&
         value.kind == (condition.test() == format::Test::Pooling ? Kind::Graph : Kind::Number);
}

void Entry::validate() const {
  auto expect = [&](bool condition, const char *what) {
    if (!condition)
      fail(GNNC_INVALID_ARTIFACT, "the artifact's entry '", name, "' has an invalid ", what);
  };
  expect(stored.fixed.size() == stored.sizes.size(), "size");
  for (size_t position = 0; position < stored.values.size(); ++position)
    expect(isValid(*stored.values[position], position), "value");
  for (const format::Condition &condition : stored.conditions)
    expect(isValid(condition), "condition");
  expect(canCall(function, stored.values.size()), "function");
}

static std::string deviceName(int device) {
  return device == GNNC_DEVICE_CPU ? "the CPU" : concat("cuda:", device);
}

static void checkPlace(const std::string &name, const Value &value, int device) {
  int place = device;
  if (const auto *array = std::get_if<Array>(&value))
    place = array->device();
  else if (const auto *graph = std::get_if<GraphRef>(&value))
    place = (*graph)->host->device;
  require(place == device, name, " is on ", deviceName(place), ", but the call is on ",
          deviceName(device));
}

std::vector<Array> invoke(const Entry &entry, int device, std::span<const Value *const> arguments) {
  const format::EntryT &stored = entry.stored;
  Invocation call(stored);
  for (Origin origin : {Origin::Parameter, Origin::Key, Origin::Constant})
    for (size_t position = 0; position < stored.values.size(); ++position) {
      const format::ValueT &value = *stored.values[position];
      if (value.origin != origin)
        continue;
      if (origin == Origin::Constant) {
        call.values[position] = entry.constants.on(device, value);
        continue;
      }
      checkPlace(value.name, *arguments.front(), device);
      call.values[position] = *arguments.front();
      arguments = arguments.subspan(1);
    }
  std::shared_ptr<Host> host = Host::ofRuntime(device);
  call.graphsOfEdges = [&](std::span<const Invocation::EdgeList> lists) {
    std::vector<GraphRef> graphs;
    for (const auto &[edges, sources, destinations] : lists)
      graphs.push_back(Graph::fromEdges(host, edges, sources, destinations));
    return graphs;
  };
  call.bind(entry.function);
  call.complete(host, [&](const std::string &name) { return entry.findFunction(name); });
  return call.run(*host, entry.function, stored.tf32);
}

} // namespace gnnc::runtime::run
