// One compiled function on one backend's arrays.

#ifndef GNNC_PYTHON_CALL_RUNNER_H
#define GNNC_PYTHON_CALL_RUNNER_H

#include "../Function.h"
#include "Host.h"
#include "exec/Callee.h"

namespace gnnc::python {

/// Each call gives the list of outputs.
class Runner final : public run::Callee {
public:
  /// `function` is a `Function`.
  Runner(py::object function, std::shared_ptr<Host> host, bool allowsTf32, bool isInterpreted);

  /// `sizes` are the function's own. `checks`, unless it is null, lists the doubts that belong to
  /// no graph.
  py::list call(std::span<const run::Value> arguments, std::vector<int64_t> sizes,
                py::handle checks);
  py::list callWithObjects(const py::list &arguments, const py::dict &namedSizes);
  /// With an array or a number for each port.
  py::list callWithInputs(const std::vector<int64_t> &sizes, const py::list &inputs);

private:
  void run(const int64_t *sizes, const gnnc_tensor_t *inputs, const gnnc_tensor_t *outputs,
           const gnnc_context_t &context) const override;
  /// Copies the inputs that the kernels cannot read as they are.
  std::vector<run::Array> launchOn(std::span<const int64_t> sizes, std::span<run::Array> inputs);

  py::object owner;
  const Function &compiled;
  std::shared_ptr<Host> host;
  bool isInterpreted;
  std::vector<py::object> sizeNames;
  /// The positions of the arguments that it reads, in rising order.
  std::vector<size_t> read;
};

void bindRunners(py::module_ &m);

} // namespace gnnc::python

#endif
