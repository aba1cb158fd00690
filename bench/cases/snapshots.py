"""A recurrent cell over a graph that changes at each step, forward and backward to the weights."""

import functools

import gnnc
import torch
from timing import Call, steady_ms
from torch import Tensor

from .base import Case, Cases
from .recurrence import Size, _InOurOrder, _training, _work
from .recurrent_peers import GConvGRU

# The sizes of England's covid data.
NODES, FEWEST_EDGES, MOST_EDGES, STEPS, INPUTS, WIDTH, TERMS = 129, 836, 2_158, 53, 8, 32, 2


def _covid(device: str) -> Case:
    torch.manual_seed(0)
    counts = torch.linspace(MOST_EDGES, FEWEST_EDGES, STEPS).round().int().tolist()
    edges = [torch.randint(NODES, (2, count), device=device) for count in counts]
    packed_weights = torch.rand(sum(counts), device=device) + 0.1
    xs = torch.randn(STEPS, NODES, INPUTS, device=device)
    module = GConvGRU(INPUTS, WIDTH, TERMS).to(device)

    def eager() -> Call:
        steps = list(zip(edges, packed_weights.split(counts), xs, strict=True))

        def forward() -> Tensor:
            hs = [xs.new_zeros(NODES, WIDTH)]
            for index, weight, x in steps:
                hs.append(module(lambda conv, x, i=index, w=weight: conv(x, i, w), x, hs[-1]))
            return torch.stack(hs[1:])

        return _training(forward, list(module.parameters()), functools.partial(_InOurOrder, module))

    layer = gnnc.nn.GNNRecurrence(gnnc.nn.GConvGRU.from_pyg_temporal(module))
    snapshots = gnnc.Snapshots(gnnc.CscGraph.from_edges(index, NODES) for index in edges)
    ours = _training(
        lambda: layer(snapshots, xs, None, packed_weights)[0], list(layer.parameters())
    )
    size = Size(NODES, sum(counts) // STEPS, 1, STEPS, INPUTS, WIDTH, TERMS)
    return Case(
        ours, {"pyg": eager}, _work(layer, size), size._asdict(), tf32=True, timer=steady_ms
    )


def cases(device: str) -> Cases:
    yield "gconvgru-snapshots/covid", functools.partial(_covid, device)
