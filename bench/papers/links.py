"""Models that learn an embedding for each node, and score links. Each returns its loss."""

import torch
from cases.base import sum_by
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree


class LightGcn(nn.Module):
    """He et al. 2020, with the BPR loss. The edges come with their normalised weights."""

    def __init__(self, users: int, items: int, width: int, layers: int) -> None:
        super().__init__()
        self.layers = layers
        self.users, self.items = nn.Embedding(users, width), nn.Embedding(items, width)
        for table in self.users, self.items:
            nn.init.normal_(table.weight, std=0.1)

    def forward(
        self, edges: Tensor, weights: Tensor, users: Tensor, liked: Tensor, others: Tensor
    ) -> list[Tensor]:
        src, dst = edges
        states = [torch.cat([self.users.weight, self.items.weight])]
        for _ in range(self.layers):
            states.append(sum_by(dst, states[0].size(0), weights[:, None] * states[-1][src]))
        counts = [self.users.num_embeddings, self.items.num_embeddings]
        of_users, of_items = torch.stack(states, 1).mean(1).split(counts)
        chosen = of_users[users]
        margins = (chosen * of_items[liked]).sum(1) - (chosen * of_items[others]).sum(1)
        initial = self.users(users), self.items(liked), self.items(others)
        penalty = sum(rows.norm(2).pow(2) for rows in initial) / (2 * len(users))
        return [-functional.logsigmoid(margins).mean() + 1e-4 * penalty]


class _CompGcnConv(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.along, self.against, self.own, self.of_relations = (
            nn.Linear(width, width, False) for _ in range(4)
        )
        self.loop, self.norm = nn.Parameter(torch.randn(width)), nn.BatchNorm1d(width)

    def forward(
        self, x: Tensor, edge_index: Tensor, kinds: Tensor, relations: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The second half of `relations` holds the inverses of the first."""
        src, dst = edge_index
        scales = degree(src, x.size(0))[src].rsqrt() * degree(dst, x.size(0))[dst].rsqrt()
        forwards, inverses = relations.chunk(2)
        along = self.propagate(edge_index, x=x, r=forwards[kinds], scales=scales)
        against = self.propagate(edge_index.flip(0), x=x, r=inverses[kinds], scales=scales)
        h = (self.along(along) + self.against(against) + self.own(x * self.loop)) / 3
        return torch.tanh(self.norm(h)), self.of_relations(relations)

    def message(self, x_j: Tensor, r: Tensor, scales: Tensor) -> Tensor:
        return scales.view(-1, 1) * x_j * r


class CompGcn(nn.Module):
    """Vashishth et al. 2020, composing by products. DistMult scores each query's every tail."""

    def __init__(self, entities: int, relations: int, width: int, layers: int) -> None:
        super().__init__()
        self.entities = nn.Parameter(torch.randn(entities, width))
        self.relations = nn.Parameter(torch.randn(2 * relations, width))
        self.bias = nn.Parameter(torch.zeros(entities))
        self.convs = nn.ModuleList(_CompGcnConv(width) for _ in range(layers))

    def forward(
        self, edges: Tensor, kinds: Tensor, heads: Tensor, asked: Tensor, labels: Tensor
    ) -> list[Tensor]:
        x, relations = self.entities, self.relations
        for conv in self.convs:
            x, relations = conv(x, edges, kinds, relations)
        scores = (x[heads] * relations[asked]) @ x.t() + self.bias
        return [functional.binary_cross_entropy_with_logits(scores, labels)]
