"""Arrays that are made from their sizes, which may be counts of nodes or edges."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import BYTES, INDICES, DType, requested
from ..record.dims import Dim
from ..record.tracer import Tracer
from . import elementwise, shaping
from .value import Traced, TracedSize, as_array, as_operand


def iota(dim: Dim, dtype: DType = "int64") -> Traced:
    return Traced(Tracer.current().operation("gnn.iota : {r}", [], [dim], dtype))


def positions(x: Traced, axis: int) -> Traced:
    """Each element's index along `axis`, in a shape that broadcasts with `x`."""
    return shaping.padded(iota(x.dims[axis]), after=x.ndim - 1 - axis)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    fill = as_operand(fill_value)
    if dtype is not None:
        element = elementwise.convert(fill, requested(dtype))
    else:
        element = elementwise.convert(fill, *elementwise.common_type([fill]))
    dims = [shaping.dim_of(size, "a new array") for size in shaping.as_shape([shape])]
    return shaping.stretch(element, dims, "a new array")


def full_like(value: Any, fill_value: Any, dtype: Any = None) -> Traced:
    x = as_array(value)
    result = full(x.shape, fill_value, x.node.dtype if dtype is None else dtype)
    return Traced(result.node, x.weak and dtype is None)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Traced:
    if stop is None:
        start, stop = 0, start
    if isinstance(stop, TracedSize) and type(start) is int and (start, step) == (0, 1):
        result = iota(stop.dim)
    else:
        run = range(*(shaping.as_int(each, "arange") for each in (start, stop, step)))
        result = iota(Dim.given(len(run), "the length of an arange"))
        if (run.start, run.step) != (0, 1):
            result = result * run.step + run.start
    return result if dtype is None else elementwise.convert(result, requested(dtype))


def as_indices(value: Any, purpose: str) -> Traced:
    ids = as_array(value)
    if ids.whole:
        return elementwise.convert(ids, "int64")
    if ids.node.dtype in BYTES:
        return elementwise.convert(ids, "int32")
    if ids.node.dtype not in INDICES:
        raise TypeError(f"{purpose} needs integer indices, not {ids.node.dtype}")
    return ids


def one_hot(value: Any, num_classes: Any, dtype: Any = None) -> Traced:
    ids = as_indices(value, "one_hot")
    is_class = shaping.padded(ids, after=1) == iota(shaping.dim_of(num_classes, "one_hot"))
    if dtype is None:
        return elementwise.convert(is_class, elementwise.default_float([ids]), weak=True)
    return elementwise.convert(is_class, requested(dtype))
