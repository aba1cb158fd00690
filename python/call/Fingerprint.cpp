#include "Fingerprint.h"

#include "Arrays.h"
#include "Graphs.h"

namespace gnnc::python {

// The limits that `Arguments` enforces.
constexpr int kMaxDepth = 32;
constexpr long long kLargestInt = 1LL << 53;

static py::handle jitMethodType;

bool Fingerprint::take(py::handle layouts, py::handle target, py::handle function, py::handle args,
                       py::handle kwargs) {
  std::span positional = itemsOf(args);
  auto keywords = py::reinterpret_borrow<py::dict>(kwargs);
  py::tuple spelling(1 + keywords.size());
  spelling[0] = positional.size();
  std::vector<py::object> byKeyword;
  for (auto [name, value] : keywords) {
    byKeyword.push_back(shared(value));
    spelling[byKeyword.size()] = name;
  }
  py::object layout = lookUp(layouts, spelling);
  if (!layout)
    return false;

  parts.reserve(32);
  values.reserve(16);
  parts.push_back(spelling);
  parts.push_back(shared(target));
  roots.push_back(shared(function));
  if (!appendTorchModes(parts))
    return false;
  for (py::handle entry : itemsOf(layout)) {
    auto [position, isStatic] = fieldsOf<2>(entry);
    size_t at = toInteger(position);
    py::handle value =
        at < positional.size() ? positional[at] : byKeyword.at(at - positional.size()).ptr();
    if (!add(value, isTrue(isStatic), 0))
      return false;
  }
  return true;
}

// The first part that a value adds tells how many follow, so the key can be read in only one way.
bool Fingerprint::add(py::handle value, bool isStatic, int depth) {
  PyObject *object = value.ptr();
  py::object type = shared(py::type::handle_of(value));
  bool isNumber = PyFloat_CheckExact(object) || PyLong_CheckExact(object);

  if (ArrayView view; !isStatic && readArray(value, view)) {
    int library = view.place.isTorch ? 1 + requiresGradient(value) : 0;
    parts.push_back(py::int_(((view.place.device + 1) << 16) | (library << 12) |
                             (view.tensor.dtype << 4) | view.tensor.rank));
    values.push_back(shared(value));
  } else if (isPlainGraph(value)) {
    parts.push_back(kindOf(value));
    values.push_back(shared(value));
    return !isStatic;
  } else if (value.is_none() || PyUnicode_CheckExact(object) || PyBool_Check(object) ||
             (isStatic && isNumber)) {
    parts.push_back(type);
    parts.push_back(shared(value));
  } else if (isNumber) {
    int overflow = 0;
    long long whole = PyLong_Check(object) ? PyLong_AsLongLongAndOverflow(object, &overflow) : 0;
    if (overflow || whole > kLargestInt || whole < -kLargestInt)
      return false;
    parts.push_back(type);
    values.push_back(owned(PyNumber_Float(object)));
  } else if (PyTuple_Check(object) || PyList_Check(object) || PyDict_Check(object)) {
    parts.push_back(type);
    return depth < kMaxDepth && addItems(value, isStatic, depth + 1);
  } else {
    return addObject(value);
  }
  return true;
}

bool Fingerprint::addItems(py::handle container, bool isStatic, int depth) {
  bool isDict = PyDict_Check(container.ptr());
  py::object entries = owned(PySequence_Tuple(container.ptr()));
  parts.push_back(isDict ? entries : py::int_(itemsOf(entries).size()));
  for (PyObject *entry : itemsOf(entries))
    if (!add(isDict ? owned(PyObject_GetItem(container.ptr(), entry)) : shared(entry), isStatic,
             depth))
      return false;
  return true;
}

/// The key must not keep a module alive. Whether the object is indeed static is for `Arguments` to
/// say, before the key is ever stored.
bool Fingerprint::addObject(py::handle value) {
  static const py::handle selfName = interned("__self__"), functionName = interned("__func__"),
                          equalName = interned("__eq__");
  static const py::handle byIdentity =
      attribute(reinterpret_cast<PyObject *>(&PyBaseObject_Type), equalName).release();
  py::object owner = shared(value);
  if (PyMethod_Check(value.ptr()) || hasType(value, jitMethodType)) {
    owner = attribute(value, selfName);
    parts.push_back(py::ellipsis());
    parts.push_back(attribute(value, functionName));
  }
  if (!PyType_SUPPORTS_WEAKREFS(Py_TYPE(owner.ptr())) ||
      !attribute(py::type::handle_of(owner), equalName).is(byIdentity))
    return false;
  parts.push_back(owned(PyWeakref_NewRef(owner.ptr(), nullptr)));
  roots.push_back(shared(value));
  return true;
}

void bindFingerprints(py::module_ &m) {
  m.def("connect_method_type", [](py::type jitMethod) { jitMethodType = jitMethod.release(); });
  m.def("fingerprint",
        [](const py::dict &layouts, py::handle target, py::handle function, const py::tuple &args,
           const py::dict &kwargs) -> py::object {
          Fingerprint taken;
          if (!taken.take(layouts, target, function, args, kwargs))
            return py::none();
          return py::make_tuple(taken.key(), taken.values, taken.roots);
        });
}

} // namespace gnnc::python
