"""`x[key]`, with NumPy's rules for where the result's axes go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arrays.exchange import has_dlpack
from ..record.dims import Dim, broadcast, normalize_axes, normalize_axis
from ..record.tracer import Tracer
from . import creation, elementwise, lookup, reductions, reshaping, shaping
from .value import Traced, TracedSize, as_array

_WHOLE = slice(None)
_NEEDED = "the length that an index needs"


def _prefix(x: Traced, axis: int, length: Dim) -> Traced:
    whole = x.dims[axis]
    if length.root is whole.root:
        return x
    Tracer.current().require_at_most(length, whole, "the index")
    return shaping.resize(x, axis, length, shortens=True)


def _select(x: Traced, axis: int, chosen: Sequence[int]) -> Traced:
    """Positions of a static axis, in any order."""
    runs: list[list[int]] = []
    for position in chosen:
        if runs and sum(runs[-1]) == position:
            runs[-1][1] += 1
        else:
            runs.append([position, 1])
    shaping.check_pieces(len(runs), "this index")
    return shaping.concat([shaping.cut(x, axis, *run) for run in runs or [[0, 0]]], axis)


def _every_nth(x: Traced, axis: int, run: range) -> Traced:
    """As the first column of a matrix that has one row for each step."""
    x = shaping.cut(x, axis, run.start, run[-1] + 1 - run.start)
    x = shaping.resize(x, axis, Dim.fixed(len(run) * run.step))
    rows = reshaping.unflatten(x, axis, [len(run), run.step])
    return shaping.squeeze(shaping.cut(rows, axis + 1, 0, 1), axis + 1)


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
    stop = None if stop is None else shaping.as_int(stop, "a slice")
    if dim.is_dynamic and stop is not None and min(start or 0, stop, step or 1) >= 0:
        x = _prefix(x, axis, Dim.given(stop, "the end of a slice"))
        if not start and step in (None, 1):
            return x

    run = range(x.dims[axis].width("this slice"))[start:stop:step]
    # A search's function has no matrices.
    if run.step > 1 and len(run) > 2 and not Tracer.current().is_in_pair:
        return _every_nth(x, axis, run)
    return shaping.cut(x, axis, run.start, len(run)) if run.step == 1 else _select(x, axis, run)


def _check_position(dim: Dim, size: int, position: int) -> None:
    if not -size <= position < size:
        raise IndexError(f"the index is {position}, but {dim.describe()}")


def _position(dim: Dim, entry: Any) -> int:
    size, position = dim.width("this index"), shaping.as_int(entry, "an index")
    _check_position(dim, size, position)
    return position % size


def _element(x: Traced, axis: int, entry: Any) -> Traced:
    position, dim = shaping.as_int(entry, "an index"), x.dims[axis]
    # Another number of steps must not compile anew.
    is_time = dim.root.is_time and not dim.root.is_width
    if is_time and dim.root.hint is not None:
        _check_position(dim, dim.root.hint, position)
    if is_time and position < 0:
        Tracer.current().require_at_most(Dim.fixed(-position, _NEEDED), dim, "the index")
        wanted = TracedSize(dim).at_run_time() + position
        return reductions.pick(x, creation.positions(x, axis) == wanted, axis)
    if (is_time or dim.is_dynamic) and position >= 0:
        x = _prefix(x, axis, Dim.fixed(position + 1, _NEEDED))
    return shaping.squeeze(shaping.cut(x, axis, _position(x.dims[axis], position), 1), axis)


def _as_index_array(entry: Any) -> Traced:
    ids = as_array(entry)
    if ids.node.dtype == "bool":
        raise TypeError(
            "indexing with a mask would give a shape that depends on the data; use gnnc.where, or "
            "where= on a reduction"
        )
    if ids.node.dtype == "uint8" and Tracer.current().backend.is_torch:
        raise TypeError("torch takes an index of uint8 for a mask; convert it to int32 or int64")
    return creation.as_indices(ids, "indexing")


def take(table: Any, indices: Any, axis: Any = 0) -> Traced:
    x, ids = as_array(table), _as_index_array(indices)
    axis = normalize_axis(axis, x.ndim)
    result = Traced(lookup.take(x, ids, axis).node, x.weak)
    if ids.ndim and axis == 0:
        result.is_lookup = result.dims[0].root.is_lookup = True
    return result


def _checked(ids: Traced, dim: Dim) -> Traced:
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
        ids = shaping.padded(_checked(indices[axis], x.dims[axis]), after=result.ndim - rank)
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


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Traced) or has_dlpack(entry)


def _entries(x: Traced, key: Any) -> list[Any]:
    """One entry for each axis of `x`, and None for each new axis."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        is_int = hasattr(entry, "__index__") and not isinstance(entry, bool)
        is_basic = is_int or entry is None or entry is Ellipsis or isinstance(entry, slice)
        if not (is_basic or _is_array(entry) or isinstance(entry, list)):
            raise TypeError(
                f"cannot index with {type(entry).__name__}; use ints, slices, None, ... and "
                "integer arrays"
            )
    dots = [at for at, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    unnamed = x.ndim - sum(e is not None and e is not Ellipsis for e in entries)
    if unnamed < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array with {x.ndim} axes")
    entries[dots[0] : dots[0] + 1] = [_WHOLE] * unnamed
    return entries


def _is_one_run(flags: Sequence[bool]) -> bool:
    at = [position for position, flag in enumerate(flags) if flag]
    return not at or at[-1] - at[0] < len(at)


def index(x: Traced, key: Any) -> Traced:
    entries = _entries(x, key)
    is_many = [_is_array(entry) or isinstance(entry, list) for entry in entries]
    is_advanced = [entry is not None and not isinstance(entry, slice) for entry in entries]
    if any(is_many) and is_many != is_advanced and not _is_one_run(is_advanced):
        raise IndexError(
            "NumPy and torch order the axes differently when a slice separates an int from an "
            "index array; index in two steps"
        )

    indices: dict[int, Traced] = {}
    axis = 0
    for entry in entries:
        if entry is None:
            x = shaping.expand_dims(x, axis)
        elif isinstance(entry, slice):
            x = _slice(x, axis, entry)
        elif _is_array(entry):
            indices[axis] = _as_index_array(entry)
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
    return index(x, (*[_WHOLE] * normalize_axis(axis, x.ndim), entry))


def flip(value: Any, axis: Any = None) -> Traced:
    x = as_array(value)
    for each in normalize_axes(axis, x.ndim):
        x = _slice(x, each, slice(None, None, -1))
    return x


def take_along_axis(value: Any, indices: Any, axis: Any = -1) -> Traced:
    x, ids = as_array(value), _as_index_array(indices)
    if ids.ndim != x.ndim:
        raise ValueError(f"the indices need as many axes as {x.shape}, but have shape {ids.shape}")
    axis = normalize_axis(axis, x.ndim)
    x.dims[axis].width("taking along an axis")
    spread = shaping.expand_dims(shaping.moveaxis(x, axis, -1), axis)
    wanted = shaping.padded(_checked(ids, x.dims[axis]), after=1)
    chosen = elementwise.compare("eq", wanted, creation.iota(x.dims[axis]))
    return reductions.pick(spread, chosen, x.ndim)
