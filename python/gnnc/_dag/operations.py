"""What a node can do. An operation never changes, so any number of nodes may share it."""

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._arrays.devices import CPU, label_of
from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._base.dtypes import name_of
from .._base.imported import imported_torch
from .._runtime import callbacks
from .._runtime.callbacks import c_string
from .._runtime.events import Event
from .kernels import Kernel
from .memory import Memory, Symbol, memory_of, packed

# In the order of gnnc_node_kind_t.
_KINDS = ("empty", "kernel", "library", "copy", "fill", "host", "record", "wait", "child", "loop")


def bounded(value: int, name: str, limit: int = 2**32 - 1) -> int:
    if not 0 <= operator.index(value) <= limit:
        raise ValueError(f"{name} is {value}, but must be from 0 to {limit}")
    return int(value)


def expect(value: object, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a gnnc.dag.{kind.__name__}, not {type(value).__name__}")


class Operation:
    """The base of all operations. One keeps its arrays alive, and is kept by the nodes that do it.
    Its label is for drawings."""

    def __init__(
        self,
        kind: str,
        label: str | None,
        arguments: bytes = b"",
        pointees: Iterable[Memory | Symbol] = (),
        kept: object = None,
    ) -> None:
        self._label, self._kept = label, kept
        self._params = _native.Params(_KINDS.index(kind), c_string(label or ""), arguments)
        self._pointees = list(pointees)
        self._memories = frozenset(each for each in self._pointees if isinstance(each, Memory))

    def _check(self, device: int) -> None:
        """The runtime checks kernels, events and DAGs, but cannot tell where an address is."""
        for each in self._pointees:
            if isinstance(each, Memory):
                each.check_reach(device)
            elif each.device != label_of(device):
                raise ValueError(f"{each.name} is on {each.device}, not on {label_of(device)}")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{'' if self._label is None else f' {self._label!r}'}>"


def params_for(operation: Operation, device: int) -> _native.Params:
    expect(operation, Operation, "operation")
    operation._check(device)
    return operation._params


class Empty(Operation):
    """Only orders other nodes."""

    def __init__(self, *, label: str | None = None) -> None:
        super().__init__("empty", label)


def _extent(sizes: int | Sequence[int], name: str) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    if not 1 <= len(listed) <= 3:
        raise ValueError(f"{name} is {sizes}, but must have one to three sizes")
    return [bounded(size, f"a size of {name}") for size in listed] + [1] * (3 - len(listed))


class Launch(Operation):
    """Runs a kernel. An argument is an array or `Symbol`, whose address is passed; a NumPy or
    ctypes scalar or struct, whose value is; or None, for a null pointer."""

    def __init__(
        self,
        kernel: Kernel,
        /,
        *arguments: Any,
        grid: int | Sequence[int] = 1,
        block: int | Sequence[int] = 1,
        shared_bytes: int = 0,
        label: str | None = None,
    ) -> None:
        expect(kernel, Kernel, "kernel")
        super().__init__("kernel", label, *packed(arguments, kernel._sizes), (kernel, arguments))
        sizes = _extent(grid, "grid"), _extent(block, "block")
        self._params.kernel(kernel._native, *sizes, bounded(shared_bytes, "shared_bytes"))


class Library(Operation):
    """Lets an `int (void *unused, const void *arguments, void *stream)`, given through ctypes,
    enqueue work. It returns 0 if it succeeds. Arguments are as for `Launch`."""

    def __init__(self, function: Any, /, *arguments: Any, label: str | None = None) -> None:
        label = getattr(function, "__name__", None) if label is None else label
        super().__init__("library", label, *packed(arguments), (function, arguments))
        self._params.library(callbacks.address_of(function))


class Host(Operation):
    """Calls a function on the host, in its turn.

    A C function is a `void (void *unused, const void *arguments)`, given through ctypes, with
    arguments as for `Launch`. A Python function, which only a DAG for the CPU can hold, is called
    with the arguments themselves, and the launch raises what it raises.
    """

    def __init__(
        self, function: Callable[..., object], /, *arguments: Any, label: str | None = None
    ) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, but is a {type(function).__name__}")
        label = getattr(function, "__name__", None) if label is None else label
        self._runs_python = callbacks.runs_python(function)
        if callbacks.is_c_function(function):
            pointer = function
            super().__init__("host", label, *packed(arguments), (pointer, arguments))
        else:
            pointer = callbacks.host_function(lambda _: function(*arguments))
            super().__init__("host", label, kept=pointer)
        self._params.host(callbacks.address_of(pointer))

    def _check(self, device: int) -> None:
        if self._runs_python and device != CPU:
            raise ValueError(callbacks.NO_PYTHON_ON_GPUS)
        super()._check(CPU)


class Copy(Operation):
    """Copies between arrays of one shape and type. On a GPU, either may be a pinned tensor."""

    def __init__(
        self, destination: Array | Symbol, source: Array | Symbol, *, label: str | None = None
    ) -> None:
        to, origin = (
            value if isinstance(value, Symbol) else memory_of(value, name, name == "destination")
            for name, value in (("destination", destination), ("source", source))
        )
        sizes = [
            end.nbytes if isinstance(end, Symbol) else end.array.nbytes for end in (to, origin)
        ]
        if isinstance(to, Memory) and isinstance(origin, Memory):
            kinds = [f"{name_of(end.array.dtype)}{list(end.array.shape)}" for end in (to, origin)]
        else:
            kinds = [f"{size} bytes" for size in sizes]
        if kinds[0] != kinds[1]:
            raise ValueError(f"destination is {kinds[0]}, but source is {kinds[1]}")
        super().__init__("copy", label, pointees=(to, origin))
        self._params.copy(to.address, origin.address, sizes[0])


class Fill(Operation):
    """Sets every element. One of over 4 bytes must repeat its first 4, as 0 and integer -1 do."""

    def __init__(self, destination: Array, value: float, *, label: str | None = None) -> None:
        to = memory_of(destination, "destination", is_written=True)
        array = to.array
        if is_torch(array):
            torch = imported_torch()
            element = torch.full((1,), value, dtype=array.dtype, device="cpu")
            bits = bytes(element.view(torch.uint8).tolist())
        else:
            bits = np.array(value, array.dtype).reshape(()).tobytes()
        unit = bits[:4]
        if len(unit) not in (1, 2, 4) or bits != unit * (len(bits) // len(unit)):
            raise ValueError(
                f"a fill repeats 1, 2 or 4 bytes, which cannot make {value} of "
                f"{name_of(array.dtype)}; use a Copy or a kernel"
            )
        super().__init__("fill", label, pointees=[to])
        pattern = int.from_bytes(unit, sys.byteorder)
        self._params.fill(to.address, array.nbytes // len(unit), pattern, len(unit))


class Record(Operation):
    """Notes in an event that the nodes before this one are done."""

    def __init__(self, event: Event, *, label: str | None = None) -> None:
        expect(event, Event, "event")
        super().__init__("record", label, kept=event)
        self._params.event(event._native)


class Wait(Operation):
    """Waits for the event's latest `Record` that was launched before, if there is one."""

    def __init__(self, event: Event, *, label: str | None = None) -> None:
        expect(event, Event, "event")
        super().__init__("wait", label, kept=event)
        self._params.event(event._native)
