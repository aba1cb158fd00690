// A warm call, from its arguments to its results. `gnnc._jit.plans` says what a plan holds.

#ifndef GNNC_PYTHON_CALL_PLAN_H
#define GNNC_PYTHON_CALL_PLAN_H

#include "../Binding.h"

namespace gnnc::python {

/// With all that plans are made of.
void bindPlans(py::module_ &m);

} // namespace gnnc::python

#endif
