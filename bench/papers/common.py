"""What several of the models share."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

ELEMENTS, CUTOFF = 10, 5.0


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """The last linear layer has no activation."""
    network = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        network.extend([nn.Linear(inputs, outputs), activation()])
    return network[:-1]


class BesselBasis(nn.Module):
    """DimeNet's radial basis, with learned frequencies. It falls smoothly to 0 at the cutoff."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(math.pi * torch.arange(1.0, count + 1))

    def forward(self, distances: Tensor) -> Tensor:
        d = distances[:, None] / CUTOFF
        envelope = 1 - 28 * d**6 + 48 * d**7 - 21 * d**8
        return math.sqrt(2 / CUTOFF) * envelope * torch.sin(self.frequencies * d) / (d * CUTOFF)
