"""Copies of the rows in fewer bytes, and the distances that guide a walk over them."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays.library import Array
from .._jit.function import jit
from .._ops import functions as fn
from .._trace.arrays.search import Pair, to_factors, whole_sum
from .._trace.arrays.value import Traced
from .arrays import HostArray, like, on_host
from .metrics import Metric, measure
from .signs import Signs, as_signs
from .vectors import padded, unit

_ACCESS_BYTES = 16
_LARGEST_HALF = 65504
# A new row is clipped if it is only a little beyond the 127 steps of the codes. Otherwise a value
# that grows with time would have all rows coded again at each update.
_MOST_STEPS = 135
# The metrics that come down to a product of the query with the codes.
BY_PRODUCTS = ("sqeuclidean", "inner_product", "cosine")


class Narrow(NamedTuple):
    """A row is about `offset + scale * codes`, or `codes` if there is no scale. For a cosine it has
    length 1. `norms` has the squared length of each `scale * codes`, if the metric needs it."""

    codes: Array
    offset: Array = None
    scale: Array = None
    norms: Array = None

    @property
    def by_row(self) -> tuple[str, ...]:
        return ("codes", "norms")

    @property
    def traversal(self) -> str:
        return "float16" if self.scale is None else "int8"

    def for_rows(self, rows: Array, metric: Metric) -> "Narrow | None":
        """Other rows in the same codes, unless they are beyond the range of those."""
        if self.scale is None:
            fits = fits_halves(on_host(largest_in_each(rows)), metric)
            return Narrow(_halves(rows, metric)) if fits else None
        least, most, offset, scale = map(on_host, (*_range_of(rows, metric), *self[1:3]))
        fits = bool((np.maximum(most - offset, offset - least) <= _MOST_STEPS * scale).all())
        return _as_bytes(rows, metric, self.offset, self.scale) if fits else None

    def guide(self, metric: Metric, queries: Traced) -> Pair:
        """It is about the distance, but may lack terms that depend on the query alone."""
        queries = padded(queries, self.codes.dims[1].width("a search"))

        def estimate(query: Traced, row: Traced) -> Any:
            point, codes = queries[query].astype("float32"), self.codes[row]
            point = unit(point) if metric == "cosine" else point
            if self.scale is None:
                return measure("inner_product" if metric == "cosine" else metric, point, codes)
            if metric not in BY_PRODUCTS:
                return measure(metric, point, self.offset + self.scale * codes)
            if self.norms is None:
                return -_product(point * self.scale, codes)
            apart = self.norms[row] - 2 * _product((point - self.offset) * self.scale, codes)
            return apart / 2 if metric == "cosine" else apart

        return estimate


def _for_wide_loads(rows: Traced, element_bytes: int, metric: Metric) -> Traced:
    """Zeros change none of the named metrics, but may change a user's."""
    width = rows.dims[1].width("a search")
    step = _ACCESS_BYTES // element_bytes if isinstance(metric, str) else 1
    return padded(rows, width + -width % step)


@jit
def largest_in_each(rows: Any) -> Any:
    return fn.max(abs(rows.astype("float32")), 1)


def fits_halves(largest: HostArray, metric: Metric) -> bool:
    return metric == "cosine" or bool(largest.max(initial=0) <= _LARGEST_HALF)


@jit
def _halves(rows: Traced, metric: Metric) -> Traced:
    x = _for_wide_loads(rows, 2, metric).astype("float32")
    halves: Traced = (unit(x) if metric == "cosine" else x).astype("float16")
    return halves


def _as_points(rows: Traced, metric: Metric) -> Traced:
    x: Traced = _for_wide_loads(rows, 1, metric).astype("float32")
    return unit(x) if metric == "cosine" else x


@jit
def _range_of(rows: Traced, metric: Metric) -> tuple[Any, Any]:
    x = _as_points(rows, metric)
    return fn.min(x, 0), fn.max(x, 0)


@jit
def _bytes(rows: Traced, metric: Metric, offset: Traced, scale: Traced) -> tuple[Any, Any]:
    x = _as_points(rows, metric)
    codes = fn.clip(fn.round((x - offset) / fn.where(scale == 0, 1.0, scale)), -128, 127)
    norms = fn.square(codes * scale).sum(1)
    if metric == "cosine":  # a row of zeros is as far as one at a right angle
        norms = norms + ((x * x).sum(1) == 0)
    return codes.astype("int8"), norms if metric in ("sqeuclidean", "cosine") else None


def _as_bytes(rows: Array, metric: Metric, offset: Array, scale: Array) -> Narrow:
    codes, norms = _bytes(rows, metric, offset, scale)
    return Narrow(codes, offset, scale, norms)


def narrowed(rows: Array, metric: Metric, traversal: str) -> Narrow | Signs | None:
    """None where the copy would be no narrower than the rows."""
    if traversal == "bits":
        return as_signs(rows, metric)
    is_bytes = rows.itemsize == 1
    if traversal == "int8" and (not is_bytes or metric in BY_PRODUCTS):
        # Each dimension has its own range, so one that is far wider costs the others nothing.
        least, most = map(on_host, _range_of(rows, metric))
        with np.errstate(invalid="ignore"):  # without rows
            offset, scale = least / 2 + most / 2, most / 254 - least / 254
        if is_bytes and metric != "cosine":
            offset, scale = np.ceil(offset), np.ones_like(scale)
        return _as_bytes(rows, metric, like(offset, "float32", rows), like(scale, "float32", rows))
    return Narrow(_halves(rows, metric)) if traversal == "float16" and rows.itemsize > 2 else None


def _product(weights: Traced, codes: Traced) -> Any:
    """Weights of 16 bits still tell the narrow dimensions apart beside a wide one."""
    # The sum of all the products must fit 32 bits.
    largest = min(2**15 - 1, (2**24 - 1) // codes.dims[0].width("a search"))
    step = fn.max(abs(weights)) / largest
    factors = to_factors(weights * fn.where(step == 0, 0.0, 1 / step))
    return whole_sum(factors * codes).astype("float32") * step
