"""Loads from the page cache. Files are made in the temporary folder, and removed afterwards."""

import functools
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gnnc
import numpy as np
import torch
from floors import Work
from timing import Call, once_ms

from .base import Case, Cases

_WIDTH = 128
_TABLE_BYTES = {"cuda": 2 << 30, "cpu": 512 << 20}
_TILED_BYTES = {"cuda": 1 << 30, "cpu": 256 << 20}


def _wall_ms(call: Call, device: str) -> float:
    """The median of up to 9 calls, or of 3 that take seconds. Each has been made once before."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 2000 and len(times) < 9):
        times.append(once_ms(call, device))
    return statistics.median(times)


class _Scratch:
    """A path that lasts as long as the calls that use it."""

    def __init__(self, name: str) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.path = Path(self._folder.name, name)


def _reading(file: _Scratch, device: str, **options: Any) -> Call:
    return lambda: gnnc.io.read(file.path, torch.device(device), progress=False, **options)


def _notes(call: Call, device: str) -> dict[str, Any]:
    """The checks' time is summed over the threads, so their share is an upper bound."""
    call()
    seconds, report = once_ms(call, device) / 1e3, gnnc.io.last_report()
    assert report is not None
    return {
        "route": report.route,
        "stored_bytes": report.stored_bytes,
        "checking_share": report.checking_seconds / seconds,
        "checksum_share": report.checksum_seconds / report.threads / seconds,
    }


def _npy(device: str) -> Case:
    file = _Scratch("x.npy")
    np.save(
        file.path, torch.randn(_TABLE_BYTES[device] // 4 // _WIDTH, _WIDTH, device=device).cpu()
    )

    def by_numpy(mode: str | None) -> Callable[[], Call]:
        # A mapping alone reads nothing.
        return lambda: (
            lambda: torch.from_numpy(np.load(file.path, mode)).to(device, copy=bool(mode))
        )

    ours = _reading(file, device)
    peers = {"np.load": by_numpy(None), "np.load, mapped": by_numpy("c")}
    work = Work(upload=_TABLE_BYTES[device])
    return Case(ours, peers, work, _notes(ours, device), timer=_wall_ms)


def _features(device: str) -> torch.Tensor:
    """Counts, as float32: a quarter of them are not zero."""
    rows = _TILED_BYTES[device] // 4 // _WIDTH
    return torch.poisson(torch.full((rows, _WIDTH), 0.3, device=device))


def _without_checksums(file: _Scratch) -> _Scratch:
    """The same shards, with indexes that leave out the checksum after each tile."""
    copy = _Scratch(file.path.name)
    shutil.copytree(file.path, copy.path)
    metadata = json.loads((file.path / "zarr.json").read_text())
    shards = metadata["codecs"][0]["configuration"]
    shards["codecs"].pop()
    shards["index_codecs"].pop()
    (copy.path / "zarr.json").write_text(json.dumps(metadata))
    tiles = metadata["chunk_grid"]["configuration"]["chunk_shape"][0] // shards["chunk_shape"][0]
    for path in (copy.path / "c").glob("*/*"):
        with path.open("r+b") as shard:
            start = shard.seek(-16 * tiles - 4, 2)
            index = np.frombuffer(shard.read(16 * tiles), "<i8").reshape(tiles, 2).copy()
            index[index[:, 1] > 0, 1] -= 4
            shard.truncate(shard.seek(start))
            shard.write(index.tobytes())
    return copy


def _zarr(compression: str | None, device: str) -> Case:
    file, x = _Scratch("x.zarr"), _features(device).cpu().numpy()
    gnnc.io.write(file.path, x, compression=compression, progress=False)

    def by_zarr() -> Call:
        """From a store of its own, since it is several times slower on gnnc's small tiles."""
        import zarr

        zarr.config.set({"async.concurrency": 4 * gnnc.get_num_threads()})
        codec = {"gzip": [zarr.codecs.GzipCodec(level=1)], "zstd": [zarr.codecs.ZstdCodec()]}
        store, compressors = _Scratch("own.zarr"), codec.get(compression or "")
        zarr.create_array(store.path, data=x, chunks=(8192, _WIDTH), compressors=compressors)
        return lambda: torch.from_numpy(zarr.open_array(store.path)[...]).to(device)

    ours = _reading(file, device, trusted=True)
    variants = {"without checksums": _reading(_without_checksums(file), device, trusted=True)}
    if compression and device == "cuda":
        variants["not trusted, so decoded on the CPU"] = _reading(file, device)
    notes = _notes(ours, device)
    notes["variants"] = {name: _wall_ms(call, device) for name, call in variants.items()}
    work = Work(x.nbytes, upload=notes["stored_bytes"])
    return Case(ours, {"zarr": by_zarr}, work, notes, timer=_wall_ms)


def _edges(lines: int, device: str) -> Case:
    import pandas as pd
    import scipy.sparse

    file, nodes = _Scratch("edges.txt"), lines // 10
    # In no order, which is the slowest for both.
    edges = np.random.default_rng(0).integers(nodes, size=(lines, 2))
    pd.DataFrame(edges).to_csv(file.path, sep="\t", header=False, index=False)

    def ours() -> np.ndarray:
        graph = gnnc.io.read_graph(file.path, num_nodes=nodes, progress=False).graph
        return np.diff(graph.offsets)

    def by_pandas(engine: str) -> np.ndarray:
        table = pd.read_csv(file.path, sep="\t", header=None, dtype="int32", engine=engine)
        ones = np.ones(lines, "int32")
        matrix = scipy.sparse.coo_array((ones, (table[0], table[1])), (nodes, nodes))
        # Otherwise it would also sort each column and add up repeated edges, as gnnc does not.
        matrix.has_canonical_format = True
        return np.diff(matrix.tocsc().indptr)

    peers = {
        f"pandas ({engine}) and SciPy": lambda engine=engine: functools.partial(by_pandas, engine)
        for engine in ("c", "pyarrow")
    }
    return Case(ours, peers, Work(file.path.stat().st_size + 4 * lines), {}, timer=_wall_ms)


def cases(device: str) -> Cases:
    yield "load/npy", functools.partial(_npy, device)
    for compression in ("gzip", "zstd", None):
        yield f"load/zarr-{compression or 'raw'}", functools.partial(_zarr, compression, device)
    if device == "cpu":
        yield "load/edges", functools.partial(_edges, 10**7, device)
        yield "load/edges-short", functools.partial(_edges, 10**6, device)
