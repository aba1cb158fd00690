"""Registers CuPy's arrays with the runtime. CuPy is imported once one has been seen."""

import functools
from collections.abc import Callable
from typing import Any

from .._runtime.backend import cupy_backends


@cupy_backends.register
@functools.cache
def _cupy_backends() -> Callable[..., Any]:
    from .backend import cupy_backend

    return cupy_backend
