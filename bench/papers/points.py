"""Models of particles and point clouds, whose neighbours have been found beforehand."""

import itertools

import torch
from cases.base import sum_by
from torch import Tensor, nn

from .common import mlp

HISTORY, MATERIALS = 6, 9


def _normed(inputs: int, width: int) -> nn.Sequential:
    return mlp(inputs, width, width, width).append(nn.LayerNorm(width))


class Gns(nn.Module):
    """Sanchez-Gonzalez et al. 2020: accelerations, from the last positions in a unit box."""

    def __init__(self, width: int, layers: int, radius: float = 0.5) -> None:
        super().__init__()
        self.radius, self.materials = radius, nn.Embedding(MATERIALS, 16)
        self.of_nodes, self.of_edges = _normed(3 * (HISTORY - 1) + 6 + 16, width), _normed(4, width)
        self.on_edges = nn.ModuleList(_normed(3 * width, width) for _ in range(layers))
        self.on_nodes = nn.ModuleList(_normed(2 * width, width) for _ in range(layers))
        self.decoder = mlp(width, width, width, 3)

    def forward(self, history: Tensor, materials: Tensor, edges: Tensor) -> list[Tensor]:
        senders, receivers = edges
        x, velocities = history[:, -1], history[:, 1:] - history[:, :-1]
        walls = (torch.cat([x, 1 - x], -1) / self.radius).clamp(-1, 1)
        h = self.of_nodes(torch.cat([velocities.flatten(1), walls, self.materials(materials)], -1))
        offsets = (x[senders] - x[receivers]) / self.radius
        e = self.of_edges(torch.cat([offsets, torch.norm(offsets, dim=-1, keepdim=True)], -1))
        for on_edges, on_nodes in zip(self.on_edges, self.on_nodes, strict=True):
            messages = on_edges(torch.cat([e, h[senders], h[receivers]], -1))
            h = h + on_nodes(torch.cat([h, sum_by(receivers, h.size(0), messages)], -1))
            e = e + messages
        return [self.decoder(h)]


def _shared(*widths: int) -> nn.Sequential:
    network = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        network.extend([nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()])
    return network


def _max_by(index: Tensor, count: int, rows: Tensor) -> Tensor:
    index = index[:, None].expand_as(rows)
    return rows.new_zeros(count, rows.size(1)).scatter_reduce(
        0, index, rows, "amax", include_self=False
    )


class PointNet2(nn.Module):
    """Qi et al. 2017, classifying at a single scale.

    A level is the points that become centres, and the edges from points to places among those.
    """

    WIDTHS = (3, 64, 64, 128), (131, 128, 128, 256), (259, 256, 512, 1024)

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.local = nn.ModuleList(_shared(*widths) for widths in self.WIDTHS[:-1])
        self.whole = _shared(*self.WIDTHS[-1])
        self.head = _shared(1024, 512, 256).append(nn.Linear(256, classes))

    def forward(self, x: Tensor, batch: Tensor, *levels: Tensor) -> list[Tensor]:
        h, clouds = None, int(batch.max()) + 1
        for network, centres, (src, dst) in zip(self.local, levels[::2], levels[1::2], strict=True):
            offsets = x[src] - x[centres][dst]
            grouped = offsets if h is None else torch.cat([offsets, h[src]], -1)
            h = _max_by(dst, centres.size(0), network(grouped))
            x, batch = x[centres], batch[centres]
        return [self.head(_max_by(batch, clouds, self.whole(torch.cat([x, h], -1))))]
