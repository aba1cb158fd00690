// The runtime's checks that do not wait. gnnc/_runtime/doubts.py says what a doubt is.

#ifndef GNNC_PYTHON_CALL_DOUBTS_H
#define GNNC_PYTHON_CALL_DOUBTS_H

#include "Host.h"

namespace gnnc::python {

/// The doubts of one call.
class Doubts {
public:
  /// Adds those of a Python list.
  void add(py::handle list);
  void enforce(std::span<const run::Array> results, int device, void *stream) const;

private:
  std::vector<gnnc_doubt_t> doubts;
};

void bindDoubts(py::module_ &m);

} // namespace gnnc::python

#endif
