"""Layers that weight messages by a softmax over each node's edges.

With `return_attention` they also give the weights, [edges, heads]. Under `loops`, those are the
edges of `g.add_self_loops(replace=True)`.
"""

import gnnc
from gnnc._ops.formulas import Array, Features, Graph, ends, plus

from .aggregation import aggregate
from .common import Network, dropped, edge_features, joined, term


def _split_heads(x: Array | None, heads: int) -> Array:
    return None if x is None else x.reshape(x.shape[0], int(heads), -1)


def _merge_heads(x: Array, concat: bool) -> Array:
    return x.reshape(x.shape[0], -1) if concat else x.mean(1)


def _with_loops(g: Graph, e: Array | None, fill: str | Array) -> tuple[Graph, Array | None]:
    """A `fill` that names a reduction applies it to the features of the node's other edges."""
    loopless = g.remove_self_loops()
    looped = loopless.add_self_loops()
    if e is None:
        return looped, None
    e = loopless.edge_data(e)
    if isinstance(fill, str):
        fill = aggregate(loopless, e, fill)
    return looped, looped.edge_data(e, fill=fill)


@gnnc.jit(static_argnames="negative_slope")
def gat(
    g: Graph,
    x: Features,
    source: Network,
    att_src: Array,
    att_dst: Array,
    bias: Array | None = None,
    destination: Network | None = None,
    e: Array | None = None,
    edge: Network | None = None,
    att_edge: Array | None = None,
    residual: Network | None = None,
    concat: bool = True,
    negative_slope: float = 0.2,
    loops: bool = True,
    fill: str | Array = "mean",
    dropout: float | None = None,
    key: Array | None = None,
    return_attention: bool = False,
) -> Array:
    """GATConv. Each `att_` is [heads, width]. Without `destination`, `source` maps both ends."""
    x_src, x_dst = ends(x)
    heads = att_src.shape[-2]
    e = None if edge is None else edge_features(g, e)
    if loops:
        g, e = _with_loops(g, e, fill)

    z_src = _split_heads(source(x_src), heads)
    score = g.src((z_src * att_src).sum(-1))
    if x_dst is not None:
        z_dst = _split_heads((destination or source)(x_dst), heads)
        score = score + g.dst((z_dst * att_dst).sum(-1))
    if e is not None:
        score = score + (_split_heads(term(edge, e), heads) * att_edge).sum(-1)

    alpha = dropped(g.softmax(gnnc.leaky_relu(score, negative_slope)), dropout, key)
    y = _merge_heads(g.sum(alpha[..., None] * g.src(z_src)), concat)
    y = plus(y, term(residual, x_dst), bias)
    return (y, alpha) if return_attention else y


@gnnc.jit(static_argnames="negative_slope")
def gatv2(
    g: Graph,
    x: Features,
    source: Network,
    att: Array,
    bias: Array | None = None,
    destination: Network | None = None,
    e: Array | None = None,
    edge: Network | None = None,
    residual: Network | None = None,
    concat: bool = True,
    negative_slope: float = 0.2,
    loops: bool = True,
    fill: str | Array = "mean",
    dropout: float | None = None,
    key: Array | None = None,
    return_attention: bool = False,
) -> Array:
    """GATv2Conv. `att` is [heads, width]. Without `destination`, `source` maps both ends."""
    x_src, x_dst = ends(x)
    if e is not None and edge is None:
        raise ValueError("edge features need a linear map of their own, `edge`")
    heads = att.shape[-2]
    e = edge_features(g, e)
    if loops:
        g, e = _with_loops(g, e, fill)

    z_src = g.src(_split_heads(source(x_src), heads))
    z_dst = g.dst(_split_heads((destination or source)(x_dst), heads))
    hidden = plus(z_src + z_dst, _split_heads(term(edge, e), heads))
    score = (gnnc.leaky_relu(hidden, negative_slope) * att).sum(-1)

    alpha = dropped(g.softmax(score), dropout, key)
    y = plus(_merge_heads(g.sum(alpha[..., None] * z_src), concat), term(residual, x_dst), bias)
    return (y, alpha) if return_attention else y


@gnnc.jit(static_argnames="heads")
def transformer(
    g: Graph,
    x: Features,
    to_query: Network,
    to_key: Network,
    to_value: Network,
    heads: int = 1,
    root: Network | None = None,
    gate: Network | None = None,
    e: Array | None = None,
    edge: Network | None = None,
    concat: bool = True,
    dropout: float | None = None,
    key: Array | None = None,
    return_attention: bool = False,
) -> Array:
    """TransformerConv, with `gate` for its beta. The weights returned are from before dropout."""
    x_src, x_dst = ends(x)
    if (e is None) != (edge is None):
        raise ValueError("edge features and their linear map, `edge`, must be given together")
    z_edge = _split_heads(term(edge, edge_features(g, e)), heads)
    queries = g.dst(_split_heads(to_query(x_dst), heads))
    keys = plus(g.src(_split_heads(to_key(x_src), heads)), z_edge)
    values = plus(g.src(_split_heads(to_value(x_src), heads)), z_edge)

    alpha = g.softmax((queries * keys).sum(-1) * int(keys.shape[-1]) ** -0.5)
    y = _merge_heads(g.sum(dropped(alpha, dropout, key)[..., None] * values), concat)
    if root is not None:
        own = root(x_dst)
        if gate is None:
            y = y + own
        else:
            beta = gnnc.sigmoid(gate(joined(y, own, y - own)))
            y = beta * own + (1 - beta) * y
    return (y, alpha) if return_attention else y
