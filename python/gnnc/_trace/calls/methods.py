"""The named methods of a traced array, in NumPy's spelling and in torch's.

Where one call means different things in the two, a keyword that only one has decides, and then the
library of the call's arrays.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._arrays.exchange import has_dlpack
from ..._base.dtypes import FLOATS, requested
from ..arrays import (
    activations,
    counts,
    creation,
    division,
    edits,
    elementwise,
    indexing,
    products,
    reductions,
    reshaping,
    session,
    shaping,
)
from ..arrays.value import Extremes, Traced, TracedSize, as_array, as_operand
from ..record.dims import normalize_axis
from . import masks, scatter, selecting

_Method = Callable[..., Any]

_NUMPY_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
TORCH_KEYWORDS = {numpy: torch for torch, numpy in _NUMPY_KEYWORDS.items()}


def _either_spelling(function: _Method) -> _Method:
    """Accepts `dim` and `keepdim`, and a `dtype` to convert to first."""

    def method(x: Traced, *args: Any, dtype: Any = None, **options: Any) -> Any:
        renamed = {_NUMPY_KEYWORDS.get(name, name): value for name, value in options.items()}
        if len(renamed) < len(options):
            raise TypeError("give axis and keepdims, or dim and keepdim, but not both")
        if dtype is None:
            return function(x, *args, **renamed)
        return astype(function(astype(x, dtype), *args, **renamed), dtype)

    return method


def astype(x: Traced, dtype: Any) -> Traced:
    return elementwise.convert(x, requested(dtype))


def _is_device(target: Any) -> bool:
    is_name = isinstance(target, str) and target.startswith(("cpu", "cuda", "meta"))
    return is_name or isinstance(target, int) or type(target).__name__ == "device"


def _to(x: Traced, *targets: Any, dtype: Any = None, **_placement: Any) -> Traced:
    """A device is ignored, since the whole function runs on one."""
    for target in targets:
        if isinstance(target, Traced) or has_dlpack(target):
            dtype = target.dtype
        elif target is not None and not _is_device(target):
            dtype = target
    return x if dtype is None else astype(x, dtype)


def _on_cpu(x: Traced) -> Traced:
    if x.is_cuda:
        raise TypeError("a jit function runs on one device; return the value, and move it outside")
    return x


def _overall(reducer: str, x: Traced) -> Traced:
    result = reductions.extreme(reducer, x)
    if reducer == "max":
        counts.note_largest(result, x)
    return result


def extreme_as_torch(
    reducer: str, x: Traced, dim: Any = None, keepdim: bool = False, other: Any = None
) -> Any:
    if (isinstance(dim, Traced) and not dim.whole) or has_dlpack(dim):
        other = dim
    if other is not None:
        return elementwise.arithmetic(f"{reducer}imum", x, other)
    if dim is None:
        return _overall(reducer, x)
    axis = normalize_axis(dim, x.ndim)
    position = reductions.position_of(reducer, x, axis, keepdims=True)
    # Only the element that is named gets the gradient.
    value = reductions.pick(x, position == creation.positions(x, axis), axis, keepdim)
    return Extremes(value, position if keepdim else shaping.squeeze(position, axis))


def _extreme(reducer: str) -> _Method:
    def method(x: Traced, *args: Any, **options: Any) -> Any:
        is_pairwise = args and isinstance(args[0], Traced) and not args[0].whole
        if is_pairwise or options.keys() & {"dim", "keepdim", "other"}:
            return extreme_as_torch(reducer, x, *args, **options)
        if not args and not options:
            return _overall(reducer, x)
        result = reductions.extreme(reducer, x, *args, **options)
        axis = args[0] if args else options.get("axis")
        if x.tracer.backend.is_torch and isinstance(axis, int) and "where" not in options:
            keepdim = result.ndim == x.ndim
            result.as_pair = functools.cache(
                functools.partial(extreme_as_torch, reducer, _copy(x), axis, keepdim)
            )
        return result

    return method


def spread_as_torch(
    function: _Method,
    x: Traced,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    return function(x, dim, keepdim, ddof=int(unbiased) if correction is None else correction)


def spread_as_numpy(
    function: _Method,
    x: Traced,
    axis: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
) -> Any:
    return function(x, axis, keepdims, where, ddof)


def _spread(function: _Method) -> _Method:
    def method(x: Traced, *args: Any, **options: Any) -> Any:
        has_flag = len(args) > 1 or any(isinstance(arg, bool) for arg in args)
        is_torch = x.tracer.backend.is_torch and not options.keys() & {"ddof", "where"}
        if has_flag or is_torch or options.keys() & {"dim", "keepdim", "unbiased", "correction"}:
            renamed = {TORCH_KEYWORDS.get(name, name): value for name, value in options.items()}
            return spread_as_torch(function, x, *args, **renamed)
        return spread_as_numpy(function, x, *args, **options)

    return method


def _norm(x: Traced, p: Any = 2, axis: Any = None, keepdims: bool = False) -> Traced:
    return reductions.norm(x, 2 if p == "fro" else p, axis, keepdims)


def _size(x: Traced, dim: Any = None) -> Any:
    return x.shape if dim is None else x.shape[normalize_axis(dim, x.ndim)]


def _numel(x: Traced) -> Any:
    count = x.shape[0] if x.ndim == 1 else math.prod(x.shape)
    rows = [dim for dim in x.dims if dim.is_dynamic]
    has_widths = all(dim.is_dynamic or dim.root.hint for dim in x.dims)
    if isinstance(count, Traced) and len(rows) == 1 and has_widths:
        count.facts["multiple of"] = TracedSize(rows[0])
    return count


def _comparison(name: str) -> _Method:
    """Python may ask whether an array is empty, as in `if edge_index.numel() > 0`."""

    def method(x: Traced, other: Any) -> Any:
        if type(other) is int and other == 0 and "multiple of" in x.facts:
            return getattr(operator, name)(x.facts["multiple of"], 0)
        return elementwise.compare(name, x, other)

    return method


def _reshape(x: Traced, *sizes: Any, shape: Any = None) -> Traced:
    return reshaping.reshape(x, shaping.as_shape(sizes) if shape is None else shape)


def _transpose(x: Traced, *axes: Any, dim0: Any = None, dim1: Any = None) -> Traced:
    is_numpys = len(axes) == x.ndim and not x.tracer.backend.is_torch
    axes = (*axes, *(axis for axis in (dim0, dim1) if axis is not None))
    if len(axes) == 2 and not is_numpys:
        return shaping.swapaxes(x, *axes)
    return shaping.transpose(x, shaping.as_shape(axes) or None)


def _permute(x: Traced, *axes: Any, dims: Any = None) -> Traced:
    return shaping.transpose(x, shaping.as_shape(axes) if dims is None else dims)


def _tile(x: Traced, *counts: Any) -> Traced:
    return reshaping.tile(x, shaping.as_shape(counts))


def _repeat(x: Traced, *args: Any, **options: Any) -> Traced:
    """NumPy repeats each element, and torch the whole array."""
    if options or (len(args) <= 2 and not x.tracer.backend.is_torch):
        return reshaping.repeat(x, *args, **options)
    return _tile(x, *args)


def _narrow(x: Traced, dim: Any, start: Any, length: Any) -> Traced:
    if isinstance(length, TracedSize) and start == 0:
        return indexing.along(x, dim, slice(length))
    first, count = shaping.as_int(start, "narrow"), shaping.as_int(length, "narrow")
    result = indexing.along(x, dim, slice(first, first + count or (None if count else 0)))
    if int(result.shape[dim]) != count:
        raise ValueError(f"narrow cannot take {count} from {first} on, in the shape {x.shape}")
    return result


def _gather(x: Traced, dim: Any, index: Any) -> Traced:
    ids, axis = as_array(index), normalize_axis(dim, x.ndim)
    # torch reads a corner of a larger array, where NumPy would broadcast the indices.
    for each, (ours, theirs) in enumerate(zip(x.dims, ids.dims, strict=False)):
        if each != axis:
            ours.join(theirs, "gather")
    line = ids if ids.ndim == 1 else ids.facts.get("line")
    if line is not None and line.dims[0].root is ids.dims[axis].root:
        return selecting.index_select(x, axis, line)
    return indexing.take_along_axis(x, ids, axis)


def _diagonal(x: Traced, *args: Any, **options: Any) -> Traced:
    renamed = {name.replace("dim", "axis"): value for name, value in options.items()}
    return reductions.diagonal(x, *args, **renamed)


def _cross(x: Traced, other: Any, dim: Any = None) -> Traced:
    """torch's default is the first axis of size 3."""
    if dim is None:
        dim = next((axis for axis, size in enumerate(x.shape) if size == 3), -1)
    return products.cross(x, other, dim)


