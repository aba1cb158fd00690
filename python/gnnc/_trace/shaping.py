"""Operations that add, drop, cut or join axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._dtypes import FLOATS, DType, computed_in
from . import elementwise
from . import value as values
from .dims import Dim, normalize_axis
from .trace import Tracer


def _emit(
    template: str, x: values.Traced, dims: Sequence[Dim], dtype: DType | None = None
) -> values.Traced:
    node = Tracer.current().operation(template + " : {t0} -> {r}", [x.node], dims, dtype or x.dtype)
    return values.Traced(node, x.weak)


def _arrange(x: values.Traced, sources: Sequence[int | None]) -> values.Traced:
    """Each result axis is the named axis of `x`, or a new one of size 1."""
    if list(sources) == list(range(x.ndim)):
        return x
    axes = [sources.index(axis) for axis in range(x.ndim)]
    dims = [Dim.fixed(1) if axis is None else x.dims[axis] for axis in sources]
    return _emit(f"gnn.broadcast {{0}} axes {axes}", x, dims)


def transpose(x: values.Traced) -> values.Traced:
    return _arrange(x, range(x.ndim)[::-1])


def _summed_axes(x: values.Traced, axis: Any) -> list[int]:
    given = range(x.ndim) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    axes = sorted(normalize_axis(each, x.ndim) for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}, which repeats an axis")
    return axes


def sum(x: values.Traced, axis: Any, keepdims: bool, dtype: DType | None = None) -> values.Traced:
    x = elementwise.as_float(x)
    axes = _summed_axes(x, axis)
    kept = [each for each in range(x.ndim) if each not in axes]
    total = _emit(f"gnn.sum {{0}} axes {axes}", x, [x.dims[each] for each in kept], dtype)
    if not keepdims:
        return total
    return _arrange(total, [kept.index(each) if each in kept else None for each in range(x.ndim)])


def mean(x: values.Traced, axis: Any, keepdims: bool) -> values.Traced:
    x = elementwise.as_float(x)
    result = sum(x, axis, keepdims, computed_in(x.dtype))
    for each in _summed_axes(x, axis):
        result = result / values.TracedSize(x.dims[each]).at_run_time()
    return values.Traced(elementwise.convert(result, x.dtype).node, x.weak)


def _slice(x: values.Traced, axis: int, run: range) -> values.Traced:
    if run.step != 1:
        raise ValueError(f"a slice must have step 1, not {run.step}")
    dims = [*x.dims[:axis], Dim.fixed(len(run), "a slice's length"), *x.dims[axis + 1 :]]
    return _emit(f"gnn.slice {{0}} axis {axis} from {run.start}", x, dims)


def index(x: values.Traced, key: Any) -> values.Traced:
    """Basic indexing: ints, slices, None and `...`."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        is_int = hasattr(entry, "__index__") and not isinstance(entry, (bool, values.Traced))
        if not (is_int or entry is None or entry is Ellipsis or isinstance(entry, slice)):
            raise TypeError(
                f"cannot index with {type(entry).__name__}; use ints, slices, None and ..."
            )
    dots = [at for at, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    unnamed = x.ndim - len([e for e in entries if e is not None and e is not Ellipsis])
    if unnamed < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array with {x.ndim} axes")
    entries[dots[0] : dots[0] + 1] = [slice(None)] * unnamed

    sources: list[int | None] = []
    axis = 0
    for entry in entries:
        if entry is None:
            sources.append(None)
        elif isinstance(entry, slice):
            if any(part is not None for part in (entry.start, entry.stop, entry.step)):
                x = _slice(x, axis, range(x.dims[axis].width("a slice"))[entry])
            sources.append(axis)
            axis += 1
        else:
            size = x.dims[axis].width("an integer index")
            if not -size <= int(entry) < size:
                raise IndexError(f"the index is {int(entry)}, but {x.dims[axis].describe()}")
            if x.dtype not in FLOATS:
                raise TypeError(f"an integer index needs a floating-point array, not {x.dtype}")
            start = int(entry) % size
            x = sum(_slice(x, axis, range(start, start + 1)), axis, keepdims=False)
    return _arrange(x, sources)


def concat(arrays: Sequence[Any], axis: Any) -> values.Traced:
    if not isinstance(arrays, (tuple, list)) or not arrays:
        raise TypeError("concat takes a list of one or more arrays")
    parts = [values.as_array(array) for array in arrays]
    first = parts[0]
    axis = normalize_axis(axis, first.ndim)
    total = 0
    for part in parts:
        if part.ndim != first.ndim:
            raise ValueError(
                f"concat needs equal ranks, but has shapes {first.shape} and {part.shape}"
            )
        total += part.dims[axis].width("concat")
        for each in range(first.ndim):
            if each != axis:
                part.dims[each].join(first.dims[each], "concat")
    dtype, weak = elementwise.common_type(parts)
    dims = [*first.dims[:axis], Dim.fixed(total, "the joined axis"), *first.dims[axis + 1 :]]
    nodes = [elementwise.convert(part, dtype).node for part in parts]
    template = f"gnn.concat {{all}} axis {axis} : ({{types}}) -> {{r}}"
    return values.Traced(Tracer.current().operation(template, nodes, dims, dtype), weak)


def matmul(left: Any, right: Any) -> values.Traced:
    x, weight = values.as_array(left), values.as_array(right)
    if x.ndim == 0 or weight.ndim not in (1, 2):
        raise ValueError(
            f"@ multiplies an array by a matrix or a vector, "
            f"but has shapes {x.shape} and {weight.shape}"
        )
    if weight.ndim == 1:
        return index(matmul(x, _arrange(weight, [0, None])), (..., 0))
    x.dims[-1].join(weight.dims[0], "@")
    for dim in weight.dims:
        dim.width("the right side of @")

    tracer = Tracer.current()
    dtype, weak = elementwise.common_type([x, weight], needs_float=True)
    if tracer.autocast and dtype != "float64":
        dtype, weak = tracer.autocast, False
    nodes = [elementwise.convert(factor, dtype).node for factor in (x, weight)]
    dims = [*x.dims[:-1], weight.dims[1]]
    return values.Traced(
        tracer.operation("gnn.linear {all} : {types} -> {r}", nodes, dims, dtype), weak
    )
