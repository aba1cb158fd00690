"""Writes to the places that an index names: `x[key] = value`, `index_add`, `scatter` and kin."""

from __future__ import annotations

import functools
from typing import Any

from ..._base.dtypes import FLOATS
from ..arrays import creation, edits, elementwise, indexing, reductions, reshaping, session, shaping
from ..arrays.value import Traced, as_array, as_operand
from ..graphs.ends import End
from ..graphs.from_indices import checked_end_of, end_of
from ..record.dims import normalize_axis
from . import masks

_REDUCERS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "set": "last"}


def _last(end: End, messages: Traced, axis: int) -> Traced:
    """Of the messages to one place, the last, as after writing them in turn."""
    if not end.graph.has_repeats:
        return end.reduce("sum", messages, axis)
    order = creation.positions(messages, axis) + 1
    order = shaping.padded(order, before=axis)
    is_last = order == end.gather(end.reduce("max", order, axis), axis)
    return end.reduce(
        "sum", elementwise.where(is_last, reductions.reducible("sum", messages), 0), axis
    )


def _shares_with_base(reducer: str, messages: Traced, keeps_base: bool) -> bool:
    return keeps_base and reducer in ("max", "min") and messages.node.dtype in FLOATS


def _with_base(reducer: str, base: Traced, total: Traced, ties: Traced) -> Traced:
    """The extreme of `base` and of `total`, for which `ties` messages tie. Where the two are
    equal, the base gets the same share of the gradient as each of those messages."""
    (base, restore), total = elementwise.widened(base), elementwise.widened(total)[0]
    share, gap = 1 / (elementwise.convert(ties, base.node.dtype) + 1), total - base
    result = elementwise.arithmetic(f"{reducer}imum", base, total)
    # The first mean is exact for infinities, whose gap is NaN, and the second for finite numbers.
    is_infinite = elementwise.isnan(gap) & (ties > 0)
    result = elementwise.where(is_infinite, base * share + total * (1 - share), result)
    return restore(elementwise.where(gap == 0, total - gap * share, result))


def _joined(reducer: str, base: Traced, total: Traced, count: Traced, keeps_base: bool) -> Traced:
    """`total` has the reduction of the `count` messages to each place; for a mean, their sum."""
    if reducer == "mean":
        total, count = (total + base, count + 1) if keeps_base else (total, count)
        divisor = elementwise.arithmetic("maximum", count, 1)
        total = total / divisor if base.node.dtype in FLOATS else total // divisor
    elif keeps_base and reducer != "last":
        total = elementwise.arithmetic("add" if reducer == "sum" else f"{reducer}imum", base, total)
    if not (keeps_base and reducer == "sum"):
        total = elementwise.where(count > 0, total, base)
    return edits.fitted(total, base)


def _at_end(
    reducer: str, base: Traced, axis: int, end: End, messages: Traced, keeps_base: bool
) -> Traced:
    dims = shaping.replaced(base.dims, axis, end.graph.node.dims[2])
    messages = shaping.stretch(messages, dims, "a scatter")
    if reducer == "last":
        total = _last(end, messages, axis)
    elif _shares_with_base(reducer, messages, keeps_base):
        total = _with_base(reducer, base, *end.graph._extreme(reducer, end.name, messages, axis))
        keeps_base = False
    else:
        total = end.reduce("sum" if reducer == "mean" else reducer, messages, axis)
    count = shaping.padded(end.graph._degree(end.name), axis, base.ndim - axis - 1)
    return _joined(reducer, base, total, count, keeps_base)


