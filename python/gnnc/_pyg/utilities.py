"""PyG's functions whose own code cannot be traced, or would hide the graph, as graph operations.

Each has the signature of the function that it stands for.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_geometric import utils
from torch_geometric.inspector import Inspector
from torch_geometric.nn import (
    FastRGCNConv,
    HeteroLinear,
    MeanAggregation,
    MessagePassing,
    RGCNConv,
    SumAggregation,
)
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.utils import sparse
from torch_geometric.utils._trim_to_layer import TrimToLayer

from .._base.dtypes import FLOATS
from .._jit.reach import CACHES
from .._ops import formulas
from .._trace.arrays import creation, lookup
from .._trace.arrays.value import Traced, TracedSize, as_array, captured
from .._trace.calls.dispatch import as_autocast_widens
from .._trace.graphs.ends import End
from .._trace.graphs.from_indices import checked_end_of
from .._trace.graphs.graph import TracedGraph
from .._trace.record.dims import normalize_axis
from . import hooks
from .redirection import Replacement
from .refusal import Refusal, is_users
from .stand_ins import Adjacency, Edges, edges_of, given_count, require_equal

CACHES.append(Inspector)
REPLACEMENTS: list[Replacement] = []

_STAGES = ("message", "aggregate", "update")
_REDUCERS = {"add": "sum", "amax": "max", "amin": "min"} | {
    name: name for name in ("sum", "mean", "max", "min")
}


def replaces(
    owner: Any, name: str, known: str, methods: Sequence[tuple[type, str]] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The arguments are as in `Replacement`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(owner, name, None)
        REPLACEMENTS.append(Replacement(owner, name, original, function, known, methods))
        return function

    return register


def _edges(edge_index: Any, num_nodes: Any = None) -> Any:
    edges = edge_index if isinstance(edge_index, Adjacency) else edges_of(edge_index, num_nodes)
    if edges is None:
        raise Refusal(
            "it derives a graph from edges that it computes, or whose nodes it has not counted; "
            "derive that graph outside the function"
        )
    return edges


def _end(index: Any, count: Any, purpose: str) -> End:
    end: End | None = as_array(index).facts.get("end")
    if end is None:
        return checked_end_of(as_array(index), given_count(count, purpose))
    require_equal(count, end.nodes, purpose)
    return end


def _reduced(end: End, name: str, messages: Any, axis: int) -> Traced:
    x = as_array(messages)
    if name not in _REDUCERS:
        raise Refusal(f"gnnc has no reduction {name!r}")
    if x.node.dtype not in FLOATS and (name == "mean" or x.node.dtype == "bool"):
        raise Refusal(f"it takes the {name} of {x.node.dtype} values")
    total: Traced = end.reduce(_REDUCERS[name], x, axis).astype(x.node.dtype)
    return total


@replaces(MessagePassing, "_check_input", "84471fa0aca9")
def _check_input(self: Any, edge_index: Any, size: Any) -> Any:
    edges = None if isinstance(edge_index, Adjacency) else edges_of(edge_index)
    if edges is None or edges.sized is None:
        if edges is not None:  # so that the gathers and the reduction that follow use the graph
            listed = edge_index if isinstance(edge_index, Traced) else captured(edge_index)
            listed.facts["rows"] = edges.rows
        return NotImplemented
    return [
        TracedSize(e.nodes) if k else None for e, k in zip(edges.rows, edges.sized, strict=True)
    ]


@replaces(MessagePassing, "_set_size", "d25e50ce2aff")
def _set_size(self: Any, size: list[Any], dim: int, src: Any) -> None:
    x = as_array(src)
    nodes = x.dims[normalize_axis(self.node_dim, x.ndim)]
    if size[dim] is not None:
        require_equal(size[dim], nodes, "propagate")
    size[dim] = TracedSize(nodes)


@replaces(utils, "scatter", "0e59d4db42fb")
def _scatter(src: Any, index: Any, dim: int = 0, dim_size: Any = None, reduce: str = "sum") -> Any:
    return _reduced(_end(index, dim_size, "scatter"), reduce, src, dim)


@replaces(utils, "softmax", "7df36dfd32cd")
def _softmax(
    src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Any:
    if ptr is not None:
        raise Refusal("it gives softmax a ptr of its own")
    graph, end = as_array(index).facts.get("end") or _end(index, num_nodes, "softmax")
    return graph._softmax(as_autocast_widens(as_array(src)), dim, None, end)


@replaces(utils, "degree", "05ad091a25d2")
def _degree(index: Any, num_nodes: Any = None, dtype: Any = None) -> Any:
    graph, end = _end(index, num_nodes, "degree")
    return graph._degree(end).astype(dtype or torch.get_default_dtype())


@replaces(utils, "one_hot", "e6094eba12c2")
def _one_hot(index: Any, num_classes: Any = None, dtype: Any = None) -> Any:
    if num_classes is None or index.dim() != 1:
        return NotImplemented
    return torch.nn.functional.one_hot(index, num_classes).to(dtype or torch.get_default_dtype())


@replaces(utils, "spmm", "1db501e0331a")
def _spmm(src: Any, other: Any, reduce: str = "sum") -> Any:
    x = as_array(other)
    if not isinstance(src, Adjacency) or (x.ndim, src.weights.ndim) != (2, 1):
        raise Refusal("it calls spmm with other than a sparse and a dense matrix")
    weights = src.weights if reduce in ("sum", "add") else src.values()
    if dtype := x.tracer.backend.autocast_dtype():
        x = x.astype(dtype)
    messages = (weights[:, None] * src.graph.src(x)).astype(x.node.dtype)
    return getattr(src.graph, "sum" if reduce == "add" else reduce)(messages)


@replaces(utils, "to_edge_index", "b85c003ddee6")
def _to_edge_index(adj: Any) -> Any:
    return adj.entries() if isinstance(adj, Adjacency) else NotImplemented


@replaces(sparse, "set_sparse_value", "d332fb2ce05c")
def _set_sparse_value(adj: Any, value: Any) -> Any:
    return Adjacency(adj.graph, value, adj.is_merged)


def _carried(graph: Any, derived: Any, edge_attr: Any, fill: Any = 1.0) -> Any:
    return None if edge_attr is None else derived.edge_data(graph.edge(edge_attr), fill)


@replaces(utils, "remove_self_loops", "cba85ca2a1a1")
def _remove_self_loops(edge_index: Any, edge_attr: Any = None) -> Any:
    edges = _edges(edge_index)
    g, loopless = edges.graph, edges.graph.remove_self_loops()
    if isinstance(edges, Edges):
        return edges.tensor(loopless), _carried(g, loopless, edge_attr)
    assert edge_attr is None
    return Adjacency(loopless, _carried(g, loopless, edge_index.weights), is_loopless=True), None


def _loop_fill(edges: Edges, edge_attr: Any, fill_value: Any) -> Any:
    if edge_attr is None or fill_value is None:
        return 1
    if isinstance(fill_value, str):
        return _reduced(edges.rows[1], fill_value, edge_attr, 0)
    is_array = isinstance(fill_value, torch.Tensor)
    return as_array(fill_value).astype(edge_attr.dtype) if is_array else fill_value


def _require_loop_count(graph: Any, num_nodes: Any) -> None:
    """gnnc gives a loop to each node of the smaller side."""
    if num_nodes is None:
        raise Refusal("it adds self loops without giving num_nodes")
    count = min(num_nodes) if isinstance(num_nodes, (tuple, list)) else num_nodes
    if count != min(map(TracedSize, graph.node.dims[:2])):
        raise Refusal("it adds self loops to only some nodes")


@replaces(utils, "add_self_loops", "6373883b8417")
def _add_self_loops(
    edge_index: Any, edge_attr: Any = None, fill_value: Any = None, num_nodes: Any = None
) -> Any:
    edges = _edges(edge_index, num_nodes)
    g, looped = edges.graph, edges.graph.add_self_loops()
    if isinstance(edges, Edges):
        _require_loop_count(g, num_nodes)
        fill = _loop_fill(edges, edge_attr, fill_value)
        return edges.tensor(looped), _carried(g, looped, edge_attr, fill)
    assert edge_attr is None
    fill = _loop_fill(Edges(g, False, "int64"), edge_index.weights, fill_value)
    weights = _carried(g, looped, edge_index.weights, fill)
    return Adjacency(looped, weights, is_merged=edge_index.is_loopless), None


@replaces(utils, "add_remaining_self_loops", "82b15e3dab4a")
def _add_remaining_self_loops(
    edge_index: Any, edge_attr: Any = None, fill_value: Any = None, num_nodes: Any = None
) -> Any:
    edges = _edges(edge_index, num_nodes)
    g = edges.graph
    _require_loop_count(g, num_nodes)
    looped = g.add_self_loops(replace=True)
    if edge_attr is None:
        return edges.tensor(looped), None
    weights = g.edge(edge_attr)
    if weights.ndim != 1:
        raise Refusal("it keeps the features of existing self loops")
    fill = formulas.loop_weights(g, weights, _loop_fill(edges, edge_attr, fill_value))
    return edges.tensor(looped), looped.edge_data(weights, fill)


@replaces(gcn_conv, "gcn_norm", "5fc8c4369264")
def _gcn_norm(
    edge_index: Any,
    edge_weight: Any = None,
    num_nodes: Any = None,
    improved: bool = False,
    add_self_loops: bool = True,
    flow: str = "source_to_target",
    dtype: Any = None,
) -> Any:
    """Unlike PyG's, this counts edges in integers, and its gradient at a degree of 0 is 0."""
    sources, destinations, _ = _edges(edge_index, num_nodes).graph.node.dims
    sources.join(destinations, "gcn_norm")
    is_sparse, fill = isinstance(edge_index, Adjacency), 2.0 if improved else 1.0
    if is_sparse:
        if add_self_loops:
            edge_index, _ = _add_self_loops(edge_index, None, fill)
        weight, (g, end) = edge_index.weights, (edge_index.graph, "dst")
    else:
        if add_self_loops:
            edge_index, edge_weight = _add_remaining_self_loops(
                edge_index, edge_weight, fill, num_nodes
            )
        weight = edge_weight
        g, end = _edges(edge_index, num_nodes).rows[flow == "source_to_target"]

    scale = formulas.inverse(g._degree(end, weight), 0.5)
    if weight is None:
        norm = (g.src(scale) * g.dst(scale)).astype(dtype or torch.get_default_dtype())
    else:
        norm = g.src(scale) * weight * g.dst(scale)
    if is_sparse:
        return Adjacency(g, norm, edge_index.is_merged), None
    return edge_index, norm


