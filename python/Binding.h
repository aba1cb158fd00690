// What all parts of gnnc._native share: errors, and conversions to the C APIs' types.

#ifndef GNNC_PYTHON_BINDING_H
#define GNNC_PYTHON_BINDING_H

#include "Gil.h"
#include "gnnc/runtime.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;

namespace gnnc::python {

/// Diagnostics quote the program or the file, which need not be valid UTF-8.
inline py::object decoded(const std::string &message) {
  return py::bytes(message).attr("decode")("utf-8", "replace");
}

inline void setError(gnnc_status_t status, const std::string &message, int cause) {
  py::object text = decoded(message);
  if (status == GNNC_INVALID_ARGUMENT || status == GNNC_INVALID_ARTIFACT ||
      status == GNNC_INVALID_PROGRAM)
    py::set_error(PyExc_ValueError, text);
  else if (status == GNNC_INVALID_FILE)
    py::set_error(py::module_::import("gnnc._errors").attr("FormatError"), text);
  else if (status == GNNC_SYSTEM_ERROR)
    py::set_error(PyExc_OSError, py::make_tuple(cause, text));
  else
    py::set_error(status == GNNC_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_RuntimeError, text);
}

[[noreturn]] inline void raise(gnnc_status_t status, const std::string &message, int cause = 0) {
  setError(status, message, cause);
  throw py::error_already_set();
}

inline void check(gnnc_status_t status) {
  // Taking the GIL leaves errno as it was.
  if (int cause = errno; status != GNNC_OK)
    raise(status, gnnc_last_error(), cause);
}

struct Bytes : gnnc_bytes_t {
  Bytes() : gnnc_bytes_t{} {}
  Bytes(const Bytes &) = delete;
  Bytes &operator=(const Bytes &) = delete;
  ~Bytes() { gnnc_bytes_free(this); }

  /// The bytes are a result if the call succeeded, and otherwise its diagnostics.
  py::bytes resultOf(gnnc_status_t status) const {
    if (status != GNNC_OK)
      raise(status, {data, size});
    return {data, size};
  }
};

inline void *toPointer(py::handle address) {
  void *pointer = PyLong_AsVoidPtr(address.ptr());
  if (!pointer && PyErr_Occurred())
    throw py::error_already_set();
  return pointer;
}

/// From a tuple (address, dtype, shape, strides).
inline gnnc_tensor_t toTensor(py::handle view) {
  auto fields = view.cast<py::tuple>();
  auto shape = fields[2].cast<py::tuple>(), strides = fields[3].cast<py::tuple>();
  if (shape.size() > GNNC_MAX_RANK || shape.size() != strides.size())
    throw py::value_error("an array may have at most 8 axes, each with a stride");
  gnnc_tensor_t tensor{toPointer(fields[0]), static_cast<gnnc_dtype_t>(fields[1].cast<int>()),
                       static_cast<int>(shape.size())};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = shape[axis].cast<int64_t>();
    tensor.strides[axis] = strides[axis].cast<int64_t>();
  }
  return tensor;
}

/// From a list of such tuples, and of floats for scalars.
struct Tensors {
  std::vector<double> scalars;
  std::vector<gnnc_tensor_t> tensors;

  explicit Tensors(const py::list &views) {
    scalars.reserve(views.size());
    tensors.reserve(views.size());
    for (py::handle view : views)
      tensors.push_back(
          PyFloat_Check(view.ptr())
              ? gnnc_tensor_t{&scalars.emplace_back(view.cast<double>()), GNNC_FLOAT64, 0}
              : toTensor(view));
  }
  int size() const { return static_cast<int>(tensors.size()); }
};

/// From a tuple of its fields, with addresses as ints.
inline gnnc_graph_t toGraph(const py::tuple &fields) {
  return {static_cast<gnnc_dtype_t>(fields[0].cast<int>()),
          fields[1].cast<int64_t>(),
          fields[2].cast<int64_t>(),
          fields[3].cast<int64_t>(),
          toPointer(fields[4]),
          toPointer(fields[5]),
          toPointer(fields[6]),
          toPointer(fields[7])};
}

/// From a tuple (device, stream, workspace address, workspace bytes, allow TF32).
inline gnnc_context_t toContext(const py::tuple &fields) {
  return {fields[0].cast<int>(), toPointer(fields[1]), toPointer(fields[2]),
          fields[3].cast<size_t>(), fields[4].cast<bool>()};
}

} // namespace gnnc::python

#endif
