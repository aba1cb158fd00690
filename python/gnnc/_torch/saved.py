"""`torch.ops.gnnc.run_artifact`: a call that holds its code, and so runs in any process.

Saved programs and tools/libtorch/Operators.cpp have this schema too, so it must not change.
"""

import base64
import binascii
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._guards import CompileContext
from torch.fx.experimental.proxy_tensor import (
    _temp_remove_pre_dispatch_torch_function_mode,
    get_proxy_mode,
)

from .._arrays.devices import CPU
from .._arrays.library import Array
from .._arrays.sizes import Size
from .._runtime import doubts as _doubts
from .._runtime import portable
from .._runtime.backend import Backend, backend_of
from .._runtime.programs import HOST_PARTS, Executable, Part


def may_be_saved() -> bool:
    """Whether what torch is recording may leave this process. That of `make_fx` may be exported
    later. That of torch.compile stays, and would be slowed by long strings."""
    return torch.compiler.is_exporting() or (
        get_proxy_mode() is not None and CompileContext.try_get() is None
    )


@contextlib.contextmanager
def without_gradients() -> Iterator[None]:
    """torch.export would record `no_grad` as a subgraph, which it often fails to save or load."""
    with _temp_remove_pre_dispatch_torch_function_mode(), torch.no_grad():
        yield


@functools.cache
def _text_of(executable: Executable) -> str:
    return base64.b64encode(portable.artifact_of(executable)).decode()


@functools.cache
def _function_in(text: str, name: str, tf32: bool, device: int | None) -> Executable:
    try:
        artifact = base64.b64decode(text, validate=True)
    except binascii.Error:
        raise ValueError("cannot read the artifact: it is not in base64") from None
    return portable.function_in(artifact, name, tf32, device)


def record(
    backend: Backend,
    executable: Executable,
    sizes: list[Size],
    inputs: list[Any],
    doubts: Sequence[_doubts.Doubt],
) -> list[Array]:
    """Numbers become tensors on the host, since torch's stable ABI has no `Scalar`."""
    tensors, on_device = [], []
    for port, value in zip(executable.inputs, inputs, strict=True):
        if port.part == Part.SCALAR:
            value = torch.scalar_tensor(value, dtype=torch.float64, device="cpu")
        tensors.append(value if backend.owns(value) else torch.tensor(value, device="cpu"))
        on_device += [tensors[-1]] * (port.part not in HOST_PARTS)
    beside = on_device[0] if on_device else backend.empty((0,), "int32")
    name, tf32, text = executable.name, executable.allows_tf32, _text_of(executable)
    packed = _doubts.packed(doubts)
    return list(torch.ops.gnnc.run_artifact(name, beside, tensors, sizes, tf32, *packed, text))


def _run(
    name: str,
    beside: Array,
    inputs: list[Array] | None,
    sizes: list[int] | None,
    tf32: bool,
    statuses: list[Array] | None,
    subjects: str,
    counts: list[int] | None,
    artifact: str,
) -> list[Array]:
    """It runs on the device of `beside`. `inputs` has a tensor for each port, and `artifact` is in
    base64. AOTInductor passes None for an empty list."""
    backend = backend_of(beside)
    if backend.device != CPU:
        backend.gpu_target()  # finds NVIDIA's libraries
    executable = _function_in(artifact, name, tf32, backend.device)
    doubts = _doubts.unpacked(statuses or [], subjects, counts or [])
    return backend.run(executable, sizes or [], inputs or [], doubts)


def _run_fake(
    name: str, beside: Array, _inputs: list[Array], sizes: list[Size], tf32: bool, *rest: Any
) -> list[Array]:
    outputs = _function_in(rest[-1], name, tf32, None).outputs
    return [beside.new_empty(p.shape_for(sizes), dtype=getattr(torch, p.dtype)) for p in outputs]


def _refuse_gradient(*_: Any) -> Any:
    raise NotImplementedError(
        "gnnc's calls in an exported program have no derivative; train the original model, or "
        "export one that computes the gradient itself"
    )


_library = torch.library.Library("gnnc", "FRAGMENT")
_library.define(
    "run_artifact(str function, Tensor beside, Tensor[]? inputs, SymInt[]? sizes, bool allow_tf32, "
    "Tensor[]? statuses, str subjects, SymInt[]? counts, str artifact) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl("run_artifact", _run, "CompositeExplicitAutograd")
torch.library.register_fake("gnnc::run_artifact", _run_fake, lib=_library)
torch.library.register_autograd("gnnc::run_artifact", _refuse_gradient, lib=_library)
