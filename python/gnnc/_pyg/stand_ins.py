"""What a layer's code sees in place of an `edge_index` or a sparse matrix."""

from typing import Any, NamedTuple

import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from .._base.dtypes import DType
from .._base.locations import traced_frames
from .._torch.stand_in import TracedTensor
from .._trace.arrays import session, shaping
from .._trace.arrays.value import Traced, TracedSize, as_array
from .._trace.graphs.ends import End, edge_list, ends_of
from .._trace.graphs.from_indices import graph_from
from .._trace.graphs.graph import TracedGraph
from .._trace.record.dims import Dim
from . import calls
from .refusal import Refusal, is_asked_by_user, refuse

_OF_EDGE_INDEX = frozenset(name for name in vars(EdgeIndex) if name[0] != "_")


class _IndexEdges(TracedTensor):
    """An `EdgeIndex`. To PyG's code it poses as a plain tensor."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__" and is_asked_by_user():
            return EdgeIndex  # for `isinstance`
        if name in _OF_EDGE_INDEX and is_asked_by_user():
            refuse(f"it reads its EdgeIndex's {name}")
        return super().__getattribute__(name)


class Edges(NamedTuple):
    """An `edge_index`. The graph points the way that messages go, so its rows may be flipped.

    `sized` is None for a plain tensor. For an `EdgeIndex` it says which sizes that knows.
    """

    graph: TracedGraph
    is_flipped: bool
    index_type: DType
    sized: tuple[bool, ...] | None = None

    @property
    def rows(self) -> tuple[End, End]:
        return ends_of(self.graph, self.is_flipped)

    def tensor(self, graph: TracedGraph | None = None) -> Traced:
        """Of another `graph`, if that is given."""
        listed = edge_list(graph or self.graph, self.index_type, self.is_flipped)
        result = listed if self.sized is None else _IndexEdges(listed.node)
        result.facts.update(listed.facts, sized=self.sized)
        result.memory.refusal = "it edits its edge_index in place"
        return result


def _counts_of_running_layer() -> list[Any]:
    """The counts of nodes that the arguments of the innermost layer's methods show."""
    for frame in traced_frames():
        method, variables = frame.f_code.co_name, frame.f_locals
        layer = variables.get("self") if method in calls.METHODS else None
        if isinstance(layer, MessagePassing):
            given = {**variables.get("kwargs", {}), **variables}
            tensors = {key: x for key, x in given.items() if key != "edge_index" and _has_rows(x)}
            counts = list(given.get("size") or (None, None))
            calls.count_nodes(layer, method, tensors, {}, counts)
            if any(count is not None for count in counts):
                return counts
    return [None, None]


def _has_rows(value: Any) -> bool:
    parts = value if type(value) in (tuple, list) else [value]
    return any(isinstance(part, torch.Tensor) for part in parts)


def edges_of(edge_index: Any, num_nodes: Any = None) -> Edges | None:
    """None if the function has computed the edges itself."""
    listed = edge_index if isinstance(edge_index, Traced) else as_array(edge_index)
    # Another layer may count the nodes of an input otherwise.
    if (rows := listed.facts.get("rows")) and listed.node not in session.current().inputs:
        return Edges(
            rows[0].graph, rows[0].name == "dst", listed.node.dtype, listed.facts.get("sized")
        )
    counts = _counts_of_running_layer()
    if all(count is None for count in counts):
        counts = list(num_nodes) if isinstance(num_nodes, (tuple, list)) else [num_nodes]
    known = [shaping.dim_of(count, "a graph") for count in counts if count is not None]
    is_list = listed.ndim == 2 and listed.node.dtype in ("int32", "int64")
    graph = graph_from(listed, known[0], known[-1]) if known and is_list else None
    return Edges(graph, False, listed.node.dtype) if graph else None


class Adjacency(TracedTensor):
    """A sparse matrix with a row for each destination. Whatever its layout, it poses as COO.

    Unless it `is_merged`, two of its edges may be what PyG holds as one entry.
    """

    absence = "it uses a sparse matrix in a way that cannot be traced"
    layout, is_sparse = torch.sparse_coo, True

    def __init__(
        self, graph: TracedGraph, weights: Any, is_merged: bool = True, is_loopless: bool = False
    ) -> None:
        self.graph, self.is_merged, self.is_loopless = graph, is_merged, is_loopless
        self.weights: Traced = graph.edge(weights)
        self.weights.memory.refusal = "it edits the values of its sparse matrix in place"
        super().__init__(self.weights.node)

    def __getattribute__(self, name: str) -> Any:
        if name in ("layout", "is_sparse") and is_asked_by_user():
            refuse(f"it reads its sparse matrix's {name}")
        return super().__getattribute__(name)

    @property
    def shape(self) -> tuple[TracedSize, ...]:
        sources, destinations, _ = self.graph.node.dims
        return tuple(map(TracedSize, (destinations, sources, *self.weights.dims[1:])))

    def entries(self) -> tuple[Traced, Traced]:
        if not self.is_merged:
            raise Refusal("it reads the entries of a sparse matrix that it has added loops to")
        return Edges(self.graph, True, "int64").tensor(), self.weights

    def indices(self) -> Traced:
        return self.entries()[0]

    def values(self) -> Traced:
        return self.entries()[1]

    _indices, _values = indices, values


def require_equal(size: Any, dim: Dim, purpose: str) -> None:
    """`size` is what the layer gave as the length of the axis `dim`."""
    dim.join(given_count(size, purpose), purpose)


def given_count(size: Any, purpose: str) -> Dim:
    if size is None:
        raise Refusal(
            f"{purpose} is not given the number of nodes, and would find it from the indices; pass "
            "size, dim_size, batch_size or num_nodes"
        )
    return shaping.dim_of(size, purpose)
