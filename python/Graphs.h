// The arrays that the runtime derives from a graph.

#ifndef GNNC_PYTHON_GRAPHS_H
#define GNNC_PYTHON_GRAPHS_H

#include "Binding.h"

namespace gnnc::python {

/// From a tuple of the fields in order.
gnnc_graph_t toGraph(const py::tuple &fields);

void bindGraphs(py::module_ &m);

} // namespace gnnc::python

#endif
