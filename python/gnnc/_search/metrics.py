"""Distances between a query and a row. Each is an ordinary traced function of two vectors."""

from collections.abc import Callable
from typing import Any

from .._ops import functions as fn
from .._ops.cuda_function import CudaFunction
from .._trace.arrays.search import count_ones, whole_sum
from .._trace.arrays.value import Traced
from .closures import with_traced_arrays

Metric = str | Callable[[Any, Any], Any]


def _cosine(query: Traced, row: Traced) -> Any:
    lengths = fn.sqrt((query * query).sum()) * fn.sqrt((row * row).sum())
    return 1 - (query * row).sum() / fn.where(lengths == 0, 1.0, lengths)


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
    distance = function(query.astype(dtype), row.astype(dtype))
    return distance.sum() if isinstance(metric, CudaFunction) else distance
