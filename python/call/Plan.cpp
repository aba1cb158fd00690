#include "Plan.h"

#include "Doubts.h"
#include "Entry.h"
#include "Fingerprint.h"
#include "Graphs.h"
#include "Guards.h"
#include "Runner.h"

#include <map>

namespace gnnc::python {
namespace {

/// Where one of the program's arguments comes from, unless the entry makes it.
struct Source {
  enum class Kind { Made, Given, Captured, Constant } kind;
  size_t number;
  py::handle constant;
};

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

py::list noneList(size_t count) {
  py::list list(count);
  for (size_t index = 0; index < count; ++index)
    PyList_SET_ITEM(list.ptr(), index, py::none().release().ptr());
  return list;
}

class Plan {
public:
  explicit Plan(py::tuple given);

  /// The call's result; or null, with nothing drawn or run, if the call does not fit.
  py::object call(py::handle owner, const Fingerprint &given);

  const py::tuple description;

private:
  bool gather(const Fingerprint &given, const py::list &arguments) const;
  py::object variantFor(py::handle owner, const py::list &arguments) const;
  std::span<const int64_t> placesOfSizes(const Runner &runner);
  py::object structured(py::handle outputs) const;

  Host *host;
  const Entry *entry;
  const Function *function;
  const Guards *guards;
  std::vector<Source> sources;
  std::vector<size_t> learnable, looped;
  py::handle replay, satisfies, complete, allowsTf32, variants, choose, finish, structure, isNone;
  /// For each runner among `variants`.
  std::map<const Runner *, std::vector<int64_t>> sizePlaces;
};

Plan::Plan(py::tuple given) : description(std::move(given)) {
  // Each field is borrowed from the tuple.
  auto field = [&](const char *name) { return py::handle(description.attr(name).ptr()); };
  host = field("host").cast<Host *>();
  entry = field("entry").cast<const Entry *>();
  function = field("function").cast<const Function *>();
  guards = field("guards").cast<const Guards *>();
  for (py::handle source : itemsOf(field("sources"))) {
    auto [kind, number, constant] = fieldsOf<3>(source);
    sources.push_back(
        {static_cast<Source::Kind>(toInteger(kind)), number.cast<size_t>(), constant});
  }
  learnable = field("learnable").cast<std::vector<size_t>>();
  looped = field("looped").cast<std::vector<size_t>>();
  replay = field("replay");
  satisfies = field("satisfies");
  complete = field("complete");
  allowsTf32 = field("allows_tf32");
  variants = field("variants");
  choose = field("choose");
  finish = field("finish");
  structure = field("structure");
  isNone = field("is_none");
}

/// Fills a new list, with None for what the entry makes.
bool Plan::gather(const Fingerprint &given, const py::list &arguments) const {
  std::vector<py::object> captured;
  if (guards && !guards->read(given.roots, captured))
    return false;
  for (size_t at = 0; at < sources.size(); ++at) {
    auto [kind, number, value] = sources[at];
    if (kind == Source::Kind::Given)
      value = given.values.at(number);
    else if (kind == Source::Kind::Captured)
      value = captured.at(number);
    PyList_SetItem(arguments.ptr(), at, value.inc_ref().ptr());
  }
  return true;
}

/// False for an array that takes Python to read, and for a graph that was made under capture,
/// which cannot keep what it derives.
bool readPlainValue(py::handle object, run::Value &value) {
  if (ArrayView view; readArray(object, view))
    value = borrow(object, view);
  else if (isPlainGraph(object))
    return !value.emplace<run::GraphRef>(graphOf(object))->isTransient;
  else if (PyFloat_Check(object.ptr()))
    value = PyFloat_AS_DOUBLE(object.ptr());
  else
    return object.is_none();
  return true;
}

py::object Plan::variantFor(py::handle owner, const py::list &arguments) const {
  py::tuple key(1 + learnable.size());
  key[0] = !allowsTf32.is_none() && isTrue(invoke(allowsTf32));
  for (size_t index = 0; index < learnable.size(); ++index)
    key[1 + index] = requiresGradient(py::object(arguments[learnable[index]]));
  py::object variant = lookUp(variants, key);
  return variant ? variant : invoke(choose, owner, key);
}

std::span<const int64_t> Plan::placesOfSizes(const Runner &runner) {
  auto [found, isNew] = sizePlaces.try_emplace(&runner);
  if (isNew)
    found->second = runner.placesOfSizes(entry->stored.sizes);
  return found->second;
}

py::object Plan::structured(py::handle outputs) const {
  size_t leaf = 0, output = 0;
  auto nextLeaf = [&]() -> py::object {
    if (isTrue(itemsOf(isNone)[leaf++]))
      return py::none();
    return owned(PySequence_GetItem(outputs.ptr(), output++));
  };
  return unflatten(structure, nextLeaf);
}

py::object Plan::call(py::handle owner, const Fingerprint &given) {
  if (host->isCapturing())
    return {};
  py::list arguments = noneList(sources.size());
  if (!gather(given, arguments) || (!replay.is_none() && !isTrue(invoke(replay, arguments))))
    return {};
  run::Invocation call = entry->begin();
  for (size_t at = 0; at < sources.size(); ++at)
    if (!readPlainValue(PyList_GET_ITEM(arguments.ptr(), at), call.values.at(at)))
      return {};
  if (!call.fits(function ? function->get() : nullptr))
    return {};

  // Python is shown the derived graphs and the sizes only if it has a part in the call.
  py::object sizes;
  auto published = [&]() -> py::handle {
    return sizes ? sizes : sizes = entry->publish(call, arguments);
  };
  if (!satisfies.is_none() && !isTrue(invoke(satisfies, owner, arguments, published())))
    return {};
  // `complete` trims those that it has yet to make.
  for (size_t at : looped)
    if (auto *graph = std::get_if<run::GraphRef>(&call.values.at(at)))
      (*graph)->trimWorkLists();
  if (!complete.is_none())
    invoke(complete, owner, arguments, published());

  py::object variant = variantFor(owner, arguments), outputs;
  auto [native, otherwise] = fieldsOf<2>(variant);
  if (native.is_none())
    outputs = invoke(otherwise, arguments, published());
  else if (auto &runner = native.cast<Runner &>(); !complete.is_none())
    outputs = runner.callWithObjects(arguments, sizes);
  else
    outputs = runner.call(call.values, call.sizesAt(placesOfSizes(runner)), {});
  if (finish.is_none())
    return structured(outputs);
  published();
  return invoke(finish, owner, arguments, outputs);
}

/// NotImplemented if no plan fits. `routes` are `gnnc._jit.dispatch.Route`s by fingerprint, and the
/// other arguments are as for `Fingerprint::take`.
py::object callByPlan(py::handle routes, py::handle layouts, py::handle target, py::handle function,
                      py::handle args, py::handle kwargs) {
  static const py::handle plansName = interned("plans");
  Fingerprint given;
  py::object route;
  if (given.take(layouts, target, function, args, kwargs))
    route = lookUp(routes, given.key());
  if (!route)
    return shared(Py_NotImplemented);
  auto [candidates, leader, number] = fieldsOf<3>(route);
  // A copy, since another thread may add a trace.
  py::object owners = owned(PySequence_Tuple(candidates.ptr()));
  for (py::handle owner : itemsOf(owners))
    if (py::object plan = lookUp(attribute(owner, plansName), number))
      if (py::object result = plan.cast<Plan &>().call(owner, given))
        return result;
  return shared(Py_NotImplemented);
}

} // namespace

void bindPlans(py::module_ &m) {
  bindArrays(m);
  bindHosts(m);
  bindGraphs(m);
  bindEntries(m);
  bindDoubts(m);
  bindGuards(m);
  bindFingerprints(m);
  bindRunners(m);
  py::class_<Plan>(m, "Plan", collectable<Plan>()).def(py::init<py::tuple>());
  m.def("call_by_plan", callByPlan);
}

} // namespace gnnc::python
