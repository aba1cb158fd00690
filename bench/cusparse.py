"""cuSPARSE's SpMM at its best: called directly, with its set-up done beforehand."""

import ctypes
import functools
from collections.abc import Callable

import torch
from workloads import Workload

ALGORITHMS = {"alg1": 4, "alg2": 6, "alg3": 12}  # CUSPARSE_SPMM_CSR_ALG1 to 3
_TYPES = {torch.float32: 0, torch.bfloat16: 14}
_INT32, _ROW_MAJOR = 2, 2


@functools.cache
def _library() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library, handle = ctypes.CDLL("libcusparse.so.12"), ctypes.c_void_p()
    _check(library.cusparseCreate(ctypes.byref(handle)))
    return library, handle


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"cuSPARSE status {status}")


def _address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def prepare(graph: Workload, x: torch.Tensor, algorithm: int) -> Callable[[], torch.Tensor]:
    library, handle = _library()
    ones, y = x.new_ones(len(graph.indices)), x.new_empty(graph.num_dst, x.shape[1])
    element = _TYPES[x.dtype]

    def dense(tensor: torch.Tensor) -> ctypes.c_void_p:
        matrix = ctypes.c_void_p()
        sizes = map(ctypes.c_int64, (*tensor.shape, tensor.shape[1]))
        _check(
            library.cusparseCreateDnMat(
                ctypes.byref(matrix), *sizes, _address(tensor), element, _ROW_MAJOR
            )
        )
        return matrix

    sparse, size = ctypes.c_void_p(), ctypes.c_size_t()
    sizes = map(ctypes.c_int64, (graph.num_dst, graph.num_src, len(ones)))
    arrays = map(_address, (graph.offsets, graph.indices, ones))
    _check(
        library.cusparseCreateCsr(ctypes.byref(sparse), *sizes, *arrays, _INT32, _INT32, 0, element)
    )
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    product = (
        handle,
        0,
        0,
        one,
        sparse,
        dense(x),
        zero,
        dense(y),
        _TYPES[torch.float32],
        algorithm,
    )
    _check(library.cusparseSpMM_bufferSize(*product, ctypes.byref(size)))
    scratch = torch.empty(size.value + 16, dtype=torch.uint8, device="cuda")
    _check(library.cusparseSpMM_preprocess(*product, _address(scratch)))

    def multiply(_kept: object = (graph, x, ones)) -> torch.Tensor:
        _check(library.cusparseSpMM(*product, _address(scratch)))
        return y

    return multiply