def _masked_fill(x: Traced, mask: Any, value: Any) -> Traced:
    filled = elementwise.where(mask, elementwise.convert(as_operand(value), x.node.dtype), x)
    return Traced(filled.node, x.weak)


def _new_full(
    x: Traced, size: Any, fill_value: Any, dtype: Any = None, **_placement: Any
) -> Traced:
    return creation.full(size, fill_value, x.node.dtype if dtype is None else dtype)


def _new_filled(fill: int) -> _Method:
    return lambda x, *size, **options: _new_full(x, shaping.as_shape(size), fill, **options)


def _add_scaled(name: str) -> _Method:
    def method(x: Traced, other: Any, *, alpha: Any = None) -> Traced:
        scaled = other if alpha is None else elementwise.arithmetic("mul", other, alpha)
        return elementwise.arithmetic(name, x, scaled)

    return method


def _divide(x: Traced, other: Any, *, rounding_mode: Any = None) -> Traced:
    if rounding_mode == "floor":
        return division.floored("//", x, other)
    if rounding_mode is not None:
        raise ValueError(f"rounding_mode={rounding_mode!r} cannot be traced; use 'floor'")
    return elementwise.arithmetic("div", x, other)


def _binary(function: _Method, name: str) -> _Method:
    return lambda x, other: function(name, x, other)


