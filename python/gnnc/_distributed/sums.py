"""Sums over the ranks, always added in the ranks' order."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .linear import differentiably
from .team import Team, Tensor, Traffic, as_bytes, digest

# The parameters that have been found equal on all ranks. Equal updates then keep them so.
_compared = WeakIdKeyDictionary()


def ordered_sum(team: Team, action: str, x: Tensor) -> Tensor:
    """Each rank adds up one slice, so that no more is sent than in a ring's all-reduce."""
    action = f"{action} of shape {list(x.shape)}"
    slices = x.new_zeros(team.size, -(-x.numel() // team.size))
    slices.view(-1)[: x.numel()] = x.reshape(-1)
    terms = team.trade(action, slices, Traffic([1] * team.size, [1] * team.size))
    is_half = x.dtype in (torch.float16, torch.bfloat16)
    total = functools.reduce(torch.add, terms.float() if is_half else terms).to(x.dtype)
    return team.stack(action, total).view(-1)[: x.numel()].view(x.shape).clone()


def sum_over_ranks(team: Team, x: Tensor) -> Tensor:
    add = functools.partial(ordered_sum, team)
    return differentiably(x, team.numbered("sums a tensor"), add, add)


def stack_over_ranks(team: Team, x: Tensor) -> Tensor:
    rows = [x if rank == team.rank else torch.zeros_like(x) for rank in range(team.size)]
    return sum_over_ranks(team, torch.stack(rows))


@torch.compiler.disable
def all_sum(x: Any, *, group: Any = None) -> Tensor:
    """The sum of every rank's tensor `x`, with the same bits on all. It is differentiable."""
    team = Team(group)
    with team.together():
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided or x.dtype == torch.bool:
            given = f"{x.dtype}, {x.layout}" if isinstance(x, torch.Tensor) else type(x).__name__
            raise TypeError(f"x must be a dense tensor of numbers, not {given}")
        return sum_over_ranks(team, x)


def _fingerprint(parameter: Tensor) -> int:
    """-1 if there is nothing to compare. Otherwise it waits for the parameter's device."""
    if parameter in _compared or parameter.layout != torch.strided:
        return -1
    return digest(as_bytes(parameter.detach().cpu().contiguous()).numpy())


def _agree_on(team: Team, action: str, parameters: list[Tensor]) -> list[bool]:
    """Whether any rank has a gradient for each. Refuses those that start from different values."""
    own = [(each.grad is not None, _fingerprint(each)) for each in parameters]
    told = team.stack(action, torch.tensor(own, dtype=torch.int64, device="cpu").view(-1, 2))
    is_used, prints = told[..., 0].any(0), told[..., 1]
    differs = ((prints >= 0) & (prints != prints.amax(0))).any(0) & is_used
    if differs.any():
        raise ValueError(
            f"parameter {int(differs.nonzero()[0])} has different values on different ranks; "
            "initialise the parameters from one seed, or broadcast them"
        )
    for each in parameters:
        _compared[each] = True
    return is_used.tolist()


@torch.compiler.disable
def sum_gradients(parameters: Iterable[Tensor], *, group: Any = None) -> None:
    """Replaces each parameter's gradient with its sum over the ranks.

    A missing gradient counts as zeros, and stays missing if no rank has one. The first time that it
    meets a parameter, it checks that all ranks have the same values in it.
    """
    team = Team(group)
    with team.together(), torch.no_grad():
        listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        for number, each in enumerate(listed):
            if not isinstance(each, torch.Tensor):
                raise TypeError(f"parameter {number} is a {type(each).__name__}, not a tensor")
            if each.grad is not None and each.grad.layout != torch.strided:
                raise TypeError(f"the gradient of parameter {number} is sparse, but must be dense")
        layout = digest(repr([(each.shape, each.dtype) for each in listed]).encode())
        action = f"sums the gradients of {len(listed)} parameters (shapes and types {layout:x})"
        is_used = _agree_on(team, action, listed)

        alike: dict[Any, list[Tensor]] = {}
        for each in (each for each, used in zip(listed, is_used, strict=True) if used):
            if each.grad is None:
                each.grad = torch.zeros_like(each)
            alike.setdefault((each.grad.dtype, each.grad.device), []).append(each.grad)
        for gradients in alike.values():
            total = ordered_sum(team, action, torch.cat([each.reshape(-1) for each in gradients]))
            pieces = total.split([each.numel() for each in gradients])
            for gradient, piece in zip(gradients, pieces, strict=True):
                gradient.copy_(piece.view(gradient.shape))
