"""Trains a SchNet (Schütt et al., 2017) on the forces of a Morse potential.

Forces are the energy's gradient, so training on them needs second derivatives. Every step brings
new clusters of atoms, and so a new graph, but only the first compiles anything.
"""

import argparse
import math
from typing import Any, NamedTuple

import gnnc
import torch
from torch import nn
from torch.nn import functional

CUTOFF = 2.5
RADII = (0.5, 0.6)  # of the two elements


class Clusters(NamedTuple):
    elements: torch.Tensor
    positions: torch.Tensor
    batch: torch.Tensor
    edge_index: torch.Tensor


def random_clusters(count: int, device: str) -> Clusters:
    """Each has 5 to 15 atoms, near the sites of a small cubic lattice."""
    sites = torch.cartesian_prod(*[1.2 * torch.arange(3)] * 3)
    sizes = torch.randint(5, 16, (count,))
    positions = torch.cat([sites[torch.randperm(len(sites))[:size]] for size in sizes])
    positions += 0.3 * (torch.rand_like(positions) - 0.5)
    batch = torch.repeat_interleave(sizes)
    near = (torch.cdist(positions, positions) < CUTOFF) & (batch[:, None] == batch)
    elements = torch.randint(len(RADII), batch.shape)
    arrays = elements, positions, batch, near.fill_diagonal_(False).nonzero().T
    return Clusters(*(array.to(device) for array in arrays))


def envelope(distance: Any) -> Any:
    return (torch.cos(distance * (math.pi / CUTOFF)) + 1) / 2


def true_forces(clusters: Clusters) -> torch.Tensor:
    positions = clusters.positions.detach().requires_grad_()
    first, second = clusters.edge_index
    radius = positions.new_tensor(RADII)[clusters.elements]
    distance = (positions[first] - positions[second]).norm(dim=-1)
    decay = torch.exp(1.5 * (radius[first] + radius[second] - distance))
    energy = ((decay**2 - 2 * decay) * envelope(distance)).sum() / 2
    return -torch.autograd.grad(energy, positions)[0]


class ShiftedSoftplus(nn.Module):
    def forward(self, x: Any) -> Any:
        return functional.softplus(x) - math.log(2)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), ShiftedSoftplus(), nn.Linear(hidden, outputs))


class Interaction(nn.Module):
    def __init__(self, width: int, gaussians: int) -> None:
        super().__init__()
        self.before = nn.Linear(width, width, bias=False)
        self.filter = mlp(gaussians, width, width)
        self.after = mlp(width, width, width)

    def forward(self, g: Any, h: Any, basis: Any, strength: Any) -> Any:
        return h + self.after(g.sum(g.src(self.before(h)) * self.filter(basis) * strength))


class SchNet(nn.Module):
    def __init__(self, width: int = 32, gaussians: int = 16, depth: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(RADII), width)
        self.register_buffer("centres", torch.linspace(0, CUTOFF, gaussians))
        self.spacing = CUTOFF / (gaussians - 1)
        self.interactions = nn.ModuleList(Interaction(width, gaussians) for _ in range(depth))
        self.readout = mlp(width, width, 1)

    @gnnc.jit
    def forward(self, g: Any, pool: Any, elements: Any, positions: Any) -> Any:
        """Each cluster's energy."""
        distance = gnnc.norm(g.src(positions) - g.dst(positions), axis=-1, keepdims=True)
        basis = gnnc.exp(-0.5 * ((distance - self.centres) / self.spacing) ** 2)
        h = self.embedding(elements)
        for interaction in self.interactions:
            h = interaction(g, h, basis, envelope(distance))
        return pool.sum(pool.src(self.readout(h)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error(f"--steps is {options.steps}, but must be at least 1")

    torch.manual_seed(0)
    model, count = SchNet().to(options.device), 16
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for step in range(options.steps):
        clusters = random_clusters(count, options.device)
        expected = true_forces(clusters)
        g = gnnc.CscGraph.from_edges(clusters.edge_index, len(clusters.batch))
        pool = gnnc.CscGraph.from_batch(clusters.batch, count)
        positions = clusters.positions.requires_grad_()

        energy = model(g, pool, clusters.elements, positions)
        forces = -torch.autograd.grad(energy.sum(), positions, create_graph=True)[0]
        loss = functional.mse_loss(forces, expected)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

        if step == 0:
            compilations = gnnc.stats().compilations
        if step % 100 == 0 or step == options.steps - 1:
            error = (loss / expected.square().mean()).sqrt().item()
            print(f"step {step}: {g.num_edges} edges, force error {error:.1%}")
    print(f"compilations after the first step: {gnnc.stats().compilations - compilations}")


if __name__ == "__main__":
    main()
