"""Layers whose message is a small network of both ends of an edge, or of its features."""

import math

import gnnc
from gnnc._ops.formulas import Array, Features, Graph, ends, plus

from .aggregation import Aggregation, aggregate
from .common import Network, edge_features, joined, term, through


@gnnc.jit
def gine(
    g: Graph,
    x: Features,
    e: Array,
    network: Network | None,
    eps: Array = 0.0,
    edge: Network | None = None,
    aggr: Aggregation = "sum",
) -> Array:
    """GINEConv."""
    x_src, x_dst = ends(x)
    y = aggregate(g, gnnc.relu(g.src(x_src) + through(edge, edge_features(g, e))), aggr)
    return through(network, y if x_dst is None else y + (1 + eps) * x_dst)


@gnnc.jit
def edge_conv(g: Graph, x: Features, network: Network, aggr: Aggregation = "max") -> Array:
    """EdgeConv."""
    x_src, x_dst = ends(x)
    return aggregate(g, network(joined(g.dst(x_dst), g.src(x_src) - g.dst(x_dst))), aggr)


@gnnc.jit
def res_gated(
    g: Graph,
    x: Features,
    to_key: Network,
    to_query: Network,
    to_value: Network,
    root: Network | None = None,
    bias: Array | None = None,
    e: Array | None = None,
    gate: Network | None = None,
    aggr: Aggregation = "sum",
) -> Array:
    """ResGatedGraphConv. The key is the destination's, and `gate` is the sigmoid by default."""
    x_src, x_dst = ends(x)
    e = edge_features(g, e)
    source, destination = joined(g.src(x_src), e), joined(g.dst(x_dst), e)
    gates = (gate or gnnc.sigmoid)(to_key(destination) + to_query(source))
    return plus(aggregate(g, gates * to_value(source), aggr), term(root, x_dst), bias)


@gnnc.jit
def cgconv(
    g: Graph,
    x: Features,
    gate: Network,
    core: Network,
    e: Array | None = None,
    norm: Network | None = None,
    aggr: Aggregation = "sum",
    residual: bool = True,
) -> Array:
    """CGConv."""
    x_src, x_dst = ends(x)
    z = joined(g.dst(x_dst), g.src(x_src), edge_features(g, e))
    y = through(norm, aggregate(g, gnnc.sigmoid(gate(z)) * gnnc.softplus(core(z)), aggr))
    return y + x_dst if residual else y


@gnnc.jit
def nnconv(
    g: Graph,
    x: Features,
    e: Array,
    network: Network,
    root: Network | None = None,
    bias: Array | None = None,
    aggr: Aggregation = "sum",
) -> Array:
    """NNConv. `network` gives each edge a flattened [in, out] matrix."""
    x_src, x_dst = ends(x)
    matrices = network(g.edge(e)).reshape(g.num_edges, int(x_src.shape[-1]), -1)
    messages = gnnc.einsum("ei,eio->eo", g.src(x_src), matrices)
    return plus(aggregate(g, messages, aggr), term(root, x_dst), bias)


@gnnc.jit
def cfconv(
    g: Graph,
    x: Array,
    distance: Array,
    basis: Array,
    network: Network,
    before: Network,
    after: Network,
    cutoff: float,
) -> Array:
    """SchNet's CFConv. `network` makes each edge's filter from `basis`, its expanded distance."""
    envelope = (gnnc.cos(distance * (math.pi / cutoff)) + 1) / 2
    return after(g.sum(g.src(before(x)) * (network(g.edge(basis)) * envelope[:, None])))
