"""Trains a MeshGraphNet (Pfaff et al., 2021) to predict how heat spreads through a plate.

Each training step has a new plate, with a new mesh and holes, and simulates its own truth. The
network then runs on its own predictions, on a larger plate than any that it has seen.
"""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gnnc
import torch
from node_data import positive
from plotting import parse_with_plot
from torch import Tensor, nn
from tqdm import trange

TRAINING_SIDE, TEST_SIDE = 14, 32  # in nodes, which lie about one unit apart
SUBSTEPS, RATE = 4, 0.05  # of the simulation, for each step of the network
ROLLOUT = 15
CHANGE = 0.05  # the usual size of one step's change, in which the network gives it


class Plate(NamedTuple):
    g: gnnc.CscGraph
    positions: Tensor
    triangles: Tensor


def random_plate(side: int, device: str) -> Plate:
    """A jittered lattice of triangles, less those in three round holes."""
    ids = torch.arange(side * side).view(side, side)
    rows, columns = ids.flatten() // side, ids.flatten() % side
    positions = torch.stack([columns + rows % 2 / 2, rows * math.sqrt(3) / 2], 1)
    positions += 0.4 * (torch.rand_like(positions) - 0.5)

    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, :-1], ids[1:, 1:]
    corners = torch.stack([a, b, c, b, d, c], -1)
    corners[1::2] = torch.stack([a, b, d, a, d, c], -1)[1::2]  # odd rows are shifted right
    triangles = corners.view(-1, 3)
    holes = positions[torch.randint(len(positions), (3,))]
    triangles = triangles[torch.cdist(positions[triangles].mean(1), holes).amin(1) > side / 10]
    used, triangles = triangles.unique(return_inverse=True)

    sides = torch.stack([triangles.flatten(), triangles.roll(1, 1).flatten()])
    keys = (sides * len(used) + sides.flip(0)).unique()  # each pair once, in both directions
    g = gnnc.CscGraph.from_edges(torch.stack([keys % len(used), keys // len(used)]), len(used))
    return Plate(g.to(device), positions[used].to(device), triangles)


def random_heat(plate: Plate) -> Tensor:
    """A few hot spots, as [nodes, 1]."""
    count = 2 + len(plate.positions) // 100
    centres = plate.positions[torch.randint(len(plate.positions), (count,))]
    radii = 1.5 + 3 * torch.rand(count, device=centres.device)
    return (-((torch.cdist(plate.positions, centres) / radii) ** 4)).exp().amax(1, keepdim=True)


@gnnc.jit
def simulate(g: Any, positions: Any, heat: Any) -> Any:
    """Heat flows along each edge, and faster along a short one."""
    conductance = RATE / gnnc.norm(g.src(positions) - g.dst(positions), axis=-1, keepdims=True)
    for _ in range(SUBSTEPS):
        heat = heat + g.sum(conductance * (g.src(heat) - g.dst(heat)))
    return heat


def mlp(inputs: int, width: int) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.LayerNorm(width)
    return nn.Sequential(*layers)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.on_edges, self.on_nodes = mlp(3 * width, width), mlp(2 * width, width)

    def forward(self, g: Any, x: Any, e: Any) -> tuple[Any, Any]:
        e = e + self.on_edges(torch.cat([e, g.src(x), g.dst(x)], -1))
        return x + self.on_nodes(torch.cat([x, g.sum(e)], -1)), e


class MeshGraphNet(nn.Module):
    def __init__(self, width: int, blocks: int, checkpoint: bool) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.node_encoder, self.edge_encoder = mlp(1, width), mlp(4, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.decoder = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    @gnnc.jit
    def forward(self, g: Any, positions: Any, heat: Any) -> Any:
        """The heat one step later."""
        offset = g.src(positions) - g.dst(positions)
        length = gnnc.norm(offset, axis=-1, keepdims=True)
        contrast = (g.src(heat) - g.dst(heat)) / (4 * CHANGE)
        x, e = self.node_encoder(heat), self.edge_encoder(torch.cat([offset, length, contrast], -1))
        for block in self.blocks:
            x, e = (gnnc.checkpoint(block) if self.checkpoint else block)(g, x, e)
        return heat + CHANGE * self.decoder(x)


@torch.no_grad()
def roll_out(step: Callable[..., Tensor], plate: Plate, heat: Tensor, steps: int) -> list[Tensor]:
    states = [heat]
    for _ in range(steps):
        states.append(step(plate.g, plate.positions, states[-1]))
    return states


def train(model: MeshGraphNet, steps: int, device: str) -> None:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for step in (progress := trange(steps, unit="plate")):
        plate = random_plate(TRAINING_SIDE, device)
        age = int(ROLLOUT * torch.rand(()) ** 2)  # mostly early, when much still happens
        *_, before, after = roll_out(simulate, plate, random_heat(plate), age + 1)
        loss = ((model(plate.g, plate.positions, before) - after) / CHANGE).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            progress.set_postfix_str(f"loss {loss.item():.1e}")


def plot(path: Path, plate: Plate, predicted: list[Tensor], truth: list[Tensor]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.tri import Triangulation

    mesh = Triangulation(*plate.positions.cpu().T, plate.triangles)
    figure = Figure(figsize=(14, 3.6), layout="constrained")
    panels = {
        "Start": truth[0],
        f"Predicted, {ROLLOUT} steps later": predicted[-1],
        "Simulated": truth[-1],
        "Predicted less simulated": predicted[-1] - truth[-1],
    }
    heat_colours = {"cmap": "inferno", "vmin": 0, "vmax": 1}
    colours = [heat_colours] * 3 + [{"cmap": "coolwarm", "vmin": -0.1, "vmax": 0.1}]
    row, images = figure.subplots(1, len(panels)), []
    for axes, (title, heat), scale in zip(row, panels.items(), colours, strict=True):
        images.append(axes.tripcolor(mesh, heat[:, 0].cpu(), shading="gouraud", **scale))
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    row[0].triplot(mesh, color="white", linewidth=0.3, alpha=0.4)
    figure.colorbar(images[2], ax=row[2], shrink=0.7, label="heat")
    figure.colorbar(images[3], ax=row[3], shrink=0.7)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=positive, default=1000)
    parser.add_argument("--width", type=positive, default=32)
    parser.add_argument("--blocks", type=positive, default=2)
    parser.add_argument("--checkpoint", action="store_true", help="recompute blocks in backward")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parse_with_plot(parser, "mesh.png")

    torch.manual_seed(options.seed)
    plate = random_plate(TEST_SIDE, options.device)
    heat = random_heat(plate)
    model = MeshGraphNet(options.width, options.blocks, options.checkpoint).to(options.device)
    start = time.perf_counter()
    train(model, options.steps, options.device)
    print(f"trained in {time.perf_counter() - start:.1f} s")

    predicted, truth = (roll_out(step, plate, heat, ROLLOUT) for step in (model, simulate))
    error = (predicted[-1] - truth[-1]).norm() / (heat - truth[-1]).norm()
    print(f"error after {ROLLOUT} steps: {error:.1%} of the true change")
    if options.plot:
        plot(options.plot, plate, predicted, truth)
        print(f"plotted in {options.plot}")


if __name__ == "__main__":
    main()