def _by_comparing(
    reducer: str, base: Traced, axis: int, ids: Traced, messages: Traced, keeps_base: bool
) -> Traced:
    """Each index is compared with every place along an axis of fixed width."""
    size = base.dims[axis].width("a scatter with an index for each element")
    reductions.require((ids >= 0) & (ids < size), f"an index is out of bounds for a size of {size}")
    ids, messages = (shaping.expand_dims(each, axis + 1) for each in (ids, messages))
    places = shaping.padded(creation.iota(base.dims[axis]), after=base.ndim - axis - 1)
    is_hit = ids == places
    count = reductions.sum(is_hit, axis)
    messages = shaping.stretch(messages, (is_hit + messages * 0).dims, "a scatter")
    if reducer == "last":
        order = creation.positions(is_hit, axis) + 1
        last = reductions.extreme("max", order * is_hit, axis, keepdims=True)
        total = reductions.pick(messages, order == last, axis)
    elif reducer in ("max", "min"):
        total = reductions.extreme(reducer, messages, axis, where=is_hit)
        if _shares_with_base(reducer, messages, keeps_base):
            ties = reductions.sum(is_hit & (messages == shaping.expand_dims(total, axis)), axis)
            total, keeps_base = _with_base(reducer, base, total, ties), False
    else:
        total = reductions.sum(messages, axis, where=is_hit)
    return _joined(reducer, base, total, count, keeps_base)


def _reducer_named(name: str) -> str:
    if name not in _REDUCERS:
        raise ValueError(f"a scatter by {name!r} cannot be traced; use sum, mean, amax or amin")
    return _REDUCERS[name]


def by_index(
    x: Traced, dim: Any, index: Any, source: Any, reduce: str, include_self: bool = True
) -> Traced:
    """`index` has one axis, and names whole slices."""
    axis, ids, reducer = normalize_axis(dim, x.ndim), as_array(index), _reducer_named(reduce)
    ids = shaping.padded(ids, before=int(ids.ndim == 0))
    if ids.ndim != 1:
        raise ValueError(f"the index must have one axis, but has shape {ids.shape}")
    messages = (
        elementwise.convert(as_operand(source), x.node.dtype) if not x.weak else as_array(source)
    )
    if ids.node.changes_with_step:
        spread = shaping.padded(ids, axis, x.ndim - axis - 1)
        messages = shaping.padded(messages, before=x.ndim - messages.ndim)
        return _by_comparing(reducer, x, axis, spread, messages, include_self)
    return _at_end(reducer, x, axis, checked_end_of(ids, x.dims[axis]), messages, include_self)


def index_add(x: Traced, dim: Any, index: Any, source: Any, *, alpha: Any = None) -> Traced:
    return by_index(x, dim, index, source if alpha is None else as_array(source) * alpha, "sum")


