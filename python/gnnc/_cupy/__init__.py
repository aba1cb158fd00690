"""Registers CuPy's arrays with the runtime. CuPy is imported once one has been seen."""

import functools
from collections.abc import Callable
from typing import Any

from .._runtime.backend import cupy_backends

cupy_backends.register_name("gnnc._cupy.backend", "cupy_backend")
