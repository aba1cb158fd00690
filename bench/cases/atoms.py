"""Force fields, in strict float32: PaiNN's forces, and training on them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gnnc
import torch
import workloads
from floors import Work
from timing import Call
from torch import nn

from .base import Case, Cases, TorchGraph, by_backend, compiled

WIDTH, CUTOFF = 128, 5.0
REACH, _BASES = 200, 20


class _PainnLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.context, self.update = (
            nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 3 * WIDTH))
            for inputs in (WIDTH, 2 * WIDTH)
        )
        self.filter, self.mix = nn.Linear(_BASES, 3 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH, False)

    def forward(self, g: Any, geometry: Any, scalars: Any, vectors: Any) -> tuple[Any, Any]:
        basis, envelope, direction = geometry
        messages = g.src(self.context(scalars)) * self.filter(basis) * envelope
        to_scalars, along_edge, along_vectors = messages.chunk(3, -1)
        to_vectors = along_edge[:, None] * direction[:, :, None]
        scalars = scalars + g.sum(to_scalars)
        if vectors is None:
            vectors = g.sum(to_vectors)
        else:
            vectors = vectors + g.sum(to_vectors + along_vectors[:, None] * g.src(vectors))
        first, second = self.mix(vectors).chunk(2, -1)
        lengths = (second.square().sum(1) + 1e-8).sqrt()
        shift, of_dots, of_vectors = self.update(torch.cat([scalars, lengths], -1)).chunk(3, -1)
        scalars = scalars + shift + of_dots * (first * second).sum(1)
        return scalars, vectors + of_vectors[:, None] * first


def _painn(trains: bool, atoms: int, is_plain: bool, device: str) -> Case:
    """The forces of three layers, or the weights' gradients of a loss on those forces. The plain
    form goes through torch.compile."""
    edges = workloads.mesh(atoms, 50, REACH, device).edge_index()
    torch.manual_seed(0)
    with torch.device(device):
        layers = nn.ModuleList(_PainnLayer() for _ in range(3)).requires_grad_(trains)
        embeddings, positions = 0.3 * torch.randn(atoms, WIDTH), 1.5 * torch.randn(atoms, 3)
        frequencies = torch.arange(1, _BASES + 1) * math.pi / CUTOFF
    weights = list(layers.parameters())

    def energy(g: Any, scalars: Any, positions: Any) -> Any:
        offsets = g.src(positions) - g.dst(positions)
        distances = offsets.square().sum(-1, keepdim=True).sqrt()
        envelope = 0.05 * (torch.cos(distances * math.pi / CUTOFF) + 1)
        geometry = torch.sin(distances * frequencies) / distances, envelope, offsets / distances
        vectors = None
        for layer in layers:
            scalars, vectors = layer(g, geometry, scalars, vectors)
        return scalars.sum()

    def step(model: Callable[..., Any], g: Any, at: Any) -> dict[str, Sequence[torch.Tensor]]:
        at = at.detach().requires_grad_()
        [forces] = torch.autograd.grad(model(g, embeddings, at), at, create_graph=trains)
        if not trains:
            return {"forces": [forces]}
        loss = forces.square().sum()
        return {"gradients": torch.autograd.grad(loss, weights, materialize_grads=True)}

    eager = functools.partial(step, energy, TorchGraph(edges, atoms))

    def with_compile() -> Call:
        """torch.compile takes no second derivative, so the derivatives are traced first."""
        from torch.fx.experimental.proxy_tensor import make_fx

        flat = compiled(make_fx(lambda at: eager(at))(positions))
        return torch.no_grad()(lambda: flat(positions))

    g = gnnc.CscGraph.from_edges(edges, atoms)
    ours = functools.partial(step, gnnc.jit(energy), g, positions)
    peers = {"torch": lambda: functools.partial(eager, positions), "torch.compile": with_compile}
    # A layer gathers six rows for each edge, and an atom meets fifteen square matrices.
    products = 2 * WIDTH * (edges.shape[1] * 3 * _BASES + atoms * 15 * WIDTH)
    layer = Work(gathers=edges.shape[1] * 6 * WIDTH * 4, products=products)
    case = Case(ours, peers, layer.times(len(layers) * (4 if trains else 2)), {"atoms": atoms})
    plain = functools.partial(step, by_backend(energy), TorchGraph(edges, atoms), positions)
    return case._replace(ours=plain, yardstick=("jit", ours)) if is_plain else case


def cases(device: str, small: bool) -> Cases:
    for name, trains, atoms in (
        ("painn/forces", False, 8000),
        ("painn/train", True, 8000),
        ("painn-200/forces", False, 200),
    ):
        make = functools.partial(_painn, trains, 60 if small else atoms)
        yield name, functools.partial(make, False, device)
        yield f"backend/{name}", functools.partial(make, True, device)
