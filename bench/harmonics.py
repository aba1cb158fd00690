"""The coefficients by which an equivariant network couples real spherical harmonics."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import legendre

# A grid of this many latitudes, and twice as many longitudes, integrates up to degree 15 exactly.
_LATITUDES = 8


class Path(NamedTuple):
    """The degrees of two factors and of their product."""

    feature: int
    harmonic: int
    result: int


def paths(highest_feature: int, highest: int) -> list[Path]:
    """Those that the triangle rule allows, and that keep parity."""
    degrees = range(highest + 1)
    return [
        Path(first, second, third)
        for first, second, third in itertools.product(range(highest_feature + 1), degrees, degrees)
        if third in range(abs(first - second), first + second + 1, 2)
    ]


def components(degree: int) -> slice:
    """Where a degree lies, among all degrees in order."""
    return slice(degree**2, (degree + 1) ** 2)


def coupling(path: Path) -> torch.Tensor:
    """The integral of each product of three harmonics, scaled so that variances are kept."""
    heights, areas = legendre.leggauss(_LATITUDES)
    angles = np.arange(2 * _LATITUDES) * np.pi / _LATITUDES

    def harmonic(degree: int, order: int) -> np.ndarray:
        derivative = legendre.Legendre.basis(degree).deriv(abs(order))
        along = derivative(heights) * (1 - heights**2) ** (abs(order) / 2)
        values = np.outer(along, np.sin(-order * angles) if order < 0 else np.cos(order * angles))
        return values / np.sqrt((areas @ values**2).sum())

    factors = [[harmonic(degree, m) for m in range(-degree, degree + 1)] for degree in path]
    table = np.einsum("iab,jab,kab,a->ijk", *factors, areas)
    table *= np.sqrt(2 * path.result + 1) / np.linalg.norm(table)
    return torch.from_numpy(table.round(12)).float()
