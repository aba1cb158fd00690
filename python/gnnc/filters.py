"""Filters for `gnnc.cagra.search`. A bool array or a function of a query and an id is one too."""

from typing import Any

from ._base.public_names import publish as _publish
from ._ops.cuda_function import CudaFunction, cuda_function
from ._search.arrays import as_real_array, as_signed, dtype_of
from ._search.filter import Filter
from ._search.space import Condition
from ._trace.arrays import pairs
from ._trace.arrays.value import Traced

__all__ = ["Filter", "from_bitset", "from_cuda", "no_filter"]


def no_filter() -> Filter:
    return Filter(None)


def _has_bit(_query: Traced, row: Traced, words: Traced) -> Any:
    return (words[row >> 5] >> (row & 31)) & 1 == 1


def from_bitset(words: Any) -> Filter:
    """Allows the id `i` if bit `i % 32` of `words[i // 32]` is 1. They are uint32 or int32."""
    array: Any = words if isinstance(words, Traced) else as_real_array(words, "words")
    if dtype_of(array) not in ("int32", "uint32") or array.ndim != 1:
        raise TypeError(
            f"a bitset is a vector of uint32 or int32, not {dtype_of(array)}{list(array.shape)}"
        )
    return Filter(Condition(_has_bit, (as_signed(array),)), ids_in_a_row=32)


def _by_cuda(query: Traced, row: Traced, function: CudaFunction, *arrays: Traced) -> Traced:
    return pairs.call_with_pointers(function._text("{all}"), query, row, arrays)


def from_cuda(source: str, *arrays: Any, name: str | None = None) -> Filter:
    """Allows what `__device__ bool name(int64_t query, int64_t id, const T *array, ...)` does.

    It gets a pointer to each of `arrays`, which are contiguous, and must stay within them and write
    nothing. `name` is needed if the source has several functions. It runs only on a GPU.
    """
    given = [
        array if isinstance(array, Traced) else as_real_array(array, f"array {number}")
        for number, array in enumerate(arrays)
    ]
    return Filter(Condition(_by_cuda, (cuda_function(source, name), *given)))


_publish(__name__, __all__)
