"""Takes `x[:, i]` from what `x` was gathered or joined from.

The compiler moves a linear map from edges to nodes through gathers and concatenations, but not
through an index, which layers with towers or heads put between them.
"""

from __future__ import annotations

from typing import NamedTuple

from .._trace.arrays import indexing, shaping
from .._trace.arrays.value import Traced
from .scatter import End


class Gathered(NamedTuple):
    end: End
    rows: Traced
    axis: int


class Joined(NamedTuple):
    parts: list[Gathered | Joined | Traced]
    axis: int


def select(x: Gathered | Joined | Traced, axis: int, position: int) -> Traced | None:
    """None if `axis` is one that was gathered or joined along."""
    if isinstance(x, Traced):
        return indexing.along(x, axis, position)
    if axis == x.axis:
        return None
    along = x.axis - (axis < x.axis)
    if isinstance(x, Gathered):
        return x.end.graph._gather(x.end.name, indexing.along(x.rows, axis, position), along)
    parts = [select(part, axis, position) for part in x.parts]
    return None if any(part is None for part in parts) else shaping.concat(parts, along)
