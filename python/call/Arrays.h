// Reads and makes the arrays of torch and NumPy, and links to neither.

#ifndef GNNC_PYTHON_CALL_ARRAYS_H
#define GNNC_PYTHON_CALL_ARRAYS_H

#include "Objects.h"

namespace gnnc::python {

/// Where an array lives.
struct Place {
  bool isTorch;
  int device;

  bool operator==(const Place &) const = default;
};

struct ArrayView {
  Place place;
  gnnc_tensor_t tensor;
};

/// False for all but real, dense tensors and NumPy arrays of a supported dtype. A subclass may
/// change what its operations mean, so that of parameters is the only one accepted.
bool readArray(py::handle value, ArrayView &view);

/// Whether an array of any library is a tensor whose memory holds the negatives of its values.
bool isLazilyNegated(py::handle array);
bool requiresGradient(py::handle tensor);

/// A contiguous array with the dtype and shape of `tensor`, whose address and strides it sets. A
/// GPU must be the current one.
py::object allocate(Place place, gnnc_tensor_t &tensor);

bool isCurrentDevice(int device);
bool isCapturing(int device);
/// An int, which is 0 on the CPU.
py::object currentStream(int device);

/// Appends those of torch's modes that select a trace. False under one in which torch must see
/// each operation.
bool appendTorchModes(std::vector<py::object> &key);

void bindArrays(py::module_ &m);

} // namespace gnnc::python

#endif
