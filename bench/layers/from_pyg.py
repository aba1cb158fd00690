"""Runs a module of PyTorch Geometric as its gnnc layer, with the module's own parameters.

Each adapter takes the module and a graph, and then what the module's `forward` takes apart from
`edge_index` and `size`. Graphs run from source to target, and `cached` is not honoured: every call
uses the graph that it is given. What has no counterpart raises `NotImplementedError`.
"""

from collections.abc import Callable
from typing import Any

import torch
from gnnc._ops.formulas import Array, Features, Graph, ends
from torch_geometric import nn as pyg
from torch_geometric.nn.models.schnet import CFConv

import layers

from .aggregation import Aggregation

Module = Any

_NAMED_AGGREGATIONS = {
    pyg.SumAggregation: "sum",
    pyg.MeanAggregation: "mean",
    pyg.MaxAggregation: "max",
    pyg.MinAggregation: "min",
    pyg.StdAggregation: "std",
    pyg.VarAggregation: "var",
}


def _aggregation(aggr: Module) -> Aggregation:
    kind = type(aggr)
    if kind in _NAMED_AGGREGATIONS and not _has_partial_gradient(aggr):
        return _NAMED_AGGREGATIONS[kind]
    if kind is pyg.SoftmaxAggregation:
        return layers.Softmax(aggr.t, detach=aggr.semi_grad and not aggr.learn)
    if kind is pyg.PowerMeanAggregation:
        if not aggr.learn and aggr.p == 1:
            return "mean"
        return layers.PowerMean(aggr.p, aggr.min_value, aggr.max_value)
    if kind is pyg.MultiAggregation and aggr.mode == "cat":
        return [_aggregation(each) for each in aggr.aggrs]
    raise NotImplementedError(f"gnnc has no counterpart of {aggr}")


def _has_partial_gradient(aggr: Module) -> bool:
    return bool(getattr(getattr(aggr, "var_aggr", aggr), "semi_grad", False))


def _linear(module: Module, name: str) -> layers.Linear | None:
    linear = getattr(module, name, None)
    return None if linear is None else layers.Linear(linear.weight, linear.bias)


def _dropout(module: Module) -> float | None:
    return float(module.dropout) if module.training and module.dropout > 0 else None


def _updates_statistics(network: Module) -> bool:
    return isinstance(network, torch.nn.Module) and any(
        part.training and getattr(part, "track_running_stats", False) for part in network.modules()
    )


def _ending_in(network: Module, layer: Callable[[Module], Array]) -> Array:
    """A compiled function edits no buffer, so a network that does so runs after it, in torch."""
    return network(layer(None)) if _updates_statistics(network) else layer(network)


def _around(network: Module, layer: Any) -> Any:
    """With such a network on its edges, a layer runs op by op, and stores its messages."""
    return layer.__wrapped__ if _updates_statistics(network) else layer


def _with_edges(result: Array, g: Graph, loops: bool) -> Array:
    if not isinstance(result, tuple):
        return result
    y, alpha = result
    return y, ((g.add_self_loops(replace=True) if loops else g).edge_index, alpha)


def _gcn(m: Module, g: Graph, x: Array, edge_weight: Array = None) -> Array:
    linear = _linear(m, "lin")
    return layers.gcn(g, x, linear, m.bias, edge_weight, m.normalize, m.add_self_loops, m.improved)


def _sgconv(m: Module, g: Graph, x: Array, edge_weight: Array = None) -> Array:
    return layers.sgconv(g, x, _linear(m, "lin"), m.K, edge_weight, m.add_self_loops)


def _lgconv(m: Module, g: Graph, x: Array, edge_weight: Array = None) -> Array:
    return layers.lgconv(g, x, edge_weight, m.normalize)


def _appnp(m: Module, g: Graph, x: Array, edge_weight: Array = None) -> Array:
    return layers.appnp(g, x, m.K, m.alpha, edge_weight, m.normalize, m.add_self_loops, _dropout(m))


def _cheb(
    m: Module,
    g: Graph,
    x: Array,
    edge_weight: Array = None,
    batch: Array = None,
    lambda_max: Array = None,
) -> Array:
    if isinstance(lambda_max, torch.Tensor) and batch is not None and lambda_max.numel() > 1:
        lambda_max = lambda_max[batch, None]
    linears = [layers.Linear(linear.weight) for linear in m.lins]
    return layers.cheb(g, x, linears, m.bias, edge_weight, m.normalization, lambda_max)


