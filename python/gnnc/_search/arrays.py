"""The few things that an index does to arrays of any library, outside compiled functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._arrays.exchange import has_dlpack, is_torch, required_array
from .._arrays.library import Array
from .._base import pytrees
from .._base.current_trace import state as _tracing
from .._base.dtypes import DType, name_of, numpy_dtype
from .._base.imported import imported_torch
from .._runtime.backend import NUMPY, Backend, backend_of

HostArray = np.ndarray[Any, Any]

VECTOR_TYPES = ("float32", "float16", "bfloat16", "int8", "uint8")
MOST_ROWS = 2**31 - 1


def refuse_inside_jit(action: str) -> None:
    if _tracing.tracer is not None:
        raise TypeError(f"{action} cannot be used inside a jit function; do that before the call")


@contextmanager
def making_lasting_arrays() -> Iterator[None]:
    """A tensor that was made in inference mode could never be used for training."""
    if (torch := imported_torch()) is None:
        yield
    else:
        with torch.inference_mode(False), torch.no_grad():
            yield


def has_only_cuda_interface(value: Any) -> bool:
    """As RAFT's and Numba's arrays have. Inside jit they count as no arrays."""
    is_known = _tracing.tracer is not None or has_dlpack(value)
    return not is_known and hasattr(value, "__cuda_array_interface__")


def with_dlpack(value: Any, name: str) -> Any:
    """`value`, or CuPy's view of it if it has only `__cuda_array_interface__`."""
    if not has_only_cuda_interface(value):
        return value
    try:
        import cupy
    except ImportError:
        raise TypeError(
            f"{name} has only __cuda_array_interface__; to use it, install CuPy"
        ) from None
    return cupy.asarray(value)


def as_real_array(value: Any, name: str) -> Array:
    array = required_array(with_dlpack(value, name), name)
    return array.detach() if is_torch(array) else array


def as_vectors(value: Any, name: str, dtypes: tuple[str, ...] = VECTOR_TYPES) -> Array:
    array = as_real_array(value, name)
    if (dtype := backend_of(array).dtype_name(array)) not in dtypes:
        raise TypeError(f"{name} has dtype {dtype}; use {', '.join(dtypes[:-1])} or {dtypes[-1]}")
    if array.ndim != 2 or array.shape[1] == 0 or array.shape[0] > MOST_ROWS:
        raise ValueError(
            f"{name} must have shape [rows, dimensions], with at least one dimension and fewer "
            f"than 2^31 rows, but has {tuple(array.shape)}"
        )
    return array


def dtype_of(array: Array) -> str:
    return name_of(array.dtype)


def as_signed(array: Array) -> Array:
    """An int32 view of uint32, which neither kernels nor all of torch can take."""
    is_unsigned = dtype_of(array) == "uint32"
    return array.view(backend_of(array).library_dtype("int32")) if is_unsigned else array


def on_host(array: Array) -> HostArray:
    if is_torch(array) and dtype_of(array) == "bfloat16":
        bits = on_host(array.view(imported_torch().int16))
        return np.asarray(bits.view(numpy_dtype("bfloat16")))
    return backend_of(array).to_numpy(array)


def module_of(array: Array) -> Any:
    """For the functions that NumPy, torch and CuPy have in common."""
    return __import__(
        "torch" if is_torch(array) else "numpy" if backend_of(array) is NUMPY else "cupy"
    )


def moved(array: Array, backend: Backend) -> Array:
    """`array` in the library and on the device of `backend`, without a copy if that can be."""
    if backend.owns(array) and backend_of(array).label == backend.label:
        return array
    if backend is NUMPY:
        return on_host(array)
    if backend.is_torch and isinstance(array, np.ndarray):
        if dtype_of(array) == "bfloat16":
            return moved(array.view(np.int16), backend).view(imported_torch().bfloat16)
        array = imported_torch().from_numpy(np.require(array, requirements=["C", "W"]))
    elif not backend.is_torch and backend_of(array).label == backend.label:
        return __import__("cupy").from_dlpack(array)
    return backend.adopt(array)


def all_moved(tree: Any, backend: Backend) -> Any:
    return pytrees.map_leaves(lambda x: moved(x, backend) if has_dlpack(x) else x, tree)


def like(host: Any, dtype: DType, other: Array) -> Array:
    """Numbers from the host, beside `other`."""
    return moved(np.ascontiguousarray(host, dtype), backend_of(other))


def rows_at(array: Array, positions: HostArray) -> Array:
    return array[like(positions, "int64", array)]


def places_in(names: Array, table: Array) -> Array:
    """The place of each entry of `table` among the rising `names`, or -1."""
    module, places = module_of(table), backend_of(table).empty(tuple(table.shape), "int32")
    at = module.searchsorted(names, table).clip(0, len(names) - 1)
    places[...] = module.where(names[at] == table, at, -1)
    return places


def numbered_as(names: Array, table: Array) -> Array:
    """The reverse of `places_in`. `names` may be on the host."""
    names = like(names, "int32", table) if isinstance(names, np.ndarray) else names
    return joined(names, like([-1], "int32", table))[table]


def joined(*arrays: Array) -> Array:
    return backend_of(arrays[0]).concat(arrays)


def side_by_side(*tables: Array, width: int = 0) -> Array:
    """Tables of neighbours, padded with -1 to `width` columns."""
    backend, total = backend_of(tables[0]), sum(table.shape[1] for table in tables)
    wide = backend.empty((tables[0].shape[0], max(width, total)), "int32")
    start = 0
    for table in tables:
        wide[:, start : start + table.shape[1]] = table
        start += table.shape[1]
    wide[:, start:] = -1
    return wide


def first_columns(table: Array, count: int) -> Array:
    return side_by_side(table[:, :count], width=count)
