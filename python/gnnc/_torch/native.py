"""What gnnc's native code calls in torch. These skip the dispatcher, as Inductor's code does."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .. import _native
from .._base.dtypes import DTYPES
from .._base.versions import too_old

if fault := too_old("torch", torch.__version__):
    raise RuntimeError(fault)

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


class Hooks(NamedTuple):
    tensor: type
    parameter: type
    dtypes: tuple[torch.dtype, ...]
    empty_on_cpu: Allocator  # from the shape, the strides and the dtype
    empty_on_gpu: Allocator  # on the current device
    # These three are None where torch was built without CUDA.
    current_device: Callable[[], int] | None
    current_stream: Callable[[int], int] | None
    is_capturing: Callable[[], bool] | None
    interceptions: tuple[Callable[[], Any], ...]  # each is true while torch must see all operations
    records_gradients: Callable[[], bool]
    is_autocasting: Callable[[], bool]
    autocast_types: Callable[[], tuple[Any, ...]]
    backends: Mapping[int, Any]  # those that have been made for eager calls, by device
    to_dlpack: Callable[[torch.Tensor], Any]


def _autocast_types() -> tuple[Any, ...]:
    return (
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
    )


def _may_have_tangents() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def connect(backends: Mapping[int, Any]) -> None:
    _native.connect_torch(
        Hooks(
            tensor=torch.Tensor,
            parameter=torch.nn.Parameter,
            dtypes=tuple(getattr(torch, name) for name in DTYPES),
            empty_on_cpu=torch._C._dynamo.guards._empty_strided_cpu,
            empty_on_gpu=torch._C._dynamo.guards._empty_strided_cuda,
            current_device=getattr(torch._C, "_cuda_getDevice", None),
            current_stream=getattr(torch._C, "_cuda_getCurrentRawStream", None),
            is_capturing=getattr(torch._C, "_cuda_isCurrentStreamCapturing", None),
            interceptions=(
                torch._C._len_torch_dispatch_stack,
                torch._C._is_tracing,
                torch._C._are_functorch_transforms_active,
                _may_have_tangents,
            ),
            records_gradients=torch.is_grad_enabled,
            is_autocasting=torch._C._is_any_autocast_enabled,
            autocast_types=_autocast_types,
            backends=backends,
            to_dlpack=torch._C._to_dlpack,
        )
    )
