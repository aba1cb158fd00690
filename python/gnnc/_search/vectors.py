"""What narrow copies do alike to their rows and their queries."""

from .. import _functions as fn
from .._trace import shaping
from .._trace.dims import Dim
from .._trace.value import Traced


def padded(x: Traced, width: int) -> Traced:
    is_whole = x.dims[-1].width("a search") == width
    return x if is_whole else shaping.resize(x, x.ndim - 1, Dim.fixed(width))


def unit(x: Traced) -> Traced:
    length = fn.sqrt((x * x).sum(-1, keepdims=True))
    scaled: Traced = x / fn.where(length == 0, 1.0, length)
    return scaled