def _converter(dtype: str) -> _Method:
    return lambda x: astype(x, dtype)


def _copy(x: Traced, **_layout: Any) -> Traced:
    return Traced(x.node, x.weak, x.whole)


_TYPE_METHODS = {
    "half": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
    "bool": "bool",
    "int": "int32",
    "long": "int64",
}
_ACTIVATIONS = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "square"),
    *("sin", "cos", "tan", "acos", "sinc", "tanh", "erf", "sigmoid", "relu"),
)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

METHODS: dict[str, _Method] = {
    # Types and placement
    "astype": astype,
    "to": _to,
    "cpu": _on_cpu,
    "type": astype,
    "type_as": lambda x, other: astype(x, other.dtype),
    **{name: _converter(dtype) for name, dtype in _TYPE_METHODS.items()},
    "is_complex": lambda x: False,
    "is_floating_point": lambda x: x.node.dtype in FLOATS,
    "detach": edits.detach,
    "contiguous": lambda x, **_layout: shaping.contiguous(x),
    **dict.fromkeys(("clone", "copy"), _copy),
    # Shapes
    "size": _size,
    **dict.fromkeys(("dim", "ndimension"), lambda x: x.ndim),
    "numel": _numel,
    "reshape": _reshape,
    "view": _reshape,
    **dict.fromkeys(("reshape_as", "view_as"), lambda x, other: _reshape(x, tuple(other.shape))),
    "flatten": reshaping.flatten,
    "ravel": lambda x: reshaping.flatten(shaping.contiguous(x)),
    "unflatten": _either_spelling(reshaping.unflatten),
    "squeeze": _either_spelling(shaping.squeeze),
    "unsqueeze": _either_spelling(shaping.expand_dims),
    "transpose": _transpose,
    "t": lambda x: shaping.transpose(x),
    "permute": _permute,
    **dict.fromkeys(("swapaxes", "swapdims"), shaping.swapaxes),
    **dict.fromkeys(("moveaxis", "movedim"), shaping.moveaxis),
    "expand": lambda x, *sizes: shaping.broadcast_to(x, shaping.as_shape(sizes)),
    "expand_as": lambda x, other: shaping.broadcast_to(x, tuple(other.shape)),
    "broadcast_to": shaping.broadcast_to,
    "repeat": _repeat,
    "tile": _tile,
    "repeat_interleave": _either_spelling(reshaping.repeat),
    "split": _either_spelling(shaping.split_by_size),
    "chunk": _either_spelling(shaping.chunk),
    "tensor_split": _either_spelling(shaping.split_evenly),
    "unbind": _either_spelling(selecting.unbind),
    # Indexing
    "narrow": _narrow,
    "select": lambda x, dim, index: indexing.along(x, dim, index),
    "index_select": selecting.index_select,
    "gather": _gather,
    "take_along_dim": lambda x, indices, dim: indexing.take_along_axis(x, indices, dim),
    "nonzero": masks.nonzero,
    "masked_select": masks.masked_select,
    "diagonal": _diagonal,
    "flip": selecting.flip,
    # Scatters
    "index_add": scatter.index_add,
    "index_copy": lambda x, dim, index, source: scatter.by_index(x, dim, index, source, "set"),
    "index_fill": lambda x, dim, index, value: scatter.by_index(x, dim, index, value, "set"),
    "index_reduce": scatter.by_index,
    "index_put": scatter.index_put,
    "scatter": scatter.scatter,
    "scatter_add": lambda x, dim, index, src: scatter.scatter_reduce(x, dim, index, src, "sum"),
    "scatter_reduce": scatter.scatter_reduce,
    # Reductions
    "sum": _either_spelling(reductions.sum),
    "prod": _either_spelling(reductions.prod),
    "mean": _either_spelling(reductions.mean),
    **{name: _extreme(name) for name in ("max", "min")},
    "amax": _either_spelling(functools.partial(reductions.extreme, "max")),
    "amin": _either_spelling(functools.partial(reductions.extreme, "min")),
    "argmax": _either_spelling(functools.partial(reductions.position_of, "max")),
    "argmin": _either_spelling(functools.partial(reductions.position_of, "min")),
    "any": _either_spelling(reductions.any_of),
    "all": _either_spelling(reductions.all_of),
    "var": _spread(reductions.var),
    "std": _spread(reductions.std),
    "norm": _either_spelling(_norm),
    "softmax": _either_spelling(reductions.softmax),
    "log_softmax": _either_spelling(reductions.log_softmax),
    "logsumexp": _either_spelling(reductions.logsumexp),
    # Products
    **dict.fromkeys(("matmul", "mm", "bmm", "mv"), lambda x, other: products.matmul(x, other)),
    "cross": _cross,
    "outer": lambda x, other: products.einsum("i,j->ij", x, other),
    # Elementwise
    **{name: getattr(activations, name) for name in _ACTIVATIONS},
    **{name: _comparison(name) for name in _COMPARISONS},
    **{name: _binary(elementwise.arithmetic, name) for name in ("mul", "maximum", "minimum")},
    **{f"logical_{name}": _binary(elementwise.logical, name) for name in ("and", "or", "xor")},
    **dict.fromkeys(("atan2", "arctan2"), lambda x, other: activations.atan2(x, other)),
    "arccos": activations.acos,
    "logical_not": lambda x: ~astype(x, "bool"),
    "add": _add_scaled("add"),
    "sub": _add_scaled("sub"),
    "div": _divide,
    "floor_divide": _binary(division.floored, "//"),
    "remainder": _binary(division.floored, "%"),
    "pow": lambda x, exponent: elementwise.power(x, exponent),
    "reciprocal": lambda x: 1 / x,
    "neg": elementwise.negate,
    "abs": elementwise.absolute,
    "sign": elementwise.sign,
    "floor": elementwise.floor,
    "ceil": elementwise.ceil,
    "round": elementwise.round_to_even,
    **dict.fromkeys(("clip", "clamp"), elementwise.clip),
    "clamp_min": lambda x, min: elementwise.clip(x, min=min),
    "clamp_max": lambda x, max: elementwise.clip(x, max=max),
    "where": lambda x, condition, other: elementwise.where(condition, x, other),
    "masked_fill": _masked_fill,
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "addcmul": lambda x, tensor1, tensor2, value=1: x + value * as_array(tensor1) * tensor2,
    "addcdiv": lambda x, tensor1, tensor2, value=1: x + value * as_array(tensor1) / tensor2,
    "isnan": elementwise.isnan,
    "isinf": elementwise.isinf,
    "isfinite": elementwise.isfinite,
    "nan_to_num": elementwise.nan_to_num,
    # New arrays
    **dict.fromkeys(("new_zeros", "new_empty"), _new_filled(0)),
    "new_ones": _new_filled(1),
    "new_full": _new_full,
}
_ONLY_IN_PLACE: dict[str, _Method] = {
    "zero": lambda x: creation.full_like(x, 0),
    "fill": lambda x, value: edits.fitted(value, x),
    "copy": lambda x, src, non_blocking=False: edits.fitted(src, x),
}


