"""What a traced function sees in place of a graph."""

import math
from collections.abc import Mapping
from typing import Any

from ..._base.dtypes import FLOATS
from ..._graph.csc import CscGraph
from ..._runtime.entry import GRAPH_METHODS, Origin
from ..._runtime.programs import Part
from ..arrays.value import Traced
from ..record.dims import Dim
from ..record.refusals import UnsupportedAttribute
from ..record.tracer import Derived, Prepared
from . import edge_data, edge_reductions
from .argument import DST, EDGES, SRC, GraphArgument
from .ends import edge_list

_NO_EXPORT = "it reads a graph's map_csc_to_coo; give the example a graph that has none"


def _edge_ids(graph: CscGraph) -> Any:
    return graph._part(Part.EDGE_IDS)


class TracedGraph(GraphArgument):
    """A graph argument. Graphs derived from it become further arguments, made at each call."""

    has_repeats = True
    """Whether several edges may leave one source."""

    def __init__(
        self, example: CscGraph, name: str, family: str, shared: Mapping[int, Dim] | None = None
    ) -> None:
        super().__init__(example, name, family, shared)
        self._children: dict[Origin, TracedGraph] = {}

    def __repr__(self) -> str:
        return f"TracedGraph({self._name})"

    @property
    def edge_index(self) -> Traced:
        return edge_list(self, self.node.dtype)

    @property
    def map_csc_to_coo(self) -> Traced | None:
        if not self.node.is_mapped:
            self.node.needs_csc_order = True
            return None
        tracer, name = self._active(), f"{self._name}.map_csc_to_coo"
        tracer.implied.append(Prepared(_edge_ids, (self._position,), _NO_EXPORT))
        return Traced(tracer.argument(name, [self.node.dims[EDGES]], self.node.dtype))

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedAttribute(
            f"a traced graph has no .{name}; use g.src, g.dst and the reductions, or use it "
            "outside the jit function"
        )

    def reverse(self) -> "TracedGraph":
        return self._child(Origin.REVERSE, {SRC: DST, DST: SRC, EDGES: EDGES})

    def remove_self_loops(self) -> "TracedGraph":
        return self._child(Origin.REMOVE_LOOPS, {SRC: SRC, DST: DST})

    def add_self_loops(self, replace: bool = False) -> "TracedGraph":
        if replace:
            return self.remove_self_loops().add_self_loops()
        return self._child(Origin.ADD_LOOPS, {SRC: SRC, DST: DST})

    def _child(self, origin: Origin, shared: dict[int, int]) -> "TracedGraph":
        """`shared` maps each count of the child to the count of this graph that it equals."""
        if origin not in self._children:
            with self._active().paused():
                example = self._example._derived_graph(origin, 0)
            self._tracer.implied.append(Derived(self._position, origin))
            dims = {theirs: self.node.dims[ours] for theirs, ours in shared.items()}
            kind = type(self) if example._padding else TracedGraph
            method = "unpadded" if origin == Origin.UNPADDED else GRAPH_METHODS[origin]
            child = kind(example, f"{self._name}.{method}()", self._family, dims)
            # Whether the example has a map can depend on how it was made, so a trace must not.
            child.node.is_mapped = origin != Origin.REMOVE_LOOPS or self.node.is_mapped
            kept = len(child._edge_axes) - (EDGES not in shared)
            child._edge_axes[:kept] = self._edge_axes
            self._children[origin] = child
        return self._children[origin]

    def _in_trace(self) -> "TracedGraph":
        self._active()
        return self

    def _aggregate(self, reducer: str, messages: Any, axis: int, where: Any) -> Traced:
        name = reducer.split()[0]
        edges, axis = self._mark(messages, axis, EDGES, name)
        mask = edge_reductions.aligned_mask(where, edges, axis)
        if reducer in ("var", "std"):
            return edge_reductions.spread(self, reducer, edges, axis, mask)
        return edge_reductions.reduce(self, reducer, edges, axis, mask)

    def _softmax(self, scores: Any, axis: int, where: Any, end: str = "dst") -> Traced:
        edges, axis = self._mark(scores, axis, EDGES, "softmax")
        if edges.node.dtype not in FLOATS:
            raise TypeError(
                f"softmax needs floating-point values, not {edges.node.dtype}; convert with astype"
            )
        mask = edge_reductions.aligned_mask(where, edges, axis)
        masked = edge_reductions.masked(edges, mask, -math.inf)
        return self._emit(f"gnn.edge_softmax {end}", masked, axis, EDGES)

    def _degree(self, end: str, weight: Any = None) -> Traced:
        if weight is not None:
            return self._reduce("sum", end, weight, 0)
        dims = [self.node.dims[SRC if end == "src" else DST]]
        template = f"gnn.degree {end} {{0}} : {{t0}} -> {{r}}"
        return Traced(self._active().operation(template, [self.node], dims, self.node.dtype))

    def _edge_data(self, e: Any, fill: Any) -> Traced:
        return edge_data.edge_data(self, e, fill)
