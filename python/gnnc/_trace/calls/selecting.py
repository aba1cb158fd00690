"""`x[key]` and its kin, which keep track of graphs' edges and of what was gathered along them."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..arrays import counts, indexing, session, shaping
from ..arrays.value import Link, Traced, as_array, records_gradients
from ..graphs.ends import End, edge_list, end_numbers
from ..graphs.from_indices import known_end
from ..graphs.selections import subgraph
from ..record.dims import normalize_axis
from . import masks, scatter


# The compiler moves a linear map from edges to nodes through gathers and concatenations, but not
# through an index, which layers with towers or heads put between them. So `x[:, i]` is taken from
# what `x` was gathered or joined from.
class _Gathered(NamedTuple):
    end: End
    rows: Traced
    axis: int


class _Joined(NamedTuple):
    parts: list[_Gathered | _Joined | Traced]
    axis: int


def _from_origin(x: _Gathered | _Joined | Traced, axis: int, position: int) -> Traced | None:
    """None if `axis` is one that was gathered or joined along."""
    if isinstance(x, Traced):
        return indexing.along(x, axis, position)
    if axis == x.axis:
        return None
    along = x.axis - (axis < x.axis)
    if isinstance(x, _Gathered):
        return x.end.gather(indexing.along(x.rows, axis, position), along)
    parts = [_from_origin(part, axis, position) for part in x.parts]
    return None if any(part is None for part in parts) else shaping.concat(parts, along)


def concat(tensors: Any, dim: Any = 0) -> Traced:
    result = shaping.concat(tensors, dim)
    parts = [as_array(x) for x in tensors]
    if records_gradients() and any("origin" in x.facts for x in parts):
        origins = [x.facts.get("origin") or x.copied() for x in parts]
        result.facts["origin"] = _Joined(origins, normalize_axis(dim, result.ndim))
    return result


def index_select(x: Traced, dim: Any, index: Any) -> Traced:
    axis = normalize_axis(dim, x.ndim)
    if not (end := known_end(index, x.dims[axis])):
        return indexing.take(x, index, axis)
    if axis == 1 and "rows" in x.facts and not end.graph.has_repeats:
        first, _ = x.facts["rows"]
        if first.graph.node.scope is None:  # unlike a snapshot
            return edge_list(subgraph(first.graph, end), x.node.dtype, first.name == "dst")
    result = end.gather(x, axis).copied()
    if records_gradients():  # or else what is taken from its origin would have a gradient
        result.facts["origin"] = _Gathered(end, x.copied(), axis)
    return result


def is_basic(key: Any) -> bool:
    """Whether eager code gives a view."""
    entries = key if isinstance(key, tuple) else [key]
    arrays = (as_array(entry) for entry in entries if indexing.is_array(entry))
    is_listed = any(isinstance(entry, list) for entry in entries)
    return not is_listed and not any(ids.ndim or ids.node.dtype == "bool" for ids in arrays)


def _at_run_time(x: Traced, entries: list[Any]) -> Traced:
    """The view at positions that only a call knows."""
    key = tuple(as_array(each).copied() if indexing.is_array(each) else each for each in entries)

    def write(whole: Traced, part: Traced) -> Traced:
        scatter.assign(whole, key, part)
        return whole

    with session.calling():
        result = indexing.index(x, key).copied()
    strides, kept = iter(x.eager_strides), []
    for entry in entries:
        stride = 1 if entry is None else next(strides)
        kept += [stride * (getattr(entry, "step", 1) or 1)] * (
            entry is None or type(entry) is slice
        )
    return result.viewing(Link(x, lambda whole: indexing.index(whole, key), write), tuple(kept))


def _by_masks(x: Traced, key: tuple[Any, ...]) -> Traced:
    """A mask stands for the indices of what it chooses, along each of its axes."""
    indices: list[Any] = []
    for entry in key:
        indices += masks.positions(entry) if scatter.is_mask(entry) else [entry]
    entries = indexing.entries_of(x, tuple(indices))
    axes = [entry for entry in entries if entry is not None]
    at = 0
    for entry in key:
        if scatter.is_mask(entry):
            axis = next(axis for axis, each in enumerate(axes) if each is indices[at])
            masks.line_up(x, axis, as_array(entry))
        at += entry.ndim if scatter.is_mask(entry) else 1
    return get(x, tuple(indices))


def get(x: Traced, key: Any) -> Traced:
    if scatter.is_mask(key):
        return masks.select(x, as_array(key))
    if isinstance(key, tuple) and any(map(scatter.is_mask, key)):
        return _by_masks(x, key)
    entries = indexing.entries_of(x, key)
    chosen = [at for at, each in enumerate(entries) if not indexing.is_whole(each)]
    axis, entry = (chosen[0], entries[chosen[0]]) if len(chosen) == 1 else (0, None)
    if isinstance(entry, Traced) and known_end(entry, x.dims[axis]):
        return index_select(x, axis, entry)
    if session.current().viewing and any(map(indexing.is_array, entries)):
        return _at_run_time(x, entries)
    result, known = indexing.index(x, key), None
    if type(entry) is int:
        with session.calling():
            if axis == 0 and "rows" in x.facts:
                known = end_numbers(x.facts["rows"][entry], x.node.dtype)
            elif "origin" in x.facts:
                known = _from_origin(x.facts["origin"], axis, entry)
    if known is not None:
        result.become(known, len(result.memory.edits))
        result.facts.update(known.facts)
    if type(entry) is int and axis == 0:
        counts.note_row(result, x, entry)
    return result


def unbind(x: Traced, axis: Any = 0, purpose: str = "unbind") -> tuple[Traced, ...]:
    if "rows" in x.facts and normalize_axis(axis, x.ndim) == 0:
        return get(x, 0), get(x, 1)
    pieces = shaping.unbind(x, axis, purpose)
    for row, piece in enumerate(pieces if normalize_axis(axis, x.ndim) == 0 else ()):
        counts.note_row(piece, x, row)
    return pieces


def flip(x: Traced, *axes: Any, dims: Any = None, axis: Any = None) -> Traced:
    chosen = shaping.as_shape(axes) or (axis if dims is None else dims)
    if "rows" in x.facts and shaping.as_shape([chosen]) == [0] and not session.current().viewing:
        first, _ = x.facts["rows"]
        return edge_list(first.graph, x.node.dtype, first.name == "src")
    return indexing.flip(x, chosen)
