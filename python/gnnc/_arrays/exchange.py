"""Recognises each library's arrays, and passes arrays between libraries."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.hooks import Hook
from .._base.imported import imported_torch
from .library import Array

_DLPACK_HOST = (1, 3)  # plain and pinned memory
_DLPACK_CUDA = (2, 13)  # device and managed memory

plain_jax_array: Hook[Callable[[Array, str], Array]] = Hook()


def is_torch(array: object) -> bool:
    torch = imported_torch()
    return torch is not None and isinstance(array, torch.Tensor)


def is_from_jax(value: object) -> bool:
    return type(value).__module__.startswith(("jax.", "jaxlib."))


def is_jax(array: object) -> bool:
    """Whether it is an array or a tracer of JAX."""
    return is_from_jax(array) and isinstance(array, sys.modules["jax"].Array)


def _is_cupy(array: object) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def has_dlpack(value: object) -> bool:
    """NumPy's scalars have it from 2.6 on, and are numbers all the same."""
    return hasattr(value, "__dlpack__") and not isinstance(value, (type, np.generic))


def accept_array(value: object, name: str) -> Array | None:
    """`import_array`, for callers that can leave JAX's arrays to XLA."""
    return plain_jax_array.get()(value, name) if is_jax(value) else import_array(value, name)


def import_array(value: object, name: str) -> Array | None:
    """`value` in a library that lends its memory, without a copy, or None if it is not an array."""
    if is_torch(value):
        tensor: Any = value
        if tensor.layout != imported_torch().strided or tensor.is_nested:
            raise TypeError(f"{name} must be a dense tensor, but has layout {tensor.layout}")
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; pass {name}.filled(...)")
    if isinstance(value, np.ndarray) or _is_cupy(value):
        return value
    if not has_dlpack(value):
        return None
    if is_jax(value) and isinstance(value, sys.modules["jax"].core.Tracer):
        raise TypeError(f"{name} is traced by JAX, but must be a real array here")

    producer: Any = value
    kind, _ = producer.__dlpack_device__()
    if kind in _DLPACK_HOST:
        return np.from_dlpack(producer)
    if kind not in _DLPACK_CUDA:
        raise ValueError(f"{name} is on DLPack device type {kind}; gnnc runs on CPUs and CUDA GPUs")
    for library in ("cupy", "torch"):
        try:
            return __import__(library).from_dlpack(producer)
        except ImportError:
            continue
    raise TypeError(f"{name} is a GPU array of {type(value)}; to use it, install CuPy or torch")


def required_array(value: object, name: str) -> Array:
    """`import_array`, where nothing else will do."""
    if (array := import_array(value, name)) is None:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    return array


def export_like(original: Any, result: Array) -> Any:
    """`result` in the library of `original`, from which `import_array` had to convert."""
    if hasattr(original, "__array_namespace__"):
        return original.__array_namespace__().from_dlpack(result)
    return result
