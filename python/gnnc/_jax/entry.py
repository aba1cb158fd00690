"""Where a `jit` function's call that has JAX arrays comes in."""

import weakref
from typing import Any

import jax
import numpy as np

from .._arrays.library import Array
from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots
from .._graph.topology import Topology
from .._jit.arguments import Leaf, Static
from .._jit.dispatch import Call
from .._jit.specialization import Specialization
from .._runtime.backend import Backend
from .._trace.record.program import Contents
from . import calls
from .backend import to_jax
from .graph import in_jax
from .snapshots import on_host

_functions: "weakref.WeakKeyDictionary[Specialization, dict[Contents, calls.Function]]" = (
    weakref.WeakKeyDictionary()
)


def _as_argument(value: Any) -> Any:
    """NumPy's arrays and graphs as JAX would take them, which may be with fewer bits."""
    if isinstance(value, CscGraph):
        return in_jax(value)
    if isinstance(value, Snapshots):
        return on_host(value)
    return to_jax(value) if isinstance(value, np.ndarray) else value


def _number_kind(array: Array) -> str | None:
    """For what JAX has made of a Python number, which takes the type of the arrays it meets."""
    if array.ndim or not jax.typeof(array).weak_type or array.dtype.kind not in "if":
        return None
    return "int array" if array.dtype.kind == "i" else "float array"


def converted(leaf: Leaf, backend: Backend) -> Leaf:
    if isinstance(leaf.kind, (Static, str)):
        return leaf
    value = _as_argument(leaf.value)
    if isinstance(value, Topology):
        return Leaf(leaf.name, value, value._kind())
    kind = _number_kind(value) or (backend.dtype_of(value, leaf.name), value.ndim, False)
    return Leaf(leaf.name, value, kind)


def run(call: Call, target: str, is_required: bool) -> list[Array]:
    trace, backend, arguments, sizes = call
    if target == "reference":
        raise ValueError("target='reference' is interpreted outside XLA; pass it NumPy arrays")
    known, contents = (
        _functions.setdefault(trace, {}),
        trace.tables.contents(arguments, backend, {}),
    )
    if contents not in known:
        known[contents] = calls.function_of(trace.program.assuming(contents))
    trace.complete(arguments, sizes, backend, target)
    tf32 = trace.can_use_tf32(target) and backend.allows_tf32()
    return calls.apply(known[contents], calls.Target(target, tf32, is_required), arguments, sizes)
