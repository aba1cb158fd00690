"""gnnc's own file for an index, and the checks that the contents of any file must pass."""

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from .._arrays.library import Array
from .._base.atomic_files import replacing
from .._base.dtypes import numpy_dtype
from .._errors import FormatError
from .._runtime.backend import Backend, backend_of
from .arrays import HostArray, all_moved, dtype_of, moved, on_host
from .building import as_ids, assemble, checked_graph, checked_rows, fitting_space, in_order
from .compression import CODES, LENGTHS, centres_of, split_centres
from .index import Contents, Index, Outline, Settings, labels_for
from .knn import with_traversal
from .metrics import Metric, checked_metric
from .narrow import BY_PRODUCTS
from .params import TRAVERSALS
from .records import Reader
from .space import Compressed, Space, by_rows

VERSION = 1
_KIND, _HEADER = "gnnc index", "index.json"
_TYPES = {
    "rows": ("float32", "float16", "int8", "uint8", "uint16"),  # the last for bfloat16
    "graph": ("int32",),
    "entries": ("int32",),
    "ids": ("int64",),
    "live": ("bool",),
    "hidden": ("bool",),
    "labels": ("int32",),
    "codes": ("uint8",),
    "centres": ("float16",),
    "fine": ("float16",),
}
_OF_COMPRESSION = ("labels", "codes", "centres", "fine")


class Stored(NamedTuple):
    """What a file holds, unchecked. `arrays` has some of the names in `_TYPES`."""

    metric: Metric | None
    dim: int
    arrays: dict[str, HostArray]
    traversal: str = "auto"
    walked: str = "auto"
    """What "auto" chose when the index was saved."""
    next_id: int = 0


def _checked_file(file: Any, method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"a path or a binary file is needed, not {type(file).__name__}")
    binary: IO[bytes] = file
    return binary


@contextlib.contextmanager
def writing(target: Any) -> Iterator[IO[bytes]]:
    """A path is replaced once all is written. A file object stays open."""
    if isinstance(target, str | os.PathLike):
        with replacing(target) as file:
            yield file
    else:
        yield _checked_file(target, "write")


@contextlib.contextmanager
def _reading(source: Any) -> Iterator[tuple[IO[bytes], str]]:
    """A file that can seek, and what to call it."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield file, repr(os.fspath(source))
    else:
        yield io.BytesIO(_checked_file(source, "read").read()), "the file"


def save(path: Any, contents: Contents, settings: Settings, include_dataset: bool) -> None:
    space, graph, entries, labels = contents
    arrays = {"graph": graph, "entries": entries, "ids": labels.ids, "live": labels.live}
    arrays["hidden"] = space.hidden
    if codes := space.compressed:
        parts = (codes.labels, codes.codes, centres_of(codes), codes.fine)
        arrays |= zip(_OF_COMPRESSION, parts, strict=True)
    elif include_dataset:
        arrays["rows"] = space.rows
    arrays = {name: array for name, array in arrays.items() if array is not None}
    header = {
        "kind": _KIND,
        "version": VERSION,
        "metric": space.metric if isinstance(space.metric, str) else None,
        "dim": space.dim,
        "arrays": list(arrays),
        "walked": space.narrow.traversal if space.narrow else "exact",
        **settings._asdict(),
    }
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                host = np.ascontiguousarray(on_host(array))
                host = host.view(np.uint16) if dtype_of(host) == "bfloat16" else host
                np.lib.format.write_array(member, host, (1, 0), allow_pickle=False)


def _read_archive(archive: zipfile.ZipFile, size: int) -> Stored:
    for info in archive.infolist():
        if info.compress_type != zipfile.ZIP_STORED or info.file_size > size:
            raise FormatError(f"{info.filename!r} is compressed, or larger than the file")
    header = json.loads(archive.read(_HEADER))
    if header["kind"] != _KIND:
        raise FormatError("it is not an index")
    if header["version"] != VERSION:
        raise FormatError(f"it has version {header['version']!r}, and this gnnc reads {VERSION}")
    arrays = {}
    for name in header["arrays"]:
        # The archive checks a member's checksum when its last byte is read.
        with archive.open(info := archive.getinfo(f"{name}.npy")) as member:
            reader = Reader(member, info.file_size)
            arrays[name] = reader.record(name, *_TYPES[name])
            reader.expect_end()
        if arrays[name].dtype == np.uint16:
            arrays[name] = arrays[name].view(numpy_dtype("bfloat16"))
    fields = ("traversal", "walked", "next_id")
    return Stored(header["metric"], header["dim"], arrays, *(header[name] for name in fields))


def read(file: IO[bytes], size: int) -> Stored:
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_archive(archive, size)
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # zipfile has no one class for all that damage can cause
        raise FormatError(f"it is damaged, or is not an index ({error})") from error


def _checked_compression(arrays: dict[str, HostArray], rows: int, dim: int) -> Compressed:
    labels, codes, centres, fine = (arrays[name] for name in _OF_COMPRESSION)
    length = fine.shape[-1] if fine.ndim == 2 else 0
    shapes = (labels.shape, codes.shape, centres.shape[1:], fine.shape)
    if length not in LENGTHS or shapes != ((rows,), (rows, dim / length), (dim,), (CODES, length)):
        raise ValueError("the tables of its compression do not fit each other")
    if rows and not 0 <= labels.min() <= labels.max() < len(centres):
        raise ValueError(f"a row names a centre beyond the {len(centres)} that there are")
    if not (np.isfinite(centres).all() and np.isfinite(fine).all()):
        raise ValueError("the tables of its compression hold NaN or an infinity")
    return Compressed(labels.astype(np.int32), codes, split_centres(centres, length), fine)


def _checked_space(stored: Stored, rows: int) -> Space:
    metric = _unknown if stored.metric is None else checked_metric(stored.metric)
    if stored.traversal not in TRAVERSALS or stored.walked not in TRAVERSALS:
        raise ValueError("it names an unknown traversal")
    if "bits" in (stored.traversal, stored.walked) and metric not in BY_PRODUCTS:
        raise ValueError("its traversal does not suit its metric")
    if type(stored.dim) is not int or stored.dim < 1:
        raise ValueError(f"it has {stored.dim!r} dimensions")
    if "codes" in stored.arrays and metric == "sqeuclidean":
        return Space(metric, compressed=_checked_compression(stored.arrays, rows, stored.dim))
    if "rows" not in stored.arrays:
        return Space(metric)
    vectors = checked_rows(stored.arrays["rows"], "the dataset", metric, stored.traversal)
    if vectors.shape != (rows, stored.dim):
        raise ValueError(f"the dataset has shape {vectors.shape}, not {(rows, stored.dim)}")
    return Space(metric, vectors)


def _unknown(_query: Any, _row: Any) -> None:
    """Stands for a metric that was a function, until the caller's takes its place."""


