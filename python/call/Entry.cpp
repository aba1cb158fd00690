#include "Entry.h"

#include "../Function.h"
#include "Graphs.h"

namespace gnnc::python {

EntryFields fieldsOfEntry(const format::EntryT &entry) {
  std::vector<ValueFields> values;
  values.reserve(entry.values.size());
  for (const auto &v : entry.values)
    values.emplace_back(v->name, static_cast<int>(v->origin), static_cast<int>(v->kind),
                        static_cast<int>(v->element), v->shape, v->mapped, v->source, v->extent,
                        v->constants, v->function, v->message);
  std::vector<ConditionFields> conditions;
  conditions.reserve(entry.conditions.size());
  for (const format::Condition &condition : entry.conditions)
    conditions.emplace_back(static_cast<int>(condition.test()), condition.a(), condition.b());
  return {entry.name, entry.sizes, entry.fixed, values, conditions, entry.tf32};
}

format::EntryT entryOf(const EntryFields &fields) {
  format::EntryT entry;
  std::vector<ValueFields> values;
  std::vector<ConditionFields> conditions;
  std::tie(entry.name, entry.sizes, entry.fixed, values, conditions, entry.tf32) = fields;
  for (const ValueFields &value : values) {
    format::ValueT &v = *entry.values.emplace_back(std::make_unique<format::ValueT>());
    int origin = 0, kind = 0, element = 0;
    std::tie(v.name, origin, kind, element, v.shape, v.mapped, v.source, v.extent, v.constants,
             v.function, v.message) = value;
    v.origin = static_cast<format::Origin>(origin);
    v.kind = static_cast<format::Kind>(kind);
    v.element = static_cast<format::Element>(element);
  }
  for (auto [test, a, b] : conditions)
    entry.conditions.emplace_back(static_cast<format::Test>(test), a, b);
  return entry;
}

Entry::Entry(const EntryFields &fields) : stored(entryOf(fields)) {
  for (const std::string &name : stored.sizes)
    sizeNames.push_back(py::str(name));
}

run::Invocation Entry::begin() const {
  run::Invocation call(stored);
  call.graphsOfEdges = keptGraphsOfEdges;
  return call;
}

py::dict Entry::publish(const run::Invocation &call, const py::list &arguments) const {
  for (size_t at = 0; at < arguments.size(); ++at) {
    const format::ValueT &value = *stored.values[at];
    const auto *number = std::get_if<double>(&call.values[at]);
    const auto *graph = std::get_if<run::GraphRef>(&call.values[at]);
    if (number && value.origin == format::Origin::Size)
      arguments[at] = static_cast<int64_t>(*number);
    else if (graph &&
             (run::isDerivedGraph(value.origin) || value.origin == format::Origin::FromEdges))
      arguments[at] = twinOf(**graph, arguments[value.source], run::lineageOf(value));
    else if (graph && !value.mapped)
      arguments[at] = twinOf(**graph, arguments[at], {run::Lineage::kRenumbered});
  }
  py::dict sizes;
  for (size_t number = 0; number < sizeNames.size(); ++number)
    if (call.sizes[number] >= 0)
      sizes[sizeNames[number]] = call.sizes[number];
  return sizes;
}

/// With a function it raises, rather than give None, if the arguments do not fit.
static py::object bindArguments(const Entry &entry, const py::list &arguments,
                                const Function *function) {
  run::Invocation call = entry.begin();
  for (size_t at = 0; at < arguments.size(); ++at)
    call.values.at(at) = valueOf(PyList_GET_ITEM(arguments.ptr(), at));
  if (function)
    call.bind(function->get());
  else if (!call.fits(nullptr))
    return py::none();
  return entry.publish(call, arguments);
}

void bindEntries(py::module_ &m) {
  py::class_<Entry>(m, "Entry").def(py::init<const EntryFields &>()).def("bind", bindArguments);
}

} // namespace gnnc::python
