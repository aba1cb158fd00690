"""What narrow copies do alike to their rows and their queries."""

from .._ops import functions as fn
from .._trace.arrays import shaping
from .._trace.arrays.value import Traced
from .._trace.record.dims import Dim


def padded(x: Traced, width: int) -> Traced:
    is_whole = x.dims[-1].width("a search") == width
    return x if is_whole else shaping.resize(x, x.ndim - 1, Dim.fixed(width))


def near_one(x: Traced) -> Traced:
    """Each vector scaled so that the sum of its squares neither overflows nor underflows."""
    bound = 1e300 if x.node.dtype == "float64" else 1e37
    scaled: Traced = x * (1 / fn.clip(fn.max(abs(x), -1, keepdims=True), 1 / bound, bound))
    return scaled


def unit(x: Traced) -> Traced:
    x = near_one(x)
    length = fn.sqrt((x * x).sum(-1, keepdims=True))
    scaled: Traced = x / fn.where(length == 0, 1.0, length)
    return scaled
