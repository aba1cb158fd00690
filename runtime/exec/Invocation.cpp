// One call of an entry. python/gnnc/_load.py follows the same recipe with a framework's arrays.

#include "base/Tensor.h"
#include "exec/Entry.h"
#include "exec/Function.h"
#include "format/Elements.h"

#include <algorithm>
#include <cmath>

namespace gnnc::runtime::run {
namespace {

using format::Origin;

constexpr std::array kKinds = {"an array", "a number", "a graph"};
constexpr std::array kCounted = {"sources", "destinations", "edges"};

std::string deviceName(int device) {
  return device == GNNC_DEVICE_CPU ? "the CPU" : concat("cuda:", device);
}

class Invocation {
public:
  Invocation(const Entry &entry, int device)
      : entry(entry), stored(entry.stored), device(device), values(stored.values.size()),
        sizes(stored.fixed), sizeOrigins(sizes.size(), "the function was exported for") {}

  std::vector<Array> run(std::span<const Value *const> arguments) {
    for (Origin origin : {Origin::Parameter, Origin::Key})
      forEach(origin, origin, [&](const format::ValueT &value) {
        const Value &argument = *arguments.front();
        arguments = arguments.subspan(1);
        return accept(value, argument);
      });
    forEach(Origin::Constant, Origin::Constant, [&](const format::ValueT &value) {
      return accept(value, entry.constants.on(device, value));
    });
    forEach(Origin::Reverse, Origin::LoopDestinations,
            [&](const format::ValueT &value) { return accept(value, derivedGraph(value)); });
    forEach(Origin::Size, Origin::Size,
            [&](const format::ValueT &value) { return static_cast<double>(sizeOf(value.extent)); });
    for (const format::Condition &condition : stored.conditions)
      check(condition);
    forEach(Origin::Lookup, Origin::Check,
            [&](const format::ValueT &value) { return lookup(value); });
    return call(unwrap(entry.function));
  }

private:
  template <typename Make>
  void forEach(Origin first, Origin last, Make make) {
    for (size_t position = 0; position < values.size(); ++position)
      if (const format::ValueT &value = *stored.values[position];
          value.origin >= first && value.origin <= last)
        values[position] = make(value);
  }

  int64_t sizeOf(int64_t extent) const {
    if (extent >= 0)
      return extent;
    require(sizes[-1 - extent] >= 0, "no argument of ", stored.name, " tells the size ",
            stored.sizes[-1 - extent]);
    return sizes[-1 - extent];
  }

  /// `what` is the start of a sentence that ends in the size.
  void bindSize(int64_t extent, int64_t size, const std::string &what) {
    require(extent < 0 || extent == size, what, " ", size, ", but must be ", extent);
    if (extent >= 0)
      return;
    size_t number = -1 - extent;
    if (sizes[number] < 0) {
      sizes[number] = size;
      sizeOrigins[number] = what;
    }
    require(sizes[number] == size, what, " ", size, ", but ", sizeOrigins[number], " ",
            sizes[number]);
  }

  void checkPlaceAndType(const format::ValueT &value, int place, gnnc_dtype_t dtype) const {
    require(place == device, value.name, " is on ", deviceName(place), ", but the call is on ",
            deviceName(device));
    require(dtype == static_cast<gnnc_dtype_t>(value.element), value.name, " must be ",
            format::describe(value.element).name, ", but is ", format::describe(dtype).name);
  }

  Value accept(const format::ValueT &value, const Value &given) {
    auto kind = static_cast<size_t>(value.kind);
    require(given.index() == kind, value.name, " must be ", kKinds[kind], ", but is ",
            kKinds[given.index()]);
    if (const auto *graph = std::get_if<GraphRef>(&given))
      return acceptGraph(value, *graph);
    if (const auto *number = std::get_if<double>(&given)) {
      require(value.element < format::Element::I32 ||
                  (std::trunc(*number) == *number && std::abs(*number) <= 0x1p53),
              value.name, " must be a whole number of at most 2^53, but is ", *number);
      if (value.extent < 0) {
        require(*number >= 0, value.name, " is ", *number, ", but must not be negative");
        bindSize(value.extent, static_cast<int64_t>(*number), value.name + " is");
      }
      return given;
    }
    const auto &array = std::get<Array>(given);
    checkPlaceAndType(value, array.device(), array.tensor().dtype);
    require(array.shape().size() == value.shape.size(), value.name, " must have ",
            value.shape.size(), " axes, but has ", array.shape().size());
    for (size_t axis = 0; axis < value.shape.size(); ++axis)
      bindSize(value.shape[axis], array.shape()[axis],
               concat("axis ", axis, " of ", value.name, " is"));
    return given;
  }

  GraphRef acceptGraph(const format::ValueT &value, const GraphRef &graph) {
    checkPlaceAndType(value, graph->device(), graph->indexType());
    for (size_t axis = 0; axis < 3; ++axis)
      bindSize(value.shape[axis], graph->counts()[axis],
               concat("the number of ", kCounted[axis], " of ", value.name, " is"));
    if (value.mapped || value.origin != Origin::Parameter)
      return graph;
    require(!showsEdgeOrder(value) || graph->isInCscOrder(), stored.name, " has edge data, so the ",
            "edges of ", value.name, " must be sorted by destination; or else compile it for a ",
            "`mapped` graph");
    return graph->renumbered();
  }

