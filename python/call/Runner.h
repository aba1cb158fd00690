// `gnnc._runtime.call.run` for real tensors and NumPy arrays.

#ifndef GNNC_PYTHON_CALL_RUNNER_H
#define GNNC_PYTHON_CALL_RUNNER_H

#include "../Function.h"
#include "Arrays.h"
#include "Doubts.h"

namespace gnnc::python {

class Runner {
public:
  /// `function` is a `Function`, and `copy` makes a contiguous copy of an array.
  Runner(py::object function, Place place, bool allowsTf32, py::object copy);

  /// The list of outputs; or null, with nothing run, if an input needs Python to read it.
  py::object run(const py::list &arguments, const py::dict &namedSizes);

private:
  Doubts doubtsOf(const py::list &arguments, const py::dict &namedSizes) const;
  /// Replaces `array` with a copy if the kernels cannot read its layout.
  bool readInput(int port, py::object &array, gnnc_tensor_t &tensor) const;
  size_t workspaceBytes(const std::vector<int64_t> &sizes);

  py::object owner, copy;
  const Function &function;
  Place place;
  bool allowsTf32;
  std::vector<py::object> sizeNames;
  std::vector<int> graphArguments;
  std::optional<std::vector<int64_t>> lastSizes;
  size_t lastWorkspaceBytes = 0;
};

/// What `graph` keeps under `key` in its `_ports`, or null.
py::object keptByGraph(py::handle graph, py::handle key);

void bindRunners(py::module_ &m);

} // namespace gnnc::python

#endif
