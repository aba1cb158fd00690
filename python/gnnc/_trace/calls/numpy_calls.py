"""NumPy's ufuncs and functions, when one of their arguments is traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import (
    activations,
    creation,
    division,
    edits,
    elementwise,
    indexing,
    products,
    reductions,
    reshaping,
    shaping,
)
from ..arrays.value import Traced, as_array
from ..record.refusals import advice_for
from . import dispatch, masks, methods, scatter

_SAME_AS_METHOD = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "sin", "cos", "tan"),
    *("tanh", "sign", "floor", "ceil", "round", "isnan", "isinf", "isfinite", "logical_not"),
    *("arccos", "sinc", "diagonal", "prod"),
    *("sum", "mean", "amax", "amin", "argmax", "argmin", "any", "all"),
    *("reshape", "ravel", "squeeze", "swapaxes", "moveaxis", "broadcast_to", "copy"),
)
_ARITHMETIC = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "maximum": "maximum",
    "minimum": "minimum",
}
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}


def _clip(x: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Any:
    return elementwise.clip(x, **{"min": a_min, "max": a_max, **limits})


def _take(table: Any, indices: Any, axis: Any = None) -> Any:
    if axis is None:
        table, axis = reshaping.flatten(as_array(table)), 0
    return indexing.take(table, indices, axis)


@functools.cache
def _calls() -> dict[str, Callable[..., Any]]:
    partial = functools.partial
    return {
        **{name: methods.METHODS[name] for name in _SAME_AS_METHOD},
        **{name: partial(elementwise.arithmetic, op) for name, op in _ARITHMETIC.items()},
        **{name: partial(elementwise.compare, op) for name, op in _COMPARISONS.items()},
        **{f"bitwise_{op}": partial(elementwise.bitwise, op) for op in ("and", "or", "xor")},
        **{f"logical_{op}": partial(elementwise.logical, op) for op in ("and", "or", "xor")},
        **{f"{way}_shift": partial(elementwise.shift, way) for way in ("left", "right")},
        "var": partial(methods.spread_as_numpy, reductions.var),
        "std": partial(methods.spread_as_numpy, reductions.std),
        "floor_divide": partial(division.floored, "//"),
        "remainder": partial(division.floored, "%"),
        "invert": elementwise.invert,
        "negative": elementwise.negate,
        "absolute": elementwise.absolute,
        "rint": elementwise.round_to_even,
        "power": elementwise.power,
        "where": elementwise.where,
        "nonzero": masks.positions,
        "flatnonzero": masks.flat_positions,
        "clip": _clip,
        "max": methods.METHODS["amax"],
        "min": methods.METHODS["amin"],
        "norm": reductions.vector_or_frobenius_norm,
        "matmul": products.matmul,
        "einsum": products.einsum,
        "tensordot": products.tensordot,
        "cross": lambda a, b, *, axis=-1: products.cross(a, b, axis),
        "arctan2": activations.atan2,
        "broadcast_arrays": shaping.broadcast_arrays,
        "concatenate": shaping.concat,
        "stack": shaping.stack,
        "split": shaping.split,
        "transpose": shaping.transpose,
        "expand_dims": shaping.expand_dims,
        "tile": reshaping.tile,
        "repeat": reshaping.repeat,
        "flip": indexing.flip,
        "take": _take,
        "take_along_axis": indexing.take_along_axis,
        **dict.fromkeys(
            ("zeros_like", "empty_like"), lambda x, dtype=None: creation.full_like(x, 0, dtype)
        ),
        "copyto": edits.overwrite,
        "add.at": scatter.add_at,
        "ones_like": lambda x, dtype=None: creation.full_like(x, 1, dtype),
        "full_like": creation.full_like,
        "shape": lambda x: x.shape,
        "ndim": lambda x: x.ndim,
    }


def call(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    target = args[0] if name in ("copyto", "add.at") else out[0] if type(out) is tuple else out
    if target is not None and not isinstance(target, Traced):
        raise TypeError(
            f"numpy.{name} cannot write a traced value into an array of NumPy's; write a = a + b, "
            "or pass that array in, or make it with gnnc.zeros"
        )
    if name not in _calls():
        advice = advice_for(name.rpartition(".")[2])
        raise TypeError(f"numpy.{name} cannot be traced; {advice}")
    result = dispatch.call(name, f"numpy.{name}", _calls()[name], args, options)
    return (
        result
        if out is None
        else dispatch.call_in_place(name, "out=", lambda _: result, [target], {})
    )
