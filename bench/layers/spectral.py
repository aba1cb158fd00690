"""Layers that multiply by a normalised adjacency matrix or Laplacian."""

from collections.abc import Sequence
from typing import NamedTuple

import gnnc
from gnnc._ops.formulas import Array, Graph, inverse, loop_weights, plus

from .common import Network, dropped, weighted


class _Adjacency(NamedTuple):
    """Entries are `scale[source] * weight * scale[destination]`; an absent factor is 1."""

    g: Graph
    weight: Array | None
    scale: Array | None = None

    def times(self, x: Array) -> Array:
        return weighted(
            self.g.sum(weighted(self.g.src(weighted(x, self.scale)), self.weight)), self.scale
        )

    def entries(self) -> Array:
        if self.scale is None:
            if self.weight is None:
                raise ValueError("dropout of edges needs edge_weight or normalize=True")
            return self.weight
        scales = self.g.src(self.scale) * self.g.dst(self.scale)
        return scales if self.weight is None else scales * self.weight


def _normalized(g: Graph, weight: Array | None, loops: bool, loop_weight: float = 1) -> _Adjacency:
    if loops:
        looped = g.add_self_loops(replace=True)
        if weight is not None:
            weight = looped.edge_data(g.edge(weight), fill=loop_weights(g, weight, loop_weight))
        g = looped
    return _Adjacency(g, weight, inverse(g.in_degree(weight), 0.5))


@gnnc.jit
def gcn(
    g: Graph,
    x: Array,
    linear: Network,
    bias: Array | None = None,
    edge_weight: Array | None = None,
    normalize: bool = True,
    loops: bool = True,
    improved: bool = False,
) -> Array:
    """GCNConv. `improved` gives new loops the weight 2, but only beside an `edge_weight`."""
    adjacency = _Adjacency(g, edge_weight)
    if normalize:
        adjacency = _normalized(g, edge_weight, loops, 2 if improved else 1)
    return plus(adjacency.times(linear(x)), bias)


@gnnc.jit(static_argnames="hops")
def sgconv(
    g: Graph,
    x: Array,
    linear: Network,
    hops: int = 1,
    edge_weight: Array | None = None,
    loops: bool = True,
) -> Array:
    """SGConv."""
    adjacency = _normalized(g, edge_weight, loops)
    for _ in range(hops):
        x = adjacency.times(x)
    return linear(x)


@gnnc.jit
def lgconv(g: Graph, x: Array, edge_weight: Array | None = None, normalize: bool = True) -> Array:
    """LGConv."""
    adjacency = (
        _normalized(g, edge_weight, loops=False) if normalize else _Adjacency(g, edge_weight)
    )
    return adjacency.times(x)


@gnnc.jit(static_argnames="hops")
def appnp(
    g: Graph,
    x: Array,
    hops: int,
    teleport: float,
    edge_weight: Array | None = None,
    normalize: bool = True,
    loops: bool = True,
    dropout: float | None = None,
    key: Array | None = None,
) -> Array:
    """APPNP. Each hop drops edges from those that the last one left."""
    adjacency = _normalized(g, edge_weight, loops) if normalize else _Adjacency(g, edge_weight)
    h = x
    for _ in range(hops):
        if dropout is not None:
            adjacency = _Adjacency(adjacency.g, dropped(adjacency.entries(), dropout, key))
        h = (1 - teleport) * adjacency.times(h) + teleport * x
    return h


def _laplacian(
    g: Graph, weight: Array | None, normalization: str | None
) -> tuple[Array, _Adjacency]:
    """A diagonal, and the matrix to subtract from it."""
    loopless = g.remove_self_loops()
    if weight is not None:
        weight = loopless.edge_data(g.edge(weight))
    degree = loopless.out_degree(weight)
    if normalization is None:
        return degree[:, None], _Adjacency(loopless, weight)
    if normalization == "sym":
        return 1, _Adjacency(loopless, weight, inverse(degree, 0.5))
    if normalization == "rw":
        share = loopless.src(inverse(degree))
        return 1, _Adjacency(loopless, share if weight is None else share * weight)
    raise ValueError(f"normalization is {normalization!r}; use 'sym', 'rw' or None")


@gnnc.jit
def cheb(
    g: Graph,
    x: Array,
    linears: Sequence[Network],
    bias: Array | None = None,
    edge_weight: Array | None = None,
    normalization: str | None = "sym",
    lambda_max: Array | None = None,
) -> Array:
    """ChebConv, with one linear map for each order.

    `lambda_max` is one number, or a column with one for each node. By default it is twice the
    Laplacian's largest entry.
    """
    diagonal, adjacency = _laplacian(g, edge_weight, normalization)
    if lambda_max is None:
        largest = 1 if normalization else (1.0 * diagonal).max()
        if edge_weight is not None:
            largest = gnnc.maximum((-adjacency.entries()).max(), largest)
        lambda_max = 2 * largest

    def rescaled_laplacian(h: Array) -> Array:
        return 2 / lambda_max * (diagonal * h - adjacency.times(h)) - h

    basis = [x]
    while len(basis) < len(linears):
        product = rescaled_laplacian(basis[-1])
        basis.append(product if len(basis) == 1 else 2 * product - basis[-2])
    return plus(*(linear(h) for linear, h in zip(linears, basis, strict=True)), bias)
