#include "exec/Invocation.h"

#include "exec/Graph.h"
#include "format/Elements.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gnnc::runtime::run {

using format::Origin;

static bool isSet(const Value &value) { return !std::holds_alternative<std::monostate>(value); }

/// The start of a sentence that ends in the size.
static std::string describeAxis(const format::ValueT &value, size_t axis) {
  constexpr std::array kCounted = {"sources", "destinations", "edges"};
  if (value.kind == format::Kind::Graph)
    return concat("the number of ", kCounted.at(axis), " of ", value.name, " is");
  return value.shape.empty() ? value.name + " is"
                             : concat("axis ", axis, " of ", value.name, " is");
}

Invocation::Invocation(const format::EntryT &entry)
    : entry(entry), values(entry.values.size()), sizes(entry.fixed) {}

template <typename... Parts>
bool Invocation::expect(bool condition, const Parts &...parts) const {
  require(condition || !explains, parts...);
  return condition;
}

int64_t Invocation::sizeOf(int64_t extent) const {
  if (extent >= 0)
    return extent;
  require(isKnown(extent), "no argument of ", entry.name, " tells the size ",
          entry.sizes[-1 - extent]);
  return sizes[-1 - extent];
}

bool Invocation::bindSize(Axis axis, int64_t extent, int64_t size) {
  int64_t wanted = extent >= 0 ? extent : sizes[-1 - extent];
  if (wanted < 0) {
    sizes[-1 - extent] = size;
    if (explains)
      tellers[-1 - extent] = axis;
    return true;
  }
  if (wanted == size || !explains)
    return wanted == size;
  std::string other = "must be";
  if (extent < 0) {
    Axis teller = tellers[-1 - extent];
    other =
        teller.value ? describeAxis(*teller.value, teller.number) : "the function was exported for";
  }
  fail(GNNC_INVALID_ARGUMENT, describeAxis(*axis.value, axis.number), " ", size, ", but ", other,
       " ", wanted);
}

bool Invocation::measure(const format::ValueT &value, const Value &given) {
  if (const auto *number = std::get_if<double>(&given))
    return value.extent >= 0 ||
           (expect(*number >= 0, value.name, " is ", *number, ", but must not be negative") &&
            bindSize({&value, 0}, value.extent, static_cast<int64_t>(*number)));
  const auto *array = std::get_if<Array>(&given);
  std::span<const int64_t> shape = array ? array->shape() : std::get<GraphRef>(given)->counts;
  if (!expect(shape.size() == value.shape.size(), value.name, " must have ", value.shape.size(),
              " axes, but has ", shape.size()))
    return false;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (!bindSize({&value, axis}, value.shape[axis], shape[axis]))
      return false;
  return true;
}

void Invocation::checkType(const format::ValueT &value, const Value &given) const {
  constexpr std::array kKinds = {"an array", "a number", "a graph"};
  auto wrong = [&](auto wanted, auto found) {
    return WrongType(concat(value.name, " must be ", wanted, ", but is ", found));
  };
  if (auto kind = static_cast<size_t>(value.kind); given.index() != kind + 1)
    throw wrong(kKinds.at(kind), kKinds.at(given.index() - 1));
  if (const auto *number = std::get_if<double>(&given))
    return require(value.element < format::Element::I32 ||
                       (std::trunc(*number) == *number && std::abs(*number) <= 0x1p53),
                   value.name, " must be a whole number of at most 2^53, but is ", *number);
  const auto *array = std::get_if<Array>(&given);
  gnnc_dtype_t dtype = array ? array->tensor().dtype : std::get<GraphRef>(given)->indexType;
  if (dtype != static_cast<gnnc_dtype_t>(value.element))
    throw wrong(format::describe(value.element).name, format::describe(dtype).name);
}

/// For a function that numbers a graph's edges itself, which matters if the caller passes or gets
/// an array with an axis of those edges.
bool Invocation::putInCscOrder(size_t position, const gnnc_signature_t &signature) {
  auto &graph = std::get<GraphRef>(values[position]);
  if (!graph->isMapped())
    return true;
  int64_t edges = entry.values[position]->shape[2];
  auto isEdges = [&](int64_t extent) {
    return extent >= 0 || edges >= 0 ? extent == edges
                                     : entry.sizes[-1 - edges] == signature.size_names[-1 - extent];
  };
  bool showsOrder = std::ranges::any_of(entry.values,
                                        [&](const auto &value) {
                                          return value->kind == format::Kind::Array &&
                                                 std::ranges::count(value->shape, edges) > 0;
                                        }) ||
                    std::any_of(signature.outputs, signature.outputs + signature.num_outputs,
                                [&](const gnnc_port_t &port) {
                                  return std::any_of(port.shape, port.shape + port.rank, isEdges);
                                });
  if (!expect(!showsOrder || graph->isInCscOrder(), entry.name, " has edge data, so the edges of ",
              entry.values[position]->name,
              " must be sorted by destination; or else compile it for a `mapped` graph"))
    return false;
  graph = graph->derived({Lineage::kRenumbered});
  return true;
}

bool Invocation::holds(const format::Condition &condition) const {
  using format::Test;
  if (Test test = condition.test(); comparesSizes(test)) {
    int64_t a = sizeOf(condition.a()), b = sizeOf(condition.b());
    if (test == Test::AtMost)
      return expect(a <= b, entry.name, " takes ", a, " entries of an axis that has ", b);
    bool isOrder = test == Test::Below || test == Test::NotBelow, found = isOrder ? a < b : a == b;
    return expect(found == (test == Test::Below || test == Test::Equal), entry.name,
                  " compares two sizes, and was exported for the other outcome than that ", a,
                  found ? " is " : " is not ", isOrder ? "below " : "", b);
  }
  const std::string &name = entry.values[condition.a()]->name;
  const Value &value = values[condition.a()];
  if (const auto *number = std::get_if<double>(&value))
    return expect(*number >= 0 && *number <= 1, name, " is ", *number, ", but must be from 0 to 1");
  const auto *graph = std::get_if<GraphRef>(&value);
  return expect(graph && (*graph)->isPooling(), name,
                " must pool its sources: edge k must leave node k");
}

