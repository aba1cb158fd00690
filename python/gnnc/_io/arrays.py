"""Reads arrays."""

import functools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._arrays.devices import CPU, device_number
from .._arrays.exchange import import_array, is_torch
from .._arrays.library import Array
from .._base.dtypes import DTYPES, DType, requested
from .._base.imported import imported_torch
from .._base.nvidia import add_nvidia_folders
from .._base.progress import Progress, reporting
from .._errors import FormatError
from .._runtime.backend import Backend, backend_of
from . import report
from .places import Path, backend_for, native_path

_MOST_OPEN_FILES = 128


def choice(value: bool | None, name: str) -> int:
    """A gnnc_choice_t."""
    if value is not None and not isinstance(value, bool):
        raise TypeError(f"{name} must be True, False or None, not {value!r}")
    return (None, False, True).index(value)


def positions(columns: Sequence[int] | None) -> list[int]:
    numbers = [] if columns is None else [operator.index(column) for column in columns]
    if columns is not None and not (numbers and 0 <= min(numbers) <= max(numbers) < 1 << 31):
        raise ValueError(f"columns is {columns}, but must be positions from 0 up")
    return numbers


class Options(NamedTuple):
    """The fields of gnnc_read_options_t."""

    first_row: int = 0
    fill_absent: bool = False
    gpu_decoding: int = 0
    trusted: bool = False
    cufile: int = 0


class Loader:
    """Fills arrays of one backend, and keeps the reports."""

    def __init__(self, backend: Backend, options: Options, tell: Callable[[float], None]) -> None:
        if backend.is_traced:
            raise TypeError("a file cannot be read while torch traces; do that before the call")
        if backend.device != CPU:
            add_nvidia_folders()
        self.backend, self.options, self.tell = backend, options, tell
        self.reads: list[tuple[Any, ...]] = []

    def fill(
        self, files: list[_native.ArrayFile], out: Array, done: float = 0, share: float = 1
    ) -> Array:
        """`done` and `share` say which part of the whole work this is."""
        backend = self.backend
        place = backend.view(out), backend.device, backend.stream()
        self.reads.append(
            _native.read_arrays(
                files, *place, self.options, lambda part: self.tell(done + share * part)
            )
        )
        return out


@contextmanager
def loading(
    backend: Backend, options: Options, progress: Progress | bool | None
) -> Iterator[Loader]:
    with reporting(progress) as show:
        yield (loader := Loader(backend, options, functools.partial(show, "reading")))
    report.record(loader.reads)


def _row_range(rows: slice | range | None, shape: tuple[int, ...]) -> range:
    if not shape:
        if rows is not None:
            raise ValueError("the file holds one number, and so has no rows")
        return range(1)
    if rows is None:
        return range(shape[0])
    if not isinstance(rows, (slice, range)):
        raise TypeError(f"rows must be a slice or a range, not {type(rows).__name__}")
    chosen = range(shape[0])[rows] if isinstance(rows, slice) else rows
    if chosen.step != 1:
        raise ValueError(f"rows has the step {chosen.step}, but must be adjacent rows")
    if chosen and (chosen.start < 0 or chosen.stop > shape[0]):
        raise ValueError(f"rows is {rows}, but the file has {shape[0]}")
    return chosen or range(0)


def _destination(out: Any, device: Any, dtype: Any) -> Array:
    array = import_array(out, "out")
    if array is None or array is not out:
        raise TypeError(f"out must be an array of NumPy, torch or CuPy, not {type(out).__name__}")
    backend = backend_of(array)
    own = backend.dtype_of(array, "out")
    if dtype is not None and requested(dtype) != own:
        raise TypeError(f"dtype is {requested(dtype)}, but out is {own}")
    if device is not None and device_number(device) != backend.device:
        raise ValueError(f"device is {device}, but out is on {backend.label}")
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError("out is read-only")
    if is_torch(array):
        if array.requires_grad and backend.records_gradients():
            raise ValueError("out requires a gradient; read under torch.no_grad()")
        if not array.is_inference():
            imported_torch().autograd.graph.increment_version(array)
    return array


