"""The convolutions of MACE and NequIP, with the last layer of their radial networks, in strict
float32."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gnnc
import harmonics
import torch
import workloads
from floors import Work
from timing import Call

from .atoms import REACH, WIDTH
from .base import Case, Cases, TorchGraph, from_cotangents

_RADIAL_WIDTH, _NEIGHBOURS = 64, 40
Convolution = Callable[..., torch.Tensor]


class _Irreps(NamedTuple):
    """The features have `channels[degree]` of each degree."""

    channels: tuple[int, ...]
    highest_harmonic: int

    @property
    def paths(self) -> list[harmonics.Path]:
        return harmonics.paths(len(self.channels) - 1, self.highest_harmonic)

    def spaces(self) -> list[str]:
        """The features, the harmonics and the result, as e3nn writes them."""
        features = enumerate(self.channels)
        filters = [(degree, 1) for degree in range(self.highest_harmonic + 1)]
        results = [(path.result, self.channels[path.feature]) for path in self.paths]
        return [
            "+".join(f"{count}x{degree}{'eo'[degree % 2]}" for degree, count in space)
            for space in (features, filters, results)
        ]

    def instructions(self) -> list[tuple[int, int, int, str, bool]]:
        return [(p.feature, p.harmonic, number, "uvu", True) for number, p in enumerate(self.paths)]


_GIVEN_WEIGHTS = {"shared_weights": False, "internal_weights": False}
_MEDIUM, _LARGE, _NEQUIP = (
    _Irreps((WIDTH,) * 2, 3),
    _Irreps((WIDTH,) * 3, 3),
    _Irreps((64, 64, 32), 2),
)


def _by_einsum(irreps: _Irreps, device: str) -> Callable[..., list[Any]]:
    paths = irreps.paths
    tables = [harmonics.coupling(path).to(device) for path in paths]

    def convolve(g: Any, x: Any, y: Any, hidden: Any, radial: Any) -> list[Any]:
        x, results = x.reshape(-1, len(irreps.channels) ** 2, WIDTH), []
        for path, table, columns in zip(paths, tables, radial.split(WIDTH, 1), strict=True):
            filters = torch.einsum("ijk,ej->eik", table, y[:, harmonics.components(path.harmonic)])
            rows = g.src(x[:, harmonics.components(path.feature)])
            coupled = torch.einsum("eik,eiu->eku", filters, rows)
            results.append(g.sum(coupled * (hidden @ columns)[:, None]))
        return results

    return convolve


def _by_e3nn(irreps: _Irreps, device: str) -> Callable[..., list[Any]]:
    from e3nn import o3

    product = o3.TensorProduct(*irreps.spaces(), irreps.instructions(), **_GIVEN_WEIGHTS).to(device)
    return lambda g, x, y, hidden, radial: [g.sum(product(g.src(x), y, hidden @ radial))]


def _openequivariance(
    irreps: _Irreps, edges: torch.Tensor, atoms: int, repeats: bool
) -> Convolution:
    import openequivariance as oeq

    src, dst = edges
    problem = oeq.TPProblem(
        *map(oeq.Irreps, irreps.spaces()), irreps.instructions(), **_GIVEN_WEIGHTS
    )
    conv = oeq.TensorProductConv(problem, deterministic=repeats)
    order = [(src * atoms + dst).argsort(stable=True)] if repeats else []
    return lambda *arrays: conv(*arrays, dst, src, *order)


def _cuequivariance(irreps: _Irreps, edges: torch.Tensor, atoms: int) -> Convolution:
    """Its fast kernel takes one number of channels, so each number gets its own call."""
    import cuequivariance as cue
    from cuequivariance_torch import ChannelWiseTensorProduct

    features, filters, _ = (cue.Irreps("O3", space) for space in irreps.spaces())
    parts = [
        ChannelWiseTensorProduct(
            cue.Irreps("O3", list(alike)),
            filters,
            [each.ir for each in filters],
            layout=cue.ir_mul,
            method="uniform_1d",
            device=edges.device,
            **_GIVEN_WEIGHTS,
        )
        for _, alike in itertools.groupby(features, lambda each: each.mul)
    ]
    ends = {"indices_1": edges[0], "indices_out": edges[1], "size_out": atoms}
    if len(parts) == 1:
        return functools.partial(parts[0], **ends)

    def convolve(x: torch.Tensor, y: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        xs = x.split([part.irreps_in1.dim for part in parts], 1)
        ws = weights.split([part.weight_numel for part in parts], 1)
        return torch.cat([f(x, y, w, **ends) for f, x, w in zip(parts, xs, ws, strict=True)], 1)

    return convolve


def _through_gradients(
    forward: Callable[[], Sequence[Any]], inputs: Sequence[Any]
) -> Callable[[], Any]:
    """The gradients that lead to forces, as results that are then differentiated again."""

    def gradients() -> Sequence[torch.Tensor]:
        energy = sum(y.square().sum() for y in forward())
        return torch.autograd.grad(energy, inputs, create_graph=True)

    return gradients


def _convolution(
    write: Callable[..., Any], irreps: _Irreps, order: int, atoms: int, device: str
) -> Case:
    edges = workloads.mesh(atoms, _NEIGHBOURS, REACH, device).edge_index()
    count, convolve = edges.shape[1], write(irreps, device)
    features = sum((2 * degree + 1) * each for degree, each in enumerate(irreps.channels))
    weights = sum(irreps.channels[path.feature] for path in irreps.paths)
    torch.manual_seed(0)
    shapes = [(atoms, features), (count, (irreps.highest_harmonic + 1) ** 2)]
    shapes += [(count, _RADIAL_WIDTH), (_RADIAL_WIDTH, weights)]
    leaves = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

    def side(function: Callable[..., Any], g: Any) -> Call:
        forward: Callable[[], Any] = functools.partial(function, g, *leaves)
        if order == 2:
            forward = _through_gradients(forward, leaves[:-1])
        return from_cotangents(forward, leaves[:-1], leaves[-1:])

    def with_library(set_up: Callable[..., Convolution], *options: bool) -> Call:
        """Libraries order and sign the components in their own ways, so nothing is compared."""
        conv = set_up(irreps, edges, atoms, *options)
        call = side(lambda _, x, y, hidden, radial: [conv(x, y, hidden @ radial)], None)
        return lambda: call() and {}

    peers: dict[str, Callable[[], Call]] = {
        "torch": lambda: side(convolve, TorchGraph(edges, atoms)),
        "openequivariance": functools.partial(with_library, _openequivariance, False),
        "openequivariance-repeatable": functools.partial(with_library, _openequivariance, True),
        "cuequivariance": functools.partial(with_library, _cuequivariance),
    }
    results = 4 * atoms * sum((2 * p.result + 1) * irreps.channels[p.feature] for p in irreps.paths)
    work = Work(
        memory=3 * sum(leaf.nbytes for leaf in leaves) + 2 * results,
        gathers=2 * count * leaves[0][0].nbytes,
        products=3 * 2 * count * leaves[-1].numel(),
    )
    ours = side(gnnc.jit(convolve), gnnc.CscGraph.from_edges(edges, atoms))
    return Case(ours, peers, work.times(order), {"atoms": atoms, "edges": count})


def cases(device: str, small: bool) -> Cases:
    for name, write, irreps, order, atoms in (
        ("mace-conv/medium", _by_einsum, _MEDIUM, 1, 4096),
        ("mace-conv/large", _by_einsum, _LARGE, 1, 4096),
        ("mace-conv-e3nn/medium", _by_e3nn, _MEDIUM, 1, 4096),
        ("mace-conv-e3nn/large", _by_e3nn, _LARGE, 1, 4096),
        ("mace-conv-twice/medium", _by_einsum, _MEDIUM, 2, 4096),
        ("mace-conv-twice/large", _by_einsum, _LARGE, 2, 4096),
        ("mace-conv-200/medium", _by_einsum, _MEDIUM, 1, 200),
        ("nequip-conv", _by_e3nn, _NEQUIP, 1, 4096),
    ):
        yield (
            name,
            functools.partial(_convolution, write, irreps, order, 60 if small else atoms, device),
        )