  /// Whether the caller passes or gets an array with an axis of this graph's edges.
  bool showsEdgeOrder(const format::ValueT &graph) const {
    auto isOnEdges = [&](const gnnc_parameter_t &each) {
      return each.kind == GNNC_VALUE_ARRAY &&
             std::count(each.shape, each.shape + each.rank, graph.shape[2]) > 0;
    };
    return std::any_of(entry.parameters, entry.parameters + entry.num_parameters, isOnEdges) ||
           std::any_of(entry.results, entry.results + entry.num_results, isOnEdges);
  }

  GraphRef derivedGraph(const format::ValueT &value) const {
    const Graph &source = *std::get<GraphRef>(values[value.source]);
    switch (value.origin) {
    case Origin::Reverse:
      return source.reverse();
    case Origin::RemoveLoops:
      return source.withoutLoops();
    case Origin::AddLoops:
      return source.withLoops();
    case Origin::KeptEdges:
      return source.keptEdges(value.extent);
    default:
      return source.loopRows(value.extent, value.origin == Origin::LoopDestinations);
    }
  }

  void check(const format::Condition &condition) const {
    if (condition.test() == format::Test::AtMost) {
      int64_t small = sizeOf(condition.a()), large = sizeOf(condition.b());
      require(small <= large, stored.name, " takes ", small, " entries of an axis that has ",
              large);
      return;
    }
    const std::string &name = stored.values[condition.a()]->name;
    if (const auto *number = std::get_if<double>(&values[condition.a()]))
      require(*number >= 0 && *number <= 1, name, " is ", *number, ", but must be from 0 to 1");
    else
      require(std::get<GraphRef>(values[condition.a()])->isPooling(), name,
              " must pool its sources: edge k must leave node k");
  }

  Value lookup(const format::ValueT &value) {
    Array given = value.function.empty() ? std::get<Array>(values[value.source])
                                         : call(unwrap(entry.findFunction(value.function)))[0];
    std::vector<int64_t> ids = given.readIndices();
    if (value.origin == Origin::Check) {
      require(std::ranges::count(ids, 0) == std::ssize(ids), value.message);
      return 0.0;
    }
    int64_t rows = sizeOf(value.shape[0]);
    for (int64_t &id : ids) {
      require(id >= -rows && id < rows, "index ", id, ", at position ", &id - ids.data(),
              ", is out of bounds for an axis of size ", rows);
      id += id < 0 ? rows : 0;
    }
    return accept(value, Graph::lookup(Array::ofIndices(device, given.tensor().dtype, ids), rows));
  }

  gnnc_tensor_t inputFor(const gnnc_port_t &port) {
    Value &value = values[port.index];
    if (auto *number = std::get_if<double>(&value))
      return {number, GNNC_FLOAT64, 0};
    if (const auto *array = std::get_if<Array>(&value))
      return array->tensor();
    const GraphRef &graph = std::get<GraphRef>(value);
    return (port.reversed ? graph->reverse() : graph)->part(port.part).tensor();
  }

  std::vector<Array> call(const Function &function) {
    const gnnc_signature_t &signature = function.signature();
    std::vector<int64_t> known;
    for (const char *name : std::span(signature.size_names, signature.num_sizes)) {
      auto found = std::ranges::find(stored.sizes, name);
      known.push_back(found == stored.sizes.end() ? -1 : sizes[found - stored.sizes.begin()]);
    }
    std::vector<gnnc_tensor_t> inputs, outputs;
    for (const gnnc_port_t &port : std::span(signature.inputs, signature.num_inputs)) {
      inputs.push_back(inputFor(port));
      // The lengths of a graph's own arrays are sizes too.
      if (port.rank > 0 && port.shape[0] < 0 && known[-1 - port.shape[0]] < 0)
        known[-1 - port.shape[0]] = inputs.back().shape[0];
    }
    for (int number = 0; number < signature.num_sizes; ++number)
      require(known[number] >= 0, "no argument of ", stored.name, " tells the size ",
              signature.size_names[number]);

    std::vector<Array> results;
    for (const gnnc_port_t &port : std::span(signature.outputs, signature.num_outputs)) {
      std::vector<int64_t> shape(port.shape, port.shape + port.rank);
      for (int64_t &extent : shape)
        extent = extent >= 0 ? extent : known[-1 - extent];
      outputs.push_back(results.emplace_back(device, port.dtype, shape).tensor());
    }
    Array workspace = Array::ofBytes(device, function.workspaceBytes(known.data()));
    function.call({known.data(), inputs.data(), outputs.data()},
                  {device, nullptr, workspace.tensor().data, workspace.bytes(), stored.tf32});
    synchronize(device);
    return results;
  }

  const Entry &entry;
  const format::EntryT &stored;
  int device;
  std::vector<Value> values;
  /// Negative until an argument has told it.
  std::vector<int64_t> sizes;
  std::vector<std::string> sizeOrigins;
};

} // namespace

std::vector<Array> invoke(const Entry &entry, int device, std::span<const Value *const> arguments) {
  return Invocation(entry, device).run(arguments);
}

} // namespace gnnc::runtime::run
