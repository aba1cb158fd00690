"""`x[key]`, with NumPy's rules for where the result's axes go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arrays.exchange import has_dlpack
from ..record.dims import Dim, broadcast, normalize_axes, normalize_axis
from ..record.tracer import Tracer
from . import creation, elementwise, lookup, reductions, session, shaping, sizes
from .value import Link, Traced, TracedSize, as_array

WHOLE = slice(None)
_NEEDED = "the length that an index needs"


def _prefix(x: Traced, axis: int, length: Dim) -> Traced:
    Tracer.current().require_at_most(length, x.dims[axis], "the index")
    return _shortened(x, axis, length)


def _shortened(x: Traced, axis: int, length: Dim) -> Traced:
    whole = x.dims[axis]
    if length.root is whole.root:
        return x

    def read(old: Traced) -> Traced:
        return shaping.resize(old, axis, length, shortens=True)

    def write(old: Traced, part: Traced) -> Traced:
        is_inside = creation.positions(old, axis) < TracedSize(length).as_count()
        return elementwise.where(is_inside, shaping.resize(part, axis, whole), old)

    return read(x).viewing(Link(x, read, write), x.eager_strides)


def _select(x: Traced, axis: int, chosen: Sequence[int]) -> Traced:
    """Positions of a static axis, in any order."""
    runs: list[list[int]] = []
    for position in chosen:
        if runs and sum(runs[-1]) == position:
            runs[-1][1] += 1
        else:
            runs.append([position, 1])
    shaping.check_pieces(len(runs), "this index")

    def read(whole: Traced) -> Traced:
        return shaping.concat([shaping.cut(whole, axis, *run) for run in runs or [[0, 0]]], axis)

    def write(whole: Traced, part: Traced) -> Traced:
        done = 0
        for start, length in runs:
            whole = shaping.spliced(whole, axis, start, shaping.cut(part, axis, done, length))
            done += length
        return whole

    strides = list(x.eager_strides)
    strides[axis] *= chosen[1] - chosen[0] if len(chosen) > 1 else 1
    return read(x).viewing(Link(x, read, write), tuple(strides))


def _resized(x: Traced, axis: int, size: Dim) -> Traced:
    """A view for `_column`, which neither reads nor writes what this adds."""

    def read(whole: Traced) -> Traced:
        return shaping.resize(whole, axis, size)

    link = Link(x, read, lambda whole, part: shaping.resize(part, axis, whole.dims[axis], True))
    return read(x).viewing(link, x.eager_strides)


def _column(x: Traced, axis: int, rows: Dim, step: int, column: int) -> Traced:
    """Of the matrix that has one row for each step along `axis`."""
    whole = sizes.product([rows], step) if rows.is_dynamic else Dim.fixed(rows.peek() * step)
    dims = shaping.replaced(x.dims, axis, rows, Dim.fixed(step))
    matrix = shaping.with_axes(_resized(x, axis, whole), dims, rows.is_dynamic)
    return shaping.squeeze(shaping.cut(matrix, axis + 1, column, 1), axis + 1)


def _every_nth(x: Traced, axis: int, start: int, step: int) -> Traced:
    """Of a dynamic axis."""
    column = _column(x, axis, sizes.every_nth(x.dims[axis], 0, step), step, start)
    return _shortened(column, axis, sizes.every_nth(x.dims[axis], start, step))


def _slice(x: Traced, axis: int, entry: slice) -> Traced:
    dim, stop = x.dims[axis], entry.stop
    start, step = (
        None if part is None else shaping.as_int(part, "a slice")
        for part in (entry.start, entry.step)
    )
    if not start and step in (None, 1):
        if stop is None:
            return x
        if isinstance(stop, TracedSize) and shaping.may_count_rows(stop.dim):
            return _prefix(x, axis, stop.dim)
    if dim.is_dynamic and stop is None and 0 <= (start or 0) < (step or 1):
        return _every_nth(x, axis, start or 0, step or 1)
    stop = None if stop is None else shaping.as_int(stop, "a slice")
    if dim.is_dynamic and stop is not None and min(start or 0, stop, step or 1) >= 0:
        x = _prefix(x, axis, Dim.given(stop, "the end of a slice"))
        if not start and step in (None, 1):
            return x

    run = range(x.dims[axis].width("this slice"))[start:stop:step]
    # A search's function has no matrices.
    if run.step > 1 and len(run) > 2 and not Tracer.current().is_in_pair:
        x = shaping.cut(x, axis, run.start, run[-1] + 1 - run.start)
        return _column(x, axis, Dim.fixed(len(run)), run.step, 0)
    return shaping.cut(x, axis, run.start, len(run)) if run.step == 1 else _select(x, axis, run)


def _check_position(dim: Dim, size: int, position: int) -> None:
    if not -size <= position < size:
        raise IndexError(f"the index is {position}, but {dim.describe()}")


def _position(dim: Dim, entry: Any) -> int:
    size, position = dim.width("this index"), shaping.as_int(entry, "an index")
    _check_position(dim, size, position)
    return position % size


def _counted_from_end(x: Traced, axis: int, position: int) -> Traced:
    with session.calling():
        chosen = creation.positions(x, axis) == TracedSize(x.dims[axis]).at_run_time() + position
        result = reductions.pick(x, chosen, axis)
    link = Link(
        x,
        lambda whole: reductions.pick(whole, chosen, axis),
        lambda whole, part: elementwise.where(chosen, shaping.expand_dims(part, axis), whole),
    )
    return result.viewing(link, x.eager_strides[:axis] + x.eager_strides[axis + 1 :])


def _element(x: Traced, axis: int, entry: Any) -> Traced:
    position, dim = shaping.as_int(entry, "an index"), x.dims[axis]
    # Another number of steps must not compile anew.
    is_time = dim.root.is_time and not dim.root.is_width
    if is_time and dim.root.hint is not None:
        _check_position(dim, dim.root.hint, position)
    if is_time and position < 0:
        Tracer.current().require_at_most(Dim.fixed(-position, _NEEDED), dim, "the index")
        return _counted_from_end(x, axis, position)
    if (is_time or dim.is_dynamic) and position >= 0:
        x = _prefix(x, axis, Dim.fixed(position + 1, _NEEDED))
    return shaping.squeeze(shaping.cut(x, axis, _position(x.dims[axis], position), 1), axis)


def as_index_array(entry: Any) -> Traced:
    ids = as_array(entry)
    if ids.node.dtype == "bool":
        raise TypeError("indices must be integers here, not a mask")
    if ids.node.dtype == "uint8" and Tracer.current().backend.is_torch:
        raise TypeError("torch takes an index of uint8 for a mask; convert it to int32 or int64")
    return creation.as_indices(ids, "indexing")


def take(table: Any, indices: Any, axis: Any = 0) -> Traced:
    x, ids = as_array(table), as_index_array(indices)
    axis = normalize_axis(axis, x.ndim)
    result = Traced(lookup.take(x, ids, axis).node, x.weak)
    if ids.ndim and axis == 0:
        result.is_lookup = result.dims[0].root.is_lookup = True
    return result


def checked(ids: Traced, dim: Dim) -> Traced:
    """`ids`, after the check of their range that a lookup makes."""
    return take(creation.iota(dim), ids)


def _take_together(x: Traced, indices: dict[int, Traced]) -> Traced:
    """`x[rows, columns]`, whose result begins with the indices' common axes.

    One axis is looked up, and the others are then searched for their index.
    """
    rank = len(broadcast([ids.dims for ids in indices.values()], "indexing", ones_stretch=False))
    looked_up, *searched = sorted(indices, key=lambda axis: not x.dims[axis].is_dynamic)
    rest = [axis for axis in range(x.ndim) if axis not in indices]
    result = take(shaping.arrange(x, [looked_up, *searched, *rest]), indices[looked_up])
    result = shaping.padded(result, before=rank - indices[looked_up].ndim)
    for axis in searched:
        x.dims[axis].width("a second index array")
        ids = shaping.padded(checked(indices[axis], x.dims[axis]), after=result.ndim - rank)
        result = reductions.pick(result, ids == creation.positions(result, rank), rank)
    return result


def _take_all(x: Traced, indices: dict[int, Traced], stays_in_place: bool) -> Traced:
    first = min(indices)
    if Tracer.current().is_in_pair:
        for axis in sorted(indices, reverse=True):
            x = take(x, indices[axis], axis)
        return x
    if len(indices) == 1:
        result = take(x, indices[first], first)
        rank, at = indices[first].ndim, first
    else:
        result = _take_together(x, indices)
        rank, at = result.ndim - x.ndim + len(indices), 0
    others = [axis for axis in range(result.ndim) if not at <= axis < at + rank]
    place = first if stays_in_place else 0
    return shaping.arrange(result, [*others[:place], *range(at, at + rank), *others[place:]])


def is_array(entry: Any) -> bool:
    return isinstance(entry, Traced) or has_dlpack(entry)


def entries_of(x: Traced, key: Any) -> list[Any]:
    """One entry for each axis of `x`, and None for each new axis."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        is_int = hasattr(entry, "__index__") and not isinstance(entry, bool)
        is_basic = is_int or entry is None or entry is Ellipsis or isinstance(entry, slice)
        if not (is_basic or is_array(entry) or isinstance(entry, list)):
            raise TypeError(
                f"cannot index with {type(entry).__name__}; use ints, slices, None, ... and "
                "integer arrays"
            )
    dots = [at for at, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    unnamed = x.ndim - sum(e is not None and e is not Ellipsis for e in entries)
    if unnamed < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array with {x.ndim} axes")
    entries[dots[0] : dots[0] + 1] = [WHOLE] * unnamed
    return entries


def _is_one_run(flags: Sequence[bool]) -> bool:
    at = [position for position, flag in enumerate(flags) if flag]
    return not at or at[-1] - at[0] < len(at)


def is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and all(
        each is None for each in (entry.start, entry.stop, entry.step)
    )


def _are_many(entries: Sequence[Any]) -> list[bool]:
    return [is_array(entry) or isinstance(entry, list) for entry in entries]


def check_order(entries: Sequence[Any]) -> None:
    is_many = _are_many(entries)
    is_advanced = [entry is not None and not isinstance(entry, slice) for entry in entries]
    if any(is_many) and is_many != is_advanced and not _is_one_run(is_advanced):
        raise IndexError(
            "NumPy and torch order the axes differently when a slice separates an int from an "
            "index array; index in two steps"
        )


def index(x: Traced, key: Any) -> Traced:
    entries = entries_of(x, key)
    check_order(entries)
    is_many = _are_many(entries)
    indices: dict[int, Traced] = {}
    axis = 0
    for entry in entries:
        if entry is None:
            x = shaping.expand_dims(x, axis)
        elif isinstance(entry, slice):
            x = _slice(x, axis, entry)
        elif is_array(entry):
            indices[axis] = as_index_array(entry)
        elif isinstance(entry, list):
            if sum(is_many) > 1:
                raise TypeError("a list cannot be one of several index arrays; pass an array")
            x = _select(x, axis, [_position(x.dims[axis], each) for each in entry])
        else:
            x = _element(x, axis, entry)
            continue
        axis += 1
    return _take_all(x, indices, _is_one_run(is_many)) if indices else x


def along(x: Traced, axis: Any, entry: Any) -> Traced:
    """`x` indexed along one axis."""
    return index(x, (*[WHOLE] * normalize_axis(axis, x.ndim), entry))


def flip(value: Any, axis: Any = None) -> Traced:
    x = as_array(value)
    for each in normalize_axes(axis, x.ndim):
        x = _slice(x, each, slice(None, None, -1))
    return x


def take_along_axis(value: Any, indices: Any, axis: Any = -1) -> Traced:
    x, ids = as_array(value), as_index_array(indices)
    if ids.ndim != x.ndim:
        raise ValueError(f"the indices need as many axes as {x.shape}, but have shape {ids.shape}")
    axis = normalize_axis(axis, x.ndim)
    x.dims[axis].width("taking along an axis")
    spread = shaping.expand_dims(shaping.moveaxis(x, axis, -1), axis)
    wanted = shaping.padded(checked(ids, x.dims[axis]), after=1)
    chosen = elementwise.compare("eq", wanted, creation.iota(x.dims[axis]))
    return reductions.pick(spread, chosen, x.ndim)
