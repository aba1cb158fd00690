"""Models of molecules in space. Each predicts a number for each molecule."""

import torch
from cases.base import sum_by
from torch import Tensor, nn
from torch.nn import functional

from .common import ELEMENTS, BesselBasis, mlp


class _EgnnLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.on_edges = mlp(2 * width + 1, width, width, activation=nn.SiLU).append(nn.SiLU())
        self.gate = nn.Linear(width, 1)
        self.on_positions = mlp(width, width, 1, activation=nn.SiLU)
        self.on_nodes = mlp(2 * width, width, width, activation=nn.SiLU)

    def forward(self, h: Tensor, x: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        src, dst = edges
        offsets = x[dst] - x[src]
        squares = offsets.pow(2).sum(1, keepdim=True)
        messages = self.on_edges(torch.cat([h[dst], h[src], squares], 1))
        degrees = sum_by(dst, h.size(0), torch.ones_like(squares)).clamp(min=1)
        x = x + sum_by(dst, h.size(0), offsets * self.on_positions(messages)) / degrees
        received = sum_by(dst, h.size(0), messages * torch.sigmoid(self.gate(messages)))
        return h + self.on_nodes(torch.cat([h, received], 1)), x


class Egnn(nn.Module):
    """Satorras et al. 2021, with gated edges. It also moves the atoms."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(ELEMENTS, width)
        self.layers = nn.ModuleList(_EgnnLayer(width) for _ in range(layers))
        self.on_atoms = mlp(width, width, width, activation=nn.SiLU)
        self.head = mlp(width, width, 1, activation=nn.SiLU)

    def forward(self, elements: Tensor, x: Tensor, batch: Tensor, edges: Tensor) -> list[Tensor]:
        h = self.embedding(elements)
        for layer in self.layers:
            h, x = layer(h, x, edges)
        return [self.head(sum_by(batch, int(batch.max()) + 1, self.on_atoms(h))), x]


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = mlp(width, width, width, activation=nn.SiLU)

    def forward(self, x: Tensor) -> Tensor:
        return x + functional.silu(self.network(x))


class _Interaction(nn.Module):
    def __init__(self, width: int, radial: int, angular: int) -> None:
        super().__init__()
        narrow = width // 2
        self.of_distance, self.of_angle = (
            nn.Sequential(nn.Linear(inputs, 8, False), nn.Linear(8, outputs, False))
            for inputs, outputs in ((radial, width), (radial * angular, narrow))
        )
        self.own, self.incoming, self.skip = (nn.Linear(width, width) for _ in range(3))
        self.down, self.up = nn.Linear(width, narrow, False), nn.Linear(narrow, width, False)
        self.before = _Residual(width)
        self.after = nn.Sequential(_Residual(width), _Residual(width))

    def forward(self, m: Tensor, rbf: Tensor, sbf: Tensor, kj: Tensor, ji: Tensor) -> Tensor:
        silu = functional.silu
        incoming = silu(self.down(silu(self.incoming(m)) * self.of_distance(rbf)))
        incoming = sum_by(ji, m.size(0), incoming[kj] * self.of_angle(sbf))
        update = self.before(silu(self.own(m)) + silu(self.up(incoming)))
        return self.after(m + silu(self.skip(update)))


class DimeNet(nn.Module):
    """Gasteiger et al. 2020, with the blocks of DimeNet++. A triplet is the edges k->j and j->i.

    The angular basis is of cosines, as in GemNet's circular one, so all orders share a radial one.
    """

    def __init__(self, width: int, layers: int, radial: int = 6, angular: int = 7) -> None:
        super().__init__()
        self.basis, self.embedding = BesselBasis(radial), nn.Embedding(ELEMENTS, width)
        self.register_buffer("orders", torch.arange(float(angular)))
        self.of_distance, self.of_pair = nn.Linear(radial, width), nn.Linear(3 * width, width)
        self.blocks = nn.ModuleList(_Interaction(width, radial, angular) for _ in range(layers))
        self.filters = nn.ModuleList(nn.Linear(radial, width, False) for _ in range(layers + 1))
        self.heads = nn.ModuleList(
            mlp(width, *[2 * width] * 3, 1, activation=nn.SiLU) for _ in range(layers + 1)
        )

    def forward(
        self, elements: Tensor, x: Tensor, batch: Tensor, edges: Tensor, kj: Tensor, ji: Tensor
    ) -> list[Tensor]:
        j, i = edges
        offsets = x[i] - x[j]
        rbf = self.basis(offsets.norm(dim=-1))
        first, second = offsets[kj], offsets[ji]
        sines = torch.cross(first, second, dim=-1).norm(dim=-1)
        angles = torch.atan2(sines, (first * second).sum(-1))
        sbf = (torch.cos(angles[:, None] * self.orders)[:, :, None] * rbf[kj][:, None]).flatten(1)

        h = self.embedding(elements)
        pairs = torch.cat([h[i], h[j], functional.silu(self.of_distance(rbf))], -1)
        states = [functional.silu(self.of_pair(pairs))]
        for block in self.blocks:
            states.append(block(states[-1], rbf, sbf, kj, ji))
        energies = sum(
            head(sum_by(i, x.size(0), radial(rbf) * m))
            for m, radial, head in zip(states, self.filters, self.heads, strict=True)
        )
        return [sum_by(batch, int(batch.max()) + 1, energies)]


class _NequipLayer(nn.Module):
    """Scalars are [atoms, width], and vectors [atoms, 3, width]."""

    def __init__(self, width: int, radial: int, neighbours: float = 18) -> None:
        super().__init__()
        self.scale = neighbours**-0.5
        self.radial = mlp(radial, 64, 64, 5 * width, activation=nn.SiLU)
        self.scalars_in, self.vectors_in, self.vectors_skip = (
            nn.Linear(width, width, False) for _ in range(3)
        )
        # The second half of the scalars gates the vectors.
        self.scalars_out = nn.Linear(2 * width, 2 * width, False)
        self.scalars_skip = nn.Linear(width, 2 * width, False)
        self.vectors_out = nn.Linear(3 * width, width, False)

    def forward(
        self, s: Tensor, v: Tensor, edges: Tensor, rbf: Tensor, directions: Tensor
    ) -> tuple[Tensor, Tensor]:
        src, dst = edges
        s_j, v_j, y = self.scalars_in(s)[src], self.vectors_in(v)[src], directions.unsqueeze(-1)
        # The five paths of the tensor product: 0x0 and 1x1 to 0, and 0x1, 1x0 and 1x1 to 1.
        w = self.radial(rbf).chunk(5, -1)
        to_s = torch.cat([w[0] * s_j, w[1] * torch.einsum("exc,ex->ec", v_j, directions)], -1)
        crossed = torch.linalg.cross(v_j, y.expand_as(v_j), dim=1)
        to_v = torch.cat(
            [(w[2] * s_j)[:, None] * y, w[3][:, None] * v_j, w[4][:, None] * crossed], -1
        )
        s = self.scalars_skip(s) + self.scalars_out(self.scale * sum_by(dst, s.size(0), to_s))
        v = self.vectors_skip(v) + self.vectors_out(self.scale * sum_by(dst, s.size(0), to_v))
        s, gates = functional.silu(s).chunk(2, -1)
        return s, v * gates[:, None]


class Nequip(nn.Module):
    """Batzner et al. 2022, up to l = 1 and without parity. It gives energies, but no forces."""

    def __init__(self, width: int, layers: int, radial: int = 8) -> None:
        super().__init__()
        self.basis, self.embedding = BesselBasis(radial), nn.Embedding(ELEMENTS, width)
        self.layers = nn.ModuleList(_NequipLayer(width, radial) for _ in range(layers))
        self.head = nn.Sequential(nn.Linear(width, 16), nn.Linear(16, 1))

    def forward(self, elements: Tensor, x: Tensor, batch: Tensor, edges: Tensor) -> list[Tensor]:
        offsets = x[edges[0]] - x[edges[1]]
        rbf = self.basis(torch.linalg.norm(offsets, dim=-1))
        directions = functional.normalize(offsets, dim=-1)
        s = self.embedding(elements)
        v = s.new_zeros(s.size(0), 3, s.size(1))
        for layer in self.layers:
            s, v = layer(s, v, edges, rbf, directions)
        return [sum_by(batch, int(batch.max()) + 1, self.head(s))]
