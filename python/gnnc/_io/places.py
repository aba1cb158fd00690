"""Paths, and the libraries and devices that results go to."""

import importlib.util
import os
import sys
from typing import Any

from .._arrays.devices import CPU, device_number
from .._base.current_trace import state as _tracing
from .._runtime.backend import NUMPY, Backend, backend_of

Path = str | bytes | os.PathLike[str]


def native_path(path: Path) -> bytes:
    if _tracing.tracer is not None:
        raise TypeError("files cannot be used inside a jit function; do that before the call")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise ValueError(f"{path!r} is not a path")
    return encoded


def _torch_backend(device: int) -> Backend:
    import torch

    if device != CPU and device >= torch.cuda.device_count():
        raise ValueError(f"there is no CUDA device {device}")
    return backend_of(torch.empty(0, device="cpu" if device == CPU else f"cuda:{device}"))


def backend_for(device: Any) -> Backend:
    """A device of torch or CuPy gives that library's arrays. A name gives NumPy's on the CPU, and
    on a GPU torch's, unless only CuPy is in use."""
    number, library = device_number(device), type(device).__module__.partition(".")[0]
    if library == "torch":
        return _torch_backend(number)
    if number == CPU:
        return NUMPY
    if library != "cupy":
        in_use = [name for name in ("torch", "cupy") if name in sys.modules]
        installed = filter(importlib.util.find_spec, ("torch", "cupy"))
        library = in_use[0] if in_use else next(installed, "")
    if not library:
        raise RuntimeError("arrays on a GPU need torch or CuPy; install one of them")
    if library == "torch":
        return _torch_backend(number)
    from .._cupy.backend import cupy_backend

    return cupy_backend(number)
