"""What a traced function sees in place of `Snapshots`, and the step of a scan in place of one."""

from collections.abc import Mapping
from typing import Any, NoReturn

from ..._graph.snapshots import Snapshots, WithEdges
from ..._runtime.entry import GRAPH_METHODS, Origin
from ..arrays.value import Traced, as_array
from ..record.dims import Dim
from ..record.refusals import UnsupportedAttribute
from ..record.tracer import Derived, Scope, Tracer
from . import edge_data
from .argument import Counted
from .graph import TracedGraph

SRC, DST, EDGES, STEPS, EDGES_OF_ONE = range(5)


class TracedSnapshots(Counted):
    """An argument. Sequences derived from it become further arguments, as graphs do."""

    def __init__(
        self, example: Snapshots, name: str, family: str, shared: Mapping[int, Dim] | None = None
    ) -> None:
        """`shared` has the counts that are those of the sequence that this one is derived from."""
        self._example, self._name, self._family = example, name, family
        self._children: dict[Origin, TracedSnapshots] = {}
        self._tracer = Tracer.current()
        self._position = len(self._tracer.arguments)

        src, dst, edges, steps, _ = example._counts()
        dims = [
            Dim(src, f"the number of source nodes of {name}"),
            Dim(dst, f"the number of destination nodes of {name}"),
            Dim(edges, f"the number of edges in all of {name}"),
            Dim(steps, f"the length of {name}"),
            Dim(None, f"the number of edges of one of {name}"),
        ]
        for count in (SRC, DST, EDGES, EDGES_OF_ONE):
            dims[count].roles.add((family, "nodes" if count in (SRC, DST) else "edges"))
        dims[STEPS].is_time = dims[EDGES_OF_ONE].is_uneven = True
        for count, dim in (shared or {}).items():
            dims[count] = dim
        with self._tracer.paused():
            index_type = example._backend().dtype_of(example._model.offsets, name)
        self.node = self._tracer.argument(name, dims, index_type)
        self.node.is_graph = self.node.is_mapped = True

    def __repr__(self) -> str:
        return f"TracedSnapshots({self._name})"

    def with_edges(self, data: Any) -> WithEdges:
        return WithEdges(self, data)

    def __len__(self) -> int:
        return self.node.dims[STEPS].observe()

    def __getitem__(self, _index: Any) -> NoReturn:
        raise TypeError(
            f"{self._name} cannot be indexed or iterated over inside a jit function; scan it, or "
            "do that before the call"
        )

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedAttribute(
            f"traced snapshots have no .{name}; pass them in the xs of gnnc.scan, whose step gets "
            "one graph"
        )

    def _in_trace(self) -> "TracedSnapshots":
        if self._tracer is not Tracer.current():
            raise TypeError("traced snapshots were kept from another call of a jit function")
        return self

    def _child(self, origin: Origin, shared: Mapping[int, int]) -> "TracedSnapshots":
        """`shared` is as in `TracedGraph._child`."""
        if origin not in self._children:
            with self._tracer.paused():
                example = self._example._derived_graph(origin, 0)
            self._tracer.implied.append(Derived(self._position, origin))
            kept = (STEPS, EDGES_OF_ONE) if EDGES in shared else (STEPS,)
            counts = {**shared, **{count: count for count in kept}}
            dims = {theirs: self.node.dims[ours] for theirs, ours in counts.items()}
            name = f"{self._name}.{GRAPH_METHODS[origin]}()"
            self._children[origin] = TracedSnapshots(example, name, self._family, dims)
        return self._children[origin]


class TracedSnapshot(TracedGraph):
    """The graph of one step."""

    def __init__(
        self, sequence: TracedSnapshots, scope: Scope, unlooped: "TracedSnapshot | None" = None
    ) -> None:
        """`unlooped` is the graph to which self loops were added to make this one, if any."""
        self.sequence, self.scope, self._unlooped = sequence, scope, unlooped
        self._name, self._tracer, self._is_pooling = sequence._name, sequence._tracer, False
        self._children = {}
        dims = [sequence.node.dims[count] for count in (SRC, DST, EDGES_OF_ONE)]
        self.node = self._tracer.slice_of(sequence.node, dims, scope)

    @property
    def map_csc_to_coo(self) -> NoReturn:
        raise TypeError("a scan over snapshots has no map_csc_to_coo, and so no data in CSC order")

    def _child(self, origin: Origin, shared: dict[int, int]) -> TracedGraph:
        self._active().check_visible(self.node)
        if origin not in self._children:
            unlooped = {Origin.ADD_LOOPS: self, Origin.REVERSE: self._unlooped}.get(origin)
            sequence = self.sequence._child(origin, shared)
            self._children[origin] = TracedSnapshot(sequence, self.scope, unlooped)
        return self._children[origin]

    def _edge_data(self, e: Any, fill: Any) -> Traced:
        data, edges = as_array(e), self.node.dims[EDGES]
        if data.ndim and data.dims[0].root is edges.root:
            return data
        if self._unlooped is None or getattr(fill, "ndim", 0) >= max(data.ndim, 1):
            raise ValueError(
                f"in a scan over snapshots, {self._name}.edge_data can only give all new self "
                "loops one fill; for anything else, derive each graph and its edge data before "
                "packing"
            )
        return edge_data.lengthened(self._unlooped._edge_data(data, fill), edges, fill)
