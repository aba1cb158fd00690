"""Heterogeneous PyG layers on a batch from a database: 8 tables and 24 relations."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import floors
import gnnc
import torch
from timing import Call, steady_ms
from torch import nn

from .base import Case, Cases, compiled

TABLES, WIDTH, LAYERS = 8, 128, 2
RELATIONS = [
    (f"t{i}", f"r{step}", f"t{(i + step) % TABLES}") for i in range(TABLES) for step in (1, 3, 7)
]
# A loader's sizes never recur. So a GPU gets more batches than gnnc remembers the sizes of.
FRESH_BATCHES, FRESH_STEPS = {"cuda": 160, "cpu": 8}, 4
Batch = tuple[dict[str, torch.Tensor], dict[tuple[str, str, str], torch.Tensor]]


def _batch(rows: int, features: torch.Tensor) -> Batch:
    """The first table has `rows`, and each row is the source of two edges in a relation."""
    sizes, device = {f"t{i}": rows * (1 + i) for i in range(TABLES)}, features.device
    x = dict(zip(sizes, features[: sum(sizes.values())].split([*sizes.values()]), strict=True))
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
    """Forward and backward. With several batches, the sides are at different ones, so their results
    are not compared."""
    weights, turns = list(model.parameters()), itertools.cycle(batches)

    def step(x: Any, edges: Any) -> dict[str, Sequence[torch.Tensor]]:
        loss = sum(y.square().mean() for y in model(x, edges).values())
        gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        return {"gradients": [each for each in gradients if each is not None]}

    def fresh_steps() -> dict[str, Sequence[torch.Tensor]]:
        for x, edges in itertools.islice(turns, FRESH_STEPS):
            # Copies, so that nothing made from these edges can be used again.
            step(x, dict(zip(edges, torch._foreach_add([*edges.values()], 0), strict=True)))
        return {}

    return fresh_steps if len(batches) > 1 else functools.partial(step, *batches[0])


def _relational(kind: str, is_fresh: bool, device: str, small: bool) -> Case:
    torch.manual_seed(0)
    rows = 100 if small else 4000 if device == "cuda" else 1000
    count, steps = (FRESH_BATCHES[device], FRESH_STEPS) if is_fresh else (1, 1)
    features = torch.randn((rows + count) * math.comb(TABLES + 1, 2), WIDTH, device=device)
    batches = [
        _batch(rows + turn - count // 2, features) for turn in torch.randperm(count).tolist()
    ]
    model = _Net(kind).to(device)

    def side(prepare: Callable[[nn.Module], Any]) -> Call:
        return _steps(prepare(copy.deepcopy(model)), batches)

    peers: dict[str, Callable[[], Call]] = {"pyg": lambda: side(lambda m: m)}
    if device == "cuda":
        peers["torch.compile"] = lambda: side(functools.partial(compiled, dynamic=is_fresh))

    def timer(call: Call, device: str) -> float:
        return steady_ms(call, device) / steps

    x, edges = batches[0]
    work = floors.total(
        floors.layer(len(x[dst]), each.shape[1], WIDTH, WIDTH, 4 / 3)
        for (_, _, dst), each in edges.items()
    )
    ours = side(functools.partial(gnnc.pyg.accelerate, strict=True))
    notes = {"steps": steps}
    return Case(ours, peers, work.times(LAYERS), notes, tf32=True, timer=timer)


def cases(device: str, small: bool) -> Cases:
    for name, is_fresh in (("relational", False), ("relational-fresh", True)):
        for kind in ("sage", "hgt", "han"):
            yield f"{name}/{kind}", functools.partial(_relational, kind, is_fresh, device, small)
