"""Axes whose size each call computes from the sizes of other axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._arrays.sizes import is_known
from ..record.dims import Dim
from ..record.tracer import SizeHolder, Tracer
from . import session


def hold(holder: SizeHolder) -> None:
    tracer = Tracer.current()
    tracer.implied.append(holder)
    tracer.argument(holder.size.origin, [holder.size, Dim.fixed(0)], "int32")


def _computed(origin: str, dims: Sequence[Dim], formula: Callable[..., Any], *numbers: int) -> Dim:
    """`formula` takes the `numbers`, and then the sizes of `dims`."""
    made, key = session.current().sizes, (formula, *numbers, *(dim.root for dim in dims))
    if key not in made:
        for dim in dims:
            dim.require_even(origin)
        made[key] = Dim.late(origin)
        hold(SizeHolder(made[key], tuple(dims), functools.partial(formula, *numbers)))
    return made[key]


def _scaled_product(times: int, over: int, *sizes: Any) -> Any:
    total = math.prod(sizes, start=times)
    if is_known(total % over != 0):
        raise ValueError(f"cannot reshape {total} elements to rows of {over}")
    return total // over


def product(dims: Sequence[Dim], times: int, over: int = 1) -> Dim:
    """The axis that merges `dims` and a width of `times`, and has one of `over` split off."""
    if times % over:
        return _computed("an axis that a reshape splits", dims, _scaled_product, times, over)
    if len(dims) == 1 and times == over:
        return dims[0]
    merged = _computed("an axis that a reshape merges", dims, _scaled_product, times // over, 1)
    merged.root.factors = (*dims, Dim.fixed(times // over))
    return merged


def _length_of_run(start: int, step: int, size: Any) -> Any:
    return (size + step - 1 - start) // step


def every_nth(dim: Dim, start: int, step: int) -> Dim:
    """The length of `x[start::step]`, where `start` is below `step`."""
    return _computed("the length of a slice", [dim], _length_of_run, start, step)
