"""Reads the CAGRA files of cuVS 24.12 and later."""

from typing import IO

import numpy as np

from .._errors import FormatError
from .arrays import HostArray
from .files import Stored
from .records import Reader

_ELEMENTS = {b"<f4\0": "<f4", b"<e2\0": "<f2", b"<f2\0": "<f2", b"|i1\0": "i1", b"|u1\0": "u1"}
_METRICS = {0: "sqeuclidean", 2: "cosine", 3: "l1", 6: "inner_product", 20: "hamming"}
_EMPTY, _DENSE, _VPQ = 1, 2, 3
_HAS_DATASET, _HAS_IDS = 1, 2


def is_cuvs_file(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in _ELEMENTS


def _read_compressed(reader: Reader, rows: int, dim: int, element: str) -> dict[str, HostArray]:
    names = ("number of centres", "number of codes", "length of a code", "bytes of a row")
    centres, codes, length, row_bytes = (reader.number(f"the {name}") for name in names)
    coarse = reader.shaped("the centres", (centres, dim), "<f2", "<f4")
    fine = reader.shaped("the table of codes", (codes, length), "<f2", "<f4")
    packed = reader.shaped("the codes", (rows, row_bytes), "u1")
    if length == 0 or row_bytes < 4 + dim // length:
        raise FormatError(f"{row_bytes} bytes cannot hold a row's centre and its codes")
    # cuVS trains on bytes that it has scaled to below 1.
    scale = {"i1": 128, "u1": 256}.get(element, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        return {
            "labels": packed[:, :4].copy().view("<u4").reshape(rows),
            "codes": packed[:, 4 : 4 + dim // length].copy(),
            "centres": (coarse * scale).astype(np.float16),
            "fine": (fine * scale).astype(np.float16),
        }


def _read_dataset(reader: Reader, rows: int, dim: int, element: str) -> dict[str, HostArray]:
    kind = reader.number("the kind of dataset")
    if kind == _EMPTY:
        reader.number("the dataset's dimensions")
        return {}
    if kind not in (_DENSE, _VPQ):
        raise FormatError(f"its dataset is of the unknown kind {kind}")
    reader.number("the dataset's type")
    shape = reader.number("the dataset's rows"), reader.number("the dataset's dimensions")
    if shape != (rows, dim):
        raise FormatError(f"its dataset has shape {shape}, but its graph is for {(rows, dim)}")
    if kind == _VPQ:
        return _read_compressed(reader, rows, dim, element)
    reader.number("the dataset's stride")
    return {"rows": reader.shaped("the dataset", shape, element)}


def read(file: IO[bytes], size: int) -> Stored:
    reader = Reader(file, size)
    element = _ELEMENTS[reader.array("u1", (4,), "the type of its rows").tobytes()]
    version = reader.number("the version")
    if version not in (4, 5, 6):
        raise FormatError(f"it has cuVS's version {version}, and gnnc reads 4 to 6")
    if version == 6:
        reader.number("the place of the dataset")
    names = ("number of rows", "number of dimensions", "degree", "metric")
    rows, dim, degree, metric = (reader.number(f"the {name}") for name in names)
    if metric not in _METRICS:
        raise FormatError(f"it has cuVS's metric number {metric}, which gnnc lacks")
    arrays = {"graph": reader.shaped("the graph", (rows, degree), "<u4")}
    contents = reader.number("the list of contents")
    if not 0 <= contents <= (_HAS_DATASET if version == 4 else _HAS_DATASET | _HAS_IDS):
        raise FormatError(f"its list of contents is {contents}")
    if contents & _HAS_DATASET:
        arrays |= _read_dataset(reader, rows, dim, element)
    if contents & _HAS_IDS:
        arrays["ids"] = reader.shaped("the ids", (rows,), "<u4", "<i8")
    reader.expect_end()
    return Stored(_METRICS[metric], dim, arrays)
