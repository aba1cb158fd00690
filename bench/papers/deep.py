"""Deep residual stacks that classify nodes or whole graphs."""

import torch
from cases.base import sum_by
from torch import Tensor, nn
from torch_geometric import nn as pyg

from .common import ELEMENTS, mlp

BONDS, WALK_STEPS = 4, 20


class _GatedLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b, self.c, self.u, self.v = (nn.Linear(width, width) for _ in range(5))
        self.node_norm, self.edge_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, h: Tensor, e: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        src, dst = edges
        scores = self.a(h)[dst] + self.b(h)[src] + self.c(e)
        gates = torch.sigmoid(scores)
        total = sum_by(dst, h.size(0), gates * self.v(h)[src])
        update = self.u(h) + total / (sum_by(dst, h.size(0), gates) + 1e-6)
        return h + self.node_norm(update).relu(), e + self.edge_norm(scores).relu()


class GatedGcn(nn.Module):
    """Bresson and Laurent 2017, with the edge states of Dwivedi et al. 2020."""

    def __init__(
        self, inputs: int, edge_inputs: int, width: int, layers: int, classes: int
    ) -> None:
        super().__init__()
        self.of_nodes, self.of_edges = nn.Linear(inputs, width), nn.Linear(edge_inputs, width)
        self.layers = nn.ModuleList(_GatedLayer(width) for _ in range(layers))
        self.head = mlp(width, width // 2, width // 4, classes)

    def forward(self, x: Tensor, edge_features: Tensor, edges: Tensor) -> list[Tensor]:
        h, e = self.of_nodes(x), self.of_edges(edge_features)
        for layer in self.layers:
            h, e = layer(h, e, edges)
        return [self.head(h)]


class Gcnii(nn.Module):
    """Chen et al. 2020. The edges come with their self loops and normalised weights."""

    def __init__(self, inputs: int, width: int, layers: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, classes)
        self.convs = nn.ModuleList(
            pyg.GCN2Conv(width, alpha=0.1, theta=0.5, layer=depth + 1, normalize=False)
            for depth in range(layers)
        )

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor) -> list[Tensor]:
        h = initial = self.first(x).relu()
        for conv in self.convs:
            h = conv(h, initial, edges, weights).relu()
        return [self.last(h).log_softmax(-1)]


class DeeperGcn(nn.Module):
    """Li et al. 2020: pre-activation blocks, whose softmax aggregation learns its temperature."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(ELEMENTS, width), nn.Embedding(BONDS, width)
        self.blocks = nn.ModuleList(
            pyg.DeepGCNLayer(
                pyg.GENConv(width, width, aggr="softmax", learn_t=True, norm="layer"),
                nn.LayerNorm(width),
                nn.ReLU(inplace=True),
                block="res+",
            )
            for _ in range(layers)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1)

    def forward(
        self, elements: Tensor, bonds: Tensor, batch: Tensor, edges: Tensor
    ) -> list[Tensor]:
        h, e = self.atoms(elements), self.bonds(bonds)
        for block in self.blocks:
            h = block(h, edges, e)
        return [self.head(pyg.global_mean_pool(self.norm(h).relu(), batch))]


class GraphGps(nn.Module):
    """Rampášek et al. 2022: GINE beside attention over each graph, padded to the largest."""

    def __init__(self, width: int, layers: int, encoding: int = 28) -> None:
        super().__init__()
        self.atoms = nn.Embedding(ELEMENTS, width - encoding)
        self.bonds = nn.Embedding(BONDS, width)
        self.of_walks = nn.Sequential(nn.BatchNorm1d(WALK_STEPS), nn.Linear(WALK_STEPS, encoding))
        self.convs = nn.ModuleList(
            pyg.GPSConv(width, pyg.GINEConv(mlp(width, width, width)), heads=4)
            for _ in range(layers)
        )
        self.head = mlp(width, width // 2, width // 4, 1)

    def forward(
        self, elements: Tensor, bonds: Tensor, batch: Tensor, edges: Tensor, walks: Tensor
    ) -> list[Tensor]:
        h, e = torch.cat([self.atoms(elements), self.of_walks(walks)], 1), self.bonds(bonds)
        for conv in self.convs:
            h = conv(h, edges, batch, edge_attr=e)
        return [self.head(pyg.global_add_pool(h, batch))]
