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


class _Relational(nn.Module):
    def __init__(self, make_layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.convs = nn.ModuleList([make_layer(), make_layer()])

    def forward(self, tables: Any, edges: Any) -> list[Any]:
        for conv in self.convs:
            tables = {name: rows.relu() for name, rows in conv(tables, edges).items()}
        return list(tables.values())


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


def _relational(layer: str, device: str, small: bool) -> Case:
    """8 tables and 24 relations, of the size of a batch that is sampled from a database."""
    from torch_geometric import nn as pyg

    torch.manual_seed(0)
    names = [f"table{number}" for number in range(8)]
    rows = {name: (40 if small else 4000) * (1 + number) for number, name in enumerate(names)}
    tables = {name: torch.randn(count, WIDTH, device=device) for name, count in rows.items()}
    edges = {}
    for number, src in enumerate(names):
        for step in (1, 3, 7):
            dst = names[(number + step) % len(names)]
            ends = [torch.randint(rows[end], (2 * rows[src],), device=device) for end in (src, dst)]
            edges[src, f"key{step}", dst] = torch.stack(ends)

    def make_layer() -> nn.Module:
        if layer == "hgt":
            return pyg.HGTConv(WIDTH, WIDTH, (names, list(edges)), heads=4)
        return pyg.HeteroConv({key: pyg.SAGEConv((WIDTH, WIDTH), WIDTH) for key in edges})

    # A row of SAGE meets a matrix for each of its three relations, and their roots' sum. One of HGT
    # meets four, and a quarter of a matrix for its key and value in each relation.
    weights, gathered = (5.5, 2) if layer == "hgt" else (4, 1)
    counts = sum(rows.values()), sum(each.shape[1] for each in edges.values())
    work = floors.layer(*counts, WIDTH, WIDTH, weights, gathered).times(2)
    return _case(_Relational(make_layer).to(device), (tables, edges), work, device)


def cases(device: str, small: bool) -> Cases:
    for precision in ("tf32", "bf16"):
        for prefix, prepare in ("", gnnc.pyg.accelerate), ("backend/", by_backend):
            make = functools.partial(_leaderboard, precision, prepare, device, small)
            yield f"{prefix}leaderboard/{precision}", make
    for layer in ("sage", "hgt"):
        yield f"relational/{layer}", functools.partial(_relational, layer, device, small)
