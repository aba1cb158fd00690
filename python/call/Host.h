// A backend as the runtime's host, and Python's arrays as the runtime's.

#ifndef GNNC_PYTHON_CALL_HOST_H
#define GNNC_PYTHON_CALL_HOST_H

#include "Arrays.h"
#include "exec/Host.h"

namespace gnnc::python {

namespace run = runtime::run;

/// A reference that the runtime can keep. It must be dropped with the GIL.
std::shared_ptr<void> referenceTo(py::object value);
inline py::handle referent(const std::shared_ptr<void> &reference) {
  return static_cast<PyObject *>(reference.get());
}

/// An array of any library, for as long as the caller holds it.
run::Array borrow(py::handle array);
run::Array borrow(py::handle array, const ArrayView &view);
/// The same, but the result holds it.
run::Array hold(py::object array);
/// The array that one of those came from, or the same prefix or row of it.
py::object objectOf(const run::Array &array);
/// The array that one of those came from.
inline py::object ownerOf(const run::Array &array) {
  return shared(static_cast<PyObject *>(array.owner()));
}
/// A contiguous copy, in its own library.
run::Array copyOf(const run::Array &array);

/// Everything here needs the GIL, and `perform` releases it.
class Host final : public run::Host {
public:
  /// `backend` is a `gnnc._runtime.backend.Backend` of real arrays.
  explicit Host(py::object backend);

  run::Array allocate(gnnc_dtype_t dtype, std::span<const int64_t> shape) override;
  void perform(const std::function<void()> &work) override;
  std::vector<int64_t> read(const run::Array &indices) override;
  void *stream() override;
  bool isCapturing() override;
  void waitFor(void *maker, std::span<const run::Array> arrays) override;
  run::Array orderByGroup(const run::Array &items, const run::Array &groups,
                          int64_t edges) override;

  /// Raises the fault that the GPU has posted, or on the CPU the first among `doubts`.
  void raiseFaults(const py::list &doubts) const;

private:
  py::object backend;
  bool isTorch;
  /// Whether its arrays are torch's or NumPy's, which are made without running Python code.
  bool isNative;
};

void bindHosts(py::module_ &m);

} // namespace gnnc::python

#endif
