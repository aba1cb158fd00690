"""What a graph derives, in steps that torch.compile or JAX records.

For real arrays the runtime does all this (runtime/exec/Graph.cpp). Here `graph` is a `CscGraph`,
which keeps the results in its `_derived`.
"""

from typing import Any

from .._arrays.library import Array
from .._arrays.sizes import smaller
from .._runtime.derivations import Counts
from .._runtime.entry import GRAPH_METHODS, Origin
from .._runtime.programs import Part

ARRAY_NAMES: dict[int, str] = {
    Part.EDGE_IDS: "ids",
    Part.DEGREES: "degrees",
    Part.ITEMS: "work_list",
    Part.SOURCES: "edge_list",
}
"""The names in `_derived` of lists of arrays, by the first part that each holds."""


def graph_name(origin: int, age: int) -> str:
    return GRAPH_METHODS[origin] if origin in GRAPH_METHODS else f"{int(origin)} of {age}"


def reversed_graph(graph: Any, arrays: list[Array]) -> Any:
    other = graph._child(arrays, graph._counts().dst)
    other._groups = graph._groups[::-1]
    # A second graph rather than `graph` itself, which would make a cycle that delays freeing.
    other._derived["reverse"] = graph._child(graph._arrays, graph._num_src)
    return other


def _without_loops(graph: Any) -> Any:
    src, _, before = graph._counts()
    offsets, *edges, count = graph._derive("remove_loops")
    count = graph._backend().read_count(count, before)
    indices, ids, kept = [array[:count] for array in edges]
    return graph._child([offsets, indices, ids][: len(graph._arrays)], src, (before, kept))


def _lookup_of_change(graph: Any, origin: int, age: int) -> Any:
    (src, dst, edges), backend = graph._counts(), graph._backend()
    before, kept = graph._lineage[-1 - age]
    if origin == Origin.KEPT_EDGES:
        arrays = backend.derive("lookup", [kept], Counts(before, 1, kept.shape[0]))
        return graph._unrelated(arrays[:2], before)
    after, loops = graph._lineage[-age][0] if age else edges, smaller(src, dst)
    arrays = backend.derive("cyclic_lookup", graph._arrays[:1], Counts(before, loops, after))
    return graph._unrelated(arrays, dst if origin == Origin.LOOP_DESTINATIONS else loops)


def derived_graph(graph: Any, origin: int, age: int) -> Any:
    def make() -> Any:
        src, _, edges = graph._counts()
        if origin == Origin.REVERSE:
            return reversed_graph(graph, graph._derive("reverse"))
        if origin == Origin.REMOVE_LOOPS:
            return _without_loops(graph)
        if origin == Origin.ADD_LOOPS:
            return graph._child(graph._derive("add_loops"), src, (edges, None))
        if origin == Origin.RENUMBERED:
            renumbered = graph._unrelated(graph._arrays[:2], src)
            renumbered._doubts = graph._doubts
            return renumbered
        return _lookup_of_change(graph, origin, age)

    return graph._cached(graph_name(origin, age), make)


def part(graph: Any, which: Part) -> Array:
    def kept(name: str) -> Any:
        return graph._cached(name, lambda: graph._derive(name))

    def ramp() -> Any:
        edges = graph._counts().edges
        return graph._backend().derive("ramp", graph._arrays[:1], Counts(0, edges, edges))

    is_mapped = len(graph._arrays) == 3
    if which == Part.EDGE_IDS and not is_mapped:
        return graph._cached("ids", ramp)[0]
    if which <= Part.EDGE_IDS:
        return graph._arrays[which - Part.OFFSETS]
    if which == Part.SOURCES and not is_mapped:
        return graph._arrays[1]
    if which >= Part.SOURCES:
        return kept("edge_list")[0][int(which - Part.SOURCES)]
    return kept("degrees")[0] if which == Part.DEGREES else kept("work_list")[which - Part.ITEMS]
