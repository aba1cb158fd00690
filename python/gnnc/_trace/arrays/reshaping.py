"""Reshaping, which must find the axes that pass through unchanged and leave their sizes open."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

from ..record.dims import Dim, normalize_axis
from . import shaping
from .sizes import product
from .value import Traced, TracedSize, as_array

# An entry of the new shape: a traced size's axis, a number, or None for -1.
_Entry = Dim | int | None

# Stands for a size of 0, or an unknown one, which would otherwise hide the other factors.
_LARGE_PRIME = (1 << 61) - 1
_NEW_AXIS = "an axis of a reshape"


def _weight(entries: Sequence[_Entry]) -> int:
    hints = [entry.root.hint if isinstance(entry, Dim) else entry for entry in entries]
    return math.prod(hint or _LARGE_PRIME for hint in hints)


def _may_pass(old: Sequence[Dim], new: Sequence[_Entry], source: int, target: int) -> bool:
    """Whether as many elements lie before, in and after the old axis as the new one."""
    sides = (
        (old[:source], new[:target]),
        (old[source : source + 1], new[target : target + 1]),
        (old[source + 1 :], new[target + 1 :]),
    )
    for theirs, ours in sides:  # a graph's only node or edge must still go somewhere
        has_rows = any(isinstance(each, Dim) and each.is_dynamic for each in (*theirs, *ours))
        if has_rows and not (theirs and ours):
            return False
    return all(None in ours or _weight(theirs) == _weight(ours) for theirs, ours in sides)


def _candidates(old: Sequence[Dim], new: Sequence[_Entry]) -> Iterator[tuple[int, int, int]]:
    """Pairs of axes that could be one, each after a rank that is lower the surer that is."""
    for source, dim in enumerate(old):
        for target, entry in enumerate(new):
            if dim.root.is_width or not _may_pass(old, new, source, target):
                continue
            if isinstance(entry, Dim):
                if entry.root is not dim.root and (dim.root.factors or entry.root.factors):
                    continue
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

    return _merge_and_split(old, new)


def _factors(dims: Sequence[Dim]) -> list[Dim]:
    return [each for dim in dims for each in _factors(dim.root.factors) or [dim]]


def _merge_and_split(old: Sequence[Dim], new: Sequence[_Entry]) -> list[Dim] | None:
    """Dynamic axes that the new shape names cancel. The others go into its one open size: a -1, or
    a dynamic axis that the old shape lacks."""
    purpose = "a reshape that merges or splits an axis"
    left = [dim.root for dim in _factors(old) if dim.is_dynamic]
    total = math.prod(dim.width(purpose) for dim in _factors(old) if not dim.is_dynamic)
    known, open_at, dims = 1, [], []
    for at, entry in enumerate(new):
        parts = _factors([entry]) if isinstance(entry, Dim) else []
        rows = [dim.root for dim in parts if dim.is_dynamic]
        if entry is None or not all(rows.count(dim) <= left.count(dim) for dim in rows):
            open_at.append(at)
            continue
        for dim in rows:
            left.remove(dim)
        widths = [dim.width(purpose) for dim in parts if not dim.is_dynamic] if parts else [entry]
        width = math.prod(cast(list[int], widths))
        known *= width
        dims.append(entry if rows and isinstance(entry, Dim) else Dim.fixed(width, _NEW_AXIS))
    if not open_at:
        return dims if total == known and not left else None
    if len(open_at) > 1 or not known:
        return None
    named = new[open_at[0]]
    if left:
        rest = product(left, total, known)
    elif total % known:
        return None
    else:
        rest = Dim.fixed(total // known, _NEW_AXIS)
    if isinstance(named, Dim):
        named.join(rest, purpose)
    dims.insert(open_at[0], rest)
    return dims


def _rows_of(dims: Sequence[Dim]) -> list[tuple[Dim, int]]:
    """Each dynamic axis, with the number of elements between it and the one before."""
    rows = [at for at, dim in enumerate(dims) if dim.is_dynamic]
    return [
        (dims[at].root, _weight(dims[before + 1 : at]))
        for before, at in itertools.pairwise([-1, *rows])
    ]


def with_axes(x: Traced, dims: Sequence[Dim]) -> Traced:
    return shaping.with_axes(x, dims, regroups=_rows_of(x.dims) != _rows_of(dims))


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
    return with_axes(x, dims)


def regroup(x: Traced, start: int, stop: int, sizes: Sequence[Any]) -> Traced:
    """With the axes from `start` to before `stop` reshaped, and the others untouched."""
    dims = _resolve(x.dims[start:stop], [_entry(size) for size in sizes])
    if dims is None:
        raise ValueError(f"cannot reshape the axes {x.shape[start:stop]} to {tuple(sizes)}")
    return with_axes(x, [*x.dims[:start], *dims, *x.dims[stop:]])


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
