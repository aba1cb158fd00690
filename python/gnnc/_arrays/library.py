"""What gnnc needs of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._base.dtypes import CODES, DType, numpy_dtype, supported
from .devices import label_of
from .sizes import Size

Array = Any
View = tuple[int, int, tuple[int, ...], tuple[int, ...]]  # address, dtype, shape, strides


def view_at(address: int, array: Array) -> View:
    """From strides in bytes. One that splits an element becomes -1, which no port accepts."""
    item = array.itemsize
    strides = tuple([-1 if stride % item else stride // item for stride in array.strides])
    return address, CODES[array.dtype.name], array.shape, strides


class ArrayLibrary(ABC):
    """One library on one device."""

    precedence = 0
    """Where a call mixes libraries, the highest makes its results."""
    is_torch = False
    is_jax = False
    is_traced = False
    is_real = True
    """Whether the runtime is given its arrays' memory. If not, a framework records each step."""
    is_native = False
    """Whether native code can read and make its arrays without Python's help."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.label = label_of(device)

    @abstractmethod
    def owns(self, array: Array) -> bool: ...

    @abstractmethod
    def dtype_name(self, array: Array) -> str: ...

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def empty(self, shape: tuple[Size, ...], dtype: DType) -> Array: ...

    @abstractmethod
    def copy(self, array: Array) -> Array:
        """A contiguous copy, in memory of its own."""

    @abstractmethod
    def concat(self, arrays: Sequence[Array]) -> Array:
        """Along the first axis."""

    @abstractmethod
    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]: ...

    @abstractmethod
    def adopt(self, array: Array) -> Array:
        """A constant of any library and device as an array that this backend can run on."""

    def library_dtype(self, dtype: DType) -> Any:
        """What an array's `dtype` attribute holds."""
        return numpy_dtype(dtype)

    def library_device(self) -> Any:
        return self.label

    def describe(self, array: Array) -> View:
        """`view`; or if the library lends no memory, one that has only the dtype and shape."""
        return self.view(array)

    def number_of(self, number: Any) -> float:
        """A number that the library may hold as an array."""
        return float(number)

    def setting(self) -> tuple[Any, ...]:
        """All that a trace can learn from its backend."""
        return self.is_torch, self.label, self.autocast_dtype()

    def dtype_of(self, array: Array, name: str) -> DType:
        return supported(self.dtype_name(array), name)

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else self.copy(array)

    def stream(self) -> int:
        return 0

    def wait_for(self, stream: int, arrays: Sequence[Array]) -> None:
        """Makes the current stream wait for `arrays`, which `stream` produced."""
        raise NotImplementedError

    def synchronize(self) -> None:
        """Waits for the current stream."""
        self.to_numpy(self.empty((1,), "int64"))

    def is_transient(self) -> bool:
        """Whether work is being traced or captured, so that its results must not be cached."""
        return False

    def allows_tf32(self) -> bool:
        return False

    def records_gradients(self) -> bool:
        return False

    def is_transforming(self) -> bool:
        """Whether `torch.func` or forward-mode AD must see what is done with its arrays."""
        return False

    def outside_transforms(self, values: Sequence[Any]) -> AbstractContextManager[list[Any]]:
        """Suspends those. It gives `values` with a plain array in the place of each wrapped one."""
        return nullcontext(list(values))

    def unwrapped(self, array: Array) -> Array:
        """The array that has the memory of one that those have wrapped."""
        return array

    def refuse_tangents(self, arguments: Sequence[Any]) -> None:
        """Raises rather than drop a forward-mode derivative."""
        return

    def without_gradients(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def version_of(self, array: Array) -> int | None:
        """A number that changes when `array` is edited, if the library keeps one."""
        return None

    def random_key(self) -> Array:
        raise ValueError(
            "random numbers need a key, which only torch tensors get from a generator; "
            "pass key= an int, an integer array or a JAX key"
        )

    def autocast_dtype(self) -> DType | None:
        return None

    def read_count(self, count: Array, limit: Size) -> Size:
        """Waits for a count of at most `limit` that the device computed."""
        return int(self.to_numpy(count)[0])
