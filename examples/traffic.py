"""Forecasts the speed at each sensor of a road network, with a diffusion GRU that gnnc compiles.

The .npz archive holds `speed` [readings, sensors], `edge_index` [2, E] and, if the edges have
weights, `edge_weight` [E]. The last fifth of the readings is the test set. The tenth of the others
that comes before it chooses the epoch.
"""

import argparse
import copy
import math
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import gnnc
import numpy as np
import torch
from node_data import positive
from plotting import parse_with_plot
from torch import Tensor, nn
from tqdm import trange

PAST, AHEAD, BATCH = 12, 3, 32


class Roads(NamedTuple):
    g: gnnc.CscGraph
    edge_weight: Tensor | None
    # Each is [windows, PAST + AHEAD, sensors], and a view of the one series.
    train: Tensor
    validation: Tensor
    test: Tensor


class Forecaster(nn.Module):
    """Predicts how far each speed will be from its last reading."""

    def __init__(self, width: int, mean: float, spread: float) -> None:
        super().__init__()
        self.mean, self.spread = mean, spread
        self.encoder = gnnc.nn.GNNRecurrence(gnnc.nn.DCGRU(1, width, K=2))
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, AHEAD))

    def forward(self, roads: Roads, past: Tensor) -> Tensor:
        xs = (past[..., None] - self.mean) / self.spread
        _, state = self.encoder(roads.g, xs, edge_weight=roads.edge_weight)
        return past[:, -1:] + self.spread * self.head(state).mT


def load(path: Path, device: str) -> Roads:
    with np.load(path) as archive:
        speed = torch.tensor(archive["speed"], dtype=torch.float32, device=device)
        edges = torch.tensor(archive["edge_index"], device=device)
        weight = archive.get("edge_weight")
    if speed.ndim != 2 or not speed.isfinite().all():
        raise ValueError("speed must be a finite [readings, sensors] array")
    if weight is not None:
        weight = torch.tensor(weight, dtype=torch.float32, device=device)
        if weight.shape != edges.shape[1:]:
            raise ValueError(f"it has {weight.numel()} weights, but {edges.shape[-1]} edges")
    known = len(speed) * 4 // 5
    parts = speed.tensor_split([known - known // 10, known])
    if min(map(len, parts)) < PAST + AHEAD:
        raise ValueError(f"{len(speed)} readings leave too few for a window of validation")
    windows = (part.unfold(0, PAST + AHEAD, 1).mT for part in parts)
    return Roads(gnnc.CscGraph.from_edges(edges, speed.shape[1]), weight, *windows)


@torch.no_grad()
def forecast(model: Forecaster, roads: Roads, windows: Tensor) -> Tensor:
    return torch.cat([model(roads, batch[:, :PAST]) for batch in windows.split(BATCH)])


def rmse(predicted: Tensor, windows: Tensor) -> Tensor:
    return (predicted - windows[:, PAST:]).square().mean().sqrt()


def train(model: Forecaster, roads: Roads, epochs: int) -> list[float]:
    """Leaves the model as it was after its best epoch. Returns each epoch's validation error."""
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    steps = epochs * math.ceil(len(roads.train) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    errors, best = [], None
    for _ in (progress := trange(epochs, unit="epoch")):
        for chosen in torch.randperm(len(roads.train), device=roads.train.device).split(BATCH):
            windows = roads.train[chosen]
            optimizer.zero_grad()
            rmse(model(roads, windows[:, :PAST]), windows).backward()
            optimizer.step()
            schedule.step()
        errors.append(rmse(forecast(model, roads, roads.validation), roads.validation).item())
        if best is None or errors[-1] == min(errors):
            best = copy.deepcopy(model.state_dict())
        progress.set_postfix_str(f"validation RMSE {errors[-1]:.3f}, best {min(errors):.3f}")
    model.load_state_dict(best)
    return errors


def plot(path: Path, errors: list[float], predicted: Tensor, windows: Tensor) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.5), layout="constrained")
    learning, series = figure.subplots(1, 2, width_ratios=[1, 3])
    learning.plot(range(1, len(errors) + 1), errors, marker=".")
    learning.set(xlabel="epoch", ylabel="validation RMSE")
    sensor = int(windows[:, -1].var(0).argmax())
    series.plot(windows[:, -1, sensor].cpu(), label="measured")
    series.plot(predicted[:, -1, sensor].cpu(), label=f"forecast, {AHEAD} readings earlier")
    series.set(xlabel="test reading", ylabel="speed", title=f"Sensor {sensor}, which varies most")
    series.legend()
    figure.savefig(path)


def main() -> None:
    summary, _, details = __doc__.partition("\n\n")
    parser = argparse.ArgumentParser(description=summary, epilog=details)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--epochs", type=positive, default=20)
    parser.add_argument("--width", type=positive, default=32, help="of each sensor's state")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parse_with_plot(parser, "traffic.png")
    try:
        roads = load(options.archive, options.device)
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read {options.archive}: {error}")
    except KeyError as error:
        parser.error(f"{options.archive} lacks an array: {error}")
    print(roads.g)

    torch.manual_seed(options.seed)
    spread, mean = map(float, torch.std_mean(roads.train[:, 0]))
    model = Forecaster(options.width, mean, spread or 1.0).to(options.device)
    start = time.perf_counter()
    errors = train(model, roads, options.epochs)
    print(f"trained in {time.perf_counter() - start:.1f} s")

    predicted = forecast(model, roads, roads.test)
    print(f"repeating the last reading: {rmse(roads.test[:, PAST - 1 : PAST], roads.test):.3f}")
    print(f"test RMSE: {rmse(predicted, roads.test):.3f}")
    if options.plot:
        plot(options.plot, errors, predicted, roads.test)
        print(f"plotted in {options.plot}")


if __name__ == "__main__":
    main()
