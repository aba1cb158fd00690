"""Layers that summarise each node's neighbours, and combine that with its own features."""

from collections.abc import Sequence

import gnnc
from gnnc._ops.formulas import Array, Features, Graph, ends, plus

from .aggregation import Aggregation, aggregate
from .common import Network, edge_features, joined, term, through, unit_rows, weighted


@gnnc.jit
def sage(
    g: Graph,
    x: Features,
    neighbours: Network,
    root: Network | None = None,
    project: Network | None = None,
    aggr: Aggregation = "mean",
    normalize: bool = False,
) -> Array:
    """SAGEConv."""
    x_src, x_dst = ends(x)
    if project is not None:
        x_src = gnnc.relu(project(x_src))
    y = plus(neighbours(aggregate(g, g.src(x_src), aggr)), term(root, x_dst))
    return unit_rows(y) if normalize else y


@gnnc.jit
def graph_conv(
    g: Graph,
    x: Features,
    neighbours: Network,
    root: Network,
    edge_weight: Array | None = None,
    aggr: Aggregation = "sum",
) -> Array:
    """GraphConv."""
    x_src, x_dst = ends(x)
    summary = aggregate(g, weighted(g.src(x_src), edge_weight), aggr)
    return plus(neighbours(summary), term(root, x_dst))


@gnnc.jit
def gin(
    g: Graph, x: Features, network: Network | None, eps: Array = 0.0, aggr: Aggregation = "sum"
) -> Array:
    """GINConv."""
    x_src, x_dst = ends(x)
    y = aggregate(g, g.src(x_src), aggr)
    return through(network, y if x_dst is None else y + (1 + eps) * x_dst)


@gnnc.jit
def gen(
    g: Graph,
    x: Features,
    network: Network | None,
    e: Array | None = None,
    source: Network | None = None,
    destination: Network | None = None,
    edge: Network | None = None,
    combine: Network | None = None,
    message_scale: Array | None = None,
    aggr: Aggregation = "softmax",
    eps: float = 1e-7,
) -> Array:
    """GENConv. `combine` maps several aggregations to one, and `message_scale` is MessageNorm's."""
    x_src, x_dst = ends(x)
    x_src = through(source, x_src)
    messages = gnnc.relu(plus(g.src(x_src), through(edge, edge_features(g, e)))) + eps
    y = through(combine, aggregate(g, messages, aggr))
    if message_scale is not None:
        length = gnnc.norm(x_src if x_dst is None else x_dst, axis=-1, keepdims=True)
        y = unit_rows(y) * length * message_scale
    return through(network, plus(y, through(destination, x_dst)))


def _scaled(x: Array, scaler: str, degree: Array, mean: Array, mean_log: Array) -> Array:
    match scaler:
        case "identity":
            return x
        case "amplification":
            return x * (gnnc.log(degree + 1) / mean_log)
        case "attenuation":
            return x * (mean_log / gnnc.log(gnnc.maximum(degree, 1) + 1))
        case "linear":
            return x * (degree / mean)
        case "inverse_linear":
            return x * (mean / gnnc.maximum(degree, 1))
    raise ValueError(
        f"a scaler is {scaler!r}; use identity, amplification, attenuation, linear or "
        "inverse_linear"
    )


@gnnc.jit
def pna(
    g: Graph,
    x: Array,
    towers: Sequence[tuple[Network, Network]],
    mix: Network,
    aggr: Aggregation,
    scalers: Sequence[str],
    mean_degree: Array,
    mean_log_degree: Array,
    e: Array | None = None,
    edge: Network | None = None,
    divide_input: bool = False,
) -> Array:
    """PNAConv. Each tower has a network for its messages, and one for what they aggregate to."""
    e = through(edge, edge_features(g, e))
    degree = g.in_degree()[:, None]
    width = int(x.shape[-1]) // len(towers)
    results = []
    for i, (before, after) in enumerate(towers):
        own = x[:, i * width : (i + 1) * width] if divide_input else x
        summary = aggregate(g, before(joined(g.dst(own), g.src(own), e)), aggr)
        scaled = [_scaled(summary, s, degree, mean_degree, mean_log_degree) for s in scalers]
        results.append(after(joined(own, *scaled)))
    return mix(joined(*results))