def _gat_options(m: Module, edge_attr: Array, return_attention: bool | None) -> dict[str, Any]:
    return {
        "bias": m.bias,
        "e": edge_attr,
        "edge": _linear(m, "lin_edge"),
        "residual": _linear(m, "res"),
        "concat": m.concat,
        "negative_slope": m.negative_slope,
        "loops": m.add_self_loops,
        "fill": 1.0 if m.fill_value is None else m.fill_value,
        "dropout": _dropout(m),
        "return_attention": bool(return_attention),
    }


def _gat(
    m: Module,
    g: Graph,
    x: Features,
    edge_attr: Array = None,
    return_attention_weights: bool | None = None,
) -> Array:
    result = layers.gat(
        g,
        x,
        _linear(m, "lin") or _linear(m, "lin_src"),
        m.att_src,
        m.att_dst,
        destination=_linear(m, "lin_dst"),
        att_edge=m.att_edge,
        **_gat_options(m, edge_attr, return_attention_weights),
    )
    return _with_edges(result, g, m.add_self_loops)


def _gatv2(
    m: Module,
    g: Graph,
    x: Features,
    edge_attr: Array = None,
    return_attention_weights: bool | None = None,
) -> Array:
    result = layers.gatv2(
        g,
        x,
        _linear(m, "lin_l"),
        m.att,
        destination=None if m.share_weights else _linear(m, "lin_r"),
        **_gat_options(m, edge_attr, return_attention_weights),
    )
    return _with_edges(result, g, m.add_self_loops)


def _transformer(
    m: Module,
    g: Graph,
    x: Features,
    edge_attr: Array = None,
    return_attention_weights: bool | None = None,
) -> Array:
    result = layers.transformer(
        g,
        x,
        *(_linear(m, name) for name in ("lin_query", "lin_key", "lin_value")),
        heads=m.heads,
        root=_linear(m, "lin_skip") if m.root_weight else None,
        gate=_linear(m, "lin_beta"),
        e=edge_attr,
        edge=_linear(m, "lin_edge"),
        concat=m.concat,
        dropout=_dropout(m),
        # Unlike PyG's other layers, this one returns them for False too.
        return_attention=return_attention_weights is not None,
    )
    return _with_edges(result, g, loops=False)


def _sage(m: Module, g: Graph, x: Features) -> Array:
    root = _linear(m, "lin_r") if m.root_weight else None
    project = _linear(m, "lin") if m.project else None
    aggr = _aggregation(m.aggr_module)
    return layers.sage(g, x, _linear(m, "lin_l"), root, project, aggr, m.normalize)


def _graph_conv(m: Module, g: Graph, x: Features, edge_weight: Array = None) -> Array:
    linears = _linear(m, "lin_rel"), _linear(m, "lin_root")
    return layers.graph_conv(g, x, *linears, edge_weight, _aggregation(m.aggr_module))


def _gin(m: Module, g: Graph, x: Features) -> Array:
    aggr = _aggregation(m.aggr_module)
    return _ending_in(m.nn, lambda network: layers.gin(g, x, network, m.eps, aggr))


def _gine(m: Module, g: Graph, x: Features, edge_attr: Array) -> Array:
    options = m.eps, _linear(m, "lin"), _aggregation(m.aggr_module)
    return _ending_in(m.nn, lambda network: layers.gine(g, x, edge_attr, network, *options))


def _gen(m: Module, g: Graph, x: Features, edge_attr: Array = None) -> Array:
    linears = [_linear(m, name) for name in ("lin_src", "lin_dst", "lin_edge", "lin_aggr_out")]
    scale = m.msg_norm.scale if hasattr(m, "msg_norm") else None
    options = *linears, scale, _aggregation(m.aggr_module), m.eps
    return _ending_in(m.mlp, lambda network: layers.gen(g, x, network, edge_attr, *options))


