"""A conversion to float32 whose backward, unlike that of `Tensor.float`, does not convert back."""

from typing import Any

import torch


class _Widening(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Backward needs nothing."""

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient  # autograd converts it to the input's `grad_dtype`


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return _Widening.apply(tensor)
