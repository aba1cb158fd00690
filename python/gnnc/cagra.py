"""Approximate nearest-neighbour search over a graph, under the names of `cuvs.neighbors.cagra`."""

import copyreg
import io
import numbers
import os
from typing import IO, Any

from ._base.progress import Progress, reporting, silent
from ._base.public_names import publish as _publish
from ._runtime.backend import NUMPY, Backend, backend_of
from ._search import building, cuvs_files, files, hnswlib_files, searching, updates
from ._search.arrays import (
    as_real_array,
    has_only_cuda_interface,
    like,
    making_lasting_arrays,
    on_host,
    refuse_inside_jit,
)
from ._search.compression import compress
from ._search.datasets import Dataset
from ._search.index import Index
from ._search.metrics import checked_metric
from ._search.params import (
    AceParams,
    CompressionParams,
    ExtendParams,
    IndexParams,
    SearchParams,
    as_compression,
)
from ._search.resources import Resources, wait_for
from ._search.space import Space, by_rows

__all__ = [
    "AceParams",
    "CompressionParams",
    "Dataset",
    "ExtendParams",
    "Index",
    "IndexParams",
    "Resources",
    "SearchParams",
    "build",
    "compact",
    "exact_search",
    "extend",
    "from_graph",
    "from_hnswlib",
    "load",
    "make_device_padded_dataset",
    "make_device_pq_dataset",
    "refine",
    "remove",
    "save",
    "search",
    "to_hnswlib",
    "update_dataset",
]

File = str | os.PathLike[str] | IO[bytes]


def _require(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a cagra.{kind.__name__}, not {type(value).__name__}")


def _only_one(**given: Any) -> Any:
    """Of the names that an argument has in gnnc and in cuVS's releases."""
    values = [value for value in given.values() if value is not None]
    if len(values) != 1:
        raise TypeError(f"give exactly one of {', '.join(given)}")
    return values[0]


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
    """An index of a copy of `dataset`, built and kept on its device. A compressed `Dataset`
    gives a compressed index.

    `ids` are distinct integers from 0 up, which searches report and filters take; by default the
    rows' numbers. `progress` is a bool, or a function of a stage's name and the share that is done.
    """
    refuse_inside_jit("cagra.build")
    _require(index_params, IndexParams, "index_params")
    wait_for(resources)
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
    resources: Any = None,
) -> Index:
    """An index that walks the given [rows, degree] neighbours, which may be padded with -1."""
    refuse_inside_jit("cagra.from_graph")
    wait_for(resources)
    metric = IndexParams(metric=metric, traversal=traversal).metric
    rows = building.checked_rows(dataset, "dataset", metric, traversal)
    table = building.checked_graph(on_host(as_real_array(graph, "graph")), len(rows))
    space, names = (
        Space(metric, backend_of(rows).copy(rows)),
        building.checked_ids(ids, len(rows), 0),
    )
    contents = building.assemble(space, like(table, "int32", rows), names, None, traversal)
    return building.new_index(contents, traversal)


@making_lasting_arrays()
def make_device_padded_dataset(dataset: Any, resources: Any = None) -> Dataset:
    """A copy of these rows, on their device."""
    refuse_inside_jit("cagra.make_device_padded_dataset")
    wait_for(resources)
    space = building.checked_space(dataset, "sqeuclidean", "auto")
    return Dataset._of(by_rows(backend_of(space.leading).copy, space))


