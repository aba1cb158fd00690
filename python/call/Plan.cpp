#include "Plan.h"

#include "Doubts.h"
#include "Fingerprint.h"
#include "Guards.h"
#include "Runner.h"

namespace gnnc::python {
namespace {

constexpr int64_t kUnbound = -1;

/// An argument of the program that the caller does not pass.
struct Implied {
  enum class Kind { Late, Captured, Constant, Derived } kind;
  int64_t source; // the number of a captured value, or the position of the graph to derive from
  py::handle key, value;
};

/// A fixed size, or -1 - i for size number i.
using Pattern = std::vector<int64_t>;

/// As `gnnc._base.pytrees.unflatten`.
template <typename NextLeaf>
py::object unflatten(py::handle structure, NextLeaf &nextLeaf) {
  if (structure.is_none())
    return nextLeaf();
  auto [kind, keys, children] = fieldsOf<3>(structure);
  std::vector<py::object> items;
  items.reserve(itemsOf(children).size());
  for (py::handle child : itemsOf(children))
    items.push_back(unflatten(child, nextLeaf));
  auto *type = reinterpret_cast<PyTypeObject *>(kind.ptr());
  if (type == &PyDict_Type) {
    py::dict dict;
    for (size_t index = 0; index < items.size(); ++index)
      dict[itemsOf(keys)[index]] = items[index];
    return dict;
  }
  py::tuple tuple = toTuple(items);
  if (type == &PyTuple_Type)
    return tuple;
  return type == &PyList_Type ? py::list(tuple)
                              : owned(PyObject_CallObject(kind.ptr(), tuple.ptr()));
}

class Plan {
public:
  explicit Plan(py::tuple given);

  /// The call's result; or null, with nothing drawn or run, if the call does not fit.
  py::object call(py::handle specialization, const Fingerprint &given) const;

  const py::tuple description;

private:
  py::object make(const Implied &recipe, const py::list &arguments,
                  std::span<const py::object> captured) const;
  bool bind(const Fingerprint &given, py::list &arguments, py::dict &namedSizes) const;
  py::object run(py::handle specialization, const py::list &arguments, const py::dict &sizes) const;

