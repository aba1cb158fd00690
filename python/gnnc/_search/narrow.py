"""Copies of the rows in fewer bytes, and the distances that guide a walk over them."""

from typing import Any, NamedTuple

from .._arrays.library import Array
from .._jit.function import jit
from .._ops import functions as fn
from .._trace.arrays.search import Pair, to_factors, whole_sum
from .._trace.arrays.value import Traced
from .arrays import HostArray
from .metrics import Metric, measure
from .signs import Signs, as_signs
from .vectors import padded, unit

_ACCESS_BYTES = 16
_LARGEST_HALF = 65504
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
    def traversal(self) -> str:
        return "float16" if self.scale is None else "int8"

    @property
    def by_row(self) -> tuple[Array, ...]:
        return self.codes, self.norms

    def guide(self, metric: Metric, queries: Traced) -> Pair:
        """It orders rows as the metric does, but may lack terms that depend on the query alone."""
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
            return self.norms[row] - 2 * _product((point - self.offset) * self.scale, codes)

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


@jit
def _bytes(rows: Traced, metric: Metric) -> Narrow:
    x = _for_wide_loads(rows, 1, metric).astype("float32")
    x = unit(x) if metric == "cosine" else x
    # Each dimension has its own range, so one that is far wider than the others costs them nothing.
    least, most = fn.min(x, 0), fn.max(x, 0)
    offset, scale = least / 2 + most / 2, most / 254 - least / 254
    if rows.node.dtype in ("int8", "uint8") and metric != "cosine":
        offset, scale = fn.ceil(offset), fn.ones_like(scale)
    codes = fn.clip(fn.round((x - offset) / fn.where(scale == 0, 1.0, scale)), -128, 127)
    norms = fn.square(codes * scale).sum(1)
    if metric == "cosine":  # a row of zeros is as far as one at a right angle
        norms = norms + ((x * x).sum(1) == 0)
    has_norms = metric in ("sqeuclidean", "cosine")
    return Narrow(codes.astype("int8"), offset, scale, norms if has_norms else None)


def narrowed(rows: Array, metric: Metric, traversal: str) -> Narrow | Signs | None:
    """None where the copy would be no narrower than the rows."""
    if traversal == "bits":
        return as_signs(rows, metric)
    is_bytes = rows.itemsize == 1
    if traversal == "int8" and (not is_bytes or metric in BY_PRODUCTS):
        return Narrow(*_bytes(rows, metric))
    return Narrow(_halves(rows, metric)) if traversal == "float16" and rows.itemsize > 2 else None


def _product(weights: Traced, codes: Traced) -> Any:
    """Weights of 16 bits still tell the narrow dimensions apart beside a wide one."""
    # The sum of all the products must fit 32 bits.
    largest = min(2**15 - 1, (2**24 - 1) // codes.dims[0].width("a search"))
    step = fn.max(abs(weights)) / largest
    factors = to_factors(weights * fn.where(step == 0, 0.0, 1 / step))
    return whole_sum(factors * codes).astype("float32") * step
