"""Where a `jit` function's call that has JAX arrays comes in."""

import weakref
from typing import Any

import jax
import numpy as np

from .._backends import Array
from .._graph import CscGraph
from .._snapshots import Snapshots
from .._trace.specialization import Specialization
from .._traces import Call
from . import calls
from .backend import to_jax
from .graph import in_jax
from .snapshots import on_host

_functions: "weakref.WeakKeyDictionary[Specialization, calls.Function]" = (
    weakref.WeakKeyDictionary()
)


def as_argument(value: Any) -> Any:
    """NumPy's arrays and graphs as JAX would take them, which may be with fewer bits."""
    if isinstance(value, CscGraph):
        return in_jax(value)
    if isinstance(value, Snapshots):
        return on_host(value)
    return to_jax(value) if isinstance(value, np.ndarray) else value


def number_kind(array: Array) -> str | None:
    """For what JAX has made of a Python number, which takes the type of the arrays it meets."""
    if array.ndim or not jax.typeof(array).weak_type or array.dtype.kind not in "if":
        return None
    return "int array" if array.dtype.kind == "i" else "float array"


def run(call: Call, target: str, is_required: bool) -> list[Array]:
    trace, backend, arguments, sizes = call
    if target == "reference":
        raise ValueError("target='reference' is interpreted outside XLA; pass it NumPy arrays")
    if trace not in _functions:
        _functions[trace] = calls.function_of(trace.program)
    trace.complete(arguments, sizes, backend, target)
    tf32 = trace.can_use_tf32(target) and backend.allows_tf32()
    return calls.apply(_functions[trace], calls.Target(target, tf32, is_required), arguments, sizes)
