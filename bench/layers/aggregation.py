"""Reductions that a layer takes as its `aggr`: a name, a callable or a list of them."""

from collections.abc import Callable
from typing import NamedTuple

import gnnc
from gnnc._ops.formulas import Array, Graph

from .common import joined

Reduction = Callable[[Graph, Array], Array]

_LEAST_VARIANCE = 1e-5


class Softmax(NamedTuple):
    """Each channel's messages, weighted by their own softmax."""

    inverse_temperature: Array = 1.0
    detach: bool = False

    def __call__(self, g: Graph, messages: Array) -> Array:
        weights = g.softmax(messages * self.inverse_temperature)
        return g.sum(messages * (gnnc.stop_gradient(weights) if self.detach else weights))


class PowerMean(NamedTuple):
    power: Array
    least: float = 1e-4
    most: float | None = 100.0

    def __call__(self, g: Graph, messages: Array) -> Array:
        def raised(x: Array, power: Array) -> Array:
            return gnnc.exp(power * gnnc.log(gnnc.clip(x, self.least, self.most)))

        return raised(g.mean(raised(messages, self.power)), 1 / self.power)


Aggregation = str | Softmax | PowerMean | Reduction | list["Aggregation"]


def _variance(g: Graph, messages: Array) -> Array:
    """In one pass, as PyG has it, whereas `g.std` subtracts the mean first."""
    return g.mean(messages**2) - g.mean(messages) ** 2


def _deviation(g: Graph, messages: Array) -> Array:
    variance = _variance(g, messages)
    root = gnnc.sqrt(gnnc.maximum(variance, _LEAST_VARIANCE))
    return gnnc.where(variance <= _LEAST_VARIANCE, 0, root)


_NAMED: dict[str, Reduction] = {
    "sum": lambda g, messages: g.sum(messages),
    "add": lambda g, messages: g.sum(messages),
    "mean": lambda g, messages: g.mean(messages),
    "max": lambda g, messages: g.max(messages, ties="share"),
    "min": lambda g, messages: g.min(messages, ties="share"),
    "var": _variance,
    "std": _deviation,
    "softmax": lambda g, messages: Softmax()(g, messages),
}


def aggregate(g: Graph, messages: Array, aggr: Aggregation) -> Array:
    """The results of a list stand side by side."""
    if isinstance(aggr, list):
        return joined(*(aggregate(g, messages, each) for each in aggr))
    if not isinstance(aggr, str):
        return aggr(g, messages)
    if aggr not in _NAMED:
        raise ValueError(f"aggr is {aggr!r}; use one of {', '.join(_NAMED)}")
    return _NAMED[aggr](g, messages)
