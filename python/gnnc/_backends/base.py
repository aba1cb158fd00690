"""What gnnc needs of an array library, and the calls into the runtime that follow from it."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .. import _autotuning, _doubts, _native
from .._derivations import DERIVATIONS, Counts, Size, first_array_of, outputs_of
from .._doubts import Doubt
from .._dtypes import CODES, DType, numpy_dtype, supported
from .._nvidia import nvidia_folders
from .._program import Executable

Array = Any
View = tuple[int, int, tuple[int, ...], tuple[int, ...]]  # address, dtype, shape, strides
Context = tuple[int, int, int, int, bool]  # gnnc_context_t

CPU = -1


@functools.cache
def add_nvidia_folders() -> None:
    for folder in nvidia_folders():
        _native.add_library_folder(os.fsencode(folder))


@functools.cache
def _gpu_target(device: int) -> str:
    add_nvidia_folders()
    capability = _native.cuda_capability(device)
    if capability < 80:
        raise RuntimeError(f"cuda:{device} is sm_{capability}, but gnnc needs sm_80 or later")
    return f"sm_{capability}a"  # for this architecture alone, with all of its shared memory


def owner_of(array: Array) -> "Backend":
    from . import backend_of

    return backend_of(array)


def _copy(array: Array) -> Array:
    return owner_of(array).copy(array)


def _foreign_view(value: Any) -> View | float:
    return float(value) if isinstance(value, (int, float)) else owner_of(value).view(value)


class Backend(ABC):
    """One library on one device."""

    precedence = 0
    """Where a call mixes libraries, the highest makes its results."""
    is_torch = False
    is_jax = False
    is_traced = False
    is_native = False
    """Whether native code can read and make its arrays."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.label = "cpu" if device == CPU else f"cuda:{device}"

    @abstractmethod
    def owns(self, array: Array) -> bool: ...

    @abstractmethod
    def dtype_name(self, array: Array) -> str: ...

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def empty(self, shape: tuple[Size, ...], dtype: DType) -> Array: ...

    @abstractmethod
    def copy(self, array: Array) -> Array:
        """A contiguous copy, in memory of its own."""

    @abstractmethod
    def concat(self, arrays: Sequence[Array]) -> Array:
        """Along the first axis."""

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]: ...

    @abstractmethod
    def span(self, count: Size, dtype: DType) -> Array:
        """`[0, count]`, without a copy from the host."""

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """A constant of any library and device as an array that this backend can run on."""

    def library_dtype(self, dtype: DType) -> Any:
        """What an array's `dtype` attribute holds."""
        return numpy_dtype(dtype)

    def library_device(self) -> Any:
        return self.label

    def address_of(self, array: Array) -> int:
        return self.view(array)[0]

    def setting(self) -> tuple[Any, ...]:
        """All that a trace can learn from its backend."""
        return self.is_torch, self.label, self.autocast_dtype()

    def dtype_of(self, array: Array, name: str) -> DType:
        return supported(self.dtype_name(array), name)

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else self.copy(array)

    def gpu_target(self) -> str:
        return _gpu_target(self.device)

    def stream(self) -> int:
        return 0

    def wait_for(self, stream: int, arrays: Sequence[Array]) -> None:
        """Makes the current stream wait for `arrays`, which `stream` produced."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Waits for the current stream."""
        self.to_numpy(self.empty((1,), "int64"))

    def is_transient(self) -> bool:
        """Whether work is being traced or captured, so that its results must not be cached."""
        return False

    def allows_tf32(self) -> bool:
        return False

    def records_gradients(self) -> bool:
        return False

    def refuse_tangents(self, arguments: Sequence[Any]) -> None:
        """Raises rather than drop a forward-mode derivative."""
        return

    def without_gradients(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def version_of(self, array: Array) -> int | None:
        """A number that changes when `array` is edited, if the library keeps one."""
        return None

    def random_key(self) -> Array:
        raise ValueError(
            "random numbers need a key, which only torch tensors get from a generator; "
            "pass key= an int, an integer array or a JAX key"
        )

    def autocast_dtype(self) -> DType | None:
        return None

    def read_count(self, count: Array, limit: Size) -> Size:
        """Waits for a count of at most `limit` that the device computed."""
        return int(self.to_numpy(count)[0])

    def _context(
        self, stream: int, workspace_bytes: int, allow_tf32: bool = False
    ) -> tuple[Context, Array]:
        """The runtime's context, and the workspace, which must be kept until the call returns."""
        workspace, address = None, 0
        if workspace_bytes:
            workspace = self.empty((-(-workspace_bytes // 8),), "int64")
            address = self.address_of(workspace)
        return (self.device, stream, address, workspace_bytes, allow_tf32), workspace

    def runner(self, executable: Executable) -> _native.Runner | None:
        """What does the work of `_call.run` natively, if anything can."""
        executable = executable.tuned or executable
        if not self.is_native or executable.source_to_tune:
            return None
        if self not in executable.runners:
            # NumPy's bfloat16 comes from another package.
            can_allocate = self.is_torch or all(p.dtype != "bfloat16" for p in executable.outputs)
            executable.runners[self] = (
                _native.Runner(
                    executable.native, self.is_torch, self.device, executable.allows_tf32, _copy
                )
                if can_allocate and not executable.is_interpreted
                else None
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

        program.tuned = _autotuning.tuned(program, source, sizes, repeat)

    def _launch(
        self,
        executable: Executable,
        sizes: list[Size],
        inputs: list[Any],
        copied: tuple[int, ...] = (),
    ) -> list[Array]:
        """An input whose layout the kernels cannot read is copied."""
        view, owns, empty, address_of = self.view, self.owns, self.empty, self.address_of
        views = [view(value) if owns(value) else _foreign_view(value) for value in inputs]
        layouts, workspace_bytes = executable.needs(tuple(sizes))
        outputs = [empty(shape, dtype) for dtype, _, shape, _ in layouts]
        results = [
            (address_of(output), code, shape, strides)
            for output, (_, code, shape, strides) in zip(outputs, layouts, strict=True)
        ]
        native = executable.native
        if executable.is_interpreted:
            refused = native.interpret(sizes, views, results)
        else:
            context, _workspace = self._context(
                self.stream(), workspace_bytes, executable.allows_tf32
            )
            refused = native.call(sizes, views, results, context)
        if refused is None:
            return outputs

        del outputs
        original = inputs[refused]
        if refused in copied:
            raise ValueError(f"an array of shape {tuple(original.shape)} does not fit its program")
        inputs = [*inputs[:refused], _copy(original), *inputs[refused + 1 :]]
        return self._launch(executable, sizes, inputs, (*copied, refused))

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
        index = self.dtype_of(arrays[0], "the graph")
        specs = outputs_of(derivation, counts, index, len(arrays) == 3, self.device != CPU)
        addresses = [self.address_of(array) for array in arrays]
        addresses = [*[0] * first_array_of(derivation), *addresses, 0, 0, 0]
        graph = (CODES[index], *counts, *addresses[:4])
        code = DERIVATIONS.index(derivation)
        if self.is_native:
            layouts = [(shape, CODES[dtype]) for shape, dtype in specs]
            if made := _native.graph_derive_new(code, graph, layouts, self.is_torch, self.device):
                return made

        outputs = [self.empty(shape, dtype) for shape, dtype in specs]
        views = [self.view(output) for output in outputs]
        context, _workspace = self._context(
            self.stream(), _native.graph_workspace(code, graph, views, self.device)
        )
        _native.graph_derive(code, graph, views, context)
        return outputs
