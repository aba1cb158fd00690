"""Three of the models as functions of their weights, as JAX's users write them.

Each takes the module that has its array functions, so that one text serves JAX and gnnc.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from . import problems

Array = Any
Layers = list[tuple[Array, Array]]
"""The weights and biases of a network."""


def _network(rng: np.random.Generator, *widths: int) -> Layers:
    return [
        (rng.standard_normal((a, b), np.float32) / a**0.5, np.zeros(b, np.float32))
        for a, b in itertools.pairwise(widths)
    ]


def _apply(layers: Layers, x: Array, activation: Callable[[Array], Array]) -> Array:
    for depth, (weight, bias) in enumerate(layers):
        x = (activation(x) if depth else x) @ weight + bias
    return x


def _normed(x: Array, axis: int) -> Array:
    centred = x - x.mean(axis, keepdims=True)
    return centred / ((centred * centred).mean(axis, keepdims=True) + 1e-5) ** 0.5


def _egnn(xp: Any, weights: Sequence[Any], g: Any, h: Array, x: Array) -> list[Array]:
    for on_edges, gate, on_positions, on_nodes in weights:
        offsets = g.dst(x) - g.src(x)
        squares = (offsets * offsets).sum(1, keepdims=True)
        messages = xp.silu(_apply(on_edges, xp.concat([g.dst(h), g.src(h), squares], 1), xp.silu))
        x = x + g.mean(offsets * _apply(on_positions, messages, xp.silu))
        received = g.sum(messages * xp.sigmoid(_apply(gate, messages, xp.silu)))
        h = h + _apply(on_nodes, xp.concat([h, received], 1), xp.silu)
    return [h, x]


def _gns(xp: Any, weights: Sequence[Any], g: Any, h: Array, e: Array) -> list[Array]:
    for on_edges, on_nodes in weights:
        messages = _normed(_apply(on_edges, xp.concat([e, g.src(h), g.dst(h)], 1), xp.relu), 1)
        h = h + _normed(_apply(on_nodes, xp.concat([h, g.sum(messages)], 1), xp.relu), 1)
        e = e + messages
    return [h]


def _gated_gcn(xp: Any, weights: Sequence[Any], g: Any, h: Array, e: Array) -> list[Array]:
    for *on_nodes, on_edges in weights:
        a, b, u, v = (_apply(each, h, xp.relu) for each in on_nodes)
        scores = g.dst(a) + g.src(b) + _apply(on_edges, e, xp.relu)
        gates = xp.sigmoid(scores)
        update = u + g.sum(gates * g.src(v)) / (g.sum(gates) + 1e-6)
        h, e = h + xp.relu(_normed(update, 0)), e + xp.relu(_normed(scores, 0))
    return [h]


class Problem(NamedTuple):
    """`model` takes the module, the weights, a graph and the inputs."""

    model: Callable[..., list[Array]]
    weights: list[Any]
    edges: torch.Tensor
    inputs: list[Array]
    work: Any


def _arrays(rng: np.random.Generator, *shapes: tuple[int, int]) -> Iterator[Array]:
    return (rng.standard_normal(shape, np.float32) for shape in shapes)


def egnn(molecules: int, layers: int = 7, width: int = 128) -> Problem:
    _, (_, x, _, edges), work = problems.egnn(molecules, layers, width)
    rng, w = np.random.default_rng(0), width
    networks = (2 * w + 1, w, w), (w, 1), (w, w, 1), (2 * w, w, w)
    # Small, as in the paper, so that positions and states stay finite through the layers.
    weights = [
        [[(0.3 * a, b) for a, b in _network(rng, *each)] for each in networks]
        for _ in range(layers)
    ]
    return Problem(_egnn, weights, edges, [*_arrays(rng, (len(x), w)), x.numpy()], work)


def gns(n: int, layers: int = 10, width: int = 128) -> Problem:
    _, (*_, edges), work = problems.gns(n, layers, width)
    rng, w = np.random.default_rng(0), width
    weights = [[_network(rng, parts * w, w, w, w) for parts in (3, 2)] for _ in range(layers)]
    return Problem(_gns, weights, edges, [*_arrays(rng, (n, w), (edges.shape[1], w))], work)


def gated_gcn(n: int, layers: int = 8, width: int = 108) -> Problem:
    _, (*_, edges), work = problems.gated_gcn(n, layers, width)
    rng, w = np.random.default_rng(0), width
    weights = [[_network(rng, w, w) for _ in range(5)] for _ in range(layers)]
    return Problem(_gated_gcn, weights, edges, [*_arrays(rng, (n, w), (edges.shape[1], w))], work)
