"""Reads and writes hnswlib's files. The lowest level of its graph is gnnc's graph."""

import math
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from .._base.dtypes import name_of
from .._errors import FormatError
from .._trace.arrays.search import Plan
from .arrays import HostArray, on_host
from .compression import vectors_at
from .files import Stored, writing
from .index import Contents
from .metrics import Metric
from .params import MOST_LISTED
from .records import Reader
from .space import Space, nearest

METRICS = {"l2": "sqeuclidean", "ip": "inner_product"}

_HEADER = struct.Struct("<6QiI3QdQ")
_DELETED = 1
_ROW_TYPES = ("float32", "float16", "int8", "uint8")


def _record(degree: int, dim: int, dtype: str) -> np.dtype[Any]:
    links = [("count", "<u2"), ("flags", "u1"), ("spare", "u1"), ("links", "<u4", (degree,))]
    return np.dtype([*links, ("vector", dtype, (dim,)), ("label", "<u8")])


def _skip_upper_levels(reader: Reader, rows: int, level_bytes: int) -> None:
    words = reader.array("<u4", (reader.remaining // 4,), "the upper levels")
    reader.expect_end()
    # Most rows have no upper level, and so only a length of 0.
    filled, at = np.flatnonzero(words), 0
    while (next_one := np.searchsorted(filled, at)) < len(filled):
        rows -= int(filled[next_one]) - at + 1
        length = int(words[filled[next_one]])
        if length % level_bytes:
            raise FormatError("its upper levels are damaged")
        at = int(filled[next_one]) + 1 + length // 4
    if len(words) - at != rows or rows < 0:
        raise FormatError("its upper levels are cut short, or followed by something else")


def _read(file: IO[bytes], size: int, metric: Metric, dtype: str) -> Stored:
    reader = Reader(file, size)
    header = _HEADER.unpack(reader.array("u1", (_HEADER.size,), "the header").tobytes())
    start, capacity, rows, row_bytes, label_at, vector_at, _, _, upper, degree, *_ = header
    dim, odd = divmod(label_at - vector_at, np.dtype(dtype).itemsize)
    layout = (start, vector_at, row_bytes, odd)
    if layout != (0, 4 + 4 * degree, label_at + 8, 0) or not 0 < dim < 2**28 or rows > capacity:
        raise FormatError(f"it is not a file of hnswlib's with rows of {dtype}")
    if not 0 < degree < MOST_LISTED:
        raise FormatError(f"its rows have {degree} links, and gnnc takes 1 to {MOST_LISTED - 1}")
    records = reader.array(_record(degree, dim, dtype), (rows,), "the rows")
    _skip_upper_levels(reader, rows, 4 + 4 * upper)
    if (wrong := np.flatnonzero(records["count"] > degree)).size:
        raise FormatError(
            f"row {wrong[0]} counts more links than the {degree} that it has room for"
        )
    is_link = np.arange(degree) < records["count"][:, None]
    is_live = records["flags"] & _DELETED == 0
    arrays = {
        "graph": np.where(is_link, records["links"].astype(np.int64), -1),
        "rows": np.ascontiguousarray(records["vector"]),
        # The highest bit marks a label that `write` has made up for a removed row.
        "ids": np.where(is_live, records["label"], records["label"] & (2**63 - 1)),
        "live": is_live,
    }
    return Stored(metric, dim, arrays)


def reader(metric: Metric, dtype: Any) -> Callable[[IO[bytes], int], Stored]:
    if (name := name_of(dtype)) not in _ROW_TYPES:
        raise TypeError(f"dtype is {name}; use one of {', '.join(_ROW_TYPES)}")
    return lambda file, size: _read(file, size, metric, name)


def _packed(links: HostArray) -> tuple[HostArray, HostArray]:
    """How many links each row has, and those links first."""
    order = np.argsort(links < 0, axis=1, kind="stable")
    return (links >= 0).sum(1), np.maximum(np.take_along_axis(links, order, 1), 0)


def _upper_level(space: Space, entries: HostArray, degree: int) -> HostArray:
    """For each entry its length in bytes, and its links. Half go to its nearest entries, and the
    others at growing strides, so that every entry is few steps from the first."""
    count, points = len(entries), space.rows[entries]
    near = nearest(Plan(max(degree // 2, 1)), space._replace(rows=points), points)[1]
    strides = np.geomspace(1, max(count - 1, 1), degree - near.shape[1]).astype(int)
    own = np.arange(count)[:, None]
    links = np.concatenate([near, (own + strides) % count], 1)
    counts, links = _packed(np.where((links < 0) | (links == own), -1, entries[links]))
    return np.column_stack([np.full(count, 4 + 4 * degree), counts, links]).astype("<u4")


def write(path: Any, contents: Contents) -> None:
    metric = contents.space.metric
    if metric not in (*METRICS.values(), "cosine"):
        raise ValueError(f"hnswlib has no space for the metric {metric!r}")
    rows = vectors_at(contents.space)
    # Its degree is even, and must be one that `_read` takes.
    graph = on_host(contents.graph)[:, : MOST_LISTED - 2]
    vectors = on_host(rows).astype(np.float32)
    if metric == "cosine":
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        vectors /= np.where(lengths == 0, 1, lengths)[:, None]
    count, upper = len(vectors), max((graph.shape[1] + 1) // 2, 2)

    records = np.zeros(count, _record(2 * upper, vectors.shape[1], "<f4"))
    records["count"], records["links"][:, : graph.shape[1]] = _packed(graph)
    ids, live = contents.host_ids(), contents.host_live()
    # hnswlib keeps one row for a label, so a removed row gives up a label that is in use again.
    is_stale = ~live & np.append(ids[1:] == ids[:-1], False)[:count]
    records["label"] = np.where(is_stale, 2**63 + np.arange(count, dtype="u8"), ids.astype("u8"))
    records["vector"], records["flags"] = vectors, np.where(live, 0, _DELETED)

    entries = np.unique(on_host(contents.entries))
    levels = _upper_level(Space(metric, vectors), entries, upper)
    sizes = (records.itemsize, records.itemsize - 8, 4 + 8 * upper)
    top = (1, int(entries[0])) if count else (-1, 2**32 - 1)
    settings = (upper, 2 * upper, upper, 1 / math.log(upper), 200)
    with writing(path) as file:
        file.write(_HEADER.pack(0, count, count, *sizes, *top, *settings))
        file.write(records.view(np.uint8).data)
        for gap, level in zip(np.diff(entries, prepend=-1) - 1, levels, strict=True):
            file.write(bytes(4 * int(gap)) + level.tobytes())
        file.write(bytes(4 * int(count - 1 - entries.max(initial=-1))))
