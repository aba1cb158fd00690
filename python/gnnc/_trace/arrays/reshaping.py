"""Reshaping, which must find the axes that pass through unchanged and leave their sizes open."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..record.dims import Dim, normalize_axis
from . import shaping
from .value import Traced, TracedSize, as_array

# An entry of the new shape: a traced size's axis, a number, or None for -1.
_Entry = Dim | int | None

# Stands for a size of 0, or an unknown one, which would otherwise hide the other factors.
_LARGE_PRIME = (1 << 61) - 1


def _weight(entries: Sequence[_Entry]) -> int:
    sizes = [entry.root.hint if isinstance(entry, Dim) else entry for entry in entries]
    return math.prod(size or _LARGE_PRIME for size in sizes)


def _may_pass(old: Sequence[Dim], new: Sequence[_Entry], source: int, target: int) -> bool:
    """Whether as many elements lie before, in and after the old axis as the new one."""
    sides = (
        (old[:source], new[:target]),
        (old[source : source + 1], new[target : target + 1]),
        (old[source + 1 :], new[target + 1 :]),
    )
    return all(None in ours or _weight(theirs) == _weight(ours) for theirs, ours in sides)


def _candidates(old: Sequence[Dim], new: Sequence[_Entry]) -> Iterator[tuple[int, int, int]]:
    """Pairs of axes that could be one, each after a rank that is lower the surer that is."""
    for source, dim in enumerate(old):
        for target, entry in enumerate(new):
            if dim.root.is_width or not _may_pass(old, new, source, target):
                continue
            if isinstance(entry, Dim):
                rank = 0 if entry.root is dim.root else 4 if entry.root.is_width else 2
            else:
                rank = 1 if entry is None else 3
            yield 2 * rank + (not dim.root.is_dynamic), source, target


def _resolve(old: Sequence[Dim], new: Sequence[_Entry]) -> list[Dim] | None:
    """The result's axes, or None if the sizes do not fit."""
    if best := min(_candidates(old, new), default=None):
        _, source, target = best
        kept, entry = old[source], new[target]
        if isinstance(entry, Dim):
            kept.join(entry, "reshape")
        elif entry is not None:
            kept.observe()
        before = _resolve(old[:source], new[:target])
        after = _resolve(old[source + 1 :], new[target + 1 :])
        return None if before is None or after is None else [*before, kept, *after]

    purpose = "a reshape that merges or splits an axis"
    total = math.prod(dim.width(purpose) for dim in old)
    sizes = [entry.width(purpose) if isinstance(entry, Dim) else entry for entry in new]
    known = math.prod(size for size in sizes if size is not None)
    if (not known or total % known) if None in sizes else total != known:
        return None
    origin = "an axis of a reshape"
    return [Dim.fixed(total // known if size is None else size, origin) for size in sizes]


def _entry(size: Any) -> _Entry:
    if isinstance(size, TracedSize):
        return size.dim
    length = shaping.as_int(size, "reshape")
    if length < -1:
        raise ValueError(f"reshape got the size {length}, which is negative")
    return None if length == -1 else length


def reshape(value: Any, shape: Any) -> Traced:
    x = as_array(value)
    sizes = shaping.as_shape([shape])
    entries = [_entry(size) for size in sizes]
    if entries.count(None) > 1:
        raise ValueError(f"the shape {tuple(sizes)} has more than one -1")
    dims = _resolve(x.dims, entries)
    if dims is None:
        raise ValueError(f"cannot reshape {x.shape} to {tuple(sizes)}")
    return shaping.with_axes(x, dims)


def regroup(x: Traced, start: int, stop: int, sizes: Sequence[Any]) -> Traced:
    """With the axes from `start` to before `stop` reshaped, and the others untouched."""
    dims = _resolve(x.dims[start:stop], [_entry(size) for size in sizes])
    if dims is None:
        raise ValueError(f"cannot reshape the axes {x.shape[start:stop]} to {tuple(sizes)}")
    return shaping.with_axes(x, [*x.dims[:start], *dims, *x.dims[stop:]])


def flatten(x: Traced, start_dim: Any = 0, end_dim: Any = -1) -> Traced:
    if x.ndim == 0:
        return shaping.padded(x, 1)
    start, end = normalize_axis(start_dim, x.ndim), normalize_axis(end_dim, x.ndim)
    if start > end:
        raise ValueError(f"flatten cannot start at axis {start} and end at axis {end}")
    return x if start == end else regroup(x, start, end + 1, [-1])


def unflatten(x: Traced, axis: Any, sizes: Sequence[Any]) -> Traced:
    axis = normalize_axis(axis, x.ndim)
    return regroup(x, axis, axis + 1, sizes)


def _repeated(x: Traced, axis: int, count: Any, copies_first: bool) -> Traced:
    """`count` copies of the whole axis, or of each of its elements."""
    copies = shaping.dim_of(count, "repeat")
    if x.dims[axis].can_stretch and copies.root.hint != 1:
        return shaping.stretch(x, shaping.replaced(x.dims, axis, copies), "repeat")
    if copies.can_stretch and copies.width("repeat"):
        return Traced(x.node, x.weak)
    new = axis if copies_first else axis + 1
    x = shaping.expand_dims(x, new)
    x = shaping.stretch(x, shaping.replaced(x.dims, new, copies), "repeat")
    return regroup(x, axis, axis + 2, [-1])


def tile(value: Any, counts: Any) -> Traced:
    x, each = as_array(value), shaping.as_shape([counts])
    x = shaping.padded(x, before=max(len(each) - x.ndim, 0))
    for axis, count in enumerate(each, x.ndim - len(each)):
        x = _repeated(x, axis, count, copies_first=True)
    return x


def repeat(value: Any, repeats: Any, axis: Any = None) -> Traced:
    x = as_array(value)
    if axis is None:
        x, axis = flatten(x), 0
    return _repeated(x, normalize_axis(axis, x.ndim), repeats, copies_first=False)