@making_lasting_arrays()
def make_device_pq_dataset(params: Any, dataset: Any, resources: Any = None) -> Dataset:
    """The rows of an array or a `Dataset`, compressed on their device. `params` is a
    `CompressionParams`, or cuVS's `PQDatasetParams`."""
    refuse_inside_jit("cagra.make_device_pq_dataset")
    wait_for(resources)
    space = building.checked_space(dataset, "sqeuclidean", "auto")
    if space.compressed:
        raise ValueError("the dataset is compressed already")
    codes = compress(as_compression(params), space.rows, silent)
    return Dataset._of(Space(space.metric, compressed=codes))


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
    to write into; `neighbors` may be uint32, in which -1 is all ones. The search runs where the
    queries are, on a copy of the index if need be.
    """
    _require(search_params, SearchParams, "search_params")
    _require(index, Index, "index")
    wait_for(resources)
    results = searching.search(search_params, index, queries, k, (distances, neighbors), filter)
    # These callers may go on in a stream that gnnc does not know.
    if resources is not None or any(map(has_only_cuda_interface, (queries, *results))):
        for result in results:
            backend_of(as_real_array(result, "the result")).synchronize()
    return results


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
    params: ExtendParams,
    index: Index,
    rows: Any = None,
    ids: Any = None,
    *,
    additional_dataset: Any = None,
    extended_dataset: Any = None,
    new_start_row: int | None = None,
    resources: Any = None,
) -> Index:
    """Adds rows to `index`, and returns it. By default they get the ids after its highest.

    `additional_dataset` is cuVS 26.06's name for `rows`. In 26.10's form,
    `extend(params, index, extended_dataset, new_start_row)`, the dataset starts with rows that
    replace the index's own, as in `update_dataset`, and `new_start_row` is their number.
    """
    refuse_inside_jit("cagra.extend")
    _require(params, ExtendParams, "params")
    _require(index, Index, "index")
    wait_for(resources)
    rows = _only_one(
        rows=rows, additional_dataset=additional_dataset, extended_dataset=extended_dataset
    )
    if new_start_row is None and isinstance(ids, numbers.Integral):
        new_start_row, ids = int(ids), None
    if new_start_row is None and (extended_dataset is not None or isinstance(rows, Dataset)):
        raise TypeError("an extended_dataset needs new_start_row, where its new rows begin")
    with index._updating, index._room.undoing():
        if new_start_row is None:
            state = index._filled(), index._state[1]
        else:
            known, rows = updates.split_at(index, rows, new_start_row)
            state = updates.with_dataset(index, known)
        index._replace(*updates.extend(*state, rows, ids, params.max_chunk_size or 0, index._room))
    return index


@making_lasting_arrays()
def update_dataset(index: Index, dataset: Any, resources: Any = None) -> Index:
    """Gives `index` a copy of these rows, in the order of `Index.dataset`, and returns it.

    Its graph and device stay, so the rows should be those that it was built from, or near them:
    after a `load` without rows, in another type, or as a compressed `Dataset`.
    """
    refuse_inside_jit("cagra.update_dataset")
    _require(index, Index, "index")
    wait_for(resources)
    with index._updating:
        index._replace(*updates.with_dataset(index, dataset))
    return index


@making_lasting_arrays()
def remove(index: Index, ids: Any) -> Index:
    """No later search finds these. Walks still pass through them, until `compact`."""
    refuse_inside_jit("cagra.remove")
    _require(index, Index, "index")
    with index._updating:
        contents, settings = index._filled(), index._state[1]
        index._replace(updates.remove(contents, ids), settings)
    return index


@making_lasting_arrays()
def compact(index: Index) -> Index:
    """Frees the removed rows, and mends the graph around them. Ids stay as they are."""
    refuse_inside_jit("cagra.compact")
    _require(index, Index, "index")
    with index._updating:
        contents, settings = index._filled(), index._state[1]
        index._replace(updates.compact(contents, settings.traversal), settings)
    return index


def save(filename: File, index: Index, include_dataset: bool = True, resources: Any = None) -> None:
    """Writes to a binary file object, or to a path: the whole file or, if that fails, nothing."""
    refuse_inside_jit("cagra.save")
    _require(index, Index, "index")
    wait_for(resources)
    files.save(filename, *index._frozen(), include_dataset)


def _read_either(file: IO[bytes], size: int) -> files.Stored:
    return (cuvs_files.read if cuvs_files.is_cuvs_file(file) else files.read)(file, size)


@making_lasting_arrays()
def load(
    index: Index | File | None = None,
    filename: File | None = None,
    out_dataset: Dataset | None = None,
    *,
    device: Any = "cpu",
    dataset: Any = None,
    metric: Any = None,
    resources: Any = None,
) -> Index:
    """`load(filename)` reads a file of `save`'s, or one of cuVS's, versions 4 to 6. A file object
    is read to its end.

    A file without rows needs them as `dataset`, in the order of `Index.dataset`, or from
    `update_dataset` before a search. One whose metric was a function needs that as `metric`.

    cuVS 26.10's form, `load(index, filename, out_dataset=None)`, fills an `Index`, and an empty
    `Dataset` with its rows.
    """
    refuse_inside_jit("cagra.load")
    wait_for(resources)
    if filename is None and not isinstance(index, Index):
        index, filename = None, index
    if filename is None or not isinstance(index, Index | None):
        raise TypeError("call load(filename), or load(index, filename) with a cagra.Index")
    if out_dataset is not None:
        _require(out_dataset, Dataset, "out_dataset")
        if out_dataset.layout:
            raise ValueError("out_dataset must be empty; pass a new cagra.Dataset()")
    metric = None if metric is None else checked_metric(metric)
    loaded = files.opened(filename, _read_either, _backend_on(device), dataset, metric)
    if out_dataset is not None:
        if loaded._outline:
            raise ValueError("the file has no dataset for out_dataset; use update_dataset")
        out_dataset._space = loaded._filled().space._replace(narrow=None, hidden=None)
    if index is None:
        return loaded
    index._become(loaded)
    return index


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
    beside = backend_of(index._filled().graph).empty((0,), "int32")
    return _unpickled, (file.getvalue(), beside, index.metric)


copyreg.pickle(Index, _pickled)
_publish(__name__, __all__)
