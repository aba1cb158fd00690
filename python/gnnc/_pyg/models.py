"""PyG's modules that become one program with all that lies between their layers: its ready-made
models, `HeteroConv`, and what `to_hetero` makes."""

from typing import Any

import torch
from torch_geometric.nn import HeteroConv, MessagePassing
from torch_geometric.nn.models.basic_gnn import BasicGNN

from .._errors import OutOfBoundsError
from .._runtime.doubts import LateFault
from . import compiled, graphs, hooks
from .refusal import Refusal

_NODES, _EDGES = "num_sampled_nodes_per_hop", "num_sampled_edges_per_hop"


def is_ready_made(model: Any) -> bool:
    """Whether its code is known to do nothing but compute, so that it is safe to trace."""
    is_basic = isinstance(model, BasicGNN) and type(model).__module__ == BasicGNN.__module__
    return is_basic or getattr(model, "_gnnc_original", type(model)) is HeteroConv


def is_generated(model: Any) -> bool:
    """Code that fx has recorded only computes, too."""
    is_plain = type(model).__bases__ == (torch.fx.GraphModule,)
    return is_plain and len(layers_of(model)) > 1


def layers_of(model: Any) -> list[Any]:
    """The outermost ones. `modules()` would take several times as long, at each call."""
    layers = []
    for part in model._modules.values():
        if isinstance(part, MessagePassing):
            layers.append(part)
        elif part is not None and part._modules:
            layers += layers_of(part)
    return layers


def _trimmed(layers: int, x: Any, edges: Any, hops: list[Any]) -> list[Any]:
    """The graph of each layer, which lacks one more of the sampled hops than the last."""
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
        lists = [edges if length == edges.shape[1] else edges[:, :length] for _, length in sizes]
        return graphs.graphs_of(lists, [(n, n) for n, _ in sizes])
    except graphs.InvalidEdges as error:
        raise Refusal(str(error)) from None


def _run_relational(model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return compiled.run(model, "forward", args, kwargs, guesses=False)
    except LateFault:
        raise
    except OutOfBoundsError as error:  # which the relation's own layer will report
        raise Refusal(str(error)) from None


def run(model: Any, convs: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if any(vars(conv).get("cached") for conv in convs):
        raise Refusal("each of its layers keeps a graph of its own")
    if any(map(hooks.has_any, convs)):
        raise Refusal("one of its layers has a hook")
    if not isinstance(model, BasicGNN):
        return _run_relational(model, args, kwargs)
    if model.dropout.training and getattr(model.dropout, "p", 0):
        raise Refusal("dropout between its layers is to have torch's own masks")
    first = None
    if kwargs.get(_NODES) is not None and len(convs) > 1:
        given = dict(zip(("x", "edge_index"), args, strict=False)) | kwargs
        hops = [given[_NODES], given.get(_EDGES)]
        first, *later = _trimmed(len(convs), given.get("x"), given.get("edge_index"), hops)
        kwargs = kwargs | {_NODES: later, _EDGES: None}  # for the stand-in of TrimToLayer
    return compiled.run(model, "forward", args, kwargs, made=first)
