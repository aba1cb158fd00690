// Python's graphs as the runtime's. Each has a handle to one, and is that one's *twin*.

#ifndef GNNC_PYTHON_CALL_GRAPHS_H
#define GNNC_PYTHON_CALL_GRAPHS_H

#include "Host.h"
#include "exec/Invocation.h"

namespace gnnc::python {

/// A `CscGraph` or `Snapshots`, and of no subclass.
bool isPlainGraph(py::handle value);
/// What a trace depends on.
py::object kindOf(py::handle graph);
run::GraphRef graphOf(py::handle graph);
/// The Python object for `graph`, which was derived from the Python object `source`.
py::object twinOf(const run::Topology &graph, const py::object &source, run::Lineage lineage);

/// For `Invocation::graphsOfEdges`. Python keeps each graph while its edges stay as they are.
std::vector<run::GraphRef> keptGraphsOfEdges(std::span<const run::Invocation::EdgeList> lists);

/// None, a number, a graph, or an array, which it borrows.
run::Value valueOf(py::handle value);

py::object orderByCommunity(py::handle items, py::handle groups, int64_t edges);

void bindGraphs(py::module_ &m);

} // namespace gnnc::python

#endif
