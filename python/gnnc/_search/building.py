"""Makes the contents of an index, from rows alone or from rows and a graph."""

from typing import Any

import numpy as np

from .._arrays.exchange import has_dlpack
from .._arrays.library import Array
from .._base.progress import Progress
from .._runtime.backend import backend_of
from .arrays import (
    MOST_ROWS,
    HostArray,
    as_real_array,
    as_vectors,
    first_columns,
    like,
    on_host,
    rows_at,
)
from .compression import code_length, compress
from .entries import choose_entries
from .index import Contents, Index, Settings, labels_for
from .knn import by_detours, for_descent, neighbour_lists, with_reverse_edges, with_traversal
from .metrics import Metric, check_type_for
from .narrow import BY_PRODUCTS, fits_halves, largest_in_each
from .params import MOST_LISTED, IndexParams
from .space import Space


def check_values(rows: Array, name: str, traversal: str = "auto", metric: Metric = "") -> None:
    largest = on_host(largest_in_each(rows))
    if (bad := np.flatnonzero(~np.isfinite(largest))).size:
        raise ValueError(f"row {bad[0]} of {name} holds NaN or an infinity")
    if traversal == "float16" and not fits_halves(largest, metric):
        raise ValueError(
            f"row {largest.argmax()} of {name} holds {largest.max():g}, which is beyond float16; "
            "use another traversal"
        )


def checked_rows(dataset: Any, name: str, metric: Metric, traversal: str) -> Array:
    rows = as_vectors(dataset, name)
    check_type_for(metric, backend_of(rows).dtype_name(rows), name)
    if metric == "hamming" and traversal not in ("auto", "exact"):
        raise ValueError(f"bits cannot be narrowed, but traversal is {traversal!r}")
    if traversal == "bits" and metric not in BY_PRODUCTS:
        raise ValueError(f'traversal="bits" needs one of the metrics {", ".join(BY_PRODUCTS)}')
    check_values(rows, name, traversal, metric)
    return rows


def as_ids(ids: Any) -> HostArray:
    given = on_host(as_real_array(ids, "ids")) if has_dlpack(ids) else np.asarray(ids)
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"ids must be integers, not {given.dtype}")
    if given.size and not 0 <= given.min() <= given.max() < 2**63:
        wrong = given.min() if given.min() < 0 else given.max()
        raise ValueError(f"ids has {wrong}, but an id must be from 0 to 2^63 - 1")
    return given.astype(np.int64)


def checked_ids(ids: Any, count: int, first: int) -> HostArray:
    """Those that the user gave for `count` new rows, or else the next ones from `first`."""
    if ids is None:
        if first + count > 2**63:
            raise ValueError("the index has used the highest id, so new rows need ids")
        return np.array([first + at for at in range(min(count, 1))], np.int64) + np.arange(count)
    given = as_ids(ids)
    if given.shape != (count,):
        raise ValueError(f"ids has shape {given.shape}, but there are {count} rows")
    ordered = np.sort(given)
    if (repeated := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        raise ValueError(f"ids has {repeated[0]} more than once")
    return given


def check_size(rows: int, degree: int) -> None:
    if rows * degree > MOST_ROWS:
        raise ValueError(f"{rows} rows of {degree} neighbours are more than 2^31 - 1 edges")


def renumbered(graph: Array, order: HostArray, count: int) -> Array:
    """The graph of the rows at `order`, out of `count`. Edges to other rows become -1."""
    new_number = np.full(count + 1, -1)
    new_number[order] = np.arange(len(order))
    return like(new_number, "int32", graph)[graph]


def selected(space: Space, order: HostArray) -> Space:
    """Without its narrow copy."""
    if not (codes := space.compressed):
        return Space(space.metric, rows_at(space.rows, order))
    chosen = codes._replace(labels=rows_at(codes.labels, order), codes=rows_at(codes.codes, order))
    return Space(space.metric, compressed=chosen)


def assemble(
    space: Space,
    graph: Array,
    ids: HostArray,
    live: HostArray | None,
    traversal: str,
    fresh: HostArray | None = None,
) -> Contents:
    """It puts the rows in the order of their ids, by which a search then breaks ties."""
    if (ids[1:] < ids[:-1]).any():
        order = np.argsort(ids, kind="stable")
        space, graph = selected(space, order), renumbered(rows_at(graph, order), order, len(ids))
        ids, live = ids[order], None if live is None else live[order]
        fresh = None if fresh is None else np.argsort(order)[fresh]
    if not space.compressed and not space.narrow:
        space = with_traversal(space, traversal)
    return Contents(space, graph, choose_entries(space, graph, fresh), labels_for(ids, live, graph))


def graph_from(lists: Array, degree: int) -> Array:
    return with_reverse_edges(first_columns(by_detours(lists, len(lists)), degree))


def new_index(contents: Contents, traversal: str) -> Index:
    return Index(contents, Settings(traversal, int(contents.host_ids().max(initial=-1)) + 1))


def build(params: IndexParams, dataset: Any, ids: Any, progress: Progress) -> Index:
    rows = checked_rows(dataset, "dataset", params.metric, params.traversal)
    names = checked_ids(ids, len(rows), 0)
    check_size(len(rows), params.graph_degree)
    if params.compression:
        code_length(params.compression, rows.shape[1])
    order = np.argsort(names, kind="stable")
    space = for_descent(Space(params.metric, rows_at(rows, order)), params.traversal)

    k = max(params.intermediate_graph_degree, params.graph_degree) + 1
    lists = neighbour_lists(space, k, progress, params.build_algo, params.nn_descent_niter)
    progress("pruning edges", 0.0)
    graph = graph_from(lists, params.graph_degree)
    del lists
    if params.compression:
        space = Space(params.metric, compressed=compress(params.compression, space.rows, progress))
    elif params.traversal == "bits":
        space = with_traversal(space, "bits")
    progress("choosing entries", 0.0)
    contents = Contents(
        space, graph, choose_entries(space, graph), labels_for(names[order], None, graph)
    )
    progress("done", 1.0)
    return new_index(contents, params.traversal)


def checked_graph(graph: HostArray, rows: int) -> HostArray:
    """All ones, in a signed or an unsigned type, is no neighbour."""
    if graph.dtype.kind not in "iu":
        raise TypeError(f"the graph must hold integers, not {graph.dtype}")
    if graph.ndim != 2 or len(graph) != rows or not 1 <= graph.shape[1] < MOST_LISTED:
        raise ValueError(
            f"the graph must have 1 to {MOST_LISTED - 1} neighbours for each of {rows} rows, but "
            f"has shape {graph.shape}"
        )
    check_size(*graph.shape)
    is_none = graph == (np.iinfo(graph.dtype).max if graph.dtype.kind == "u" else -1)
    is_none &= graph.itemsize >= 4 or graph.dtype.kind == "i"
    if (wrong := np.argwhere(((graph < 0) | (graph >= rows)) & ~is_none)).size:
        row, column = wrong[0]
        raise ValueError(
            f"graph[{row}, {column}] is {graph[row, column]}, but there are {rows} rows"
        )
    return np.where(is_none, -1, graph.astype(np.int32))