def _pna(m: Module, g: Graph, x: Array, edge_attr: Array = None) -> Array:
    scaling = m.aggr_module
    return layers.pna(
        g,
        x,
        list(zip(m.pre_nns, m.post_nns, strict=True)),
        _linear(m, "lin"),
        _aggregation(scaling.aggr),
        list(scaling.scaler),
        scaling.avg_deg_lin,
        scaling.avg_deg_log,
        edge_attr,
        _linear(m, "edge_encoder"),
        m.divide_input,
    )


def _rgcn(m: Module, g: Graph, x: Features, edge_type: Array) -> Array:
    sources, _ = ends(x)
    if sources is None or not sources.is_floating_point():
        raise NotImplementedError("gnnc's RGCN needs floating-point node features")
    if m.aggr not in ("mean", "sum", "add"):
        raise NotImplementedError(f"gnnc's RGCN has no aggregation {m.aggr}")
    return layers.rgcn(g, x, edge_type, m.weight, m.comp, m.root, m.bias, m.aggr)


def _edge_conv(m: Module, g: Graph, x: Features) -> Array:
    return _around(m.nn, layers.edge_conv)(g, x, m.nn, _aggregation(m.aggr_module))


def _res_gated(m: Module, g: Graph, x: Features, edge_attr: Array = None) -> Array:
    linears = [_linear(m, name) for name in ("lin_key", "lin_query", "lin_value", "lin_skip")]
    return layers.res_gated(g, x, *linears, m.bias, edge_attr, m.act, _aggregation(m.aggr_module))


def _cgconv(m: Module, g: Graph, x: Features, edge_attr: Array = None) -> Array:
    arguments = g, x, _linear(m, "lin_f"), _linear(m, "lin_s"), edge_attr
    aggr = _aggregation(m.aggr_module)
    if _updates_statistics(m.bn):
        return m.bn(layers.cgconv(*arguments, aggr=aggr, residual=False)) + ends(x)[1]
    return layers.cgconv(*arguments, m.bn, aggr)


def _nnconv(m: Module, g: Graph, x: Features, edge_attr: Array) -> Array:
    root = _linear(m, "lin") if m.root_weight else None
    aggr = _aggregation(m.aggr_module)
    return _around(m.nn, layers.nnconv)(g, x, edge_attr, m.nn, root, m.bias, aggr)


def _cfconv(m: Module, g: Graph, x: Array, edge_weight: Array, edge_attr: Array) -> Array:
    linears = _linear(m, "lin1"), _linear(m, "lin2")
    return layers.cfconv(g, x, edge_weight, edge_attr, m.nn, *linears, m.cutoff)


# PyG lets every layer choose its aggregation, but these are defined by a sum.
_SUMMING: dict[type, Callable[..., Array]] = {
    pyg.GCNConv: _gcn,
    pyg.SGConv: _sgconv,
    pyg.LGConv: _lgconv,
    pyg.APPNP: _appnp,
    pyg.ChebConv: _cheb,
    pyg.GATConv: _gat,
    pyg.GATv2Conv: _gatv2,
    pyg.TransformerConv: _transformer,
    CFConv: _cfconv,
}
ADAPTERS: dict[type, Callable[..., Array]] = _SUMMING | {
    pyg.SAGEConv: _sage,
    pyg.GraphConv: _graph_conv,
    pyg.GINConv: _gin,
    pyg.GINEConv: _gine,
    pyg.GENConv: _gen,
    pyg.PNAConv: _pna,
    pyg.RGCNConv: _rgcn,
    pyg.FastRGCNConv: _rgcn,
    pyg.EdgeConv: _edge_conv,
    pyg.ResGatedGraphConv: _res_gated,
    pyg.CGConv: _cgconv,
    pyg.NNConv: _nnconv,
}


def call(module: Module, g: Graph, x: Features, *args: Any, **kwargs: Any) -> Array:
    """What `module(x, g.edge_index, *args, **kwargs)` gives."""
    kind = type(module)
    if kind not in ADAPTERS:
        raise NotImplementedError(f"gnnc has no layer for {kind.__name__}")
    if module.flow != "source_to_target":
        raise NotImplementedError(f"flow is {module.flow!r}; only source_to_target is supported")
    if kind in _SUMMING and type(module.aggr_module) is not pyg.SumAggregation:
        raise NotImplementedError(f"gnnc's {kind.__name__} has no aggregation {module.aggr}")
    return ADAPTERS[kind](module, g, x, *args, **kwargs)
