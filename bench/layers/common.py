"""Small pieces that several families of layers use."""

from collections.abc import Callable
from typing import NamedTuple

import gnnc
from gnnc._ops.formulas import Array, Graph, plus

Network = Callable[[Array], Array]


class Linear(NamedTuple):
    """`weight` is [out, in], as in torch."""

    weight: Array
    bias: Array | None = None

    def __call__(self, x: Array) -> Array:
        return plus(x @ self.weight.T, self.bias)


def through(network: Network | None, x: Array) -> Array:
    """`network(x)`, where no network leaves `x` as it is."""
    return x if network is None or x is None else network(x)


def term(network: Network | None, x: Array | None) -> Array | None:
    """`network(x)`, or nothing if either is absent."""
    return None if network is None or x is None else network(x)


def joined(*parts: Array | None) -> Array:
    present = [part for part in parts if part is not None]
    return present[0] if len(present) == 1 else gnnc.concat(present, -1)


def weighted(messages: Array, edge_weight: Array | None) -> Array:
    return messages if edge_weight is None else edge_weight[:, None] * messages


def edge_features(g: Graph, e: Array | None) -> Array | None:
    """`e` as a matrix with one row for each edge."""
    return None if e is None else g.edge(e[:, None] if e.ndim == 1 else e)


def dropped(x: Array, dropout: float | None, key: Array | None) -> Array:
    return x if dropout is None else gnnc.dropout(x, dropout, key=key)


def unit_rows(x: Array) -> Array:
    return x / gnnc.maximum(gnnc.norm(x, axis=-1, keepdims=True), 1e-12)
