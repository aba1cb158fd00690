"""Stores arrays and graphs."""

import functools
import os
import pathlib
from typing import Any

import numpy as np

from .. import _native
from .._arrays.devices import CPU
from .._arrays.exchange import is_torch, required_array
from .._arrays.library import Array, View
from .._base.dtypes import CODES
from .._base.progress import Progress, reporting
from .._graph.csc import CscGraph
from .._runtime.backend import backend_of
from .graphs import GraphData
from .places import Path, native_path

_COMPRESSIONS = ("auto", None, "gzip", "zstd")  # gnnc_compression_t


def _on_host(value: Any, name: str) -> Array:
    array = required_array(value, name)
    if is_torch(array):
        array = array.detach().cpu().resolve_neg()
    elif not isinstance(array, np.ndarray) or backend_of(array).device != CPU:
        array = backend_of(array).to_numpy(array)
    if isinstance(array, np.ndarray) and not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    backend_of(array).dtype_of(array, name)
    return backend_of(array).contiguous(array)


def _view(array: Array) -> View:
    return backend_of(array).view(array)


def _ids_and_names(node_ids: Any, count: int) -> tuple[Array, Array]:
    if node_ids is None:
        return None, None
    ids = np.asarray(node_ids.cpu() if is_torch(node_ids) else node_ids)
    if ids.shape != (count,):
        raise ValueError(f"node_ids must have shape ({count},), but has {ids.shape}")
    if ids.dtype.kind in "iu" and ids.max(initial=0) < 1 << 63:
        return np.ascontiguousarray(ids, np.int64), None
    names = ids.tolist()
    if not all(isinstance(name, str) and "\0" not in name for name in names):
        raise TypeError("node_ids must be numbers that fit int64, or strings without a zero byte")
    joined = "".join(name + "\0" for name in names).encode(errors="surrogateescape")
    return None, np.frombuffer(joined, np.uint8)


def _write_graph(path: bytes, data: GraphData, compression: int, tell: Any) -> None:
    graph = data.graph
    if not isinstance(graph, CscGraph):
        raise TypeError(f"graph must be a CscGraph, not {type(graph).__name__}")
    graph.check()
    csc = [graph.offsets, graph.indices, graph.map_csc_to_coo]
    csc = [None if array is None else _on_host(array, "the graph") for array in csc]
    weights = None if data.edge_weight is None else _on_host(data.edge_weight, "edge_weight")
    extras = (weights, *_ids_and_names(data.node_ids, graph.num_src_nodes))
    fields = (
        CODES[backend_of(csc[0]).dtype_of(csc[0], "the graph")],
        *graph._counts(),
        *[0 if array is None else _view(array)[0] for array in csc],
        0,
    )
    views = tuple(None if array is None else _view(array) for array in extras)
    _native.write_graph(path, fields, views, compression, tell)


def write(
    path: Path, x: Any, *, compression: str | None = "auto", progress: Progress | bool | None = None
) -> None:
    """Stores an array, a `CscGraph` or a `GraphData` as a Zarr folder; or an array as a .npy file.

    `compression` is "gzip", "zstd" or None; "auto" is zstd for all but floats. What was at `path`
    stays whole until the new data are complete. A folder that holds anything else is refused.
    """
    target, suffix = native_path(path), pathlib.Path(os.fsdecode(path)).suffix.lower()
    if compression not in _COMPRESSIONS:
        raise ValueError(f"compression is {compression!r}; use 'auto', 'gzip', 'zstd' or None")
    is_graph, code = isinstance(x, (CscGraph, GraphData)), _COMPRESSIONS.index(compression)
    if suffix == ".npy" and (is_graph or code > 1):
        raise ValueError("a .npy file holds one array, without compression; name the path .zarr")
    with reporting(progress) as show:
        tell = functools.partial(show, "writing")
        if is_graph:
            _write_graph(target, GraphData(x) if isinstance(x, CscGraph) else x, code, tell)
            return
        array = _on_host(x, "x")
        if suffix == ".npy":
            _native.write_npy(target, _view(array))
        else:
            _native.write_zarr(target, _view(array), code, tell)
