"""Tensors, autograd and torch.compile.

This file registers them with the lower layers. The others import torch, and wait until it is used.
Dynamo traces the functions below, so they keep no state.
"""

from collections.abc import Callable
from typing import Any

from .._jit.first_call import capturing_tensors
from .._jit.function import apply_transformed, call_under_dynamo
from .._jit.specialization import apply_with_autograd
from .._ops.wide_gradients import widen_tensor
from .._runtime.backend import torch_backends
from .._trace.arrays.value import tensor_class

capturing_tensors.register_name("gnnc._torch.capture", "capturing")
tensor_class.register_name("gnnc._torch.stand_in", "TracedTensor")
apply_with_autograd.register_name("gnnc._torch.autograd", "apply")
apply_transformed.register_name("gnnc._torch.transforms", "apply")


@torch_backends.register
def _torch_backends() -> Callable[..., Any]:
    from .backend import torch_backend

    return torch_backend


@call_under_dynamo.register
def _call_under_dynamo() -> Callable[..., Any]:
    from .dynamo import call

    return call


@widen_tensor.register
def _widen_tensor() -> Callable[..., Any]:
    from .widening import widen

    return widen
