"""Runs programs and derivations on a library's arrays, and finds the backend of an array."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._arrays.devices import CPU
from .._arrays.exchange import is_jax, is_torch
from .._arrays.library import Array, ArrayLibrary, View, view_at
from .._arrays.sizes import Size, smaller
from .._base.dtypes import DType, numpy_dtype
from .._base.hooks import Hook
from .._base.imported import imported_torch
from .._base.nvidia import add_nvidia_folders
from . import autotuning
from . import doubts as _doubts
from .derivations import DERIVATIONS, Counts, first_array_of
from .doubts import Doubt
from .programs import Executable


@functools.cache
def _gpu_target(device: int) -> str:
    add_nvidia_folders()
    capability = _native.cuda_capability(device)
    if capability < 80:
        raise RuntimeError(f"cuda:{device} is sm_{capability}, but gnnc needs sm_80 or later")
    return f"sm_{capability}a"  # for this architecture alone, with all of its shared memory


def _copy(array: Array) -> Array:
    return backend_of(array).copy(array)


def _describe(array: Array) -> tuple[int, View]:
    backend = backend_of(array)
    return backend.device, backend.describe(array)


def _to_numpy(array: Array) -> np.ndarray[Any, Any]:
    return backend_of(array).to_numpy(array)


_native.connect_arrays(_describe, _copy, _to_numpy, _doubts.before_call, smaller)


class Backend(ArrayLibrary):
    """A library on a device, with the calls into the runtime that work on its arrays."""

    def gpu_target(self) -> str:
        return _gpu_target(self.device)

    @functools.cached_property
    def host(self) -> _native.Host:
        """Its allocator and its current stream, for the runtime. Only a real backend has one."""
        return _native.Host(self)

    def runner(self, executable: Executable) -> _native.Runner | None:
        """What calls `executable` on real arrays, unless it has yet to be tuned."""
        executable = executable.tuned or executable
        return self._runner(executable) if self.is_real and not executable.source_to_tune else None

    def _runner(self, executable: Executable) -> _native.Runner:
        if self not in executable.runners:
            executable.runners[self] = _native.Runner(
                executable.native, self.host, executable.allows_tf32, executable.is_interpreted
            )
        return executable.runners[self]

    def run(
        self,
        executable: Executable,
        sizes: list[Size],
        inputs: list[Any],
        doubts: Sequence[Doubt] = (),
    ) -> list[Array]:
        """`inputs` are numbers, and arrays of any library on this device."""
        _doubts.before_call(self, doubts)
        if executable.source_to_tune and not executable.tuned and not self.is_transient():
            self._tune(executable, executable.source_to_tune, sizes, inputs)
        outputs = self._launch(executable.tuned or executable, sizes, inputs)
        _doubts.after_call(self, doubts, outputs)
        return outputs

    def _tune(self, program: Executable, source: str, sizes: list[Size], inputs: list[Any]) -> None:
        def repeat(candidate: Executable, count: int) -> None:
            for _ in range(count):
                self._launch(candidate, sizes, inputs)
            self.synchronize()

        program.tuned = autotuning.tuned(program, source, sizes, repeat)

    def _launch(self, executable: Executable, sizes: list[Size], inputs: list[Any]) -> list[Array]:
        return self._runner(executable).launch(sizes, inputs)

    def derive_checked(
        self, derivation: str, arrays: list[Array], counts: Counts, subject: str
    ) -> tuple[list[Array], list[Doubt]]:
        """A derivation whose last output is a status. A fault is raised now if that can be waited
        for, and else the status comes back as a doubt."""
        *made, status = self.derive(derivation, arrays, counts)
        doubts: list[Doubt] = [(status, subject, (*counts,))]
        if not self.can_wait(status):
            return made, doubts
        _doubts.settle(self, doubts)
        return made, []

    def can_wait(self, status: Array) -> bool:
        return not self.is_transient()

    def derive(self, derivation: str, arrays: list[Array], counts: Counts) -> list[Array]:
        """`arrays` are contiguous: offsets, neighbours and perhaps ids, or one list or table."""
        code = DERIVATIONS.index(derivation)
        return self.host.derive(code, arrays, first_array_of(derivation), counts)


class NumpyBackend(Backend):
    is_native = True

    def owns(self, array: Array) -> bool:
        return isinstance(array, np.ndarray)

    def dtype_name(self, array: Array) -> str:
        # The name alone hides a foreign byte order.
        return str(array.dtype.name if array.dtype.isnative else array.dtype.str)

    def view(self, array: Array) -> View:
        return view_at(array.__array_interface__["data"][0], array)

    def empty(self, shape: tuple[Size, ...], dtype: DType) -> Array:
        return np.empty(shape, numpy_dtype(dtype))

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

    def concat(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays)

    def adopt(self, array: Array) -> Array:
        owner = backend_of(array)
        return array if owner.device == CPU else owner.to_numpy(array)

    def contiguous(self, array: Array) -> Array:
        return np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)


NUMPY = NumpyBackend(CPU)


torch_backends: Hook[Callable[[Array], Backend]] = Hook()
jax_backends: Hook[Callable[[Array], Backend]] = Hook()
cupy_backends: Hook[Callable[[int], Backend]] = Hook()  # by device


def backend_of(array: Array) -> Backend:
    """The backend of an imported array. It changes as tracing starts and ends."""
    torch = imported_torch()
    if torch is not None and isinstance(array, torch.Tensor):
        known: Backend | None = (
            None if torch.compiler.is_dynamo_compiling() else _native.eager_backend(array)
        )
        return torch_backends.get()(array) if known is None else known
    if isinstance(array, np.ndarray):
        return NUMPY
    if is_jax(array):
        return jax_backends.get()(array)
    return cupy_backends.get()(array.device.id)


def place_of(array: Array) -> Hashable:
    """Quickly: something that differs between the devices of one library."""
    return array.device if is_torch(array) else backend_of(array).device
