"""Reductions over an array's own axes, and the normalisations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import FLOATS, DType, computed_in, widest
from ..._base.locations import Location, in_traced_function
from ..record.dims import normalize_axes, normalize_axis
from ..record.tracer import Check, Tracer
from . import activations, creation, elementwise, reshaping, shaping
from .value import Link, Traced, TracedSize, as_array


def neutral(reducer: str, dtype: DType) -> float:
    """What stands in for an element that is masked out."""
    if reducer == "sum":
        return 0
    if dtype == "bool":
        return reducer == "min"
    if dtype in FLOATS:
        return -math.inf if reducer == "max" else math.inf
    return np.iinfo(dtype).min if reducer == "max" else np.iinfo(dtype).max


def reducible(reducer: str, x: Traced) -> Traced:
    """`x` in a type that kernels reduce. Integers and bools are summed as int64."""
    if x.node.dtype in FLOATS:
        return x
    return elementwise.convert(x, "int64" if reducer == "sum" else widest(x.node.dtype, "int32"))


def collapse(
    reducer: str, x: Traced, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None
) -> Traced:
    if keepdims not in (True, False):
        raise TypeError(f"keepdims must be a bool, not {keepdims!r}; give a dtype by keyword")
    kept = [each for each in range(x.ndim) if each not in axes]
    template = f"gnn.collapse {reducer} {{0}} axes {list(axes)}"
    result = shaping.emit(template, x, [x.dims[each] for each in kept], dtype)
    if not keepdims:
        return result
    return shaping.arrange(
        result, [kept.index(each) if each in kept else None for each in range(x.ndim)]
    )


def _mask_for(x: Traced, where: Any) -> Traced:
    mask = as_array(elementwise.as_condition(where, "where="))
    return shaping.stretch(mask, x.dims, "where=")


def _masked(x: Traced, where: Any, fill: float) -> Traced:
    if where is None:
        return x
    strong = elementwise.where(_mask_for(x, where), Traced(x.node), fill)
    return Traced(strong.node, x.weak)


def count_of(x: Traced, axes: Sequence[int], keepdims: bool, where: Any) -> Any:
    if where is not None:
        return sum(_mask_for(x, where), axes, keepdims)
    count: Any = 1
    for dim in (x.dims[each] for each in axes):
        count = count * TracedSize(dim).as_count()
    return count


def sum(value: Any, axis: Any = None, keepdims: bool = False, where: Any = None) -> Traced:
    x = as_array(value)
    terms = _masked(reducible("sum", x), where, 0)
    total = collapse("sum", terms, normalize_axes(axis, x.ndim), keepdims)
    total.facts["is_sum"] = True
    return total


def prod(value: Any, axis: Any = None, keepdims: bool = False) -> Traced:
    """Multiplies halves, so that no derivative divides by an element."""
    x = reducible("sum", as_array(value))
    dtype, weak, axes = x.node.dtype, x.weak, normalize_axes(axis, x.ndim)
    x = elementwise.convert(x, computed_in(dtype))
    for each in axes:
        size, odd = x.dims[each].width("prod"), []
        if size == 0:
            x = collapse("sum", x, [each], keepdims=True) + 1
        while size > 1:
            odd += [shaping.cut(x, each, size - 1, 1)] if size % 2 else []
            size //= 2
            x = shaping.cut(x, each, 0, size) * shaping.cut(x, each, size, size)
        x = math.prod(odd, start=x)
    return elementwise.convert(x if keepdims else shaping.squeeze(x, axes), dtype, weak)


def mean(value: Any, axis: Any = None, keepdims: bool = False, where: Any = None) -> Traced:
    x = elementwise.as_float(as_array(value))
    axes = normalize_axes(axis, x.ndim)
    total = collapse("sum", _masked(x, where, 0), axes, keepdims, computed_in(x.node.dtype))
    count = count_of(x, axes, keepdims, where)
    if where is not None:
        count = elementwise.arithmetic("maximum", count, 1)
    return elementwise.convert(Traced(total.node) / count, x.node.dtype, x.weak)


def extreme(
    reducer: str, value: Any, axis: Any = None, keepdims: bool = False, where: Any = None
) -> Traced:
    x = as_array(value)
    axes = normalize_axes(axis, x.ndim)
    terms = reducible(reducer, x)
    result = collapse(
        reducer, _masked(terms, where, neutral(reducer, terms.node.dtype)), axes, keepdims
    )
    if where is not None:
        result = _masked(result, any_of(_mask_for(x, where), axes, keepdims), 0)
    return elementwise.convert(result, x.node.dtype, x.weak)


def require(is_valid: Traced, error: str, location: Location | None = None) -> None:
    """Makes each call raise a ValueError unless all of `is_valid` holds."""
    faults = elementwise.convert(any_of(~is_valid), "int32")[None]
    Tracer.current().add_check(Check(faults.node, error, location or in_traced_function()))


def any_of(value: Any, axis: Any = None, keepdims: bool = False) -> Traced:
    return extreme("max", elementwise.convert(as_array(value), "bool"), axis, keepdims)


def all_of(value: Any, axis: Any = None, keepdims: bool = False) -> Traced:
    return ~any_of(~elementwise.convert(as_array(value), "bool"), axis, keepdims)


def position_of(reducer: str, value: Any, axis: Any = None, keepdims: bool = False) -> Traced:
    """The index of the first extreme, or of the first NaN."""
    x = reducible(reducer, elementwise.stop_gradient(value))
    x = elementwise.convert(x, computed_in(x.node.dtype))
    if axis is None:
        result = position_of(reducer, reshaping.flatten(x), 0)
        return shaping.padded(result, x.ndim * keepdims)
    axis = normalize_axis(axis, x.ndim)
    is_extreme = (x == collapse(reducer, x, [axis], keepdims=True)) | elementwise.isnan(x)
    dim = x.dims[axis]
    fits_float32 = not shaping.may_count_rows(dim) and dim.observe() <= 1 << 24
    index = creation.positions(x, axis).astype("float32" if fits_float32 else "float64")
    first = collapse("min", elementwise.where(is_extreme, index, math.inf), [axis], keepdims)
    return elementwise.convert(first, "int64")


def pick(x: Traced, chosen: Traced, axis: int, keepdims: bool = False) -> Traced:
    """The one element along `axis` where `chosen` holds."""
    if x.node.dtype == "bool":
        return any_of(x & chosen, axis, keepdims)
    only = elementwise.where(chosen, Traced(x.node), 0)
    return elementwise.convert(sum(only, axis, keepdims), x.node.dtype, x.weak)


def diagonal(value: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Traced:
    """It becomes the last axis."""
    x, shift = as_array(value), shaping.as_int(offset, "diagonal")
    axes = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    if axes[0] == axes[1]:
        raise ValueError(f"diagonal needs two axes, but was given axis {axes[0]} twice")
    x = shaping.arrange(x, [*(each for each in range(x.ndim) if each not in axes), *axes])
    if shift or x.dims[-2].root is not x.dims[-1].root:
        rows, columns = (dim.width("diagonal") for dim in x.dims[-2:])
        top, left = min(max(-shift, 0), rows), min(max(shift, 0), columns)
        length = min(rows - top, columns - left)
        x = shaping.cut(shaping.cut(x, x.ndim - 2, top, length), x.ndim - 1, left, length)

    def is_on(square: Traced) -> Traced:
        row, column = (creation.positions(square, axis) for axis in (x.ndim - 2, x.ndim - 1))
        return elementwise.compare("eq", row, column)

    def read(square: Traced) -> Traced:
        return pick(square, is_on(square), x.ndim - 1)

    def write(square: Traced, part: Traced) -> Traced:
        return elementwise.where(is_on(square), shaping.padded(part, after=1), square)

    *outer, down, across = x.eager_strides
    return read(x).viewing(Link(x, read, write), (*outer, down + across))


def _spread(kind: str, value: Any, axis: Any, keepdims: bool, where: Any, ddof: Any) -> Traced:
    """The "var" or "std"."""
    x, restore = elementwise.widened(value)
    axes = normalize_axes(axis, x.ndim)
    # Any centre gives the same variance. The second centring removes the first's rounding.
    shifted = _masked(x - elementwise.stop_gradient(mean(x, axes, True, where)), where, 0)
    deviation = shifted - mean(shifted, axes, True, where)
    total = sum(deviation * deviation, axes, keepdims, where)
    count = count_of(x, axes, keepdims, where)
    variance = total / elementwise.arithmetic("maximum", count - ddof, 0 if where is None else 1)
    if kind == "var":
        return restore(variance)
    at_zero = sum(activations.singular(deviation), axes, keepdims, where)
    return restore(activations.root_of_total(variance, 2, at_zero))


def var(
    value: Any, axis: Any = None, keepdims: bool = False, where: Any = None, ddof: Any = 0
) -> Traced:
    return _spread("var", value, axis, keepdims, where, ddof)


def std(
    value: Any, axis: Any = None, keepdims: bool = False, where: Any = None, ddof: Any = 0
) -> Traced:
    return _spread("std", value, axis, keepdims, where, ddof)


def _power_of_size(x: Traced, power: float) -> Traced:
    """`abs(x) ** power`, which is smooth at 0 only for an even power."""
    if power == 1:
        return abs(x)
    if power % 2 == 0:
        return x * x if power == 2 else x**power
    at_zero = activations.singular(x, max(math.ceil(power), 2))
    return activations.root_of_total(abs(x), 1 / power, at_zero)


def norm(value: Any, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Traced:
    x, restore = elementwise.widened(value)
    order = 2 if ord is None else ord
    if not isinstance(order, (int, float)) or not (order > 0 or order == -math.inf):
        raise ValueError(
            f"the norm's order is {ord!r}, but must be a static positive number or an infinity; "
            "to name an axis, write axis="
        )
    if math.isinf(order):
        total, degree = extreme("max" if order > 0 else "min", abs(x), axis, keepdims), 1.0
    else:
        total, degree = sum(_power_of_size(x, order), axis, keepdims), order
    at_zero = sum(activations.singular(x), axis, keepdims)
    return restore(activations.root_of_total(total, degree, at_zero))


def vector_or_frobenius_norm(
    value: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Traced:
    """`linalg.norm`, where an order over two axes names a norm of matrices."""
    x = as_array(value)
    if ord not in (None, "fro") and len(normalize_axes(axis, x.ndim)) > 1:
        raise ValueError("this matrix norm cannot be traced; name one axis, or leave out the order")
    return norm(x, None if ord == "fro" else ord, axis, keepdims)


def _shifted(x: Traced, axes: Sequence[int]) -> tuple[Traced, Traced]:
    """`x` less its maximum, whose exponentials cannot overflow, and that maximum."""
    peak = collapse("max", elementwise.stop_gradient(x), axes, keepdims=True)
    peak = elementwise.where(elementwise.isinf(peak), 0, peak)
    return x - peak, peak


def softmax(value: Any, axis: Any = -1, where: Any = None) -> Traced:
    x, restore = elementwise.widened(value)
    axes = normalize_axes(axis, x.ndim)
    weights = activations.exp(_shifted(_masked(x, where, -math.inf), axes)[0])
    total = collapse("sum", weights, axes, keepdims=True)
    return restore(weights / (total if where is None else elementwise.where(total == 0, 1, total)))


def log_softmax(value: Any, axis: Any = -1) -> Traced:
    x, restore = elementwise.widened(value)
    axes = normalize_axes(axis, x.ndim)
    shifted, _ = _shifted(x, axes)
    return restore(shifted - activations.log(sum(activations.exp(shifted), axes, keepdims=True)))


def logsumexp(value: Any, axis: Any = None, keepdims: bool = False) -> Traced:
    x, restore = elementwise.widened(value)
    axes = normalize_axes(axis, x.ndim)
    shifted, peak = _shifted(x, axes)
    result = activations.log(sum(activations.exp(shifted), axes, keepdims=True)) + peak
    return restore(result if keepdims else shaping.squeeze(result, axes))
