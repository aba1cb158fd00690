"""`knn_graph` and `radius_graph`."""

import numbers
from typing import Any

import numpy as np

from .._arrays.library import Array
from .._base.progress import silent
from .._graph.csc import CscGraph, _new_graph
from .._jit.function import jit
from .._ops import functions as fn
from .._runtime.backend import backend_of
from .._trace.arrays import search as traced
from .._trace.arrays.search import Plan
from .arrays import (
    VECTOR_TYPES,
    as_real_array,
    as_vectors,
    dtype_of,
    joined,
    like,
    moved,
    on_host,
    refuse_inside_jit,
    side_by_side,
)
from .building import check_values
from .knn import MOST_FOR_EXACT, neighbour_lists, rank, with_traversal
from .metrics import Metric, check_type_for, checked_metric, measure
from .params import MOST_LISTED, checked_int, reranked_for
from .space import Space

_POINT_TYPES = (*VECTOR_TYPES, "bfloat16", "float64")
_FIRST_PAGE = 32


@jit(static_argnames="k")
def _neighbours(
    x: Any, k: int, ranges: Any, batch: Any, loop: bool, metric: Metric, limit: Any, by_number: bool
) -> Any:
    """With a `limit`, only those nearer than that. `by_number` takes the first, not the nearest."""

    def distance(query: Any, row: Any) -> Any:
        apart = measure(metric, x[query], x[row])
        # A point leads its own list, even among its duplicates.
        key = 0.0 if by_number else fn.where(query == row, -np.inf, apart) if loop else apart
        return key if limit is None else fn.where(apart < limit, key, np.nan)

    def allows(query: Any, row: Any) -> Any:
        return (loop or query != row) & (batch is None or batch[query] == batch[row])

    rows = x.dims[0]
    x.dims[1].width("a search")
    if batch is not None:
        batch.dims[0].join(rows, "the search")
    is_filtered = not loop or batch is not None
    plan = Plan(k, id_dtype="int32")
    return traced.search(
        plan, rows, rows, distance, allows=allows if is_filtered else None, ranges=ranges
    )[1]


@jit
def _as_int64(x: Any) -> Any:
    return x.astype("int64")


def _checked_batch(batch: Any, x: Array) -> Array:
    if batch is None:
        return None
    array = as_real_array(batch, "batch")
    if dtype_of(array) not in ("int32", "int64"):
        raise TypeError(f"batch has dtype {dtype_of(array)}; use int32 or int64")
    if tuple(array.shape) != (len(x),):
        raise ValueError(f"batch has shape {tuple(array.shape)}, but there are {len(x)} points")
    if (device := backend_of(array).label) != backend_of(x).label:
        raise ValueError(f"batch is on {device}, but x is on {backend_of(x).label}")
    return moved(array, backend_of(x))


def _ranges(x: Array, batch: Array) -> Array:
    """From the first to the last point of each point's member of the batch."""
    ranges = backend_of(x).empty((len(x), 2), "int32")
    if batch is None or len(x) == 0:
        ranges[:, 0], ranges[:, 1] = 0, len(x)
        return ranges
    if (last := int(batch.max())) >= len(x) and batch.min() >= 0:
        names, places = np.unique(on_host(batch), return_inverse=True)
        batch, last = like(places, "int64", batch), len(names) - 1
    members = CscGraph.from_batch(batch, min(max(last, 0), len(x)) + 1)
    ranges[:, 0] = members.indices[members.offsets[batch]]
    ranges[:, 1] = members.indices[members.offsets[batch + 1] - 1] + 1
    return ranges


def _graph_of(lists: Array) -> CscGraph:
    exists = lists >= 0
    ends = _as_int64(exists.sum(1).cumsum(0))
    offsets = joined(like([0], "int64", lists), ends)
    return _new_graph([offsets, _as_int64(lists[exists])], len(lists))


def _checked_points(x: Any, loop: Any, name: str) -> Array:
    refuse_inside_jit(name)
    if not isinstance(loop, (bool, np.bool_)):
        raise TypeError(f"loop must be a bool, not {type(loop).__name__}")
    points = as_real_array(x, "x")
    points = as_vectors(points[:, None] if points.ndim == 1 else points, "x", _POINT_TYPES)
    return backend_of(points).contiguous(points)


def _approximate(x: Array, k: int, loop: bool, metric: Metric) -> Array:
    space = Space(metric, x)
    wanted = min(k + (not loop), MOST_LISTED)
    guessed = neighbour_lists(with_traversal(space, "auto"), reranked_for(wanted), silent)
    lists = rank(space, x, guessed, wanted)[1]
    own = like(np.arange(len(x))[:, None], "int32", x)
    lists[lists == own] = -1
    lists[(lists >= 0).cumsum(1) > k - loop] = -1
    return side_by_side(own, lists) if loop else lists


def knn_graph(
    x: Any,
    k: int,
    batch: Any = None,
    loop: bool = False,
    *,
    metric: Any = "sqeuclidean",
    exact: bool = True,
) -> CscGraph:
    """The graph in which each point has edges from its `k` nearest, the nearest first.

    Only points with the same entry in `batch` are joined. With `loop`, a point is the first of its
    own neighbours. `exact=False` needs finite points, and finds nearly all neighbours, far sooner
    among many points; a batch is always searched exactly.
    """
    points, metric = _checked_points(x, loop, "knn_graph"), checked_metric(metric)
    k, batch = checked_int(k, "k", 1, MOST_LISTED), _checked_batch(batch, points)
    check_type_for(metric, dtype_of(points), "x")
    if not exact:
        check_values(points, "x")
    if not exact and batch is None and len(points) > MOST_FOR_EXACT:
        return _graph_of(_approximate(points, k, bool(loop), metric))
    ranges = None if batch is None else _ranges(points, batch)
    return _graph_of(_neighbours(points, k, ranges, batch, loop, metric, None, False))


def radius_graph(
    x: Any, r: float, batch: Any = None, loop: bool = False, max_num_neighbors: int | None = None
) -> CscGraph:
    """The graph in which each point has edges from all that are less than `r` away, in the order of
    their numbers; or from the nearest `max_num_neighbors` of those, the nearest first."""
    points = _checked_points(x, loop, "radius_graph")
    batch = _checked_batch(batch, points)
    if isinstance(r, bool) or not isinstance(r, numbers.Real):
        raise TypeError(f"r must be a number, not {type(r).__name__}")
    if not r >= 0:
        raise ValueError(f"r is {r}, but must not be negative")
    ranges, limit = _ranges(points, batch), float(r) * float(r)
    if max_num_neighbors is not None:
        k = checked_int(max_num_neighbors, "max_num_neighbors", 1, MOST_LISTED)
        return _graph_of(_neighbours(points, k, ranges, batch, loop, "sqeuclidean", limit, False))

    # A page at a time: a point whose page is full goes on after the last that it found.
    pages: list[Array] = []
    while not pages or on_host((pages[-1][:, -1] >= 0).sum().reshape(1))[0]:
        if pages:
            last = pages[-1][:, -1]
            ranges[:, 0] = last + 1
            ranges[:, 1] *= last >= 0
        k = min(_FIRST_PAGE << 2 * len(pages), MOST_LISTED // 2)
        pages.append(_neighbours(points, k, ranges, batch, loop, "sqeuclidean", limit, True))
    return _graph_of(side_by_side(*pages))
