"""Lists of edges that are tensors."""

import torch

from .._arrays.sizes import is_certain

_LARGEST_INT32 = 2**31 - 1


def narrowed(edges: torch.Tensor, counts: tuple[int, int]) -> torch.Tensor:
    """In int32 if the graph fits, so that kernels read half as much. An index that would wrap
    round stays out of range."""
    fits = all(is_certain(count + edges.shape[1] < _LARGEST_INT32) for count in counts)
    return edges.clamp(-1, _LARGEST_INT32).int() if edges.dtype is torch.int64 and fits else edges
