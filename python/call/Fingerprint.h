// A quick stand-in for `gnnc._jit.arguments.Arguments`, in the common case of real arrays.

#ifndef GNNC_PYTHON_CALL_FINGERPRINT_H
#define GNNC_PYTHON_CALL_FINGERPRINT_H

#include "Objects.h"

namespace gnnc::python {

/// Two calls of a function with one key have the same `Arguments.key`, backend and target.
class Fingerprint {
public:
  /// False if this call has no fingerprint. `layouts` has, for the number of positional arguments
  /// and the keywords, each argument's position and whether it is static, in the signature's order.
  /// `target` is whatever else the key must hold, and `function` is the first of the roots.
  bool take(py::handle layouts, py::handle target, py::handle function, py::handle args,
            py::handle kwargs);

  py::tuple key() const { return toTuple(parts); }

  /// The arguments that are not static.
  std::vector<py::object> values;
  /// The traced function, and the static arguments that are known by their identity.
  std::vector<py::object> roots;

private:
  bool add(py::handle value, bool isStatic, int depth);
  bool addItems(py::handle container, bool isStatic, int depth);
  bool addObject(py::handle value);

  std::vector<py::object> parts;
};

void bindFingerprints(py::module_ &m);

} // namespace gnnc::python

#endif
