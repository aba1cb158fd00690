"""A copy of the rows with one bit for each dimension, after RaBitQ (Gao and Long, 2024).

A row less the centre, r, is rotated, and only its signs are kept. For a query that is treated
alike, s, the product r . s is then about (signs . s) |r|_2^2 / |r|_1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._arrays.library import Array
from .._jit.function import jit
from .._ops import functions as fn
from .._trace.arrays.search import Pair, count_ones, whole_sum
from .._trace.arrays.value import Traced
from .arrays import HostArray, like
from .metrics import Metric
from .vectors import padded, unit

_WORD_BITS, _ACCESS_BITS = 32, 128
# A query has eight levels. Their best spacing for a normal variable is this many deviations.
_PLANES, _SPACING = 3, 0.586


class Rotation(NamedTuple):
    """Flips some signs, and then mixes a vector, laid out as [words, bits], along both axes."""

    flips: Array
    across_words: Array
    within_words: Array


class Signs(NamedTuple):
    """A row ranks by `bias - slope * (its signs . the query)`."""

    codes: Array
    bias: Array
    slope: Array
    centre: Array
    rotation: Rotation

    @property
    def by_row(self) -> tuple[str, ...]:
        return ("codes", "bias", "slope")

    @property
    def traversal(self) -> str:
        return "bits"

    def for_rows(self, rows: Array, metric: Metric) -> "Signs":
        """Other rows in the same codes."""
        codes, bias, slope = _encoded(rows, metric, self.centre, self.rotation)
        return self._replace(codes=codes, bias=bias, slope=slope)

    def guide(self, metric: Metric, queries: Traced) -> Pair:
        offsets = _rotated(_as_points(queries, metric) - self.centre, self.rotation)
        spacing = _SPACING * fn.sqrt(fn.square(offsets).mean((1, 2)))
        top = 2**_PLANES - 1
        scaled = offsets / fn.where(spacing == 0, 1.0, spacing)[:, None, None]
        levels = fn.clip(fn.round(scaled + top / 2), 0, top).astype("int32")
        planes = [_packed(levels >> plane & 1 == 1) for plane in range(_PLANES)]
        bits = math.prod(self.rotation.flips.shape)

        def estimate(query: Traced, row: Traced) -> Any:
            code = self.codes[row]
            counts = [count_ones(code ^ plane[query]) << at for at, plane in enumerate(planes)]
            differing = whole_sum(sum(counts[1:], counts[0])).astype("float32")
            return self.bias[row] - self.slope[row] * (
                spacing[query] * (top * bits / 2 - differing)
            )

        return estimate


def _as_points(x: Traced, metric: Metric) -> Traced:
    points: Traced = x.astype("float32")
    return unit(points) if metric == "cosine" else points


def _rotated(x: Traced, rotation: Rotation) -> Any:
    """Sums, and not `@`, whose rounding on a GPU depends on the size of the batch."""
    flips, across_words, within_words = rotation
    words = flips.dims[0].width("a search")
    y = padded(x, words * _WORD_BITS).reshape(-1, words, _WORD_BITS) * flips
    y = (y[:, None] * across_words[:, :, None]).sum(2)
    return (y[:, :, :, None] * within_words).sum(2)


def _packed(is_set: Any) -> Any:
    weights = (1 << fn.arange(_WORD_BITS)).astype("int32")
    return fn.where(is_set, weights, 0).sum(-1).astype("int32")


def _cosine_transform(size: int) -> HostArray:
    """An orthogonal matrix with no large entry."""
    middles = np.arange(size) + 0.5
    return np.asarray(np.sqrt(2 / size) * np.cos(np.pi / size * np.outer(middles, middles)))


@jit
def _centre_of(rows: Traced, metric: Metric) -> Any:
    return _as_points(rows, metric).mean(0)


@jit
def _encoded(rows: Traced, metric: Metric, centre: Traced, rotation: Rotation) -> tuple[Any, ...]:
    x = _as_points(rows, metric)
    offsets = _rotated(x - centre, rotation)
    squares, spread = fn.square(offsets).sum((1, 2)), abs(offsets).sum((1, 2))
    slope = squares / fn.where(spread == 0, 1.0, spread)
    if metric == "inner_product":
        return _packed(offsets > 0), ((centre - x) * centre).sum(1), slope
    if metric == "cosine":  # a row of zeros is as far as one at a right angle
        squares = squares + ((x * x).sum(1) == 0)
    return _packed(offsets > 0), squares, 2 * slope


def as_signs(rows: Array, metric: Metric) -> Signs:
    words = -(-rows.shape[1] // _ACCESS_BITS) * (_ACCESS_BITS // _WORD_BITS)
    flips = np.random.default_rng(0).choice([-1, 1], (words, _WORD_BITS))
    parts = flips, _cosine_transform(words), _cosine_transform(_WORD_BITS)
    rotation = Rotation(*(like(part, "float32", rows) for part in parts))
    return Signs(None, None, None, _centre_of(rows, metric), rotation).for_rows(rows, metric)
