"""Approximate nearest-neighbour search over a graph, under the names of `cuvs.neighbors.cagra`."""

import copyreg
import io
import os
from typing import IO, Any

from ._base.progress import Progress, reporting
from ._base.public_names import publish as _publish
from ._runtime.backend import NUMPY, Backend, backend_of
from ._search import building, cuvs_files, files, hnswlib_files, searching, updates
from ._search.arrays import as_real_array, like, making_lasting_arrays, on_host, refuse_inside_jit
from ._search.index import Index
from ._search.metrics import checked_metric
from ._search.params import CompressionParams, ExtendParams, IndexParams, SearchParams
from ._search.space import Space

__all__ = [
    "CompressionParams",
    "ExtendParams",
    "Index",
    "IndexParams",
    "SearchParams",
    "build",
    "compact",
    "exact_search",
    "extend",
    "from_graph",
    "from_hnswlib",
    "load",
    "refine",
    "remove",
    "save",
    "search",
    "to_hnswlib",
]

File = str | os.PathLike[str] | IO[bytes]


def _require(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a cagra.{kind.__name__}, not {type(value).__name__}")


def _refuse_resources(resources: Any) -> None:
    if resources is not None:
        raise TypeError("resources must be None; gnnc uses the array library's current stream")


def _backend_on(device: Any) -> Backend:
    if str(device) == "cpu":
        return NUMPY
    import torch

    return backend_of(torch.empty(0, device=device))


@making_lasting_arrays()
def build(
    index_params: IndexParams,
    dataset: Any,
    ids: Any = None,
    *,
    progress: Progress | bool | None = None,
    resources: Any = None,
) -> Index:
    """An index of a copy of `dataset`, built and kept on its device.

    `ids` are distinct integers from 0 up, which searches report and filters take; by default the
    rows' numbers. `progress` is a bool, or a function of a stage's name and the share that is done.
    """
    refuse_inside_jit("cagra.build")
    _require(index_params, IndexParams, "index_params")
    _refuse_resources(resources)
    with reporting(progress) as report:
        return building.build(index_params, dataset, ids, report)


@making_lasting_arrays()
def from_graph(
    graph: Any,
    dataset: Any,
    metric: Any = "sqeuclidean",
    *,
    ids: Any = None,
    traversal: str = "auto",
) -> Index:
    """An index that walks the given [rows, degree] neighbours, which may be padded with -1."""
    refuse_inside_jit("cagra.from_graph")
    metric = IndexParams(metric=metric, traversal=traversal).metric
    rows = building.checked_rows(dataset, "dataset", metric, traversal)
    table = building.checked_graph(on_host(as_real_array(graph, "graph")), len(rows))
    space, names = (
        Space(metric, backend_of(rows).copy(rows)),
        building.checked_ids(ids, len(rows), 0),
    )
    contents = building.assemble(space, like(table, "int32", rows), names, None, traversal)
    return building.new_index(contents, traversal)


def search(
    search_params: SearchParams,
    index: Index,
    queries: Any,
    k: int,
    neighbors: Any = None,
    distances: Any = None,
    resources: Any = None,
    filter: Any = None,
) -> tuple[Any, Any]:
    """The distances (float32) and ids (int64) of each query's `k` best rows, the best first.

    Places that no row fills hold -1 and the worst distance. `neighbors` and `distances` are arrays
    to write into. The search runs where the queries are, on a copy of the index if need be.
    """
    _require(search_params, SearchParams, "search_params")
    _require(index, Index, "index")
    _refuse_resources(resources)
    return searching.search(search_params, index, queries, k, (distances, neighbors), filter)


def exact_search(
    dataset: Any, queries: Any, k: int, *, metric: Any = None, filter: Any = None
) -> tuple[Any, Any]:
    """As `search`, but it measures every row. `dataset` is an index, or else rows, which are
    searched where they lie, by `metric` or "sqeuclidean"."""
    if not isinstance(dataset, Index):
        metric = checked_metric("sqeuclidean" if metric is None else metric)
        return searching.among_rows(dataset, metric, queries, k, None, filter)
    if metric is not None and checked_metric(metric) != dataset.metric:
        raise ValueError(f"metric is {metric!r}, but the index has {dataset.metric!r}")
    return searching.search(None, dataset, queries, k, (None, None), filter)


def refine(
    dataset: Any,
    queries: Any,
    candidates: Any,
    k: int | None = None,
    *,
    metric: Any = "sqeuclidean",
) -> tuple[Any, Any]:
    """The best `k` of each query's `candidates` by their exact distances, as `search` gives them.

    Candidates are numbers of rows of `dataset`, or -1. It runs where `dataset` is, so the rows of a
    compressed index on a GPU may stay on the host.
    """
    if candidates is None:
        raise TypeError("candidates must be an array, not None")
    return searching.among_rows(dataset, checked_metric(metric), queries, k, candidates, None)


@making_lasting_arrays()
def extend(
    params: ExtendParams, index: Index, rows: Any, ids: Any = None, *, resources: Any = None
) -> Index:
    """Adds rows to `index`, and returns it. By default they get the ids after its highest."""
    refuse_inside_jit("cagra.extend")
    _require(params, ExtendParams, "params")
    _require(index, Index, "index")
    _refuse_resources(resources)
    with index._updating, index._room.undoing():
        chunk, room = params.max_chunk_size, index._room
        index._replace(*updates.extend(*index._state[:2], rows, ids, chunk, room))
    return index


@making_lasting_arrays()
def remove(index: Index, ids: Any) -> Index:
    """No later search finds these. Walks still pass through them, until `compact`."""
    refuse_inside_jit("cagra.remove")
    _require(index, Index, "index")
    with index._updating:
        contents, settings, _ = index._state
        index._replace(updates.remove(contents, ids), settings)
    return index


@making_lasting_arrays()
def compact(index: Index) -> Index:
    """Frees the removed rows, and mends the graph around them. Ids stay as they are."""
    refuse_inside_jit("cagra.compact")
    _require(index, Index, "index")
    with index._updating:
        contents, settings, _ = index._state
        index._replace(updates.compact(contents, settings.traversal), settings)
    return index


def save(filename: File, index: Index, include_dataset: bool = True) -> None:
    """Writes to a binary file object, or to a path: the whole file or, if that fails, nothing."""
    refuse_inside_jit("cagra.save")
    _require(index, Index, "index")
    files.save(filename, *index._frozen(), include_dataset)


def _read_either(file: IO[bytes], size: int) -> files.Stored:
    return (cuvs_files.read if cuvs_files.is_cuvs_file(file) else files.read)(file, size)


@making_lasting_arrays()
def load(filename: File, *, device: Any = "cpu", dataset: Any = None, metric: Any = None) -> Index:
    """Reads a file of `save`'s, or one of cuVS's, versions 4 to 6. A file object is read to
    its end.

    A file without rows needs them as `dataset`, in the order of `Index.dataset`. One whose metric
    was a function needs that as `metric`.
    """
    refuse_inside_jit("cagra.load")
    metric = None if metric is None else checked_metric(metric)
    return files.opened(filename, _read_either, _backend_on(device), dataset, metric)


@making_lasting_arrays()
def from_hnswlib(
    filename: File, metric: Any, dtype: Any = "float32", *, device: Any = "cpu"
) -> Index:
    """Reads hnswlib's file, with its labels and deletions. It names neither its metric, for which
    "l2" and "ip" serve too, nor the type of its rows."""
    refuse_inside_jit("cagra.from_hnswlib")
    metric = checked_metric(hnswlib_files.METRICS.get(metric, metric))
    read = hnswlib_files.reader(metric, dtype)
    return files.opened(filename, read, _backend_on(device), None, None)


def to_hnswlib(filename: File, index: Index) -> None:
    """Writes a file that hnswlib opens, with float32 rows, in the space "l2", "ip" or "cosine"."""
    refuse_inside_jit("cagra.to_hnswlib")
    _require(index, Index, "index")
    hnswlib_files.write(filename, index._frozen()[0])


@making_lasting_arrays()
def _unpickled(saved: bytes, beside: Any, metric: Any) -> Index:
    """Pickles name this function."""
    return files.opened(io.BytesIO(saved), files.read, backend_of(beside), None, metric)


def _pickled(index: Index) -> tuple[Any, ...]:
    save(file := io.BytesIO(), index)
    # An empty array says where the index lives, in a way that torch.load can remap.
    beside = backend_of(index._contents.graph).empty((0,), "int32")
    return _unpickled, (file.getvalue(), beside, index.metric)


copyreg.pickle(Index, _pickled)
_publish(__name__, __all__)
