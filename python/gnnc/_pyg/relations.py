"""The forms of PyG's attention layers that let one program serve all relations and batches."""

import math
from typing import Any

import torch
from torch.nn import functional
from torch_geometric.nn import GATConv, HeteroLinear, HGTConv, SumAggregation
from torch_geometric.utils import softmax

from .._errors import OutOfBoundsError
from .._ops import formulas
from .._runtime.doubts import LateFault
from .._trace.arrays.value import as_array
from .._trace.graphs.from_indices import graph_from
from . import hooks
from .graphs import InvalidEdges
from .refusal import Refusal
from .utilities import has_stages_of, replaces, stages_of

_PARTS = ("_cat", "_construct_src_node_feat")
_LINEAR = ("forward", "forward_naive")


@replaces(GATConv, "edge_update", "dec92221b327")
def _gat_weights(
    self: Any, alpha_j: Any, alpha_i: Any, edge_attr: Any, index: Any, ptr: Any, dim_size: Any
) -> Any:
    """PyG returns early without edges, so each set of empty relations would need its own trace."""
    if edge_attr is not None:
        return NotImplemented
    scores = functional.leaky_relu(formulas.plus(alpha_j, alpha_i), self.negative_slope)
    weights = softmax(scores, index, ptr, dim_size)
    return functional.dropout(weights, p=self.dropout, training=self.training)


def _is_plain(linear: Any) -> bool:
    has_own_code = type(linear) is not HeteroLinear or not vars(linear).keys().isdisjoint(_LINEAR)
    return not (has_own_code or hooks.has_any(linear)) and linear.bias is None


def _by_relation(linear: Any, number: int, rows: Any) -> Any:
    """`linear` has a matrix for each head and relation, in that order."""
    heads, width = rows.shape[1:]
    matrices = linear.weight.view(heads, -1, width, width)[:, number]
    return torch.einsum("nhd,hde->nhe", rows, matrices).to(rows.dtype)


def _graph_of(relation: Any, edges: Any, sources: Any, destinations: Any) -> Any:
    try:
        g = graph_from(as_array(edges), sources.dims[0], destinations.dims[0])
    except LateFault:
        raise
    except OutOfBoundsError as error:  # PyG would take a node of the next type
        raise InvalidEdges(f"in the relation {relation}, {error}") from None
    if g is None:
        raise Refusal("it is given edges that the function computes")
    return g


@replaces(
    HGTConv,
    "forward",
    "421354cc6467",
    [
        *stages_of(HGTConv),
        *((HGTConv, name) for name in _PARTS),
        *((HeteroLinear, name) for name in _LINEAR),
    ],
)
def _hgt(self: Any, x_dict: Any, edge_index_dict: Any) -> Any:
    """With a graph for each relation, where PyG joins them all into one."""
    if not (
        has_stages_of(self, HGTConv, *_PARTS)
        and type(self.aggr_module) is SumAggregation
        and _is_plain(self.k_rel)
        and _is_plain(self.v_rel)
        and edge_index_dict
    ):
        return NotImplemented
    numbers = [self.edge_types_map[relation] for relation in edge_index_dict]
    if numbers != sorted(numbers):  # PyG then picks other matrices
        raise Refusal("its relations are not in the order of its metadata")
    width = self.out_channels // self.heads
    keys, queries, values = {}, {}, {}
    for name, rows in self.kqv_lin(x_dict).items():
        parts = (part.view(-1, self.heads, width) for part in torch.tensor_split(rows, 3, dim=1))
        keys[name], queries[name], values[name] = parts

    arriving: dict[str, list[tuple[Any, Any, Any]]] = {name: [] for name in queries}
    for number, (relation, edges) in zip(numbers, edge_index_dict.items(), strict=True):
        src, dst = relation[0], relation[-1]
        g = _graph_of(relation, edges, keys[src], queries[dst])
        products = g.dst(queries[dst]) * g.src(_by_relation(self.k_rel, number, keys[src]))
        scores = products.sum(dim=-1) * self.p_rel["__".join(relation)] / math.sqrt(width)
        arriving[dst].append((g, scores, g.src(_by_relation(self.v_rel, number, values[src]))))

    sums = {
        name: formulas.attend_across(parts).to(values[name].dtype)
        if parts
        else torch.zeros_like(values[name])
        for name, parts in arriving.items()
        if name in self.dst_node_types
    }
    results = self.out_lin(
        {name: functional.gelu(x.reshape(-1, self.out_channels)) for name, x in sums.items()}
    )
    for name in sums:
        out = results.pop(name)
        if out.size(-1) == x_dict[name].size(-1):
            alpha = self.skip[name].sigmoid()
            out = alpha * out + (1 - alpha) * x_dict[name]
        results[name] = out
    return results
