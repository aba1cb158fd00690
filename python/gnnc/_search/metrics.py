"""Distances between a query and a row. Each is an ordinary traced function of two vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._ops import functions as fn
from .._ops.cuda_function import CudaFunction
from .._trace.arrays.search import count_ones, whole_sum
from .._trace.arrays.value import Traced
from .closures import with_traced_arrays
from .vectors import near_one

Metric = str | Callable[[Any, Any], Any]


def _cosine(query: Traced, row: Traced) -> Any:
    lengths = fn.sqrt((query * query).sum()) * fn.sqrt((row * row).sum())
    return 1 - (query * row).sum() / fn.where(lengths == 0, 1.0, lengths)


class BetweenInverses(NamedTuple):
    """The squared distance between rows once each is turned inside out about `centre`, in units of
    the query's new length. Long rows are then near each other, and short ones near longer ones.
    The centre changes no order of inner products."""

    centre: Any

    def __call__(self, query: Any, row: Any, /) -> Any:
        query, row = query - self.centre, row - self.centre
        own, other = (query * query).sum(), (row * row).sum()
        # A higher power suits rows whose lengths vary widely, and a lower one those that are alike.
        ratio = fn.where(other == 0, 1e9, fn.minimum(own / other, 1e9)) ** 1.125
        lengths = fn.sqrt(own) * fn.sqrt(other)
        cosine = (query * row).sum() / fn.where(lengths == 0, 1.0, lengths)
        return fn.where(own + other == 0, 0.0, fn.square(1 - ratio) + 2 * ratio * (1 - cosine))


def _hamming(query: Traced, row: Traced) -> Traced:
    return whole_sum(count_ones(query ^ row))


_METRICS: dict[str, Callable[[Traced, Traced], Any]] = {
    "sqeuclidean": lambda query, row: fn.square(query - row).sum(),
    "inner_product": lambda query, row: -(query * row).sum(),
    "cosine": _cosine,
    "l1": lambda query, row: abs(query - row).sum(),
    "hamming": _hamming,
}
_OTHER_NAMES = {"cityblock": "l1", "manhattan": "l1", "bitwise_hamming": "hamming"}


def checked_metric(metric: Any) -> Metric:
    if callable(metric):
        function: Metric = metric
        return function
    if not isinstance(metric, str):
        raise TypeError(f"metric must be a name or a function, not {type(metric).__name__}")
    name = _OTHER_NAMES.get(metric.lower(), metric.lower())
    if name not in _METRICS:
        raise ValueError(f"metric is {metric!r}; use a function, or one of {', '.join(_METRICS)}")
    return name


def check_type_for(metric: Metric, dtype: str, name: str) -> None:
    if metric == "hamming" and dtype != "uint8":
        raise TypeError(f"the Hamming distance counts the bits of uint8, but {name} is {dtype}")


def measure(metric: Metric, query: Traced, row: Traced) -> Any:
    """Smaller is nearer, so an inner product is negated."""
    function = _METRICS[metric] if isinstance(metric, str) else with_traced_arrays(metric)
    floats = "float64" if row.node.dtype == "float64" else "float32"
    dtype = "int32" if metric == "hamming" else floats
    # The squares of the narrower types cannot leave the range of float32.
    is_wide = [each.node.dtype not in ("float16", "int8", "uint8") for each in (query, row)]
    query, row = (
        near_one(each.astype(dtype)) if metric == "cosine" and wide else each.astype(dtype)
        for each, wide in zip((query, row), is_wide, strict=True)
    )
    distance = function(query, row)
    return distance.sum() if isinstance(metric, CudaFunction) else distance
