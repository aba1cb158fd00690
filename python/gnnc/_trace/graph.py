"""What a traced function sees in place of a graph."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from .._dtypes import FLOATS
from .._graph import CscGraph
from .._message_passing import MessagePassing
from . import elementwise
from .dims import Dim, hint_of, normalize_axis
from .trace import Tracer
from .value import Traced, TracedSize, as_array

_SRC, _DST, _EDGES = range(3)
_COUNTED = ("source nodes", "destination nodes", "edges")


class TracedGraph(MessagePassing):
    """A graph argument. Graphs derived from it become further arguments, made at each call."""

    def __init__(self, example: CscGraph, name: str, family: str) -> None:
        self._example = example
        self._name = name
        self._family = family
        self._children: dict[str, TracedGraph] = {}
        self._tracer = Tracer.current()
        self._position = len(self._tracer.arguments)

        dims = []
        for counted, count in zip(_COUNTED, example._counts(), strict=True):
            dims.append(Dim(hint_of(count), f"the number of {counted} of {name}"))
            dims[-1].roles.add((family, counted.split()[-1]))
        self.node = self._tracer.argument(
            name, dims, example._backend().dtype_of(example.offsets, name)
        )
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

    def reverse(self) -> "TracedGraph":
        return self._child(
            "reverse()", methodcaller("reverse"), {_SRC: _DST, _DST: _SRC, _EDGES: _EDGES}
        )

    def remove_self_loops(self) -> "TracedGraph":
        return self._child(
            "remove_self_loops()", methodcaller("remove_self_loops"), {_SRC: _SRC, _DST: _DST}
        )

    def add_self_loops(self, replace: bool = False) -> "TracedGraph":
        if replace:
            return self.remove_self_loops().add_self_loops()
        return self._child(
            "add_self_loops()", methodcaller("add_self_loops"), {_SRC: _SRC, _DST: _DST}
        )

    def _child(
        self, call: str, make: Callable[[CscGraph], CscGraph], shared: dict[int, int]
    ) -> "TracedGraph":
        """`shared` maps each count of the child to the count of this graph that it equals."""
        if call not in self._children:
            name = f"{self._name}.{call}"
            self._active().implied.append((self._position, make))
            child = TracedGraph(make(self._example), name, self._family if shared else name)
            # Whether the example has a map can depend on how it was made, so a trace must not.
            child.node.is_mapped = call in ("reverse()", "add_self_loops()") or (
                bool(shared) and self.node.is_mapped
            )
            if shared:
                kept = len(child._edge_axes) - (_EDGES not in shared)
                child._edge_axes[:kept] = self._edge_axes
            for theirs, ours in shared.items():
                self.node.dims[ours].join(child.node.dims[theirs], call)
            self._children[call] = child
        return self._children[call]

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
            self._active().operation(template, [self.node, x.node], dims, x.dtype), x.weak
        )

    def _gather(self, end: str, x: Any, axis: int) -> Traced:
        nodes, axis = self._mark(x, axis, _SRC if end == "src" else _DST, end)
        return self._emit(f"gnn.gather {end}", nodes, axis, _EDGES)

    def _edge(self, e: Any, axis: int) -> Traced:
        return self._mark(e, axis, _EDGES, "edge")[0]

    def _reduce(self, reducer: str, end: str, messages: Any, axis: int) -> Traced:
        edges, axis = self._mark(messages, axis, _EDGES, reducer)
        count = _SRC if end == "src" else _DST
        return self._emit(f"gnn.reduce {reducer} {end}", _as_float(edges, reducer), axis, count)

    def _degree(self, end: str) -> Traced:
        dims = [self.node.dims[_SRC if end == "src" else _DST]]
        template = f"gnn.degree {end} {{0}} : {{t0}} -> {{r}}"
        return Traced(self._active().operation(template, [self.node], dims, self.node.dtype))

    def _first_step(self, data: Traced) -> int:
        """Which graph of the lineage `data` belongs to: by its use if that tells, or else the
        earliest with as many edges as it has rows."""
        if data.ndim == 0:
            raise ValueError(f"{self._name}.edge_data needs an array with an axis of edges")
        rows = data.dims[0]
        for step, axis in enumerate(self._edge_axes):
            if not self._example._lineage or (axis and axis.root is rows.root):
                return step
        found = _earliest_with(self._example, rows.root.hint)
        if found is None:
            counts = " or ".join(str(count) for count, _ in self._example._lineage)
            raise ValueError(
                f"{self._name}.edge_data needs one row for each edge of a graph that it came from "
                f"({counts}), but has shape {data.shape}"
            )
        self._tracer.conditions.append(
            (
                self._position,
                rows,
                lambda graph, size: _earliest_with(graph, hint_of(size)) == found,
            )
        )
        return found

    def _edge_data(self, e: Any, fill: Any) -> Traced:
        data = as_array(e)
        lineage = self._example._lineage
        for step in range(self._first_step(data), len(lineage)):
            link = self._child(f"edge_data({step})", methodcaller("_link", step), {})
            data = link.sum(link.src(_as_float(data, "edge_data")))
            if lineage[step][1] is None:
                is_new = link.in_degree() == 0
                data = elementwise.where(is_new[(..., *[None] * (data.ndim - 1))], fill, data)
        return self._edge(data, 0)


def _earliest_with(graph: CscGraph, edges: int | None) -> int | None:
    counts = [hint_of(count) for count, _ in graph._lineage]
    return counts.index(edges) if edges in counts else None


def _as_float(x: Traced, purpose: str) -> Traced:
    if x.dtype not in FLOATS:
        raise TypeError(
            f"{purpose} needs floating-point values, not {x.dtype}; convert with astype"
        )
    return x
