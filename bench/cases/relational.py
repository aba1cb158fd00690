"""Heterogeneous PyG layers on a batch from a database: 8 tables and 24 relations."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import floors
import gnnc
import torch
from timing import Call, once_ms, steady_ms
from torch import nn

from .base import Case, Cases, compiled

TABLES, WIDTH, LAYERS = 8, 128, 2
RELATIONS = [
    (f"t{i}", f"r{step}", f"t{(i + step) % TABLES}") for i in range(TABLES) for step in (1, 3, 7)
]
# More than gnnc keeps CUDA graphs for, since a loader's sizes never recur.
FRESH_BATCHES = {"cuda": 40, "cpu": 4}
Batch = tuple[dict[str, torch.Tensor], dict[tuple[str, str, str], torch.Tensor]]


def _batch(rows: int, device: str) -> Batch:
    """The first table has `rows`, and each row is the source of two edges in a relation."""
    sizes = {f"t{i}": rows * (1 + i) for i in range(TABLES)}
    x = {name: torch.randn(count, WIDTH, device=device) for name, count in sizes.items()}
    edges = {
        (src, name, dst): torch.stack(
            [torch.randint(sizes[end], (2 * sizes[src],), device=device) for end in (src, dst)]
        )
        for src, name, dst in RELATIONS
    }
    return x, edges


class _Net(nn.Module):
    def __init__(self, kind: str) -> None:
        from torch_geometric import nn as pyg

        super().__init__()
        metadata = [f"t{i}" for i in range(TABLES)], RELATIONS
        make = {
            "sage": lambda: pyg.HeteroConv(
                {name: pyg.SAGEConv((WIDTH, WIDTH), WIDTH) for name in RELATIONS}
            ),
            "hgt": lambda: pyg.HGTConv(WIDTH, WIDTH, metadata, heads=4),
            "han": lambda: pyg.HANConv(WIDTH, WIDTH, metadata, heads=4),
        }[kind]
        self.convs = nn.ModuleList(make() for _ in range(LAYERS))

    def forward(self, x: Any, edges: Any) -> Any:
        for conv in self.convs:
            x = {name: rows.relu() for name, rows in conv(x, edges).items()}
        return x


def _steps(model: Any, batches: Sequence[Batch]) -> Call:
    """Each call is forward and backward on the next batch."""
    weights, turns = list(model.parameters()), itertools.cycle(batches)

    def step(x: Any, edges: Any) -> dict[str, Sequence[torch.Tensor]]:
        if len(batches) > 1:  # a copy, so that nothing made from these edges can be used again
            edges = dict(zip(edges, torch._foreach_add([*edges.values()], 0), strict=True))
        loss = sum(y.square().mean() for y in model(x, edges).values())
        gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        return {"gradients": [each for each in gradients if each is not None]}

    return lambda: [step(*next(turns)) for _ in batches][-1]


def _relational(kind: str, is_fresh: bool, device: str, small: bool) -> Case:
    torch.manual_seed(0)
    rows = 40 if small else 4000 if device == "cuda" else 1000
    count = FRESH_BATCHES[device] if is_fresh else 1
    batches = [_batch(rows + turn - count // 2, device) for turn in range(count)]
    model = _Net(kind).to(device)

    def side(prepare: Callable[[nn.Module], Any]) -> Call:
        return _steps(prepare(copy.deepcopy(model)), batches)

    peers: dict[str, Callable[[], Call]] = {"pyg": lambda: side(lambda m: m)}
    if device == "cuda":
        peers["torch.compile"] = lambda: side(functools.partial(compiled, dynamic=is_fresh))

    def timer(call: Call, device: str) -> float:
        return min(once_ms(call, device) for _ in range(2)) / count

    x, edges = batches[0]
    work = floors.total(
        floors.layer(len(x[dst]), each.shape[1], WIDTH, WIDTH, 4 / 3)
        for (_, _, dst), each in edges.items()
    )
    ours = side(functools.partial(gnnc.pyg.accelerate, strict=True))
    notes = {"steps": count}
    return Case(ours, peers, work.times(LAYERS), notes, True, timer if is_fresh else steady_ms)


def cases(device: str, small: bool) -> Cases:
    for name, is_fresh in (("relational", False), ("relational-fresh", True)):
        for kind in ("sage", "hgt", "han"):
            yield f"{name}/{kind}", functools.partial(_relational, kind, is_fresh, device, small)
