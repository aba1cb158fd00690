"""Reads graphs."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._arrays.library import Array
from .._base.dtypes import DTYPES, DType, requested
from .._base.progress import Progress
from .._errors import FormatError
from .._graph.csc import CscGraph, node_counts
from .._runtime.backend import NUMPY
from .arrays import Loader, Options, choice, loading, positions
from .places import Path, backend_for, native_path


@dataclass(frozen=True)
class GraphData:
    """A graph with the weights and the original ids that its file held, or None for those."""

    graph: CscGraph
    edge_weight: Any = None
    """In the order of the graph's edges, on its device. None if the file has none."""
    node_ids: Any = None
    """If it was relabelled, what each node was called: a NumPy array of int64, or of objects that
    are strings."""


def _node_ids(
    numbers: _native.ArrayFile | None, names: _native.ArrayFile | None, count: int, path: str
) -> Any:
    file = numbers or names
    if file is None:
        return None
    code, shape = file.describe()
    stored = Loader(NUMPY, Options(), lambda _: None).fill([file], np.empty(shape, DTYPES[code]))
    if numbers:
        return stored
    *words, rest = stored.tobytes().decode(errors="surrogateescape").split("\0")
    if rest or len(words) != count:
        raise FormatError(f"{path}: it has {len(words)} names for {count} nodes")
    return np.array(words, dtype=object)


def read_graph(
    path: Path,
    *,
    num_nodes: int | tuple[int, int] | None = None,
    undirected: bool = False,
    relabel: bool = False,
    device: Any = "cpu",
    weight_dtype: Any = None,
    header: bool | None = None,
    columns: Sequence[int] | None = None,
    encoding: str | None = None,
    gpu_decoding: bool | None = None,
    trusted: bool = False,
    progress: Progress | bool | None = None,
) -> GraphData:
    """An edge list in text, Matrix Market, DIMACS, a .npy or .npz file, or what `write` stored.

    Matrix entry (i, j) is the edge from i to j, and edges keep the file's order. `undirected` adds,
    last, each reverse that the file lacks. `relabel` numbers the ids that occur, which may be
    names, in their sorted order. Weights are float32, or as `write` stored them.

    Where a text is ambiguous, `header` says whether it has one, and `columns` gives the positions
    of the source, the destination and perhaps the weight. Without them, a warning names any column
    that is left out. `encoding` is that of a text, such as "cp1251". `gpu_decoding` and `trusted`
    are as for `ArrayFile`.
    """
    backend, name = backend_for(device), os.fsdecode(path)
    chosen = bool(undirected), bool(relabel), choice(header, "header"), positions(columns)
    index_code, weight_code, num_src, num_dst, parts, remark = _native.open_graph(
        native_path(path), None if num_nodes is None else node_counts(num_nodes), *chosen, encoding
    )
    if remark:
        warnings.warn(remark.decode(errors="replace"), stacklevel=2)
    *csc, sources, destinations, weights, numbers, names = parts
    index = DTYPES[index_code]
    weight = DTYPES[weight_code] if weight_dtype is None else requested(weight_dtype)
    node_ids = _node_ids(numbers, names, num_src, name)
    sizes = {file: math.prod(file.describe()[1]) for file in parts[:-2] if file}
    total, done = max(sum(sizes.values()), 1), 0.0
    options = Options(gpu_decoding=choice(gpu_decoding, "gpu_decoding"), trusted=bool(trusted))

    with loading(backend, options, progress) as loader:

        def load(files: list[Any], dtype: DType) -> Array:
            nonlocal done
            shape = (*([2] if len(files) == 2 else []), *files[0].describe()[1])
            share = sum(sizes[file] for file in files) / total
            done += share
            return loader.fill(files, backend.empty(shape, dtype), done - share, share)

        edge_weight = load([weights], weight) if weights else None
        if sources:
            graph = CscGraph.from_edges(load([sources, destinations], index), (num_src, num_dst))
        else:
            offsets, indices, ids = (file and load([file], index) for file in csc)
            try:
                graph = CscGraph(offsets, indices, num_src, ids)
            except ValueError as error:
                raise FormatError(f"{name}: {error}") from None
    return GraphData(graph, edge_weight, node_ids)
