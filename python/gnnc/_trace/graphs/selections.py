"""What a mask chooses. The mask is computed before the program runs, as indices are, and each call
then counts the chosen places."""

from typing import Any

from ..._graph import from_lookups
from ..._runtime.entry import Origin
from ..arrays import elementwise, lookup, session
from ..arrays.value import Traced
from ..record.dims import Dim
from ..record.operations import Node
from ..record.refusals import SELECTS_IN_A_LOOP
from ..record.tracer import Prepared, Tracer
from .ends import End
from .from_indices import LookupGraph
from .graph import TracedGraph


class _Subgraph(TracedGraph):
    """Some of another graph's edges. It has no example, since it is made after the trace."""

    def __init__(self, node: Node) -> None:
        self.node, self._name, self._is_pooling = node, "the chosen edges", False
        self._tracer = Tracer.current()

    def _child(self, origin: Origin, shared: dict[int, int]) -> TracedGraph:
        raise TypeError(
            "it derives a graph from edges that it has chosen by a mask; derive the graph first"
        )


def _made_from(make: Any, *sources: Node) -> Prepared:
    arguments = [node for node, _ in Tracer.current().arguments]
    return Prepared(make, tuple(map(arguments.index, sources)), from_lookups.NEEDS_A_COUNT)


def chosen_by(mask: Traced, original: Node) -> End:
    """The graph with an edge from each place at which `mask` is true. `mask` has one axis, and is
    `original` flattened."""
    tracer, graphs, key = Tracer.current(), session.current().graphs, ("chosen", original)
    if mask.node.changes_with_step or tracer.is_in_pair:
        raise TypeError(SELECTS_IN_A_LOOP)
    if not tracer.backend.is_real:
        raise TypeError(from_lookups.NEEDS_A_COUNT)
    if key not in graphs:
        flags = lookup.graph_of(elementwise.convert(mask, "int32"), Dim.fixed(2))
        count = Dim.late("the number of places that a mask chooses")
        recipe = _made_from(from_lookups.chosen_by, flags)
        node = lookup.declare(f"chosen{len(graphs)}", mask.dims[0], count, "int64", recipe)
        graphs[key] = LookupGraph(node, has_repeats=False)
    return End(graphs[key], "src")


def subgraph(graph: TracedGraph, chosen: End) -> TracedGraph:
    tracer, graphs = Tracer.current(), session.current().graphs
    key = graph.node, chosen.graph.node
    if key not in graphs:
        *nodes, edges = graph.node.dims
        edges.join(chosen.nodes, "a mask of edges")
        tracer.implied.append(_made_from(from_lookups.subgraph, *key))
        dims = [*nodes, chosen.graph.node.dims[2]]
        node = tracer.argument(f"subgraph{len(graphs)}", dims, graph.node.dtype)
        node.is_graph = node.is_mapped = True
        graphs[key] = _Subgraph(node)
    found: TracedGraph = graphs[key]
    return found
