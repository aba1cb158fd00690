"""Derivatives of any order for communication, all of which is linear."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from .team import Tensor

# Takes the words that tell other ranks what is being done, and a tensor.
Map = Callable[[str, Tensor], Tensor]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, action: str, function: Map, transpose: Map) -> Tensor:
        ctx.transposed = f"returns the gradient for where it {action}", transpose, function
        return function(action, x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None, None]:
        return differentiably(cotangent, *ctx.transposed), None, None, None


def differentiably(x: Tensor, action: str, function: Map, transpose: Map) -> Tensor:
    """A rank that will not take part in backward would leave the others waiting there, so `action`
    says whether it will."""
    if forward_ad.unpack_dual(x).tangent is not None:
        raise NotImplementedError("gnnc has no forward-mode derivatives; use reverse mode")
    if torch.is_grad_enabled() and x.requires_grad:
        return _Linear.apply(x, f"{action}, with a gradient", function, transpose)
    return function(f"{action}, without a gradient", x.detach())
