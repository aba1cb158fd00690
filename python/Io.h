#ifndef GNNC_PYTHON_IO_H
#define GNNC_PYTHON_IO_H

#include "Binding.h"

namespace gnnc::python {

void bindFiles(py::module_ &m);

} // namespace gnnc::python

#endif
