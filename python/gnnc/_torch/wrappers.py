"""The tensors that `torch.func` and autograd's own `vmap` wrap, which have no memory themselves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

# For each leading axis of samples, outermost first, the positions of the values that have it.
Batches = tuple[frozenset[int], ...]


def is_transforming() -> bool:
    """Whether `torch.func` or forward-mode AD must see what is done with tensors."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _layers(tensor: Tensor) -> Iterator[Tensor]:
    yield tensor
    while _functorch.is_functorch_wrapped_tensor(tensor):
        yield (tensor := _functorch.get_unwrapped(tensor))


def is_batched(tensor: Tensor) -> bool:
    return any(map(_functorch.is_batchedtensor, _layers(tensor)))


def innermost(tensor: Tensor) -> Tensor:
    """The tensor that has the memory, with the axes of all samples."""
    return [*_layers(tensor)][-1]


def shared_by_samples(tensor: Tensor) -> Tensor:
    """`innermost`, where only one graph or one address can stand for it."""
    if is_batched(tensor):
        raise ValueError(
            "a graph cannot be made of a tensor that vmap maps over; pass that edge_index to a jit "
            "function, or make one graph for all samples"
        )
    return innermost(tensor)


def _samples(tensor: Tensor, axis: int = 0) -> Sequence[Tensor]:
    """If there are none, one of zeros, which shows the shapes of the results."""
    return tensor.unbind(axis) or [tensor.sum(axis, dtype=tensor.dtype)]


def _first_sample(value: Any) -> Any:
    if not isinstance(value, Tensor) or not _functorch.is_functorch_wrapped_tensor(value):
        return value
    inner, axis = _first_sample(_functorch.get_unwrapped(value)), _functorch.maybe_get_bdim(value)
    sample = _samples(inner, axis)[0] if axis >= 0 else inner
    # Graphs are kept for as long as a tensor of indices lives, so that must stay the same object.
    return sample.detach() if sample.is_floating_point() else sample


@contextmanager
def outside_transforms(values: Sequence[Any] = ()) -> Iterator[list[Any]]:
    """Gives `values` with a plain tensor of the same shape in the place of each wrapped one."""
    with temporarily_clear_interpreter_stack():
        yield [_first_sample(value) for value in values]


def for_each_sample(
    function: Callable[[list[Any]], Sequence[Any]], values: list[Any], batches: Batches
) -> Sequence[Any]:
    """Stacks the results of `function`."""
    if not batches:
        return function(values)
    mapped, found = sorted(batches[0]), []
    for tensors in zip(*[_samples(values[at]) for at in mapped], strict=True):
        sample = values.copy()
        for at, tensor in zip(mapped, tensors, strict=True):
            sample[at] = tensor
        found.append(for_each_sample(function, sample, batches[1:]))
    stacks = [torch.stack(each) for each in zip(*found, strict=True)]
    return stacks if len(values[mapped[0]]) else [stack[:0] for stack in stacks]


def _is_vectorized(value: Any) -> bool:
    return isinstance(value, Tensor) and _functorch.is_legacy_batchedtensor(value)


def _has_level(tensor: Tensor, level: int) -> bool:
    """torch does not tell. But it ignores the size that is asked for if the tensor has its own."""
    first, second = (torch._remove_batch_dim(tensor, level, size, 0) for size in (1, 2))
    return bool(first.shape == second.shape)


def unvectorized(
    function: Callable[[list[Any], Batches], Sequence[Any]], values: list[Any]
) -> Sequence[Any]:
    """Shows `function` the samples of `is_grads_batched` and `vectorize=True` as leading axes.
    Those use an older `vmap`, for which a custom function can have no rule."""
    values, levels, batches, level = values.copy(), [], Batches(), 0
    while waiting := [at for at, value in enumerate(values) if _is_vectorized(value)]:
        level += 1
        if mapped := frozenset(at for at in waiting if _has_level(values[at], level)):
            for at in mapped:
                values[at] = torch._remove_batch_dim(values[at], level, 0, 0)
            levels, batches = [*levels, level], (mapped, *batches)
    results = function(values, batches)
    for axis, level in zip(reversed(range(len(levels))), levels, strict=True):
        results = [torch._add_batch_dim(result, axis, level) for result in results]
    return results
