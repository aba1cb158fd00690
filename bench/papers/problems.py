"""Each model with synthetic inputs, on the CPU, and the least work of a training step."""

import itertools
from typing import NamedTuple

import torch
import workloads
from floors import Work
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from . import deep, geometric, links, points, traffic
from .common import CUTOFF, ELEMENTS


class Problem(NamedTuple):
    model: nn.Module
    inputs: tuple[Tensor, ...]
    work: Work


def _work(multiplies: float, gathered: float, kept: float) -> Work:
    """From a forward pass's multiply-adds, and the floats that it gathers and keeps for backward.

    A product counts on the nodes wherever it could move there. Narrow terms are left out.
    """
    return Work(memory=2 * 4 * kept, gathers=2 * 4 * gathered, products=3 * 2 * multiplies)


def _nearby(nodes: int, degree: int) -> Tensor:
    return workloads.mesh(nodes, degree, 200, "cpu").edge_index()


def _chains(count: int, longest: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Molecules as chains of atoms with a few rings: elements, bonds, batch and edges."""
    batch = torch.repeat_interleave(torch.randint(longest // 3, longest + 1, (count,)))
    atoms = torch.arange(len(batch))
    pairs = torch.cat([atoms.unfold(0, 2, 1), atoms.unfold(0, 6, 8)[:, ::5]]).T
    pairs = pairs[:, batch[pairs[0]] == batch[pairs[1]]]
    bonds = torch.randint(deep.BONDS, pairs.shape[1:]).repeat(2)
    return torch.randint(ELEMENTS, batch.shape), bonds, batch, torch.cat([pairs, pairs.flip(0)], 1)


def egnn(molecules: int, layers: int = 7, width: int = 128) -> Problem:
    inputs = workloads.molecules(molecules, torch.inf, device="cpu")
    n, e = len(inputs.batch), inputs.edge_index.shape[1]
    work = _work((2 * e + 5 * n) * width**2, e * width, n * width)
    return Problem(geometric.Egnn(width, layers), inputs, work.times(layers))


def dimenet(molecules: int, layers: int = 4, width: int = 128) -> Problem:
    inputs = workloads.molecules(molecules, CUTOFF, device="cpu")
    (j, i), n = inputs.edge_index, len(inputs.batch)
    # Edges are sorted by destination, so those that reach an atom are a run.
    degrees = torch.bincount(i, minlength=n)
    ji = torch.repeat_interleave(degrees[j])
    places = torch.arange(len(ji)) - (degrees[j].cumsum(0) - degrees[j])[ji]
    kj = (degrees.cumsum(0) - degrees)[j[ji]] + places
    kj, ji = torch.stack([kj, ji])[:, j[kj] != i[ji]]
    multiplies = 10 * (len(i) + n) * width**2 + len(kj) * 8 * (42 + width // 2)
    work = _work(multiplies, len(kj) * width // 2, len(i) * width)
    return Problem(geometric.DimeNet(width, layers), (*inputs, kj, ji), work.times(layers))


def nequip(molecules: int, layers: int = 4, width: int = 64) -> Problem:
    inputs = workloads.molecules(molecules, CUTOFF, device="cpu")
    n, e = len(inputs.batch), inputs.edge_index.shape[1]
    work = _work(e * 64 * (64 + 5 * width) + 22 * n * width**2, 4 * e * width, 4 * n * width)
    # The first layer's vectors are 0, and nothing reads the last layer's.
    return Problem(geometric.Nequip(width, layers), inputs, work.times(layers - 1))


def gated_gcn(n: int, layers: int = 8, width: int = 108) -> Problem:
    """Labels superpixels, as on PascalVOC-SP."""
    edges, e = _nearby(n, 6), 6 * n
    work = _work((e + 4 * n) * width**2, 2 * e * width, (n + e) * width)
    inputs = torch.randn(n, 14), torch.randn(e, 2), edges
    return Problem(deep.GatedGcn(14, 2, width, layers, 21), inputs, work.times(layers))


def gcnii(graph: str, features: int, width: int, layers: int = 16) -> Problem:
    n, _, _, classes, _ = workloads.SHAPES[graph]
    edges, weights = gcn_norm(workloads.graph(graph, device="cpu").edge_index(), num_nodes=n)
    work = _work(n * width**2, len(weights) * width, n * width).times(layers)
    inputs = torch.randn(n, features), edges, weights
    return Problem(deep.Gcnii(features, width, layers, classes), inputs, work)


def deeper_gcn(molecules: int, layers: int = 7, width: int = 256) -> Problem:
    inputs = _chains(molecules, 38)
    n, e = len(inputs[0]), len(inputs[1])
    work = _work(4 * n * width**2, e * width, n * width)
    return Problem(deep.DeeperGcn(width, layers), inputs, work.times(layers))


def graph_gps(molecules: int, longest: int, width: int, layers: int) -> Problem:
    elements, bonds, batch, edges = _chains(molecules, longest)
    n, pairs = len(batch), int(batch.bincount().square().sum())
    work = _work(10 * n * width**2 + 2 * pairs * width, len(bonds) * width, n * width)
    inputs = elements, bonds, batch, edges, torch.rand(n, deep.WALK_STEPS)
    return Problem(deep.GraphGps(width, layers), inputs, work.times(layers))


def gns(n: int, layers: int = 10, width: int = 128) -> Problem:
    edges, e = _nearby(n, 15), 15 * n
    history = torch.rand(n, 1, 3) + 0.1 * torch.randn(n, points.HISTORY, 3).cumsum(1)
    work = _work((3 * e + 6 * n) * width**2, e * width, (n + e) * width)
    inputs = history, torch.randint(points.MATERIALS, (n,)), edges
    return Problem(points.Gns(width, layers), inputs, work.times(layers))


def pointnet(clouds: int, size: int = 1024) -> Problem:
    """Centres are drawn at random, and each takes its nearest points."""
    x = level = torch.randn(clouds, size, 3)
    levels, rows = [], []
    for count, neighbours in (size // 2, size // 32), (size // 8, size // 16):
        starts = level.shape[1] * torch.arange(clouds)[:, None]
        near = torch.cdist(level[:, :count], level).topk(neighbours, largest=False).indices
        src = (near + starts[:, None]).flatten()
        edges = torch.stack([src, torch.arange(len(src)) // neighbours])
        levels += [(starts + torch.arange(count)).flatten(), edges]
        level = level[:, :count]
        rows.append(len(src))
    top, widths = len(levels[-2]), points.PointNet2.WIDTHS
    # The first product of a level could move to its points.
    multiplies = sum(
        count * a * b
        for count, each in zip([*rows, top], widths, strict=True)
        for a, b in itertools.pairwise(each[1:])
    )
    work = _work(multiplies, rows[1] * 128, len(levels[0]) * 128 + top * 256)
    batch = torch.arange(clouds).repeat_interleave(size)
    return Problem(points.PointNet2(40), (x.flatten(0, 1), batch, *levels), work)


def _popular(ids: int, count: int) -> Tensor:
    """Skewed draws: a hundredth of the ids get a tenth of them."""
    return torch.randperm(ids)[(ids * torch.rand(count).square()).long()]


def light_gcn(users: int, items: int, clicks: int, layers: int = 3, width: int = 64) -> Problem:
    n, batch = users + items, min(2048, clicks)
    who, what = _popular(users, clicks), _popular(items, clicks)
    pairs = torch.stack([who, users + what])
    graph = gcn_norm(torch.cat([pairs, pairs.flip(0)], 1), num_nodes=n, add_self_loops=False)
    inputs = *graph, who[:batch].clone(), what[:batch].clone(), torch.randint(items, (batch,))
    work = _work(0, 2 * clicks * width, 2 * n * width + 4 * clicks).times(layers)
    return Problem(links.LightGcn(users, items, width, layers), inputs, work)


def comp_gcn(n: int, relations: int, facts: int, queries: int, width: int = 200) -> Problem:
    edges, layers = torch.stack([_popular(n, facts), _popular(n, facts)]), 2
    asked = torch.randint(n, (queries,)), torch.randint(2 * relations, (queries,))
    labels = 0.9 * (torch.rand(queries, n) < 10 / n) + 1 / n
    multiplies = n * width * (3 * layers * width + queries)
    work = _work(multiplies, 2 * layers * facts * width, n * (layers * width + queries))
    inputs = edges, _popular(relations, facts), *asked, labels
    return Problem(links.CompGcn(n, relations, width, layers), inputs, work)


def diffusion_gru(n: int, batch: int, steps: int = 12, width: int = 64) -> Problem:
    edges, e, terms = _nearby(n, 8), 8 * n, 2 * traffic.HOPS
    state = batch * width
    work = _work(3 * (terms + 1) * n * state * width, 2 * terms * e * state, n * state)
    inputs = torch.randn(steps, n, batch, 2), edges, 0.1 + torch.rand(e)
    return Problem(traffic.DiffusionGru(2, width), inputs, work.times(steps))
