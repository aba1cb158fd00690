// One compiled function, and the module that it belongs to.

#ifndef GNNC_PYTHON_FUNCTION_H
#define GNNC_PYTHON_FUNCTION_H

#include "Binding.h"

namespace gnnc::python {

class Function {
public:
  Function(std::string bytes, const std::string &name, int device);

  const gnnc_function_t *get() const { return function; }
  gnnc_module_t *getModule() const { return module.get(); }
  const gnnc_signature_t &signature() const { return *gnnc_function_signature(function); }
  size_t workspace(const std::vector<int64_t> &sizes) const;

  /// On memory that the caller lends.
  void call(const std::vector<int64_t> &sizes, const py::list &inputs, const py::list &outputs,
            const py::tuple &where) const;
  /// For the reference target. The caller has released the GIL.
  void interpret(const int64_t *sizes, const gnnc_tensor_t *inputs,
                 const gnnc_tensor_t *outputs) const;

private:
  std::string artifact;
  std::shared_ptr<gnnc_module_t> module;
  const gnnc_function_t *function = nullptr;
};

void bindFunctions(py::module_ &m);

} // namespace gnnc::python

#endif
