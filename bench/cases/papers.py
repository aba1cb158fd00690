"""Training steps of models that gnnc was not tuned to, by each way that a user could bring them."""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import gnnc
import torch
from timing import Call, steady_ms
from torch import nn

from .base import Case, Cases, compiled, from_cotangents


def _by_lenient_backend(model: nn.Module) -> Callable[..., Any]:
    """Without `strict`, as users call it."""
    # Otherwise an earlier case of the same model would make the sizes dynamic.
    torch._dynamo.reset()
    return torch.compile(model, backend="gnnc")


_WAYS = {"jit": gnnc.jit, "backend": _by_lenient_backend, "accelerate": gnnc.pyg.accelerate}
_WITHOUT_JIT = "backend", "accelerate"


class _Paper(NamedTuple):
    """The arguments of the model's function in `papers.problems`, at each size."""

    check: tuple[Any, ...]
    small: tuple[Any, ...]
    large: tuple[Any, ...]
    ways: tuple[str, ...] = ("jit", "backend")


_PAPERS = {
    "egnn": _Paper((3, 2), (96,), (512,)),
    "dimenet": _Paper((3, 2), (32,), (256,)),
    "nequip": _Paper((3, 3), (8,), (512,)),
    "gated-gcn": _Paper((100, 2), (2_000,), (40_000,)),
    "gcnii": _Paper(("cora", 20, 16, 2), ("cora", 1433, 64), ("pubmed", 500, 256), (*_WAYS,)),
    # `jit` refuses PyG's pooling without a `size`.
    "deeper-gcn": _Paper((4, 2), (32,), (2_048,), _WITHOUT_JIT),
    # As on ZINC and on peptides. `jit` refuses `to_dense_batch` and `nn.MultiheadAttention`.
    "graph-gps": _Paper((4, 20, 64, 2), (32, 35, 64, 10), (512, 225, 96, 4), _WITHOUT_JIT),
    "gns": _Paper((60, 2), (1_000,), (12_000,)),
    # On the CPU its gradients differ by up to 1e-2. Against float64, most of that is torch's error.
    "pointnet": _Paper((4, 64), (8,), (64,)),
    # The sizes of MovieLens-100K and Amazon-Book.
    "light-gcn": _Paper((30, 50, 400), (943, 1_682, 100_000), (52_643, 91_599, 2_380_730)),
    # The sizes of CoDEx-S and FB15k-237.
    "comp-gcn": _Paper(
        (50, 5, 400, 8), (2_034, 42, 32_888, 128), (14_541, 237, 272_115, 1_024), (*_WAYS,)
    ),
    "diffusion-gru": _Paper((30, 2, 3), (207, 16), (8_000, 2)),
}


def _case(name: str, arguments: tuple[Any, ...], way: str, device: str) -> Case:
    from papers import problems  # imports PyG, which most cases do without

    torch.manual_seed(0)
    model, inputs, work = getattr(problems, name.replace("-", "_"))(*arguments)
    model, inputs = model.to(device), [array.to(device) for array in inputs]
    # Some weights have no gradient, such as those of the last layer's update of the edges.
    total = sum(y.sum() for y in model(*inputs))
    gradients = torch.autograd.grad(total, list(model.parameters()), allow_unused=True)
    is_used = [gradient is not None for gradient in gradients]

    def side(prepare: Callable[[nn.Module], Any]) -> Call:
        own = copy.deepcopy(model)
        weights = list(itertools.compress(own.parameters(), is_used))
        return from_cotangents(functools.partial(prepare(own), *inputs), (), weights)

    peers: dict[str, Callable[[], Call]] = {"torch": lambda: side(lambda own: own)}
    if device == "cuda":
        peers["torch.compile"] = lambda: side(compiled)
    return Case(side(_WAYS[way]), peers, work, {"steps": 1}, tf32=True, timer=steady_ms)


def cases(device: str, small: bool) -> Cases:
    for name, paper in _PAPERS.items():
        for size in ("small", "large") if device == "cuda" else ("small",):
            arguments = paper.check if small else getattr(paper, size)
            for way in paper.ways:
                make = functools.partial(_case, name, arguments, way, device)
                yield f"paper/{name}/{size}/{way}", make
