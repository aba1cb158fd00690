"""Forecasting on a network of road sensors."""

import torch
from cases.base import sum_by
from torch import Tensor, nn

HOPS = 2
Walk = tuple[Tensor, Tensor, Tensor]  # sources, destinations and transition probabilities


def _diffuse(x: Tensor, walks: list[Walk]) -> Tensor:
    terms = [x]
    for src, dst, probabilities in walks:
        h = x
        for _ in range(HOPS):
            h = sum_by(dst, x.size(0), probabilities[:, None, None] * h[src])
            terms.append(h)
    return torch.cat(terms, -1)


class DiffusionGru(nn.Module):
    """The cell of DCRNN (Li et al. 2018), over readings of [steps, sensors, batch, inputs]."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        diffused = (2 * HOPS + 1) * (inputs + width)
        self.gates, self.candidate = nn.Linear(diffused, 2 * width), nn.Linear(diffused, width)
        self.head = nn.Linear(width, 1)

    def forward(self, readings: Tensor, edges: Tensor, weights: Tensor) -> list[Tensor]:
        steps, sensors, batch, _ = readings.shape
        src, dst = edges
        walks = [
            (a, b, weights / sum_by(a, sensors, weights)[a]) for a, b in ((src, dst), (dst, src))
        ]
        h, forecasts = readings.new_zeros(sensors, batch, self.head.in_features), []
        for step in range(steps):
            x = readings[step]
            gates = torch.sigmoid(self.gates(_diffuse(torch.cat([x, h], -1), walks)))
            reset, update = gates.chunk(2, -1)
            candidate = torch.tanh(self.candidate(_diffuse(torch.cat([x, reset * h], -1), walks)))
            h = update * h + (1 - update) * candidate
            forecasts.append(self.head(h))
        return [torch.stack(forecasts)]
