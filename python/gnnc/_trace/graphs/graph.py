"""What a traced function sees in place of a graph."""

import math
from collections.abc import Mapping
from typing import Any

from ..._base.dtypes import FLOATS
from ..._graph.csc import CscGraph
from ..._graph.message_passing import MessagePassing
from ..arrays import creation, elementwise, reductions, shaping
from ..arrays.value import Traced, TracedSize, as_array
from ..record.dims import Dim, hint_of, normalize_axis
from ..record.refusals import UnsupportedAttribute
from ..record.tracer import Derived, Tracer
from . import edge_data, edge_reductions

_SRC, _DST, _EDGES = range(3)
_COUNTED = ("source nodes", "destination nodes", "edges")


class TracedGraph(MessagePassing):
    """A graph argument. Graphs derived from it become further arguments, made at each call."""

    def __init__(
        self, example: CscGraph, name: str, family: str, shared: Mapping[int, Dim] | None = None
    ) -> None:
        """`shared` has the counts that are those of the graph that this one is derived from."""
        self._example = example
        self._name = name
        self._family = family
        self._children: dict[str, TracedGraph] = {}
        self._tracer = Tracer.current()
        self._position = len(self._tracer.arguments)

        is_pooling = example._is_pooling and not shared
        kinds = ("members", "groups", "members") if is_pooling else ("nodes", "nodes", "edges")
        dims = []
        for counted, kind, count in zip(_COUNTED, kinds, example._counts(), strict=True):
            dims.append(Dim(hint_of(count), f"the number of {counted} of {name}"))
            dims[-1].roles.add((family, kind))
        if is_pooling:
            dims[_SRC].join(dims[_EDGES], name)
        for count, dim in (shared or {}).items():
            dims[count] = dim
        self._is_pooling = is_pooling
        with self._tracer.paused():
            index_type = example._backend().dtype_of(example.offsets, name)
        self.node = self._tracer.argument(name, dims, index_type)
        self.node.is_graph, self.node.is_mapped = True, example.map_csc_to_coo is not None
        # The edge axis of each graph in the lineage, where it is in the trace, and then this one's.
        self._edge_axes: list[Dim | None] = [*[None] * len(example._lineage), dims[_EDGES]]

    def __repr__(self) -> str:
        return f"TracedGraph({self._name})"

    @property
    def num_src_nodes(self) -> TracedSize:
        return TracedSize(self.node.dims[_SRC])

    @property
    def num_dst_nodes(self) -> TracedSize:
        return TracedSize(self.node.dims[_DST])

    @property
    def num_edges(self) -> TracedSize:
        return TracedSize(self.node.dims[_EDGES])

    @property
    def device(self) -> str:
        return self._tracer.backend.label

    @property
    def edge_index(self) -> Traced:
        ends = (("src", _SRC), ("dst", _DST))
        nodes = [
            (end, creation.iota(self.node.dims[count], self.node.dtype)) for end, count in ends
        ]
        return shaping.stack([self._gather(end, ids, 0) for end, ids in nodes])

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedAttribute(
            f"a traced graph has no .{name}; use g.src, g.dst and the reductions, or use it "
            "outside the jit function"
        )

    def reverse(self) -> "TracedGraph":
        return self._child(
            "reverse()", Derived("reverse"), {_SRC: _DST, _DST: _SRC, _EDGES: _EDGES}
        )

    def remove_self_loops(self) -> "TracedGraph":
        return self._child(
            "remove_self_loops()", Derived("remove_self_loops"), {_SRC: _SRC, _DST: _DST}
        )

    def add_self_loops(self, replace: bool = False) -> "TracedGraph":
        if replace:
            return self.remove_self_loops().add_self_loops()
        return self._child("add_self_loops()", Derived("add_self_loops"), {_SRC: _SRC, _DST: _DST})

    def _child(self, call: str, make: Derived, shared: dict[int, int]) -> "TracedGraph":
        """`shared` maps each count of the child to the count of this graph that it equals."""
        if call not in self._children:
            with self._active().paused():
                example = make(self._example)
            self._tracer.implied.append((self._position, make))
            dims = {theirs: self.node.dims[ours] for theirs, ours in shared.items()}
            kind = type(self) if example._padding else TracedGraph
            child = kind(example, f"{self._name}.{call}", self._family, dims)
            # Whether the example has a map can depend on how it was made, so a trace must not.
            child.node.is_mapped = call != "remove_self_loops()" or self.node.is_mapped
            kept = len(child._edge_axes) - (_EDGES not in shared)
            child._edge_axes[:kept] = self._edge_axes
            self._children[call] = child
        return self._children[call]

    def _in_trace(self) -> "TracedGraph":
        self._active()
        return self

    def _active(self) -> Tracer:
        if self._tracer is not Tracer.current():
            raise TypeError("a traced graph was kept from another call of a jit function")
        return self._tracer

    def _mark(self, value: Any, axis: Any, count: int, method: str) -> tuple[Traced, int]:
        """Records that `axis` of `value` runs over one of the graph's counts."""
        x = as_array(value)
        if x.ndim == 0:
            raise ValueError(
                f"{self._name}.{method} needs an array with an axis of {_COUNTED[count]}"
            )
        axis = normalize_axis(axis, x.ndim)
        x.dims[axis].join(self.node.dims[count], f"{self._name}.{method}")
        for dim in x.dims[:axis]:
            dim.root.is_batch = True
        return x, axis

    def _emit(self, op: str, x: Traced, axis: int, count: int) -> Traced:
        dims = [*x.dims[:axis], self.node.dims[count], *x.dims[axis + 1 :]]
        template = f"{op} {{all}} axis {axis} : {{types}} -> {{r}}"
        return Traced(
            self._active().operation(template, [self.node, x.node], dims, x.node.dtype), x.weak
        )

    def _gather(self, end: str, x: Any, axis: int) -> Traced:
        nodes, axis = self._mark(x, axis, _SRC if end == "src" else _DST, end)
        if self._is_pooling and end == "src":
            return nodes
        return self._emit(f"gnn.gather {end}", nodes, axis, _EDGES)

    def _edge(self, e: Any, axis: int) -> Traced:
        return self._mark(e, axis, _EDGES, "edge")[0]

    def _reduce(self, reducer: str, end: str, messages: Any, axis: int) -> Traced:
        edges, axis = self._mark(messages, axis, _EDGES, reducer)
        count = _SRC if end == "src" else _DST
        is_mean = reducer == "mean"
        terms = elementwise.as_float(edges) if is_mean else reductions.reducible(reducer, edges)
        result = self._emit(f"gnn.reduce {reducer} {end}", terms, axis, count)
        if is_mean or reducer == "sum":
            return result
        return elementwise.convert(result, edges.node.dtype, edges.weak)

    def _aggregate(self, reducer: str, messages: Any, axis: int, where: Any) -> Traced:
        name = reducer.split()[0]
        edges, axis = self._mark(messages, axis, _EDGES, name)
        mask = edge_reductions.aligned_mask(where, edges, axis)
        if reducer in ("var", "std"):
            return edge_reductions.spread(self, reducer, edges, axis, mask)
        return edge_reductions.reduce(self, reducer, edges, axis, mask)

    def _softmax(self, scores: Any, axis: int, where: Any, end: str = "dst") -> Traced:
        edges, axis = self._mark(scores, axis, _EDGES, "softmax")
        if edges.node.dtype not in FLOATS:
            raise TypeError(
                f"softmax needs floating-point values, not {edges.node.dtype}; convert with astype"
            )
        mask = edge_reductions.aligned_mask(where, edges, axis)
        masked = edge_reductions.masked(edges, mask, -math.inf)
        return self._emit(f"gnn.edge_softmax {end}", masked, axis, _EDGES)

    def _degree(self, end: str, weight: Any = None) -> Traced:
        if weight is not None:
            return self._reduce("sum", end, weight, 0)
        dims = [self.node.dims[_SRC if end == "src" else _DST]]
        template = f"gnn.degree {end} {{0}} : {{t0}} -> {{r}}"
        return Traced(self._active().operation(template, [self.node], dims, self.node.dtype))

    def _edge_data(self, e: Any, fill: Any) -> Traced:
        return edge_data.edge_data(self, e, fill)