def scatter_reduce(
    x: Traced, dim: Any, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Traced:
    """`index` has an entry for each element of `src`."""
    axis, ids, messages = normalize_axis(dim, x.ndim), as_array(index), as_array(src)
    if ids.ndim != x.ndim or messages.ndim not in (0, x.ndim):
        raise ValueError(
            f"a scatter needs equal ranks, not {x.shape}, {ids.shape}, {messages.shape}"
        )
    # torch takes a corner of larger arrays, where a broadcast would take them whole.
    for each, dim in enumerate(ids.dims):
        for other in [x] * (each != axis) + [messages] * (messages.ndim > 0):
            dim.join(other.dims[each], "a scatter")
    line = ids if ids.ndim == 1 else ids.facts.get("line")
    if line is not None and line.dims[0].root is ids.dims[axis].root:
        return by_index(x, axis, line, messages, reduce, include_self)
    messages = shaping.stretch(messages, ids.dims, "a scatter")
    others = [each for each in range(x.ndim) if each != axis]
    across = next((each for each in others if not shaping.may_count_rows(x.dims[each])), None)
    if across is None or not shaping.may_count_rows(x.dims[axis]):
        return _by_comparing(_reducer_named(reduce), x, axis, ids, messages, include_self)
    columns = zip(
        *(shaping.unbind(each, across, "a scatter") for each in (x, ids, messages)), strict=True
    )
    one = functools.partial(scatter_reduce, reduce=reduce, include_self=include_self)
    return shaping.stack(
        [one(base, axis - (across < axis), *rest) for base, *rest in columns], across
    )


def scatter(
    x: Traced, dim: Any, index: Any, src: Any = None, value: Any = None, reduce: str = "set"
) -> Traced:
    return scatter_reduce(
        x, dim, index, value if src is None else src, "sum" if reduce == "add" else reduce
    )


def is_mask(entry: Any) -> bool:
    return indexing.is_array(entry) and as_array(entry).node.dtype == "bool"


def _masked(old: Traced, axis: int, mask: Traced, value: Any) -> Traced:
    masks.line_up(old, axis, mask)
    after, chosen = old.ndim - axis - mask.ndim, getattr(value, "deferred", None)
    is_same = isinstance(chosen, masks.Selection) and chosen.mask.node is mask.node and axis == 0
    new = value.deferred.whole if is_same else as_array(value)
    if not is_same and not all(dim.can_stretch for dim in new.dims[: new.ndim - after]):
        rows, end = masks.flattened(old, axis, mask)
        rows = _at_end("last", rows, axis, end, elementwise.convert(new, old.node.dtype), False)
        return reshaping.with_axes(rows, old.dims)
    return elementwise.where(shaping.padded(mask, after=after), edits.fitted(new, old), old)


def assign(x: Traced, key: Any, value: Any, reduce: str = "set") -> None:
    """`x[key] = value`."""
    if is_mask(key):
        return edits.overwrite(x, _masked(x.copied(), 0, as_array(key), value))
    given: list[Any] = []
    for entry in key if isinstance(key, tuple) else [key]:  # a mask may span several axes
        given += [entry, *[indexing.WHOLE] * (entry.ndim - 1 if is_mask(entry) else 0)]
    entries = indexing.entries_of(x, tuple(given))
    arrays = [at for at, entry in enumerate(entries) if indexing.is_array(entry)]
    if len(arrays) + sum(isinstance(entry, list) for entry in entries) > 1:
        raise TypeError("an assignment can be traced with one index array at most; use scatter")
    if isinstance(value, (list, tuple)):
        value = shaping.stack(value)
    basic = [indexing.WHOLE if at in arrays else entry for at, entry in enumerate(entries)]
    with session.calling("always"):
        part = indexing.index(x, tuple(basic))
    if arrays:
        indexing.check_order(entries)
        axis = sum(entry is None or isinstance(entry, slice) for entry in entries[: arrays[0]])
        ids, old = as_array(entries[arrays[0]]), part.copied()
        if ids.node.dtype == "bool":
            value = _masked(old, axis, ids, value)
        elif ids.ndim > 1:
            raise ValueError(f"the indices of an assignment must have one axis, not {ids.shape}")
        else:
            new = (
                as_array(value)
                if old.weak
                else elementwise.convert(as_operand(value), old.node.dtype)
            )
            if ids.ndim == 0:
                ids = indexing.as_index_array(ids)[None]
                new = shaping.expand_dims(shaping.padded(new, old.ndim - 1 - new.ndim), axis)
            end = end_of(indexing.as_index_array(ids), old.dims[axis])
            value = _at_end(_REDUCERS[reduce], old, axis, end, new, True)
    return edits.overwrite(part, value)


def add_at(x: Traced, key: Any, value: Any) -> None:
    """As `x[key] += value`, but an index that is repeated adds each time."""
    entries = indexing.entries_of(x, key)
    is_listed = any(indexing.is_array(each) and not is_mask(each) for each in entries)
    if not is_listed:
        raise TypeError("adding at indices can be traced only with an array of integers")
    assign(x, key, value, "sum")


def index_put(x: Traced, indices: Any, values: Any, accumulate: bool = False) -> Traced:
    result = x.copied()
    (add_at if accumulate else assign)(result, tuple(indices), values)
    return result
