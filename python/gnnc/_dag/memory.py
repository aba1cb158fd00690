"""Arrays as nodes see them, and the layout of a node's arguments."""

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.devices import CPU, label_of
from .._arrays.exchange import import_array, is_torch
from .._arrays.library import Array
from .._runtime.backend import Backend, backend_of

_C_VALUES = (ctypes._SimpleCData, ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._Pointer)


@dataclass(frozen=True, eq=False)
class ReadOnly:
    """Promises that a kernel or C function does not write to this argument."""

    array: Array


@dataclass(frozen=True)
class Symbol:
    """A kernel's global variable, which can be copied to and from, and passed to a kernel."""

    name: str
    device: str
    address: int
    nbytes: int


class Memory:
    """An array that a node points at, and which therefore has to live."""

    def __init__(self, array: Array, name: str, is_written: bool) -> None:
        self.name, self.is_written = name, is_written
        self.backend: Backend = backend_of(array)
        if self.backend.is_traced:
            raise ValueError(f"{name} is a traced or meta tensor, which has no memory")
        # An alias still has this memory after an assignment to the tensor's `data`.
        self.array = array.detach() if is_torch(array) else array
        self.stream = self.backend.stream()

    @property
    def address(self) -> int:
        array = self.array
        if is_torch(array):
            return int(array.data_ptr())
        return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)

    def check_reach(self, device: int) -> None:
        if self.backend.device == device:
            return
        if self.backend.device == CPU and is_torch(self.array) and self.array.is_pinned():
            return
        way_out = "move it, or pin it with torch" if self.backend.device == CPU else "move it"
        raise ValueError(
            f"{self.name} is on {self.backend.label}, but the work is for {label_of(device)}; "
            f"{way_out}"
        )


def memory_of(value: Any, name: str, is_written: bool) -> Memory:
    """For a node that is told only an address, and so needs a contiguous array."""
    array = import_array(value, name)
    if array is None:
        raise TypeError(f"{name} must be an array, but is a {type(value).__name__}")
    memory = Memory(array, name, is_written)
    if is_torch(array):
        is_plain = array.is_contiguous() and not array.is_neg() and not array.is_conj()
    else:
        if array.dtype.hasobject or not array.dtype.isnative:
            raise TypeError(f"{name} has dtype {array.dtype}, which machine code cannot use")
        is_plain = array.flags.c_contiguous and memory.address % array.dtype.alignment == 0
    if not is_plain:
        raise ValueError(f"{name} must be contiguous and aligned; a copy of it would be")
    if is_written and isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError(f"{name} is read-only; if it is only read, pass ReadOnly(array)")
    if (
        is_written
        and is_torch(array)
        and array.requires_grad
        and memory.backend.records_gradients()
    ):
        raise ValueError(
            f"{name} requires a gradient, which a DAG does not record; "
            "pass its detach() or, if it is only read, ReadOnly(tensor)"
        )
    return memory


def packed(
    arguments: Sequence[Any], sizes: Sequence[int] | None = None
) -> tuple[bytes, list[Memory | Symbol]]:
    """The arguments as a C struct, and what they point at. `sizes` are those of the parameters."""
    if sizes is not None and len(sizes) != len(arguments):
        raise TypeError(f"the kernel takes {len(sizes)} arguments, not {len(arguments)}")
    struct, pointees = bytearray(), list[Memory | Symbol]()
    for position, value in enumerate(arguments):
        name = f"argument {position}"
        if isinstance(value, np.generic):
            field, alignment = value.tobytes(), value.dtype.alignment
        elif isinstance(value, _C_VALUES):
            field, alignment = bytes(value), ctypes.alignment(value)
        elif isinstance(value, (int, float, complex)):
            raise TypeError(
                f"{name} is a Python {type(value).__name__}, which has no C type; "
                "pass one like np.int32(1) or np.float32(1)"
            )
        else:
            if isinstance(value, ReadOnly):
                pointees.append(memory_of(value.array, name, is_written=False))
            elif value is not None:
                is_symbol = isinstance(value, Symbol)
                pointees.append(value if is_symbol else memory_of(value, name, is_written=True))
            address = 0 if value is None else pointees[-1].address
            field, alignment = address.to_bytes(8, sys.byteorder), 8
        if sizes is not None and len(field) != sizes[position]:
            raise TypeError(
                f"{name} has {len(field)} bytes, but the kernel takes {sizes[position]}"
            )
        struct += bytes(-len(struct) % alignment) + field
    return bytes(struct), pointees
