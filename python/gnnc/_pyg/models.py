"""PyG's ready-made models, which become one program with all that lies between their layers."""

from typing import Any

import torch
from torch_geometric.nn.models.basic_gnn import BasicGNN

from . import compiled, graphs
from .refusal import Refusal

_NODES, _EDGES = "num_sampled_nodes_per_hop", "num_sampled_edges_per_hop"


def is_ready_made(model: Any) -> bool:
    """Whether its code is known to do nothing but compute, so that it is safe to trace."""
    return isinstance(model, BasicGNN) and type(model).__module__ == BasicGNN.__module__


def _trimmed(layers: int, x: Any, edges: Any, hops: list[Any]) -> list[Any]:
    """The graph of each layer after the first, without one more of the sampled hops."""
    if not (type(x) is type(edges) is torch.Tensor and x.ndim == 2 and graphs.is_edge_list(edges)):
        raise Refusal("it trims other than a matrix and an edge_index")
    if not all(type(each) is list and len(each) >= layers - 1 for each in hops):
        raise Refusal("it is not given the size of each hop")
    sizes = [[x.shape[0], edges.shape[1]]]
    for layer in range(1, layers):
        sizes.append([n - each[-layer] for n, each in zip(sizes[-1], hops, strict=True)])
        if not all(type(n) is int and n >= 0 for n in sizes[-1]):
            raise Refusal("its hops are larger than its batch")
    try:
        pending = [graphs.begin(edges[:, :length], (n, n)) for n, length in sizes[1:]]
        if not graphs.is_captured(edges):
            # The first layer finds this kept, so one wait for the device serves all the graphs.
            graphs.graph_of(edges, (x.shape[0],) * 2)
        return [finish() for finish in pending]
    except graphs.InvalidEdges as error:
        raise Refusal(str(error)) from None


def run(model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    convs = model.convs._modules.values()
    if model.dropout.training and getattr(model.dropout, "p", 0):
        raise Refusal("dropout between its layers is to have torch's own masks")
    if any(vars(conv).get("cached") for conv in convs):
        raise Refusal("each of its layers keeps a graph of its own")
    if kwargs.get(_NODES) is not None and len(convs) > 1:
        given = dict(zip(("x", "edge_index"), args, strict=False)) | kwargs
        hops = [given[_NODES], given.get(_EDGES)]
        later = _trimmed(len(convs), given.get("x"), given.get("edge_index"), hops)
        kwargs = kwargs | {_NODES: later, _EDGES: None}  # for the stand-in of TrimToLayer
    return compiled.run(model, "forward", args, kwargs)