@replaces(utils, "get_laplacian", "32c93eb2cf6e")
def _get_laplacian(
    edge_index: Any,
    edge_weight: Any = None,
    normalization: str | None = None,
    dtype: Any = None,
    num_nodes: Any = None,
) -> Any:
    """Only without normalisation does PyG's own code join the values of edges and of nodes."""
    if normalization is not None:
        return NotImplemented
    edges, weight = _remove_self_loops(edge_index, edge_weight)
    if weight is None:
        weight = creation.full(edges[0].shape, 1, dtype or torch.get_default_dtype())
    return _add_self_loops(edges, -weight, _scatter(weight, edges[0], 0, num_nodes), num_nodes)


@replaces(TrimToLayer, "forward", "1124a199add1")
def _trim(self: Any, layer: int, graphs: Any, _hops: Any, x: Any, edges: Any, e: Any = None) -> Any:
    """In place of the sizes of the hops, `models.run` gives the graphs of the later layers."""
    if not graphs or not isinstance(graphs[0], TracedGraph):
        return NotImplemented
    if layer == 0:
        return x, edges, e
    g = graphs[layer - 1]
    g.node.dims[0].join(g.node.dims[1], "trimming")
    return x[: g.num_dst_nodes], _edges(edges).tensor(g), None if e is None else e[: g.num_edges]


