"""Lets a filter or a metric index the NumPy and CuPy arrays that it names."""

import functools
import types
from collections.abc import Callable
from typing import Any

from .._arrays.exchange import has_dlpack, import_array, is_jax, is_torch
from .._jit.reach import names_in
from .._trace.arrays.value import Traced, as_array
from .._trace.record.tracer import Tracer


def _traced(value: Any) -> Any:
    """A tensor's own indexing is traced already."""
    if is_jax(value) and not Tracer.current().backend.is_jax:
        value = import_array(value, "a captured array")
    is_array = has_dlpack(value) and not isinstance(value, Traced)
    return as_array(value) if is_array and not is_torch(value) else value


def with_traced_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of `function` whose closure, defaults and globals have traced arrays for real ones."""
    if isinstance(function, functools.partial):
        keywords = {name: _traced(value) for name, value in function.keywords.items()}
        inner = with_traced_arrays(function.func)
        return functools.partial(inner, *map(_traced, function.args), **keywords)
    if not isinstance(function, types.FunctionType):
        return function
    names, code = function.__globals__, function.__code__
    loaded, _ = names_in(code)
    cells = [
        cell if cell == types.CellType() else types.CellType(_traced(cell.cell_contents))
        for cell in function.__closure__ or ()
    ]
    copy = types.FunctionType(
        code,
        names | {name: _traced(names[name]) for name in loaded if name in names},
        function.__name__,
        tuple(map(_traced, function.__defaults__ or ())),
        tuple(cells),
    )
    copy.__kwdefaults__ = {n: _traced(v) for n, v in (function.__kwdefaults__ or {}).items()}
    return copy
