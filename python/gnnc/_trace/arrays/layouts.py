"""The strides that eager code would have, which decide whether a reshape is a view or a copy."""

import itertools
import math
from collections.abc import Sequence

from ..record.dims import Dim

Strides = tuple[int, ...]


def _sizes(dims: Sequence[Dim]) -> list[int]:
    """A graph of one node must not make the trace differ."""
    return [max(dim.root.hint or 1, 1 + dim.is_dynamic) for dim in dims]


def row_major(dims: Sequence[Dim]) -> Strides:
    sizes = _sizes(dims)
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def _long_axes(dims: Sequence[Dim], strides: Strides) -> list[tuple[int, int, int]]:
    """For each axis of several elements: its size, its stride, and its stride if contiguous."""
    axes = zip(_sizes(dims), strides, row_major(dims), strict=True)
    return [axis for axis in axes if axis[0] > 1]


def is_contiguous(dims: Sequence[Dim], strides: Strides) -> bool:
    return all(stride == dense for _, stride, dense in _long_axes(dims, strides))


def is_in_order(dims: Sequence[Dim], strides: Strides) -> bool:
    """Whether a result that follows this operand's order of axes is contiguous."""
    steps = [stride for _, stride, _ in _long_axes(dims, strides) if stride]
    return steps == sorted(steps, reverse=True)


def merges_axes(old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    return not {dense for _, _, dense in _long_axes(old, row_major(old))} <= {*row_major(new)}


def reshaped(old: Sequence[Dim], strides: Strides, new: Sequence[Dim]) -> Strides | None:
    """None if the elements would have to be copied."""
    axes, bounds = _long_axes(old, strides), row_major(new)
    for (_, outer, bound), (size, inner, _) in itertools.pairwise(axes):
        if bound not in bounds and outer != inner * size:
            return None
    return tuple(
        next((stride * bound // dense for _, stride, dense in axes if dense <= bound), 1)
        for bound in bounds
    )
