"""What the temporal cells and PyG's utilities are made of, written as a user would write it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._jit.function import jit
from . import functions as fn

Array = Any
Graph = Any
Features = Array | tuple[Array, Array | None]


def ends(x: Features) -> tuple[Array, Array | None]:
    """The features of sources and of destinations."""
    return (x[0], x[1]) if isinstance(x, (tuple, list)) else (x, x)


def plus(total: Array, *terms: Array | None) -> Array:
    for term in terms:
        if term is not None:
            total = total + term
    return total


def inverse(x: Array, power: float = 1) -> Array:
    """`x ** -power`, but 0 at 0, where the gradient is 0 too."""
    return fn.where(x == 0, 0, fn.where(x == 0, 1, x) ** -power)


def loop_weights(g: Graph, edge_weight: Array, default: float) -> Array:
    """For each node, the weight of its last self loop."""
    nodes = fn.arange(g.num_dst_nodes)
    is_loop = g.src(nodes) == g.dst(nodes)
    rank = fn.arange(g.num_edges) + 1
    last = g.max(rank, where=is_loop)
    return fn.where(last == 0, default, g.sum(edge_weight, where=rank == g.dst(last)))


def attend_across(relations: Sequence[tuple[Graph, Array, Array]]) -> Array:
    """The sum of values, weighted by one softmax over a node's edges in all relations. Each has a
    graph, scores [edges, heads] and values [edges, heads, width].

    A relation is summed about its own highest score, so it takes one walk. Those sums are then
    brought to the highest score of all.
    """
    wide = "float64" if relations[0][1].node.dtype == "float64" else "float32"
    lowest, parts = float(np.finfo(wide).min), []
    for g, scores, values in relations:
        scores = scores.astype(wide)
        peak = fn.maximum(fn.stop_gradient(g.max(scores)), lowest)
        weights = fn.exp(scores - g.dst(peak))
        total = g.sum(weights)
        parts.append(
            (fn.where(total == 0, lowest, peak), total, g.sum(weights[..., None] * values))
        )
    highest = functools.reduce(fn.maximum, [peak for peak, _, _ in parts])
    scaled = [(fn.exp(peak - highest), total, sums) for peak, total, sums in parts]
    # It is 0 for a node without edges, and otherwise at least 1.
    divisor = fn.maximum(plus(*(scale * total for scale, total, _ in scaled)), 0.5)
    return plus(*((scale / divisor)[..., None] * sums for scale, _, sums in scaled))


@jit
def rgcn(
    g: Graph,
    x: Features,
    edge_type: Array,
    weight: Array,
    coefficients: Array | None = None,
    root: Array | None = None,
    bias: Array | None = None,
    aggr: str = "mean",
) -> Array:
    """RGCNConv, whose matrices are [in, out] in PyG too.

    `weight` is [relations, in, out]; or [relations, blocks, in / blocks, out / blocks]; or
    [bases, in, out], mixed by `coefficients` [relations, bases].
    """
    if aggr not in ("mean", "sum", "add"):
        raise ValueError(f"aggr is {aggr!r}; use mean or sum")
    x_src, x_dst = ends(x)
    edge_type = g.edge(edge_type)
    if coefficients is not None:
        bases, inputs, outputs = map(int, weight.shape)
        weight = (coefficients @ weight.reshape(bases, -1)).reshape(-1, inputs, outputs)

    if weight.ndim == 4:
        blocks = g.src(x_src).reshape(g.num_edges, int(weight.shape[1]), -1)
        messages = fn.einsum("ebi,ebio->ebo", blocks, weight[edge_type]).reshape(g.num_edges, -1)
    else:
        messages = fn.einsum("ei,eio->eo", g.src(x_src), weight[edge_type])
    if aggr == "mean":
        # In float32, since a 16-bit type cannot hold a hub's count.
        relation = fn.one_hot(edge_type, int(weight.shape[0])).astype("float32")
        alike = (relation * g.dst(g.sum(relation))).sum(-1, keepdims=True)
        messages = messages / alike.astype(messages.dtype)
    return plus(g.sum(messages), None if root is None else x_dst @ root, bias)
