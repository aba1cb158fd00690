"""Registers CuPy's arrays with the runtime. CuPy is imported once one has been seen."""

from .._runtime.backend import cupy_backends

cupy_backends.register_name("gnnc._cupy.backend", "cupy_backend")
