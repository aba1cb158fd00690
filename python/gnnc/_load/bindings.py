"""What the host calls, events and loads of a hand-written program mean."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .._arrays.devices import CPU
from .._runtime import callbacks
from .._runtime.callbacks import c_string
from .._runtime.events import Event

_WORDS = ctypes.POINTER(ctypes.c_int64)


def _taking_words(function: Callable[[Any], object]) -> Any:
    return callbacks.host_function(lambda arguments: function(ctypes.cast(arguments, _WORDS)))


class Bindings:
    """It must be kept as long as the functions that it was applied to, whose calls must go through
    `callbacks.raising`."""

    def __init__(self, by_name: Mapping[str, Any]) -> None:
        from .._io.arrays import ArrayFile  # here, to keep `import gnnc` quick

        self._events = {name: each for name, each in by_name.items() if isinstance(each, Event)}
        self._hosts, self._files = {}, {}
        for name, each in by_name.items():
            if callable(each):
                self._hosts[name] = each if callbacks.is_c_function(each) else _taking_words(each)
            elif isinstance(each, ArrayFile):
                self._files[name] = each._native, each._options
            elif name not in self._events:
                raise TypeError(
                    f"{name!r} must be bound to a function, a gnnc.dag.Event or a gnnc.io.ArrayFile"
                )
        self.calls_python = any(map(callbacks.runs_python, self._hosts.values()))

    def apply(self, function: _native.Function, device: int) -> None:
        for name, pointer in self._hosts.items():
            if device != CPU and callbacks.runs_python(pointer):
                raise ValueError(f"{name!r} is bound to Python. {callbacks.NO_PYTHON_ON_GPUS}")
            _native.bind_host(function, c_string(name), callbacks.address_of(pointer))
        for name, event in self._events.items():
            _native.bind_event(function, c_string(name), event._native)
        for name, file in self._files.items():
            _native.bind_file(function, c_string(name), *file)
