"""Lets a 16-bit tensor receive a float32 gradient, which a leaf's `grad_dtype` may ask for."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._arrays.exchange import is_torch
from .._base.current_trace import state as _tracing
from .._base.dtypes import DType, name_of
from .._base.hooks import Hook

widen_tensor: Hook[Callable[[Any], Any]] = Hook()


class Widened(NamedTuple):
    """A float32 copy of a tensor of `dtype`. Its gradient reaches that tensor unrounded."""

    array: Any
    dtype: DType


def with_wide_gradient(array: Any, is_wanted: bool) -> Any:
    if not is_wanted or _tracing.tracer or not is_torch(array) or not array.requires_grad:
        return array
    dtype: Any = name_of(array.dtype)
    return Widened(widen_tensor.get()(array), dtype) if dtype in ("float16", "bfloat16") else array
