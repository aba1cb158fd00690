"""Force fields, in strict float32: PaiNN and equivariant convolutions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gnnc
import harmonics
import torch
import workloads
from floors import Work
from timing import Call
from torch import nn

from .base import Case, Cases, compiled, from_cotangents, sum_by

WIDTH, CUTOFF = 128, 5.0
_REACH, _BASES, _RADIAL_WIDTH, _HIGHEST_HARMONIC = 200, 20, 64, 3


class _TorchGraph:
    """The methods of gnnc's graph, by indexing, so that one model serves both sides."""

    def __init__(self, edges: torch.Tensor, nodes: int) -> None:
        (self.sources, self.destinations), self.nodes = edges, nodes

    def src(self, x: torch.Tensor) -> torch.Tensor:
        return x[self.sources]

    def dst(self, x: torch.Tensor) -> torch.Tensor:
        return x[self.destinations]

    def sum(self, messages: torch.Tensor) -> torch.Tensor:
        return sum_by(self.destinations, self.nodes, messages)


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


def _painn(trains: bool, atoms: int, device: str) -> Case:
    """The forces of three layers, or the weights' gradients of a loss on those forces."""
    edges = workloads.mesh(atoms, 50, _REACH, device).edge_index()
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

    eager = functools.partial(step, energy, _TorchGraph(edges, atoms))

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
    return Case(ours, peers, layer.times(len(layers) * (4 if trains else 2)), {"atoms": atoms})


def _library_convolutions(
    paths: Sequence[harmonics.Path], edges: torch.Tensor, atoms: int
) -> dict[str, Callable[[], Callable[..., torch.Tensor]]]:
    """Each sets up a function of the atoms' features, the harmonics and the edges' weights."""
    src, dst = edges

    def irreps(count: int, degrees: Any) -> str:
        return "+".join(f"{count}x{degree}{'eo'[degree % 2]}" for degree in degrees)

    features = irreps(WIDTH, sorted({path.feature for path in paths}))
    filters = irreps(1, range(_HIGHEST_HARMONIC + 1))
    spaces = features, filters, irreps(WIDTH, [path.result for path in paths])
    instructions = [(p.feature, p.harmonic, number, "uvu", True) for number, p in enumerate(paths)]
    given_weights = {"shared_weights": False, "internal_weights": False}

    def with_e3nn() -> Callable[..., torch.Tensor]:
        from e3nn import o3

        product = o3.TensorProduct(*spaces, instructions, **given_weights).to(src.device)
        return lambda x, y, weights: sum_by(dst, atoms, product(x[src], y, weights))

    def with_openequivariance(repeats: bool) -> Callable[..., torch.Tensor]:
        import openequivariance as oeq

        problem = oeq.TPProblem(*map(oeq.Irreps, spaces), instructions, **given_weights)
        conv = oeq.TensorProductConv(problem, deterministic=repeats)
        order = [(src * atoms + dst).argsort(stable=True)] if repeats else []
        return lambda *arrays: conv(*arrays, dst, src, *order)

    def with_cuequivariance() -> Callable[..., torch.Tensor]:
        import cuequivariance as cue
        from cuequivariance_torch import ChannelWiseTensorProduct

        conv = ChannelWiseTensorProduct(
            *(cue.Irreps("O3", space) for space in (features, filters, filters)),
            layout=cue.ir_mul,
            method="uniform_1d",
            device=src.device,
            **given_weights,
        )
        return functools.partial(conv, indices_1=src, indices_out=dst, size_out=atoms)

    return {
        "e3nn": with_e3nn,
        "openequivariance": functools.partial(with_openequivariance, False),
        "openequivariance-repeatable": functools.partial(with_openequivariance, True),
        "cuequivariance": with_cuequivariance,
    }


def _mace_convolution(highest: int, atoms: int, device: str) -> Case:
    """MACE's second convolution, with the last layer of its radial network."""
    edges = workloads.mesh(atoms, 40, _REACH, device).edge_index()
    count, paths = edges.shape[1], harmonics.paths(highest, _HIGHEST_HARMONIC)
    tables = [harmonics.coupling(path).to(device) for path in paths]
    torch.manual_seed(0)
    shapes = [(atoms, (highest + 1) ** 2 * WIDTH), (count, (_HIGHEST_HARMONIC + 1) ** 2)]
    shapes += [(count, _RADIAL_WIDTH), (_RADIAL_WIDTH, len(paths) * WIDTH)]
    leaves = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

    def convolve(g: Any, x: Any, y: Any, hidden: Any, radial: Any) -> list[Any]:
        x, results = x.reshape(-1, (highest + 1) ** 2, WIDTH), []
        for path, table, columns in zip(paths, tables, radial.split(WIDTH, 1), strict=True):
            filters = torch.einsum("ijk,ej->eik", table, y[:, harmonics.components(path.harmonic)])
            rows = g.src(x[:, harmonics.components(path.feature)])
            coupled = torch.einsum("eik,eiu->eku", filters, rows)
            results.append(g.sum(coupled * (hidden @ columns)[:, None]))
        return results

    def side(function: Callable[..., Any], g: Any) -> Call:
        return from_cotangents(lambda: function(g, *leaves), leaves[:-1], leaves[-1:])

    def with_library(set_up: Callable[[], Callable[..., torch.Tensor]]) -> Call:
        """Libraries order and sign the components in their own ways, so nothing is compared."""
        conv = set_up()
        call = side(lambda _, x, y, hidden, radial: [conv(x, y, hidden @ radial)], None)
        return lambda: call() and {}

    libraries = _library_convolutions(paths, edges, atoms)
    peers: dict[str, Callable[[], Call]] = {
        "torch": lambda: side(convolve, _TorchGraph(edges, atoms)),
        **{name: functools.partial(with_library, set_up) for name, set_up in libraries.items()},
    }
    results = atoms * WIDTH * sum(2 * path.result + 1 for path in paths) * 4
    work = Work(
        memory=3 * sum(leaf.nbytes for leaf in leaves) + 2 * results,
        gathers=2 * count * leaves[0][0].nbytes,
        products=3 * 2 * count * leaves[-1].numel(),
    )
    ours = side(gnnc.jit(convolve), gnnc.CscGraph.from_edges(edges, atoms))
    return Case(ours, peers, work, {"atoms": atoms, "edges": count})


def cases(device: str, small: bool) -> Cases:
    for name, make, atoms in (
        ("painn/forces", functools.partial(_painn, False), 8000),
        ("painn/train", functools.partial(_painn, True), 8000),
        ("mace-conv/medium", functools.partial(_mace_convolution, 1), 4096),
        ("mace-conv/large", functools.partial(_mace_convolution, 2), 4096),
    ):
        yield name, functools.partial(make, 60 if small else atoms, device)
