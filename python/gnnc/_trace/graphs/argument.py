"""A graph among a program's arguments, and the single operations along its edges."""

from collections.abc import Mapping
from typing import Any

from ..._arrays.sizes import lower_bound
from ..._graph.csc import CscGraph
from ..._graph.message_passing import MessagePassing
from ..arrays import elementwise, reductions, shaping
from ..arrays.value import Traced, TracedSize, as_array
from ..record.dims import Dim, hint_of, normalize_axis
from ..record.operations import Node
from ..record.tracer import Tracer

SRC, DST, EDGES = range(3)
_COUNTED = ("source nodes", "destination nodes", "edges")


class Counted:
    """The counts of a traced graph, or of a sequence of them."""

    node: Node
    _tracer: Tracer

    @property
    def num_src_nodes(self) -> TracedSize:
        return TracedSize(self.node.dims[SRC])

    @property
    def num_dst_nodes(self) -> TracedSize:
        return TracedSize(self.node.dims[DST])

    @property
    def num_edges(self) -> TracedSize:
        return TracedSize(self.node.dims[EDGES])

    @property
    def device(self) -> str:
        return self._tracer.backend.label


class GraphArgument(Counted, MessagePassing):
    """The part of `TracedGraph` that its operations of several steps are written with."""

    def __init__(
        self, example: CscGraph, name: str, family: str, shared: Mapping[int, Dim] | None = None
    ) -> None:
        """`shared` has the counts that are those of the graph that this one is derived from."""
        self._example = example
        self._name = name
        self._family = family
        self._tracer = Tracer.current()
        self._position = len(self._tracer.arguments)

        is_pooling = example._is_pooling and not shared
        kinds = ("members", "groups", "members") if is_pooling else ("nodes", "nodes", "edges")
        dims = []
        for counted, kind, count in zip(_COUNTED, kinds, example._counts(), strict=True):
            dims.append(Dim(hint_of(count), f"the number of {counted} of {name}"))
            dims[-1].roles.add((family, kind))
            dims[-1].least = lower_bound(count)
        if is_pooling:
            dims[SRC].join(dims[EDGES], name)
        for count, dim in (shared or {}).items():
            dims[count] = dim
        self._is_pooling = is_pooling
        with self._tracer.paused():
            index_type = example._backend().dtype_of(example.offsets, name)
        self.node = self._tracer.argument(name, dims, index_type)
        self.node.is_graph, self.node.is_mapped = True, example.map_csc_to_coo is not None
        # The edge axis of each graph in the lineage, where it is in the trace, and then this one's.
        self._edge_axes: list[Dim | None] = [*[None] * len(example._lineage), dims[EDGES]]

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

    def _emit(self, op: str, x: Traced, axis: int, count: int, attributes: str = "") -> Traced:
        dims = [*x.dims[:axis], self.node.dims[count], *x.dims[axis + 1 :]]
        template = f"{op} {{all}} axis {axis}{attributes} : {{types}} -> {{r}}"
        return Traced(
            self._active().operation(template, [self.node, x.node], dims, x.node.dtype), x.weak
        )

    def _gather(self, end: str, x: Any, axis: int) -> Traced:
        nodes, axis = self._mark(x, axis, SRC if end == "src" else DST, end)
        if self._is_pooling and end == "src":
            return nodes
        return self._emit(f"gnn.gather {end}", nodes, axis, EDGES)

    def _edge(self, e: Any, axis: int) -> Traced:
        return self._mark(e, axis, EDGES, "edge")[0]

    def _note_reduce(self) -> str:
        """Tells the tracer of one more reduction, and returns that op's attributes."""
        tracer = self._active()
        tracer.scattered.add(self.node)
        tracer.cudnn_requests += tracer.asks_for_cudnn
        return ' {{gnn.backend = "cudnn"}}' * tracer.asks_for_cudnn

    def _extreme(self, reducer: str, end: str, messages: Traced, axis: int) -> list[Traced]:
        """Each node's "max" or "min" of floats, and how many of its edges tie for that."""
        edges, axis = self._mark(messages, axis, EDGES, reducer)
        dims = shaping.replaced(edges.dims, axis, self.node.dims[SRC if end == "src" else DST])
        op = f"gnn.reduce {reducer} sharing {end} {{all}} axis {axis}{self._note_reduce()}"
        types = [(dims, edges.node.dtype), (dims, self.node.dtype)]
        total, ties = self._active().operations(
            op + " : {types} -> {r}", [self.node, edges.node], types
        )
        return [Traced(total, edges.weak), Traced(ties)]

    def _reduce(self, reducer: str, end: str, messages: Any, axis: int) -> Traced:
        edges, axis = self._mark(messages, axis, EDGES, reducer)
        count = SRC if end == "src" else DST
        is_mean = reducer == "mean"
        terms = elementwise.as_float(edges) if is_mean else reductions.reducible(reducer, edges)
        result = self._emit(f"gnn.reduce {reducer} {end}", terms, axis, count, self._note_reduce())
        if is_mean or reducer == "sum":
            return result
        return elementwise.convert(result, edges.node.dtype, edges.weak)
