"""One function on gnnc's own kernels, against the same function with `backend="cudnn"`."""

import functools
from collections.abc import Callable
from typing import Any

import gnnc
import torch
from floors import Work
from timing import Call

from .base import Case, Cases, cached_graph

WIDTH, HEADS = 128, 4


def _attend(g: Any, scores: Any, values: Any) -> Any:
    return g.sum(g.softmax(scores)[..., None] * values)


def _gat(g: Any, z: Any, a_src: Any, a_dst: Any) -> Any:
    scores = g.src((z * a_src).sum(-1)) + g.dst((z * a_dst).sum(-1))
    return _attend(g, gnnc.leaky_relu(scores, 0.2), g.src(z))


def _gatv2(g: Any, z_src: Any, z_dst: Any, a: Any) -> Any:
    hidden = gnnc.leaky_relu(g.src(z_src) + g.dst(z_dst), 0.2)
    return _attend(g, (hidden * a).sum(-1), g.src(z_src))


def _dot(g: Any, q: Any, k: Any, v: Any) -> Any:
    return _attend(g, (g.dst(q) * g.src(k)).sum(-1) * (WIDTH // HEADS) ** -0.5, g.src(v))


# Each with the number of its inputs that are node features, and of those that are weights.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "sum": (lambda g, x: g.sum(g.src(x)), 1, 0),
    "max": (lambda g, x: g.max(g.src(x)), 1, 0),
    "gat": (_gat, 1, 2),
    "gatv2": (_gatv2, 2, 1),
    "dot": (_dot, 3, 0),
}


def _case(kind: str, is_backward: bool, name: str) -> Case:
    graph = cached_graph(name, "cuda")
    g = gnnc.CscGraph(graph.offsets, graph.indices, graph.num_src).prepare()
    function, features, weights = _FUNCTIONS[kind]
    row = (HEADS, WIDTH // HEADS)
    inputs = [torch.randn(graph.num_src, *row, device="cuda") for _ in range(features)]
    inputs += [0.2 * torch.randn(row, device="cuda") for _ in range(weights)]
    seed = torch.randn(graph.num_dst, *row, device="cuda")

    def call_of(backend: str) -> Call:
        compiled = gnnc.jit(function, backend=backend)
        if not is_backward:
            return functools.partial(compiled, g, *inputs)
        y = compiled(g, *(x.requires_grad_() for x in inputs))
        return lambda: {"gradients": torch.autograd.grad(y, inputs, seed, retain_graph=True)}

    memory = sum(x.nbytes for x in inputs) * (1 + is_backward) + seed.nbytes + graph.indices.nbytes
    work = Work(memory, gathers=len(graph.indices) * max(features - 1, 1) * seed[0].nbytes)
    return Case(call_of("gnnc"), {"cudnn": lambda: call_of("cudnn")}, work, {})


def cases(device: str) -> Cases:
    if device != "cuda" or not gnnc.is_gnn_agg_simple_available():
        return
    for name in ("arxiv", "reddit"):
        # cuDNN's GATv2 stores a row for each edge, which for reddit would be 59 GB.
        for kind in (kind for kind in _FUNCTIONS if (kind, name) != ("gatv2", "reddit")):
            for suffix in ("", "-backward"):
                yield (
                    f"cudnn/{kind}{suffix}/{name}",
                    functools.partial(_case, kind, bool(suffix), name),
                )
