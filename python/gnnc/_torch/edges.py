"""Lists of edges that are tensors."""

import torch

_LARGEST_INT32 = 2**31 - 1


def narrowed(edges: torch.Tensor, counts: tuple[int, int]) -> torch.Tensor:
    """In int32 if the graph fits, so that kernels read half as much. An index that would wrap
    round stays out of range."""
    fits = edges.dtype is torch.int64 and max(counts) + edges.shape[1] < _LARGEST_INT32
    return edges.clamp(-1, _LARGEST_INT32).int() if fits else edges
