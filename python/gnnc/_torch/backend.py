"""Tensors: directly when they are real, and through the operators `torch.ops.gnnc` when traced."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .._arrays.devices import CPU
from .._arrays.library import Array, View
from .._arrays.sizes import Size
from .._base.dtypes import DTYPES, DType, name_of, supported
from .._runtime import doubts as _doubts
from .._runtime import programs
from .._runtime.backend import Backend
from .._runtime.derivations import Counts, outputs_of
from .._runtime.doubts import Doubt
from .._runtime.programs import Executable, Part
from . import graph_trees, native, saved, wrappers  # noqa: F401  (the first registers graphs)

_TORCH_DTYPES: dict[DType, torch.dtype] = {name: getattr(torch, name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in _TORCH_DTYPES.items()}
_CODES = {dtype: code for code, dtype in enumerate(_TORCH_DTYPES.values())}


class TorchBackend(Backend):
    precedence = 1
    is_torch = True
    is_native = True

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda", "meta"):
            raise ValueError(f"a tensor is on {device}; gnnc runs on CPUs and CUDA GPUs")
        super().__init__(device.index if device.type == "cuda" else CPU)
        self.label = str(device)
        self.torch_device = device
        self.device_type = device.type

    def owns(self, array: Array) -> bool:
        return isinstance(array, torch.Tensor)

    def dtype_name(self, array: Array) -> str:
        return _NAMES[array.dtype] if array.dtype in _NAMES else str(array.dtype)

    def view(self, array: Array) -> View:
        # A lazily negated tensor's memory holds other values. No port accepts a null address, so
        # such a tensor is copied.
        try:
            address = 0 if array.is_neg() else array.data_ptr()
        except RuntimeError:  # as for a graph that was made under `torch.func.grad`
            address = wrappers.shared_by_samples(array).data_ptr()
        return address, _CODES[array.dtype], array.shape, array.stride()

    def library_dtype(self, dtype: DType) -> Any:
        return _TORCH_DTYPES[dtype]

    def library_device(self) -> Any:
        return self.torch_device

    def empty(self, shape: tuple[Size, ...], dtype: DType) -> Array:
        return torch.empty(size=shape, dtype=_TORCH_DTYPES[dtype], device=self.torch_device)

    def copy(self, array: Array) -> Array:
        return array.detach().clone(memory_format=torch.contiguous_format)

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def concat(self, arrays: Sequence[Array]) -> Array:
        return torch.cat(list(arrays))

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        if not torch._C._are_functorch_transforms_active():
            return np.asarray(array.numpy(force=True))
        with wrappers.outside_transforms():
            return self.to_numpy(wrappers.shared_by_samples(array))

    def adopt(self, array: Array) -> Array:
        if not self.owns(array):
            if self.device_type == "cpu" and isinstance(array, np.ndarray):
                return array
            array = torch.from_dlpack(array.copy())
        with torch.inference_mode(False):
            return array.to(self.torch_device)

    def records_gradients(self) -> bool:
        return torch.is_grad_enabled()

    def is_transforming(self) -> bool:
        return wrappers.is_transforming()

    def outside_transforms(self, values: Sequence[Any]) -> AbstractContextManager[list[Any]]:
        return wrappers.outside_transforms(values)

    def unwrapped(self, array: Array) -> Array:
        return array if torch._C._has_storage(array) else wrappers.innermost(array)

    def refuse_tangents(self, arguments: Sequence[Any]) -> None:
        if forward_ad._current_level >= 0 and any(
            self.owns(value) and forward_ad.unpack_dual(value).tangent is not None
            for value in arguments
        ):
            raise NotImplementedError("a loaded or partitioned call has no forward-mode derivative")

    def version_of(self, array: Array) -> int | None:
        return None if array.is_inference() else array._version

    def random_key(self) -> Array:
        return torch.randint(2**63 - 1, (), device=self.torch_device)

    def stream(self) -> int:
        # The public current_stream() builds an object, which costs as much as the rest of a call.
        return 0 if self.device == CPU else torch._C._cuda_getCurrentRawStream(self.device)

    def wait_for(self, stream: int, arrays: Sequence[Array]) -> None:
        current = torch.cuda.current_stream(self.device)
        current.wait_stream(
            torch.cuda.ExternalStream(stream, self.device)
            if stream
            else torch.cuda.default_stream(self.device)
        )
        for array in arrays:
            array.record_stream(current)

    def is_transient(self) -> bool:
        return self.device != CPU and torch._C._cuda_isCurrentStreamCapturing()

    def allows_tf32(self) -> bool:
        return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"

    def autocast_dtype(self) -> DType | None:
        if self.device_type == "meta" or not torch.is_autocast_enabled(self.device_type):
            return None
        return supported(name_of(torch.get_autocast_dtype(self.device_type)), "autocast")


class TracedBackend(TorchBackend):
    """Tensors that may have no memory, and whose operations someone may be recording."""

    precedence = 2
    is_traced = True
    is_real = is_native = False

    def gpu_target(self) -> str:
        return super().gpu_target() if torch.cuda.is_available() else "sm_80"

    def stream(self) -> int:
        return -1

    def is_transient(self) -> bool:
        return True

    def adopt(self, array: Array) -> Array:
        if not self.owns(array):
            return torch.tensor(array, device=self.torch_device)
        return torch.ops.aten.lift_fresh_copy(array).to(self.torch_device)

    def without_gradients(self) -> AbstractContextManager[Any]:
        return saved.without_gradients()

    def read_count(self, count: Array, limit: Size) -> Size:
        value = count.item()
        torch._check(value >= 0)
        torch._check(value <= limit)
        return value

    def run(
        self,
        executable: Executable,
        sizes: list[Size],
        inputs: list[Any],
        doubts: Sequence[Doubt] = (),
    ) -> list[Array]:
        if saved.may_be_saved():
            return saved.record(self, executable, sizes, inputs, doubts)
        ports = list(zip(executable.inputs, inputs, strict=True))
        scalars = [value for port, value in ports if port.part == Part.SCALAR]
        tensors = [
            value if self.owns(value) else torch.tensor(value)
            for port, value in ports
            if port.part != Part.SCALAR
        ]
        statuses, subjects, counts = _doubts.packed(doubts)
        device = self.torch_device
        return list(
            torch.ops.gnnc.run(
                executable.handle, tensors, sizes, scalars, device, statuses, subjects, counts
            )
        )

    def derive(self, derivation: str, arrays: list[Array], counts: Counts) -> list[Array]:
        return list(torch.ops.gnnc.derive(derivation, arrays, list(counts), ""))

    def derive_checked(
        self, derivation: str, arrays: list[Array], counts: Counts, subject: str
    ) -> tuple[list[Array], list[Doubt]]:
        """On the CPU the operator raises when it runs."""
        *made, status = torch.ops.gnnc.derive(derivation, arrays, list(counts), subject)
        return made, [] if self.device == CPU else [
            (status, subject, (counts[0], counts[1], counts[2]))
        ]


_eager_backends: dict[torch.device, TorchBackend] = {}
# The same by their numbers, where native code finds them.
_plain_backends: dict[int, TorchBackend] = {}


def _eager_backend(device: torch.device) -> TorchBackend:
    if device not in _eager_backends:
        backend = _eager_backends.setdefault(device, TorchBackend(device))
        if device.type != "meta":
            _plain_backends.setdefault(backend.device, backend)
    return _eager_backends[device]


def torch_backend(tensor: torch.Tensor) -> TorchBackend:
    """Eager calls skip the dispatcher, which would cost more than a small kernel does."""
    if (
        torch.compiler.is_dynamo_compiling()
        or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack()
    ):
        return TracedBackend(tensor.device)
    if torch._C._is_tracing():
        raise RuntimeError("torch.jit.trace cannot record gnnc's calls; use torch.export instead")
    return _eager_backend(tensor.device)


def _run(
    handle: str,
    tensors: list[Array],
    sizes: list[int],
    scalars: list[float],
    device: torch.device,
    statuses: list[Array],
    subjects: str,
    counts: list[int],
) -> list[Array]:
    """The last three are the doubts, each with a line of `subjects` and three of `counts`."""
    executable = programs.find(handle)
    arrays, numbers = iter(tensors), iter(scalars)
    inputs = [next(numbers if port.part == Part.SCALAR else arrays) for port in executable.inputs]
    doubts = _doubts.unpacked(statuses, subjects, counts)
    return _eager_backend(device).run(executable, sizes, inputs, doubts)


def _run_fake(
    handle: str,
    tensors: list[Array],
    sizes: list[Size],
    scalars: list[Any],
    device: torch.device,
    *_: Any,
) -> list[Array]:
    backend = TorchBackend(device)
    return [backend.empty(p.shape_for(sizes), p.dtype) for p in programs.find(handle).outputs]


def _derive(derivation: str, arrays: list[Array], counts: list[int], subject: str) -> list[Array]:
    backend = _eager_backend(arrays[0].device)
    made = backend.derive(derivation, [array.contiguous() for array in arrays], Counts(*counts))
    if subject and backend.device == CPU:
        _doubts.settle(backend, [(made[-1], subject, Counts(*counts))])
    return made


def _derive_fake(
    derivation: str, arrays: list[Array], counts: list[Size], subject: str
) -> list[Array]:
    backend = TorchBackend(arrays[0].device)
    index = backend.dtype_of(arrays[0], "the graph")
    specs = outputs_of(derivation, Counts(*counts), index, len(arrays) == 3, backend.device != CPU)
    return [backend.empty(shape, dtype) for shape, dtype in specs]


_library = torch.library.Library("gnnc", "DEF")
_library.define(
    "run(str handle, Tensor[] tensors, SymInt[] sizes, Scalar[] scalars, Device device, "
    "Tensor[] statuses, str subjects, SymInt[] counts) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "derive(str derivation, Tensor[] arrays, SymInt[] counts, str subject) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl("run", _run, "CompositeExplicitAutograd")
_library.impl("derive", _derive, "CompositeExplicitAutograd")
torch.library.register_fake("gnnc::run", _run_fake, lib=_library)
torch.library.register_fake("gnnc::derive", _derive_fake, lib=_library)


native.connect(_plain_backends)
