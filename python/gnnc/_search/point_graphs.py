"""`knn_graph`, `radius_graph` and `periodic_radius_graph`."""

import functools
import numbers
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._arrays.exchange import import_array
from .._arrays.library import Array
from .._base.imported import imported_torch
from .._base.progress import silent
from .._graph.csc import CscGraph, _new_graph
from .._jit.function import jit
from .._ops import functions as fn
from .._runtime.backend import backend_of
from .._trace.arrays import search as traced
from .._trace.arrays.search import Plan
from . import euclidean
from .arrays import (
    MOST_ROWS,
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

_POINT_TYPES = (*VECTOR_TYPES, "float64")

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _eager(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """The number of edges depends on the data, so the function is part of no compiled one."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        refuse_inside_jit(function.__name__)
        run, torch = function, imported_torch()
        if torch is not None and torch.compiler.is_dynamo_compiling():
            run = torch.compiler.disable(function)
        return run(*args, **kwargs)

    return call


@jit(static_argnames="k")
def _by_metric(x: Any, k: int, ranges: Any, batch: Any, loop: bool, metric: Metric) -> Any:
    def distance(query: Any, row: Any) -> Any:
        apart = measure(metric, x[query], x[row])
        # A point leads its own list, even among its duplicates.
        return fn.where(query == row, -np.inf, apart) if loop else apart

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


@jit(static_argnames="dtype")
def _converted(x: Any, dtype: str) -> Any:
    return x.astype(dtype)


def _checked_batch(batch: Any, x: Array) -> Array:
    if batch is None:
        return None
    array = as_real_array(batch, "batch")
    if (dtype := backend_of(array).dtype_name(array)) not in ("int32", "int64"):
        raise TypeError(f"batch has dtype {dtype}; use int32 or int64")
    if tuple(array.shape) != (len(x),):
        raise ValueError(f"batch has shape {tuple(array.shape)}, but there are {len(x)} points")
    if (device := backend_of(array).label) != backend_of(x).label:
        raise ValueError(f"batch is on {device}, but x is on {backend_of(x).label}")
    return moved(array, backend_of(x))


def _ranges(x: Array, batch: Array) -> Array:
    """From the first to the last point of each point's member of the batch."""
    ranges = backend_of(x).empty((len(x), 2), "int32")
    if len(x) == 0:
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
    ends = _converted(exists.sum(1).cumsum(0), "int64")
    offsets = joined(like([0], "int64", lists), ends)
    return _new_graph([offsets, _converted(lists[exists], "int64")], len(lists))


def _checked_points(x: Any, loop: Any) -> Array:
    if not isinstance(loop, (bool, np.bool_)):
        raise TypeError(f"loop must be a bool, not {type(loop).__name__}")
    points = as_real_array(x, "x")
    points = as_vectors(points[:, None] if points.ndim == 1 else points, "x", _POINT_TYPES)
    return backend_of(points).contiguous(points)


def _checked_radius(r: Any) -> float:
    if isinstance(r, bool) or not isinstance(r, numbers.Real):
        raise TypeError(f"r must be a number, not {type(r).__name__}")
    if not float(r) >= 0:
        raise ValueError(f"r is {r}, but must not be negative")
    return float(r)


def _checked_cell(cell: Any, x: Array) -> Array:
    array = import_array(cell, "cell")
    if array is None or backend_of(array).dtype_name(array) not in ("float32", "float64"):
        array = np.asarray(cell if array is None else array.tolist(), "float64")
    if array.ndim not in (2, 3) or tuple(array.shape[-2:]) != (3, 3) or (len(x) and not len(array)):
        raise ValueError(f"cell must have shape [3, 3] or [B, 3, 3], but has {tuple(array.shape)}")
    return moved(as_real_array(array, "cell"), backend_of(x))


def _checked_pbc(pbc: Any, cell: Array) -> tuple[int, Array]:
    """A bit for each axis, or else an array with a row for each cell."""
    array = import_array(pbc, "pbc")
    flags = np.asarray(pbc) if array is None else on_host(array)
    if flags.dtype.kind not in "biu":
        raise TypeError(f"pbc must hold bools, not {flags.dtype}")
    if flags.ndim == 0:
        return 0b111 if flags else 0, None
    if flags.shape == (3,):
        return sum(1 << axis for axis in range(3) if flags[axis]), None
    if flags.shape != tuple(cell.shape[:-1]):
        raise ValueError(
            f"pbc has shape {flags.shape}; give one bool, three, or three for each cell"
        )
    return 0, like(flags, "bool", cell)


def _euclidean(
    x: Array,
    batch: Array,
    r: float | None,
    most: int | None,
    loop: bool = False,
    cell: Array = None,
    pbc: tuple[int, Array] = (0, None),
) -> tuple[CscGraph, Array]:
    """With a cell it also gives the shifts."""
    join = euclidean.join_points
    if backend_of(x).is_traced:
        from .euclidean_operator import join_points as join
    if dtype_of(x) not in ("float32", "float64"):
        x = _converted(x, "float32")
    arrays = join(x, batch, r, most, bool(loop), cell, *pbc)
    return _new_graph(arrays[:2], x.shape[0]), arrays[-1]


def _approximate(x: Array, k: int, loop: bool, metric: Metric) -> Array:
    space = Space(metric, x)
    wanted = min(k + (not loop), MOST_LISTED)
    guessed = neighbour_lists(with_traversal(space, "auto"), reranked_for(wanted), silent)
    lists = rank(space, x, guessed, wanted)[1]
    own = like(np.arange(len(x))[:, None], "int32", x)
    lists[lists == own] = -1
    lists[(lists >= 0).cumsum(1) > k - loop] = -1
    return side_by_side(own, lists) if loop else lists


@_eager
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
    points, metric = _checked_points(x, loop), checked_metric(metric)
    k, batch = checked_int(k, "k", 1, MOST_LISTED), _checked_batch(batch, points)
    check_type_for(metric, dtype_of(points), "x")
    if not exact:
        check_values(points, "x")
    if not exact and batch is None and len(points) > MOST_FOR_EXACT:
        return _graph_of(_approximate(points, k, bool(loop), metric))
    if metric == "sqeuclidean":
        return _euclidean(points, batch, None, k, loop)[0]
    ranges = None if batch is None else _ranges(points, batch)
    return _graph_of(_by_metric(points, k, ranges, batch, loop, metric))


@_eager
def radius_graph(
    x: Any, r: float, batch: Any = None, loop: bool = False, max_num_neighbors: int | None = None
) -> CscGraph:
    """The graph in which each point has edges from all that are less than `r` away, in the order of
    their numbers; or from the nearest `max_num_neighbors` of those, the nearest first."""
    points, most = _checked_points(x, loop), max_num_neighbors
    if most is not None:
        most = min(checked_int(most, "max_num_neighbors", 1, sys.maxsize), MOST_ROWS)
    return _euclidean(points, _checked_batch(batch, points), _checked_radius(r), most, loop)[0]


@_eager
def periodic_radius_graph(
    x: Any, r: float, cell: Any, pbc: Any = True, batch: Any = None
) -> tuple[CscGraph, Any]:
    """The graph in which each point has edges from all periodic images that are less than `r` away,
    and the int32 `shifts`, [E, 3], for which an edge's vector is `x[src] - x[dst] + shifts @ cell`.

    The rows of `cell` are lattice vectors. It is [3, 3], or [B, 3, 3] with one for each member of
    `batch`. `pbc` is a bool, one for each axis, or [B, 3]. Points need not be inside the cell, and
    are joined to their own other images. Edges are ordered by destination, source and shift.
    """
    points = _checked_points(x, False)
    if points.shape[1] != 3:
        raise ValueError(f"x must have shape [points, 3], but has {tuple(x.shape)}")
    batch, cell = _checked_batch(batch, points), _checked_cell(cell, points)
    if batch is None and cell.ndim == 3 and len(cell) > 1:
        raise ValueError(f"there are {len(cell)} cells, but no batch to say which a point is in")
    return _euclidean(points, batch, _checked_radius(r), None, False, cell, _checked_pbc(pbc, cell))