  int device;
  const Guards *guards;
  std::vector<Implied> implied;
  std::vector<Pattern> patterns;
  std::vector<int64_t> required, learnable;
  py::handle sizeNames, satisfies, complete, allowsTf32, variants, choose, structure, isNone;
};

Plan::Plan(py::tuple given) : description(std::move(given)) {
  // Each field is borrowed from the tuple.
  auto field = [&](const char *name) { return py::handle(description.attr(name).ptr()); };
  device = field("device").cast<int>();
  guards = field("guards").cast<const Guards *>();
  for (py::handle recipe : itemsOf(field("implied"))) {
    auto [kind, source, key, value] = fieldsOf<4>(recipe);
    implied.push_back({static_cast<Implied::Kind>(toInteger(kind)), toInteger(source), key, value});
  }
  patterns = field("patterns").cast<std::vector<Pattern>>();
  required = field("required").cast<std::vector<int64_t>>();
  learnable = field("learnable").cast<std::vector<int64_t>>();
  sizeNames = field("size_names");
  satisfies = field("satisfies");
  complete = field("complete");
  allowsTf32 = field("allows_tf32");
  variants = field("variants");
  choose = field("choose");
  structure = field("structure");
  isNone = field("is_none");
}

py::object Plan::make(const Implied &recipe, const py::list &arguments,
                      std::span<const py::object> captured) const {
  static const py::handle name = interned("_derived_by");
  switch (recipe.kind) {
  case Implied::Kind::Late:
    break;
  case Implied::Kind::Captured:
    return captured[recipe.source];
  case Implied::Kind::Constant:
    return shared(recipe.value);
  case Implied::Kind::Derived: {
    py::object graph = arguments[recipe.source];
    py::object key = tupleOf(recipe.key, currentStream(device));
    py::object kept = keptByGraph(graph, key);
    return kept ? kept : invokeMethod(graph, name, recipe.value, key);
  }
  }
  return py::none();
}

/// Reads a graph's counts as its shape. One that was made under capture cannot keep what it
/// derives.
bool readShape(py::handle value, ArrayView &view) {
  static const py::handle transientName = interned("_is_transient"),
                          countsName = interned("_known_counts");
  view.tensor.rank = 0;
  if (!isGraph(value))
    return PyFloat_Check(value.ptr()) || value.is_none() || readArray(value, view);
  if (isTrue(attribute(value, transientName)))
    return false;
  py::object counts = attribute(value, countsName);
  for (py::handle count : itemsOf(counts))
    view.tensor.shape[view.tensor.rank++] = toInteger(count);
  return true;
}

bool Plan::bind(const Fingerprint &given, py::list &arguments, py::dict &namedSizes) const {
  std::vector<py::object> captured;
  if (given.values.size() + implied.size() != patterns.size() ||
      !guards->read(given.roots, captured))
    return false;
  std::vector<int64_t> sizes = required;
  for (size_t position = 0; position < patterns.size(); ++position) {
    py::object value = position < given.values.size()
                           ? given.values[position]
                           : make(implied[position - given.values.size()], arguments, captured);
    const Pattern &pattern = patterns[position];
    ArrayView view;
    if (!readShape(value, view) || view.tensor.rank != std::ssize(pattern))
      return false;
    for (int axis = 0; axis < view.tensor.rank; ++axis) {
      int64_t wanted = pattern[axis], size = view.tensor.shape[axis];
      if (wanted < 0) {
        int64_t &known = sizes.at(-1 - wanted);
        wanted = known = known == kUnbound ? size : known;
      }
      if (size != wanted)
        return false;
    }
    arguments.append(value);
  }
  for (size_t index = 0; index < sizes.size(); ++index)
    if (sizes[index] != kUnbound)
      namedSizes[itemsOf(sizeNames)[index]] = sizes[index];
  return true;
}

py::object Plan::run(py::handle specialization, const py::list &arguments,
                     const py::dict &sizes) const {
  py::tuple key(1 + learnable.size());
  key[0] = !allowsTf32.is_none() && isTrue(invoke(allowsTf32));
  for (size_t index = 0; index < learnable.size(); ++index)
    key[1 + index] = requiresGradient(py::object(arguments[learnable[index]]));
  py::object variant = lookUp(variants, key);
  if (!variant)
    variant = invoke(choose, specialization, key);

  auto [runner, otherwise] = fieldsOf<2>(variant);
  py::object outputs;
  if (!runner.is_none())
    outputs = runner.cast<Runner &>().run(arguments, sizes);
  return outputs ? outputs : invoke(otherwise, arguments, sizes);
}

py::object Plan::call(py::handle specialization, const Fingerprint &given) const {
  py::list arguments;
  py::dict sizes;
  if (isCapturing(device) || !bind(given, arguments, sizes) ||
      (!satisfies.is_none() && !isTrue(invoke(satisfies, specialization, arguments, sizes))))
    return {};
  if (!complete.is_none())
    invoke(complete, specialization, arguments, sizes);

  py::object outputs = run(specialization, arguments, sizes);
  size_t leaf = 0, output = 0;
  auto nextLeaf = [&]() -> py::object {
    if (isTrue(itemsOf(isNone)[leaf++]))
      return py::none();
    return owned(PySequence_GetItem(outputs.ptr(), output++));
  };
  return unflatten(structure, nextLeaf);
}

/// `function` is a `JitFunction`. None, which it never returns, if no plan fits.
py::object callByPlan(py::handle function, const py::tuple &args, const py::dict &kwargs) {
  static const py::handle tracesName = interned("_traces"), routesName = interned("routes"),
                          plansName = interned("plans");
  Fingerprint given;
  if (!given.take(function, args, kwargs))
    return py::none();
  py::object route = lookUp(attribute(attribute(function, tracesName), routesName), given.key());
  if (!route)
    return py::none();
  auto [candidates, leader, number] = fieldsOf<3>(route);
  // A copy, since another thread may add a trace.
  py::object specializations = owned(PySequence_Tuple(candidates.ptr()));
  for (py::handle specialization : itemsOf(specializations))
    if (py::object plan = lookUp(attribute(specialization, plansName), number))
      if (py::object result = plan.cast<const Plan &>().call(specialization, given))
        return result;
  return py::none();
}

} // namespace

void bindPlans(py::module_ &m) {
  bindArrays(m);
  bindDoubts(m);
  bindGuards(m);
  bindFingerprints(m);
  bindRunners(m);
  py::class_<Plan>(m, "Plan", collectable<Plan>()).def(py::init<py::tuple>());
  m.def("call_by_plan", callByPlan);
}

} // namespace gnnc::python