@replaces(HeteroLinear, "forward", "61d574476ca8", [(HeteroLinear, "forward_naive")])
def _hetero_linear(self: Any, x: Any, type_vec: Any) -> Any:
    """PyG sorts the rows by type if they are unsorted, and cuts them where the type changes."""
    if type(self).forward_naive is not HeteroLinear.forward_naive or "forward_naive" in vars(self):
        return NotImplemented
    kinds = as_array(type_vec)
    lookup.refuse_negative(kinds, "a type is negative")
    rows = torch.einsum("ni,nio->no", x, self.weight[kinds]).to(x.dtype)
    return rows if self.bias is None else rows.add_(self.bias[kinds])


def stages_of(kind: type) -> list[tuple[type, str]]:
    aggregations = [(MeanAggregation, "forward"), (SumAggregation, "forward")]
    return [*((kind, name) for name in _STAGES), *aggregations]


def has_stages_of(layer: Any, kind: type, *methods: str) -> bool:
    """Whether it passes messages as `kind` does, and has its other `methods` too."""
    names = (*_STAGES, *methods)
    return (
        all(getattr(type(layer), name) is getattr(kind, name) for name in names)
        and vars(layer).keys().isdisjoint((*names, "propagate"))
        and not is_users(type(layer).propagate.__module__)
        and not (hooks.obstacle(layer) or hooks.has_any(layer.aggr_module))
        and layer.flow == "source_to_target"
    )


def _relational(self: Any, kind: type, x: Any, edge_index: Any, edge_type: Any) -> Any:
    """The one form for all of an RGCN's relations, or NotImplemented."""
    sources, _ = formulas.ends(x)
    if not (
        has_stages_of(self, kind)
        and type(self.aggr_module) in (MeanAggregation, SumAggregation)
        and isinstance(sources, torch.Tensor)
        and sources.is_floating_point()
        and not isinstance(edge_index, Adjacency)
        and (edges := edges_of(edge_index))
        and not edges.is_flipped
    ):
        return NotImplemented
    kinds, parameters = as_array(edge_type), (self.weight, self.comp, self.root, self.bias)
    lookup.refuse_negative(kinds, "an edge_type is negative")
    aggr = "mean" if type(self.aggr_module) is MeanAggregation else "sum"
    return formulas.rgcn(edges.graph, x, kinds, *parameters, aggr)


@replaces(RGCNConv, "forward", "76f8ea1e44ad", stages_of(RGCNConv))
def _rgcn(self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Any:
    """PyG makes a graph for each relation."""
    return _relational(self, RGCNConv, x, edge_index, edge_type)


@replaces(FastRGCNConv, "forward", "2c90665b01f3", stages_of(FastRGCNConv))
def _fast_rgcn(self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Any:
    """PyG merges the axis of blocks with that of edges."""
    if self.num_blocks is None:
        return NotImplemented
    return _relational(self, FastRGCNConv, x, edge_index, edge_type)