class ArrayFile:
    """A stored array, of which only the header has been read, unless it is text.

    `name` picks an array of a .npz file or a Zarr group, or a column of a table in text. `header`
    says whether a table has one, and `columns` picks columns by position. With `fill_absent`, a
    tile that is missing from a store which gnnc wrote holds the fill value, and is no error.

    A GPU decompresses only a file that is `trusted`, since a crafted one can make nvCOMP fault.
    `gpu_decoding` and `cufile` are True to insist on nvCOMP and cuFile, and False to forbid them.
    """

    def __init__(
        self,
        path: Path,
        name: str | None = None,
        *,
        header: bool | None = None,
        columns: Sequence[int] | None = None,
        fill_absent: bool = False,
        gpu_decoding: bool | None = None,
        trusted: bool = False,
        cufile: bool | None = None,
    ) -> None:
        if name is not None and (not isinstance(name, str) or "\0" in name):
            raise TypeError(f"name must be the name of an array, not {name!r}")
        decoding, direct = choice(gpu_decoding, "gpu_decoding"), choice(cufile, "cufile")
        self._options = Options(0, bool(fill_absent), decoding, bool(trusted), direct)
        self._opened: _native.ArrayFile | None = _native.ArrayFile(
            native_path(path), name, choice(header, "header"), positions(columns)
        )
        code, shape = self._opened.describe()
        self.path = os.fsdecode(path)
        self.shape = tuple(shape)
        self.dtype: DType = DTYPES[code]
        """The name of the type that `read` gives by default."""

    def __repr__(self) -> str:
        return f"ArrayFile({self.path!r}, {self.dtype}{list(self.shape)})"

    def __enter__(self) -> "ArrayFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened = None

    @property
    def _native(self) -> _native.ArrayFile:
        if self._opened is None:
            raise ValueError(f"{self.path} has been closed")
        return self._opened

    def read(
        self,
        device: Any = None,
        *,
        rows: slice | range | None = None,
        dtype: Any = None,
        out: Any = None,
        progress: Progress | bool | None = None,
    ) -> Any:
        """As `gnnc.io.read`."""
        return _read(lambda _: self, None, device, rows, dtype, out, progress)


def _read(
    open_file: Callable[[int], ArrayFile],
    count: int | None,
    device: Any,
    rows: slice | range | None,
    dtype: Any,
    out: Any,
    progress: Progress | bool | None,
) -> Array:
    """`count` is None for one file that is not stacked."""
    files = range(count or 1)
    # The others are opened twice, since a process may hold only so many.
    kept = [open_file(number) for number in files[:_MOST_OPEN_FILES]]
    first, chosen = kept[0], _row_range(rows, kept[0].shape)
    options = first._options._replace(first_row=chosen.start)

    def checked(number: int) -> _native.ArrayFile:
        file = kept[number] if number < len(kept) else open_file(number)
        if (file.shape, file.dtype) != (first.shape, first.dtype):
            raise FormatError(f"the files of a batch must agree, but {file} differs from {first}")
        file._native.check(len(chosen), options)
        return file._native

    for number in files:
        checked(number)
    shape = (*([count] if count else []), *([len(chosen), *first.shape[1:]] if first.shape else []))
    if out is None:
        backend = backend_for("cpu" if device is None else device)
        out = backend.empty(shape, first.dtype if dtype is None else requested(dtype))
    elif tuple(_destination(out, device, dtype).shape) != shape:
        raise ValueError(f"out must have shape {shape}, but has {tuple(out.shape)}")

    with loading(backend_of(out), options, progress) as loader:
        for start in files[::_MOST_OPEN_FILES]:
            group = files[start : start + _MOST_OPEN_FILES]
            natives = [checked(n) for n in group] if start else [file._native for file in kept]
            part = out[start : group.stop] if count else out
            loader.fill(natives, part, start / len(files), len(group) / len(files))
    return out


def read(
    path: Path | Sequence[Path],
    device: Any = None,
    *,
    name: str | None = None,
    rows: slice | range | None = None,
    dtype: Any = None,
    out: Any = None,
    progress: Progress | bool | None = None,
    header: bool | None = None,
    columns: Sequence[int] | None = None,
    fill_absent: bool = False,
    gpu_decoding: bool | None = None,
    trusted: bool = False,
    cufile: bool | None = None,
) -> Any:
    """The array of a .npy, .npz, Zarr, fvecs, fbin-like or text file; or those of a list, stacked.

    The result is NumPy's on "cpu", the default, and torch's or CuPy's on a GPU; or it is `out`,
    which may be strided. `rows` picks adjacent rows. A number that does not fit `dtype` is an
    error. `ArrayFile` describes the other options.
    """
    is_batch = isinstance(path, (list, tuple))
    paths: Any = path if is_batch else [path]
    if not paths:
        raise ValueError("there are no files to read")

    def open_file(number: int) -> ArrayFile:
        return ArrayFile(
            paths[number],
            name,
            header=header,
            columns=columns,
            fill_absent=fill_absent,
            gpu_decoding=gpu_decoding,
            trusted=trusted,
            cufile=cufile,
        )

    return _read(open_file, len(paths) if is_batch else None, device, rows, dtype, out, progress)
