"""Tensors, autograd and torch.compile.

This file registers them with the lower layers. The others import torch, and wait until it is used.
Dynamo traces these functions, so they keep no state.
"""

from collections.abc import Callable
from typing import Any

from .._jit.first_call import capturing_tensors
from .._jit.function import call_under_dynamo
from .._jit.specialization import apply_with_autograd
from .._runtime.backend import torch_backends
from .._trace.arrays.value import tensor_class


@torch_backends.register
def _torch_backends() -> Callable[..., Any]:
    from .backend import torch_backend

    return torch_backend


@capturing_tensors.register
def _capturing_tensors() -> Callable[..., Any]:
    from .capture import capturing

    return capturing


@tensor_class.register
def _tensor_class() -> Any:
    from .stand_in import TracedTensor

    return TracedTensor


@apply_with_autograd.register
def _apply_with_autograd() -> Callable[..., Any]:
    from .autograd import apply

    return apply


@call_under_dynamo.register
def _call_under_dynamo() -> Callable[..., Any]:
    from .dynamo import call

    return call