/// Tests the conditions on the sizes that are known so far.
bool Invocation::sizesAllow() const {
  return std::ranges::all_of(entry.conditions, [&](const format::Condition &each) {
    return !comparesSizes(each.test()) || !isKnown(each.a()) || !isKnown(each.b()) || holds(each);
  });
}

/// That at `first`, and all later ones whose counts are known, so that one wait serves them all.
void Invocation::makeGraphsOfEdges(size_t first) {
  std::vector<size_t> positions;
  std::vector<EdgeList> lists;
  for (size_t at = first; at < values.size(); ++at) {
    const format::ValueT &value = *entry.values[at];
    if (value.origin != Origin::FromEdges || isSet(values[at]) ||
        (at > first && !(isKnown(value.shape[0]) && isKnown(value.shape[1]))))
      continue;
    positions.push_back(at);
    lists.push_back(
        {std::get<Array>(values[value.source]), sizeOf(value.shape[0]), sizeOf(value.shape[1])});
  }
  std::vector<GraphRef> graphs = graphsOfEdges(lists);
  for (size_t number = 0; number < positions.size(); ++number)
    values[positions[number]] = std::move(graphs.at(number));
}

bool Invocation::makeGraphs() {
  for (size_t at = 0; at < values.size(); ++at) {
    const format::ValueT &value = *entry.values[at];
    if (isDerivedGraph(value.origin)) {
      values[at] = std::get<GraphRef>(values[value.source])->derived(lineageOf(value));
    } else if (value.origin == Origin::FromEdges) {
      // Edges that are right for another entry must not be refused by this one's counts.
      if (!isSet(values[at]) && !sizesAllow())
        return false;
      if (!isSet(values[at]))
        makeGraphsOfEdges(at);
    } else {
      continue;
    }
    if (!measure(value, values[at]))
      return false;
  }
  return true;
}

bool Invocation::fits(const gnnc_function_t *function) {
  size_t count = values.size();
  // Parameters come first, so that a mismatch is blamed on one of them, and derives nothing.
  for (bool isConstant : {false, true})
    for (size_t at = 0; at < count; ++at)
      if (isSet(values[at]) && (entry.values[at]->origin == Origin::Constant) == isConstant &&
          !measure(*entry.values[at], values[at]))
        return false;
  for (size_t at = 0; at < count; ++at)
    if (const format::ValueT &value = *entry.values[at];
        value.origin == Origin::Parameter && value.kind == format::Kind::Graph && !value.mapped &&
        !putInCscOrder(at, given(gnnc_function_signature(function), "function")))
      return false;
  if (!makeGraphs())
    return false;
  for (size_t at = 0; at < count; ++at)
    if (const format::ValueT &value = *entry.values[at];
        value.origin == Origin::Size && isKnown(value.extent))
      values[at] = static_cast<double>(sizeOf(value.extent));
  return std::ranges::all_of(entry.conditions,
                             [&](const format::Condition &each) { return holds(each); });
}

void Invocation::bind(const gnnc_function_t *function) {
  explains = true;
  tellers.resize(sizes.size());
  for (size_t at = 0; at < values.size(); ++at)
    if (isSet(values[at]) && entry.values[at]->origin != Origin::Constant)
      checkType(*entry.values[at], values[at]);
  fits(function);
}

void Invocation::complete(
    const std::shared_ptr<Host> &host,
    const std::function<const gnnc_function_t *(const std::string &)> &findFunction) {
  for (size_t at = 0; at < values.size(); ++at) {
    const format::ValueT &value = *entry.values[at];
    if (value.origin == Origin::Size)
      values[at] = static_cast<double>(sizeOf(value.extent));
    auto findIds = [&] {
      return value.function.empty() ? std::get<Array>(values[value.source])
                                    : run(*host, findFunction(value.function), false)[0];
    };
    if (value.origin == Origin::Check)
      require(std::ranges::all_of(host->read(findIds()), std::logical_not()), value.message);
    if (value.origin == Origin::Lookup)
      values[at] = Graph::lookup(host, findIds(), sizeOf(value.shape[0]));
    else if (value.origin == Origin::Pair)
      values[at] = Graph::pair(host, *std::get<GraphRef>(values[value.source]),
                               *std::get<GraphRef>(values[value.extent]));
    else
      continue;
    checkType(value, values[at]);
    measure(value, values[at]);
  }
}

std::vector<int64_t> Invocation::sizesAt(std::span<const int64_t> places) const {
  std::vector<int64_t> known(places.size());
  std::ranges::transform(places, known.begin(), [&](int64_t place) {
    return place < 0 || sizes[place] < 0 ? kUnknownSize : sizes[place];
  });
  return known;
}

std::vector<Array> Invocation::run(Host &host, const gnnc_function_t *function, bool allowsTf32) {
  Callee callee(function, allowsTf32);
  std::vector<int64_t> known = sizesAt(callee.placesOfSizes(entry.sizes));
  std::vector<Array> inputs = callee.inputsFrom(values, known);
  return callee.launch(host, known, inputs);
}

} // namespace gnnc::runtime::run
