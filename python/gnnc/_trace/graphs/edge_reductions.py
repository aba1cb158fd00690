"""Reductions over a node's edges that take several steps: those with a mask, and the variance."""

from __future__ import annotations

from typing import Any

from ..arrays import activations, elementwise, shaping
from ..arrays.reductions import neutral
from ..arrays.value import Traced, as_array
from .argument import GraphArgument


def aligned_mask(where: Any, messages: Traced, axis: int) -> Traced | None:
    """The mask, with the messages' rank and their edge axis.

    A mask of lower rank is lined up at its own edge axis: the one that is known to count these
    edges, or else its first.
    """
    if where is None:
        return None
    mask, edges = as_array(elementwise.as_condition(where, "where=")), messages.dims[axis]
    own = next((at for at, dim in enumerate(mask.dims) if dim.root is edges.root), 0)
    before = 0 if mask.ndim == messages.ndim else axis - own
    after = messages.ndim - mask.ndim - before
    if min(before, after) < 0:
        raise ValueError(f"where= has shape {mask.shape}, which does not fit {messages.shape}")
    mask = shaping.padded(mask, before, after)
    return shaping.stretch(mask, shaping.replaced(mask.dims, axis, edges), "where=")


def masked(messages: Traced, mask: Traced | None, fill: float) -> Traced:
    if mask is None:
        return messages
    filled = elementwise.where(mask, Traced(messages.node), fill)
    return elementwise.convert(filled, messages.node.dtype, messages.weak)


def _count(graph: GraphArgument, mask: Traced, like: Traced, axis: int) -> Traced:
    dtype = "float64" if like.node.dtype == "float64" else "float32"
    return graph._reduce("sum", "dst", mask.astype(dtype), axis)


def reduce(graph: GraphArgument, reducer: str, x: Traced, axis: int, mask: Traced | None) -> Traced:
    """`reducer` is as in `gnn.reduce`, and may end in "sharing"."""
    if mask is None:
        return graph._reduce(reducer, "dst", x, axis)
    if reducer == "mean":
        wide, restore = elementwise.widened(x)
        count = elementwise.arithmetic("maximum", _count(graph, mask, wide, axis), 1)
        return restore(reduce(graph, "sum", wide, axis, mask) / count)
    fill = neutral(reducer.split()[0], x.node.dtype)
    result = graph._reduce(reducer, "dst", masked(x, mask, fill), axis)
    return result if reducer == "sum" else masked(result, _count(graph, mask, x, axis) > 0, 0)


def spread(graph: GraphArgument, kind: str, x: Traced, axis: int, mask: Traced | None) -> Traced:
    """The "var" or "std".

    A first walk finds the mean, and a second the moments about it, since moments about 0 would
    cancel. The variance is the same about any centre, so no derivative passes through the first.
    """
    wide, restore = elementwise.widened(x)
    centre = elementwise.stop_gradient(reduce(graph, "mean", wide, axis, mask))
    deviation = masked(wide - graph._gather("dst", centre, axis), mask, 0)
    first = reduce(graph, "mean", deviation, axis, mask)
    variance = reduce(graph, "mean", deviation * deviation, axis, mask) - first * first
    if kind == "std":
        marks = activations.singular(deviation - graph._gather("dst", first, axis))
        at_zero = reduce(graph, "sum", marks, axis, mask)
        return restore(activations.root_of_total(variance, 2, at_zero))
    return restore(elementwise.clip(variance, min=0))
