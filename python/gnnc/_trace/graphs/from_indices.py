"""The graphs that arrays of indices stand for, so that a scatter is a reduction."""

from typing import Any

from ..._graph.csc import CscGraph
from ..arrays import creation, lookup, session
from ..arrays.value import Traced
from ..record.dims import Dim
from ..record.operations import Node
from ..record.requests import FromEdges
from ..record.tracer import Tracer
from .ends import End
from .graph import TracedGraph


class LookupGraph(TracedGraph):
    """It has an edge from the row that each index names."""

    def __init__(self, node: Node, has_repeats: bool = True) -> None:
        self.node, self._name, self._is_pooling = node, "the scatter", False
        self._tracer, self._children = Tracer.current(), {}
        self.has_repeats = has_repeats


def known_end(index: Any, rows: Dim) -> End | None:
    """If `index` lists an end of each edge of a graph, whose nodes `rows` may count."""
    end: End | None = index.facts.get("end") if isinstance(index, Traced) else None
    # An accelerated layer's graph has been checked against counts that the trace must confirm.
    if end is None or session.current().follows_torch:
        return end
    return None if end.nodes.differs_from(rows) or rows.root.is_width else end


def end_of(index: Traced, rows: Dim) -> End:
    """`index` has one axis, and its entries are below `rows`."""
    if end := known_end(index, rows):
        end.nodes.join(rows, "a scatter")
        return end
    ids = creation.as_indices(index, "a scatter")
    return End(LookupGraph(lookup.graph_of(ids, rows)), "src")


def checked_end_of(index: Traced, rows: Dim) -> End:
    if "end" not in index.facts:
        lookup.refuse_negative(index, "a scatter got a negative index")
    return end_of(index, rows)


def graph_from(edges: Traced, sources: Dim, destinations: Dim) -> TracedGraph | None:
    """The graph that each call makes from a list of edges, if the function is given that list."""
    now, tracer, key = (
        session.current(),
        Tracer.current(),
        (edges.node, sources.root, destinations.root),
    )
    if edges.node not in now.inputs:
        return None
    if key not in now.graphs:
        position, array, _ = now.inputs[edges.node]
        edges.dims[0].width("a list of edges")
        with tracer.paused():
            example: Any = now.substitutes.get(id(array), array)
            example = CscGraph.from_edges(example, (sources.peek(), destinations.peek()))
        tracer.implied.append(FromEdges(position, sources, destinations))
        name = f"the graph of argument {position}"
        graph = now.graphs[key] = TracedGraph(example, name, name)
        graph.node.is_mapped = True
        for own, given in zip(graph.node.dims, (sources, destinations, edges.dims[1]), strict=True):
            given.join(own, name)
    found: TracedGraph = now.graphs[key]
    return found
