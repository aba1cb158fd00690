// The runtime's checks that do not wait. gnnc/_runtime/doubts.py says what a doubt is.

#ifndef GNNC_PYTHON_CALL_DOUBTS_H
#define GNNC_PYTHON_CALL_DOUBTS_H

#include "Objects.h"

namespace gnnc::python {

/// The doubts of one call.
class Doubts {
public:
  /// Adds those of a Python list.
  void add(py::handle list);
  bool empty() const { return doubts.empty(); }
  void enforce(std::span<const gnnc_tensor_t> results, const gnnc_context_t &context) const;

private:
  std::vector<gnnc_doubt_t> doubts;
};

void bindDoubts(py::module_ &m);

} // namespace gnnc::python

#endif
