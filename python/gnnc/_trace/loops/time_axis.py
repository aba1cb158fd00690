"""The number of steps of a scan, which is left open until the call."""

from collections.abc import Mapping
from typing import Any

from ..arrays import shaping, sizes
from ..arrays.value import Traced, TracedSize
from ..record.dims import Dim
from ..record.tracer import SizeHolder, Tracer, checkpoints_for


def time_axis(lengths: Mapping[str, Dim], length: Any, advice: str) -> Dim:
    """`lengths` are those of the inputs, by their paths. `advice` is for when they differ."""
    axes = {} if length is None else {"length": _as_axis(length)}
    axes |= {f"the length of {path}": axis for path, axis in lengths.items()}
    for axis in axes.values():
        axis.require_even("the length of a scan")
    if not axes:
        raise ValueError("scan needs arrays in xs, or a length")

    (first, steps), *others = axes.items()
    for name, axis in others:
        if steps.differs_from(axis):
            raise ValueError(
                f"scan needs one number of steps, but {first} is {steps.root.hint} and {name} is "
                f"{axis.root.hint}{advice}"
            )
        steps.join(axis, "scan")
    steps.root.is_time = True
    known = (dim.root for node, _ in Tracer.current().arguments for dim in node.dims)
    if not steps.root.is_width and steps.root not in known:
        sizes.hold(SizeHolder(steps))
    return steps


def checkpoint_axis(steps: Dim) -> Dim:
    hint = steps.root.hint
    count = Dim(None if hint is None else checkpoints_for(hint), "the number of checkpoints")
    count.is_batch = True
    sizes.hold(SizeHolder(count, (steps,), checkpoints_for))
    return count


def _new_axis(length: int | None) -> Dim:
    if length is not None and length < 0:
        raise ValueError(f"scan's length is {length}, but must not be negative")
    return Dim(length, "the length of a scan")


def _as_axis(length: Any) -> Dim:
    if isinstance(length, TracedSize):
        return length.dim
    if not isinstance(length, Traced):
        axis = _new_axis(shaping.as_int(length, "scan's length"))
        axis.is_observed = True
        return axis

    tracer = Tracer.current()
    if length.node not in tracer.integers:
        raise TypeError(
            "scan's length must be an int or a size, and not an array or a number that the "
            "function computes; compute it before the call, and pass it in as an int"
        )
    position = [node for node, _ in tracer.arguments].index(length.node)
    if position not in tracer.lengths:
        tracer.lengths[position] = _new_axis(tracer.integers[length.node])
    return tracer.lengths[position]
