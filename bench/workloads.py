"""Benchmark inputs, made on the device from a seed. They are synthetic: say so beside a figure."""

import math
from typing import NamedTuple

import torch

# Nodes, edges, largest in-degree, communities, and the share of edges inside a community.
SHAPES = {
    "cora": (2_708, 10_556, 168, 7, 0.81),
    "pubmed": (19_717, 88_648, 171, 3, 0.80),
    "arxiv": (169_343, 2_315_598, 13_161, 40, 0.65),
    "reddit": (232_965, 114_615_892, 21_657, 41, 0.76),
    "products": (2_449_029, 123_718_280, 17_481, 47, 0.81),
}
_SIDE = 512


class Workload(NamedTuple):
    """int32 CSC with sorted rows, and each edge's row."""

    offsets: torch.Tensor
    indices: torch.Tensor
    dst: torch.Tensor
    num_src: int

    @property
    def num_dst(self) -> int:
        return len(self.offsets) - 1

    def edge_index(self) -> torch.Tensor:
        return torch.stack([self.indices.long(), self.dst])

    def transposed(self) -> "Workload":
        return _from_edges(self.dst, self.indices.long(), self.num_dst, self.num_src)


def _from_edges(src: torch.Tensor, dst: torch.Tensor, num_src: int, num_dst: int) -> Workload:
    key = (dst * num_src + src).sort().values
    dst, src = key // num_src, key % num_src
    offsets = torch.zeros(num_dst + 1, device=key.device, dtype=torch.int64)
    offsets[1:] = torch.bincount(dst, minlength=num_dst).cumsum(0)
    return Workload(offsets.int(), src.int(), dst, num_src)


def graph(name: str, seed: int = 0, device: str = "cuda") -> Workload:
    """A graph with the size, degree skew and homophily of a public data set, its ids shuffled."""
    generator = torch.Generator(device).manual_seed(seed)

    def rand(count: int) -> torch.Tensor:
        return torch.rand(count, device=device, generator=generator, dtype=torch.float64)

    if name == "sampled":  # one hop of a mini-batch: fan-out 10, bipartite
        num_dst, num_src = 150_000, 900_000
        dst = torch.arange(num_dst, device=device).repeat_interleave(10)
        return _from_edges((rand(len(dst)) * num_src).long(), dst, num_src, num_dst)

    if name in ("star", "grid"):  # the most and the least skew, with edges both ways
        ids = torch.arange(_SIDE**2, device=device).view(_SIDE, _SIDE)
        pairs = [(ids[1:], ids[:-1]), (ids[:, 1:], ids[:, :-1])]
        pairs = [(ids, 0 * ids)] if name == "star" else pairs
        first, second = (torch.cat([pair[end].flatten() for pair in pairs]) for end in (0, 1))
        src, dst = torch.cat([first, second]), torch.cat([second, first])
        return _from_edges(src, dst, _SIDE**2, _SIDE**2)

    nodes, edges, top, parts, inside = SHAPES[name]
    z = torch.randn(nodes, device=device, generator=generator, dtype=torch.float64)
    z_max = z.max().item()
    sigma = z_max - math.sqrt(max(z_max * z_max - 2 * math.log(top * nodes / edges), 0))
    cdf = torch.exp(sigma * z).cumsum(0)
    cdf /= cdf[-1].item()

    def pick(quantiles: torch.Tensor) -> torch.Tensor:
        return torch.searchsorted(cdf, quantiles).clamp_(max=nodes - 1)

    u = rand(edges)
    dst = pick(u)
    src = pick(
        torch.where(rand(edges) < inside, ((u * parts).floor() + rand(edges)) / parts, rand(edges))
    )
    shuffle = torch.randperm(nodes, device=device, generator=generator)
    return _from_edges(shuffle[src], shuffle[dst], nodes, nodes)


def mesh(nodes: int, degree: int, reach: int, device: str = "cuda") -> Workload:
    """Each node has `degree` sources, whose numbers are within `reach` of its own."""
    generator = torch.Generator(device).manual_seed(0)
    dst = torch.arange(nodes, device=device).repeat_interleave(degree)
    most = min(reach, nodes) - 1
    steps = torch.randint(-most, most, dst.shape, device=device, generator=generator)
    return _from_edges((dst + steps + (steps >= 0)) % nodes, dst, nodes, nodes)


class Neighbourhood(NamedTuple):
    """`edge_index` names places in `nodes`. Both are in the order of the hops."""

    nodes: torch.Tensor
    edge_index: torch.Tensor
    nodes_per_hop: list[int]
    edges_per_hop: list[int]


def neighbourhood(
    whole: Workload, size: int, fan_outs: tuple[int, ...], seed: int
) -> Neighbourhood:
    """A mini-batch of `size` nodes, whose neighbours are sampled with replacement."""
    device = whole.offsets.device
    generator = torch.Generator(device).manual_seed(seed)
    hops = [torch.randperm(whole.num_dst, device=device, generator=generator)[:size]]
    place = torch.full((whole.num_src,), -1, device=device)
    place[hops[0]] = torch.arange(size, device=device)
    edges, degrees = [], whole.offsets.diff().long()
    for fan_out in fan_outs:
        dst = hops[-1].repeat_interleave(degrees[hops[-1]].clamp(max=fan_out))
        draws = torch.randint(1 << 40, dst.shape, device=device, generator=generator)
        src = whole.indices[whole.offsets[dst] + draws % degrees[dst]].long()
        new = src[place[src] < 0].unique()
        place[new] = sum(map(len, hops)) + torch.arange(len(new), device=device)
        hops.append(new)
        edges.append(place[torch.stack([src, dst])])
    counts = [len(hop) for hop in hops], [hop.shape[1] for hop in edges]
    return Neighbourhood(torch.cat(hops), torch.cat(edges, 1), *counts)


class Molecules(NamedTuple):
    elements: torch.Tensor
    positions: torch.Tensor
    batch: torch.Tensor
    edge_index: torch.Tensor


def molecules(count: int, cutoff: float, seed: int = 0, device: str = "cuda") -> Molecules:
    """Clouds of 9 to 29 atoms, about the size of QM9's, joined within `cutoff` ångströms."""
    generator = torch.Generator().manual_seed(seed)
    batch = torch.repeat_interleave(torch.randint(9, 30, (count,), generator=generator))
    positions = 1.5 * torch.randn(len(batch), 3, generator=generator)
    elements = torch.randint(1, 10, (len(batch),), generator=generator)
    near = (torch.cdist(positions, positions) < cutoff) & (batch[:, None] == batch)
    edges = near.fill_diagonal_(False).nonzero().T.flip(0).contiguous()
    return Molecules(*(array.to(device) for array in (elements, positions, batch, edges)))


def vectors(
    rows: int, dim: int, queries: int = 10_000, seed: int = 0, device: str = "cuda"
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows and queries in overlapping clusters of a low intrinsic dimension, as embeddings are."""
    generator = torch.Generator(device).manual_seed(seed)
    latent, clusters, total = 20, 1000, rows + queries

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, device=device, generator=generator)

    centres = normal(clusters, latent)
    points = centres[torch.randint(clusters, (total,), device=device, generator=generator)]
    points = points + normal(total, latent)
    x = torch.tanh(points @ normal(latent, dim) / (2 * latent) ** 0.5) + 0.05 * normal(total, dim)
    return x[:rows], x[rows:]
