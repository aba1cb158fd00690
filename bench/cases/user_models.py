"""Models that users write from PyG's layers, with and without `gnnc.pyg.accelerate`."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import floors
import gnnc
import torch
import workloads
from timing import Call, steady_ms
from torch import nn
from torch.nn import functional

from .base import Case, Cases, by_backend, cached_graph, compiled

WIDTH = 128
_SAGE_WIDTHS = (WIDTH, 256), (256, 256), (256, 40)


class _Leaderboard(nn.Module):
    """GraphSAGE with batch norms and dropout, as on the leaderboard of the Open Graph Benchmark."""

    def __init__(self) -> None:
        from torch_geometric.nn import SAGEConv

        super().__init__()
        self.convs = nn.ModuleList(SAGEConv(*widths) for widths in _SAGE_WIDTHS)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _, width in _SAGE_WIDTHS[:-1])

    def forward(self, x: Any, edges: Any) -> list[Any]:
        for conv, norm in zip(self.convs, self.norms, strict=False):
            x = functional.dropout(norm(conv(x, edges)).relu(), 0.5, self.training)
        return [self.convs[-1](x, edges).log_softmax(-1)]


def _case(
    model: nn.Module,
    inputs: Sequence[Any],
    work: floors.Work,
    device: str,
    draws: bool = False,
    prepare: Callable[..., Any] = gnnc.pyg.accelerate,
) -> Case:
    """If the model `draws` dropout masks, which differ between sides, only losses compare."""

    def side(prepare: Callable[[nn.Module], Any]) -> Call:
        own = copy.deepcopy(model)
        weights, prepared = list(own.parameters()), prepare(own)

        def call() -> dict[str, Sequence[torch.Tensor]]:
            with torch.autocast(device, torch.bfloat16, enabled=work.half_products > 0):
                loss = sum(y.float().square().mean() for y in prepared(*inputs))
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            return {"loss": [loss.detach()], "gradients": () if draws else gradients}

        return call

    peers = {"pyg": lambda: side(lambda m: m), "torch.compile": lambda: side(compiled)}
    return Case(side(prepare), peers, work, {}, tf32=True, timer=steady_ms)


def _leaderboard(precision: str, prepare: Callable[..., Any], device: str, small: bool) -> Case:
    graph = workloads.mesh(200, 4, 50, device) if small else cached_graph("arxiv", device)
    torch.manual_seed(0)
    x, edges = torch.randn(graph.num_src, WIDTH, device=device), graph.edge_index()
    work = floors.total(floors.layer(len(x), edges.shape[1], *each, 2) for each in _SAGE_WIDTHS)
    if precision == "bf16":
        work = floors.Work(work.memory / 2, work.gathers / 2, half_products=work.products)
    return _case(_Leaderboard().to(device), (x, edges), work, device, True, prepare)


def cases(device: str, small: bool) -> Cases:
    for precision in ("tf32", "bf16"):
        for prefix, prepare in ("", gnnc.pyg.accelerate), ("backend/", by_backend):
            make = functools.partial(_leaderboard, precision, prepare, device, small)
            yield f"{prefix}leaderboard/{precision}", make