def _checked_labels(stored: Stored, rows: int) -> tuple[HostArray, HostArray]:
    ids = as_ids(stored.arrays.get("ids", np.arange(rows)))
    live = stored.arrays.get("live", np.ones(rows, bool)).view(np.uint8) != 0
    if ids.shape != (rows,) or live.shape != (rows,):
        raise ValueError(f"it has {rows} rows, but another number of ids")
    if len(np.unique(ids[live])) < live.sum():
        raise ValueError("two rows have one id")
    if type(stored.next_id) is not int or not 0 <= stored.next_id <= 2**63:
        raise ValueError(f"its next id is {stored.next_id!r}")
    if (entries := stored.arrays.get("entries")) is not None and not (
        entries.ndim == 1
        and (len(entries) > 0) == (rows > 0)
        and ((entries >= 0) & (entries < rows)).all()
        and (ids[1:] >= ids[:-1]).all()
    ):
        raise ValueError("its entries are not rows, or its ids are out of order")
    return ids, live


def _checked_hidden(stored: Stored, rows: int) -> HostArray | None:
    if (hidden := stored.arrays.get("hidden")) is None:
        return None
    if hidden.shape != (rows,) or hidden.view(np.uint8).all():
        raise ValueError(f"it has {rows} rows, and hides all or another number of them")
    return np.asarray(hidden.view(np.uint8) != 0)


def _with_metric(space: Space, metric: Any) -> Space:
    """The caller has to give a metric that was a function."""
    if (metric is None and space.metric is _unknown) or (
        metric is not None and space.metric not in (metric, _unknown)
    ):
        name = "a function; pass it as metric" if space.metric is _unknown else repr(space.metric)
        raise ValueError(f"the index's metric is {name}")
    return space._replace(metric=metric or space.metric)


def _assembled(
    stored: Stored, space: Space, graph: Array, ids: HostArray, live: HostArray
) -> tuple[Contents, Settings]:
    if (entries := stored.arrays.get("entries")) is None:
        contents = assemble(space, graph, ids, live, stored.traversal)
    else:
        space = space if space.compressed else with_traversal(space, stored.walked)
        labels = labels_for(ids, live, graph)
        contents = in_order(Contents(space, graph, moved(entries, backend_of(graph)), labels))
    return contents, Settings(stored.traversal, max(stored.next_id, int(ids.max(initial=-1)) + 1))


def opened(
    path: Any, read: Callable[[IO[bytes], int], Stored], backend: Backend, dataset: Any, metric: Any
) -> Index:
    with _reading(path) as (file, name):
        try:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            stored = read(file, size)
            table = stored.arrays["graph"]
            rows = len(table) if table.ndim else 0
            table = checked_graph(table, rows)
            space, (ids, live) = _checked_space(stored, rows), _checked_labels(stored, rows)
            space = space._replace(hidden=_checked_hidden(stored, rows))
        except (ValueError, TypeError, KeyError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise FormatError(f"cannot read {name}: {problem}") from error

    space, graph = all_moved((_with_metric(space, metric), table), backend)
    if space.leading is not None:
        if dataset is not None:
            raise ValueError("the file has its rows, and takes no dataset")
        return Index._of(*_assembled(stored, space, graph, ids, live))

    def completed(dataset: Any) -> tuple[Contents, Settings]:
        given = fitting_space(dataset, space.metric, stored.traversal, (rows, stored.dim), backend)
        filled = by_rows(backend.copy, given)._replace(hidden=space.hidden)
        return _assembled(stored, filled, graph, ids, live)

    if dataset is not None:
        return Index._of(*completed(dataset))
    index = Index()
    index._outline = Outline(space.metric, stored.dim, graph, int(live.sum()), completed)
    return index
