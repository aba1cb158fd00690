"""Training steps of models that gnnc was not tuned to, by each way that a user could bring them."""

import copy
import functools
import itertools
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import gnnc
import torch
from floors import Work
from timing import Call, steady_ms
from torch import nn

from . import in_jax
from .base import Case, Cases, compiled, from_cotangents


def _by_lenient_backend(model: nn.Module) -> Callable[..., Any]:
    """Without `strict`, as users call it."""
    # Otherwise an earlier case of the same model would make the sizes dynamic.
    torch._dynamo.reset()
    return torch.compile(model, backend="gnnc")


_WAYS = {"jit": gnnc.jit, "backend": _by_lenient_backend, "accelerate": gnnc.pyg.accelerate}
_WITHOUT_JIT = "backend", "accelerate"
_WITHOUT_PYG = "jit", "backend"
# A model that reads its number of graphs from `batch` cannot be exported.
_EXPORTED = *_WITHOUT_PYG, "artifact"


class _Paper(NamedTuple):
    """The arguments of the model's function in `papers.problems`, at each size."""

    check: tuple[Any, ...]
    small: tuple[Any, ...]
    large: tuple[Any, ...]
    ways: tuple[str, ...] = _WITHOUT_PYG


_PAPERS = {
    "egnn": _Paper((3, 2), (96,), (512,), (*_WITHOUT_PYG, "jax")),
    "dimenet": _Paper((3, 2), (32,), (256,)),
    "nequip": _Paper((3, 3), (8,), (512,)),
    "gated-gcn": _Paper((100, 2), (2_000,), (40_000,), (*_EXPORTED, "jax")),
    "gcnii": _Paper(
        ("cora", 20, 16, 2), ("cora", 1433, 64), ("pubmed", 500, 256), (*_WAYS, "artifact")
    ),
    # `jit` refuses PyG's pooling without a `size`.
    "deeper-gcn": _Paper((4, 2), (32,), (2_048,), _WITHOUT_JIT),
    # As on ZINC and on peptides. `jit` refuses `to_dense_batch` and `nn.MultiheadAttention`.
    "graph-gps": _Paper((4, 20, 64, 2), (32, 35, 64, 10), (512, 225, 96, 4), _WITHOUT_JIT),
    "gns": _Paper((60, 2), (1_000,), (12_000,), (*_EXPORTED, "jax")),
    # On the CPU its gradients differ by up to 1e-2. Against float64, most of that is torch's error.
    "pointnet": _Paper((4, 64), (8,), (64,)),
    # The sizes of MovieLens-100K and Amazon-Book.
    "light-gcn": _Paper(
        (30, 50, 400), (943, 1_682, 100_000), (52_643, 91_599, 2_380_730), _EXPORTED
    ),
    # The sizes of CoDEx-S and FB15k-237.
    "comp-gcn": _Paper(
        (50, 5, 400, 8),
        (2_034, 42, 32_888, 128),
        (14_541, 237, 272_115, 1_024),
        (*_WAYS, "artifact"),
    ),
    "diffusion-gru": _Paper((30, 2, 3), (207, 16), (8_000, 2), _EXPORTED),
}


def _problem(name: str, arguments: tuple[Any, ...], device: str) -> tuple[nn.Module, Any, Work]:
    from papers import problems  # imports PyG, which most cases do without

    torch.manual_seed(0)
    model, inputs, work = getattr(problems, name.replace("-", "_"))(*arguments)
    return model.to(device), [array.to(device) for array in inputs], work


def _peers(side: Callable[[Any], Call], device: str) -> dict[str, Callable[[], Call]]:
    peers = {"torch": lambda: side(lambda own: own)}
    return peers | ({"torch.compile": lambda: side(compiled)} if device == "cuda" else {})


def _artifact_case(name: str, arguments: tuple[Any, ...], device: str) -> Case:
    """Inference, since an artifact that Python loads has no gradient."""
    model, inputs, work = _problem(name, arguments, device)

    def loaded(own: nn.Module) -> Callable[..., Any]:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            gnnc.jit(own).export(path := f"{folder}/model.gnnc", *inputs)
            return gnnc.load(path)

    def side(prepare: Callable[[nn.Module], Any]) -> Call:
        forward = prepare(model.eval())
        return torch.no_grad()(lambda: {"results": forward(*inputs)})

    # An artifact keeps the setting that it was exported under.
    torch.backends.cuda.matmul.allow_tf32 = True
    return Case(side(loaded), _peers(side, device), work.times(1 / 3), {}, True, steady_ms)


def _case(name: str, arguments: tuple[Any, ...], way: str, device: str) -> Case:
    if way in _OTHER_CASES:
        return _OTHER_CASES[way](name, arguments, device)
    model, inputs, work = _problem(name, arguments, device)
    # Some weights have no gradient, such as those of the last layer's update of the edges.
    total = sum(y.sum() for y in model(*inputs))
    gradients = torch.autograd.grad(total, list(model.parameters()), allow_unused=True)
    is_used = [gradient is not None for gradient in gradients]

    def side(prepare: Callable[[nn.Module], Any]) -> Call:
        own = copy.deepcopy(model)
        weights = list(itertools.compress(own.parameters(), is_used))
        return from_cotangents(functools.partial(prepare(own), *inputs), (), weights)

    return Case(side(_WAYS[way]), _peers(side, device), work, {"steps": 1}, True, steady_ms)


_OTHER_CASES = {"artifact": _artifact_case, "jax": in_jax.case}


def cases(device: str, small: bool) -> Cases:
    for name, paper in _PAPERS.items():
        for size in ("small", "large") if device == "cuda" else ("small",):
            arguments = paper.check if small else getattr(paper, size)
            for way in paper.ways:
                make = functools.partial(_case, name, arguments, way, device)
                yield f"paper/{name}/{size}/{way}", make
