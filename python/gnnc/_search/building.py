"""Makes the contents of an index, from rows alone or from rows and a graph."""

from typing import Any

import numpy as np

from .._arrays.exchange import has_dlpack
from .._arrays.library import Array
from .._base.progress import Progress
from .._runtime.backend import Backend, backend_of
from .arrays import (
    MOST_ROWS,
    HostArray,
    all_moved,
    as_real_array,
    as_vectors,
    like,
    on_host,
    rows_at,
    with_dlpack,
)
from .compression import code_length, compress, vectors_at
from .datasets import Dataset
from .entries import choose_entries
from .index import Contents, Index, Settings, labels_for
from .knn import with_traversal
from .linking import for_linking, link
from .metrics import Metric, check_type_for
from .narrow import BY_PRODUCTS, fits_halves, largest_in_each
from .params import MOST_LISTED, IndexParams, check_compressible
from .space import Space, selected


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


def checked_space(dataset: Any, metric: Metric, traversal: str) -> Space:
    """From an array or a `Dataset`, whose memory it shares."""
    if isinstance(dataset, Dataset):
        if codes := dataset._filled().compressed:
            check_compressible(metric, traversal)
            return Space(metric, compressed=codes)
        dataset = dataset._filled().rows
    return Space(metric, checked_rows(dataset, "dataset", metric, traversal))


def fitting_space(
    dataset: Any, metric: Metric, traversal: str, shape: tuple[int, int], backend: Backend
) -> Space:
    """`checked_space` on `backend`, for a graph that has been built already."""
    space = checked_space(dataset, metric, traversal)
    if (given := (space.count, space.dim)) != shape:
        raise ValueError(f"dataset has shape {given}, but the index has {shape}")
    fitting: Space = all_moved(space, backend)
    return fitting


def as_ids(ids: Any) -> HostArray:
    ids = with_dlpack(ids, "ids")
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


def in_order(contents: Contents) -> Contents:
    """With the rows in the order of their ids, by which a search then breaks ties. Of the rows with
    one id, the live one comes last."""
    (space, graph, entries, _), ids, live = contents, contents.host_ids(), contents.host_live()
    if ((ids[1:] > ids[:-1]) | (ids[1:] == ids[:-1]) & ~live[:-1]).all():
        return contents
    order = np.lexsort((live, ids))
    return Contents(
        selected(space, order),
        renumbered(rows_at(graph, order), order, len(ids)),
        renumbered(entries, order, len(ids)),
        labels_for(ids[order], live[order], graph),
    )


def assemble(
    space: Space, graph: Array, ids: HostArray, live: HostArray | None, traversal: str
) -> Contents:
    """Around a graph that was built elsewhere, which stays as it is."""
    space = space if space.compressed else with_traversal(space, traversal)
    entries = choose_entries(space, graph)
    return in_order(Contents(space, graph, entries, labels_for(ids, live, graph)))


def linked(space: Space, params: IndexParams, progress: Progress) -> tuple[Space, Array, Array]:
    """`space` with its narrow copy, and a new graph and entries for it."""
    space = space if space.compressed else with_traversal(space, params.traversal)
    linking = for_linking(Space(space.metric, vectors_at(space), space.narrow))
    if space.narrow and not linking.narrow:
        linking = with_traversal(linking, "auto")
    graph, entries, hidden = link(linking, params, progress)
    return space._replace(hidden=hidden), graph, entries


def new_index(contents: Contents, traversal: str) -> Index:
    return Index._of(contents, Settings(traversal, int(contents.host_ids().max(initial=-1)) + 1))


def build(params: IndexParams, dataset: Any, ids: Any, progress: Progress) -> Index:
    space = checked_space(dataset, params.metric, params.traversal)
    names = checked_ids(ids, space.count, 0)
    check_size(space.count, params.graph_degree)
    if params.compression and space.compressed:
        raise ValueError("the dataset is compressed already, so compression must be None")
    if params.compression:
        code_length(params.compression, space.dim)
    order = np.argsort(names, kind="stable")
    space, graph, entries = linked(selected(space, order), params, progress)
    if params.compression:
        codes = compress(params.compression, space.rows, progress)
        space = Space(params.metric, compressed=codes, hidden=space.hidden)
    contents = Contents(space, graph, entries, labels_for(names[order], None, graph))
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
