#include "Guards.h"

#include "Arrays.h"

#include <algorithm>

namespace gnnc::python {

template <typename Enum>
static Enum named(py::handle name, std::initializer_list<std::string_view> names) {
  const auto *found = std::ranges::find(names, name.cast<std::string>());
  if (found == names.end())
    throw py::value_error("unknown guard " + name.cast<std::string>());
  return static_cast<Enum>(found - names.begin());
}

Guards::Guards(py::tuple given) : description(std::move(given)) {
  auto [givenSteps, givenRepeats, givenSources] = fieldsOf<3>(description);
  for (py::handle step : itemsOf(givenSteps)) {
    auto [parent, way, key, own] = fieldsOf<4>(step);
    steps.push_back({parent.cast<int32_t>(),
                     named<Way>(way, {"root", "fixed", "attribute", "item"}),
                     static_cast<uint8_t>(itemsOf(own).size()), key});
    for (py::handle test : itemsOf(own)) {
      auto [kind, expected] = fieldsOf<2>(test);
      tests.push_back({named<Kind>(kind, {"is", "referent", "equal", "type", "length", "keys",
                                          "array", "holds"}),
                       expected});
    }
  }
  repeats = givenRepeats.cast<decltype(repeats)>();
  for (py::handle source : itemsOf(givenSources)) {
    auto [step, held] = fieldsOf<2>(source);
    sources.push_back({toInteger(step), held});
  }
}

static bool hasKeys(py::handle dict, py::handle keys) {
  if (!PyDict_CheckExact(dict.ptr()))
    return areEqual(owned(PySequence_Tuple(dict.ptr())), keys);
  Py_ssize_t position = 0;
  for (py::handle expected : itemsOf(keys)) {
    PyObject *key = nullptr;
    if (!PyDict_Next(dict.ptr(), &position, &key, nullptr) || !areEqual(shared(key), expected))
      return false;
  }
  return !PyDict_Next(dict.ptr(), &position, nullptr, nullptr);
}

/// `described` is a result of `describe_array`.
static bool isArrayLike(py::handle value, py::handle described) {
  auto [isTorch, device, dtype, shape] = fieldsOf<4>(described);
  ArrayView view;
  return readArray(value, view) && view.place.isTorch == isTrue(isTorch) &&
         view.place.device == toInteger(device) && view.tensor.dtype == toInteger(dtype) &&
         std::ranges::equal(std::span(view.tensor.shape, view.tensor.rank), itemsOf(shape), {}, {},
                            toInteger);
}

bool Guards::passes(Test test, py::handle value) {
  switch (test.kind) {
  case Kind::Is:
    return value.is(test.expected);
  case Kind::Referent:
    return !value.is_none() && value.is(invoke(test.expected));
  case Kind::Equal:
    return hasType(value, py::type::handle_of(test.expected)) && areEqual(value, test.expected);
  case Kind::Type:
    return hasType(value, test.expected);
  case Kind::Length:
    return static_cast<int64_t>(py::len(value)) == toInteger(test.expected);
  case Kind::Keys:
    return hasKeys(value, test.expected);
  case Kind::Array: {
    auto [described, otherwise] = fieldsOf<2>(test.expected);
    return isArrayLike(value, described) || isTrue(invoke(otherwise, value));
  }
  case Kind::Holds:
    return isTrue(invoke(test.expected, value));
  }
  return false;
}

bool Guards::walk(std::span<const py::object> roots, std::vector<py::object> &values) const {
  const Test *test = tests.data();
  for (const Step &step : steps) {
    py::object value;
    if (step.way == Way::Root) {
      size_t number = toInteger(step.key);
      if (number >= roots.size())
        return false;
      value = roots[number];
    } else if (step.way == Way::Fixed) {
      value = shared(step.key);
    } else {
      py::handle parent = values.at(step.parent);
      value = step.way == Way::Attribute ? attribute(parent, step.key)
                                         : owned(PyObject_GetItem(parent.ptr(), step.key.ptr()));
    }
    for (int left = step.numTests; left > 0; --left)
      if (!passes(*test++, value))
        return false;
    values.push_back(std::move(value));
  }
  return std::ranges::all_of(
      repeats, [&](auto pair) { return values.at(pair.first).is(values.at(pair.second)); });
}

bool Guards::read(std::span<const py::object> roots, std::vector<py::object> &captured) const {
  std::vector<py::object> values;
  values.reserve(steps.size());
  try {
    if (!walk(roots, values))
      return false;
  } catch (py::error_already_set &error) {
    // The way has changed.
    if (error.matches(PyExc_AttributeError) || error.matches(PyExc_LookupError) ||
        error.matches(PyExc_TypeError) || error.matches(PyExc_ValueError))
      return false;
    throw;
  }
  captured.reserve(sources.size());
  for (Source source : sources)
    captured.push_back(source.step < 0 ? shared(source.held) : values.at(source.step));
  return true;
}

void bindGuards(py::module_ &m) {
  py::class_<Guards>(m, "Guards", collectable<Guards>())
      .def(py::init<py::tuple>())
      .def("read", [](const Guards &self, const std::vector<py::object> &roots) {
        std::vector<py::object> captured;
        return self.read(roots, captured) ? std::optional(std::move(captured)) : std::nullopt;
      });
}

} // namespace gnnc::python
