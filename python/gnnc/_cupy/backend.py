"""CuPy's arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from .._arrays.library import Array, View, view_at
from .._arrays.sizes import Size
from .._base.dtypes import DType
from .._runtime.backend import Backend, backend_of


class CupyBackend(Backend):
    def owns(self, array: Array) -> bool:
        return isinstance(array, cupy.ndarray)

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype.name)

    def view(self, array: Array) -> View:
        return view_at(array.data.ptr, array)

    def empty(self, shape: tuple[Size, ...], dtype: DType) -> Array:
        with cupy.cuda.Device(self.device):
            return cupy.empty(shape, dtype)

    def copy(self, array: Array) -> Array:
        with cupy.cuda.Device(self.device):
            return array.copy(order="C")

    def concat(self, arrays: Sequence[Array]) -> Array:
        with cupy.cuda.Device(self.device):
            return cupy.concatenate(arrays)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array.get())

    def adopt(self, array: Array) -> Array:
        owner = backend_of(array)
        if owner.device == self.device:
            return array
        with cupy.cuda.Device(self.device):
            return cupy.asarray(owner.to_numpy(array))

    def stream(self) -> int:
        return int(cupy.cuda.get_current_stream(self.device).ptr)

    def wait_for(self, stream: int, arrays: Sequence[Array]) -> None:
        # CuPy destroys its streams, so the other one may be gone.
        cupy.cuda.Device(self.device).synchronize()

    def is_transient(self) -> bool:
        return bool(self.stream() and cupy.cuda.get_current_stream(self.device).is_capturing())


@functools.cache
def cupy_backend(device: int) -> CupyBackend:
    return CupyBackend(device)