def named(name: str, is_in_place: bool) -> _Method | None:
    """For a method in place, the function that gives what it writes."""
    return (is_in_place and _ONLY_IN_PLACE.get(name)) or METHODS.get(name)


def _true_divide(x: Any, divisor: Any) -> Traced:
    """On a GPU torch multiplies by a number's reciprocal, which is cheaper."""
    is_by_number = type(divisor) in (int, float) and divisor and session.current().follows_torch
    if is_by_number and x.is_cuda and x.node.dtype in FLOATS:
        return elementwise.arithmetic("mul", x, 1 / divisor)
    return elementwise.arithmetic("div", x, divisor)


def _flipped(function: _Method) -> _Method:
    return lambda x, other: function(other, x)


BINARY: dict[str, _Method] = {
    **{name: functools.partial(elementwise.arithmetic, name) for name in ("add", "sub", "mul")},
    **{name: functools.partial(elementwise.bitwise, name) for name in ("and", "or", "xor")},
    "truediv": _true_divide,
    "floordiv": functools.partial(division.floored, "//"),
    "mod": functools.partial(division.floored, "%"),
    "pow": elementwise.power,
    "matmul": products.matmul,
    "lshift": functools.partial(elementwise.shift, "left"),
    "rshift": functools.partial(elementwise.shift, "right"),
}
OPERATORS: dict[str, _Method] = {
    **BINARY,
    **{f"r{name}": _flipped(function) for name, function in BINARY.items()},
    **{name: METHODS[name] for name in (*_COMPARISONS, "neg", "abs")},
    "pos": as_array,
    "invert": elementwise.invert,
    "getitem": selecting.get,
    "setitem": scatter.assign,
    "T": shaping.transpose,
    "mT": lambda x: shaping.swapaxes(x, -2, -1),
    "data": lambda x: edits.detach(x, is_counted=False),
}
"""By the names of their special methods, without the underscores."""
