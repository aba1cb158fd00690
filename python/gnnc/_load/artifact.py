"""`gnnc.load`."""

import functools
import itertools
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._arrays.devices import CPU, device_number
from .._arrays.exchange import export_like, is_torch
from .._base.imported import imported_torch
from .._graph.csc import CscGraph
from .._jit.arguments import Arguments
from .._jit.convention import Convention
from .._runtime import callbacks
from .._runtime.backend import Backend, backend_of
from .._runtime.drawing import Drawing, draw_parts
from .._runtime.entry import Entry, Origin, Value
from .._runtime.programs import Executable
from .._trace.record.tracer import Tracer
from .bindings import Bindings
from .invocation import Invocation, constant_on

_MOST_BYTES = 1 << 31
_MOST_WARM = 256
_serials = itertools.count()


def _entry_of(fields: tuple[Any, ...]) -> Entry:
    entry = Entry(*fields)
    return entry._replace(values=[Value(*value) for value in entry.values])


def _key_of(name: str, given: Sequence[Any]) -> Hashable:
    """Equal for calls whose arguments pass or fail the same checks, or None for unusual ones."""
    key: list[Any] = [name]
    for value in given:
        kind = type(value)
        if kind is np.ndarray:
            key.append((value.dtype, value.shape))
        elif kind is CscGraph and not value._is_transient:
            key.append((value._known_kind, value._counts()))
        elif kind is float or (kind is int and abs(value) <= 1 << 53):
            key.append(kind)
        elif (
            is_torch(value) and not value.is_nested and not (backend := backend_of(value)).is_traced
        ):
            needs_gradient = value.requires_grad and backend.records_gradients()
            key.append((backend, value.dtype, value.shape, value.layout, needs_gradient))
        else:
            return None
    return tuple(key)


class Artifact:
    """What `gnnc.load` returns. Call it if it has one function, and `artifact[name]` otherwise."""

    def __init__(self, contents: bytes, bind: Mapping[str, Any] | None = None) -> None:
        self._native = _native.Artifact(contents)
        self._bindings = Bindings(bind or {})
        self._serial = next(_serials)
        self.targets: tuple[str, ...] = tuple(self._native.targets())
        """What it has code for, such as "sm_90"."""
        self._entries = [
            {fields[0]: _entry_of(fields) for fields in self._native.entries(number)}
            for number in range(len(self.targets))
        ]
        self.functions: tuple[str, ...] = tuple(self._entries[0])
        """The names of its functions."""
        call = self._native.python_call()
        self._convention = Convention(call) if call else None
        self._prepared: dict[
            tuple[str, Backend], tuple[Entry, dict[str, Executable], dict[int, Any]]
        ] = {}
        self._warm: dict[Hashable, tuple[Backend, Callable[[Sequence[Any]], list[Any]]]] = {}

    def __repr__(self) -> str:
        return f"Artifact({', '.join(self.functions)}; for {', '.join(self.targets)})"

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._dispatch, self._named(name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(self._named(None), *args, **kwargs)

    def draw(self, name: str | None = None, *, device: Any = "cpu") -> Drawing:
        """The DAG of steps that a function runs on `device`."""
        name, number = self._named(name), self._native.choose(device_number(device))
        executable = Executable("", self._native.part(number), name, self.targets[number], False)
        return draw_parts([(name, executable)])

    def _named(self, name: str | None) -> str:
        if name is None and len(self.functions) != 1:
            raise TypeError(f"the artifact has the functions {self.functions}; call artifact[name]")
        if name is not None and name not in self.functions:
            raise KeyError(f"the artifact has no function {name!r}; it has {self.functions}")
        return self.functions[0] if name is None else name

    def _dispatch(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        torch = imported_torch()
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._call)(name, args, kwargs)
        return self._call(name, args, kwargs)

    def _call(
        self,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stand_in: Callable[[Entry, Backend], Backend] | None = None,
    ) -> Any:
        """`stand_in` gives a backend that takes the call instead of running it."""
        if Tracer.is_active():
            raise TypeError("a loaded function is machine code, so a jit function cannot call it")
        if kwargs and not self._convention:
            raise TypeError(f"{name} takes its arguments by position")
        given = self._convention.flatten(name, args, kwargs) if self._convention else args
        key = None if stand_in else _key_of(name, given)
        if (warm := self._warm.get(key)) and not warm[0].is_transient():
            warm[0].refuse_tangents(given)
            return self._structure(callbacks.raising(warm[1], given))

        arguments = self._arguments(name, given)
        backend = arguments.backend
        if backend.is_traced:
            raise TypeError("a loaded function needs real tensors, and cannot be traced")
        for leaf in arguments.leaves:
            if getattr(leaf.value, "requires_grad", False) and backend.records_gradients():
                raise ValueError(
                    f"{leaf.name} requires a gradient, but a loaded function has none; call it "
                    "under torch.no_grad(), or export gnnc.value_and_grad of the function"
                )
        backend.refuse_tangents([leaf.value for leaf in arguments.leaves])

        entry, executables, constants = self._prepare(name, backend)
        _check_count(entry, len(arguments.leaves))
        invocation = Invocation(
            entry, executables, stand_in(entry, backend) if stand_in else backend
        )
        invocation.accept(arguments.leaves, constants)
        if key is not None and (repeat := invocation.repeater()):
            if len(self._warm) >= _MOST_WARM:
                self._warm.clear()
            self._warm[key] = backend, repeat
        results = callbacks.raising(invocation.run)
        if arguments.foreign is not None:
            results = [export_like(arguments.foreign, result) for result in results]
        return self._structure(results)

    def _structure(self, results: list[Any]) -> Any:
        if self._convention:
            return self._convention.structure_results(results)
        return results[0] if len(results) == 1 else tuple(results)

    def _arguments(self, name: str, given: Sequence[Any]) -> Arguments:
        # A backward function's residuals may differ between targets, so these only name things.
        names = _parameters_of(self._entries[0][name])
        names += [f"argument {at}" for at in range(len(names), len(given))]
        named = list(zip(names, given, strict=False))
        for path, value in named:
            if isinstance(value, (tuple, list, dict)):
                raise TypeError(
                    f"{path} must be an array, a number or a graph, not a {type(value).__name__}"
                )
        return Arguments(named, frozenset())

    def _prepare(
        self, name: str, backend: Backend
    ) -> tuple[Entry, dict[str, Executable], dict[int, Any]]:
        """The entry for this device, the functions that it calls, and its constants by position."""
        if prepared := self._prepared.get((name, backend)):
            return prepared
        number = self._native.choose(backend.device)
        if backend.device != CPU:
            backend.gpu_target()  # finds NVIDIA's libraries
        entry, target = self._entries[number][name], self.targets[number]
        stored = {at: v for at, v in enumerate(entry.values) if v.origin == Origin.CONSTANT}
        if stored and backend.is_transient():
            raise RuntimeError(f"call {name} once before capturing it, to upload its constants")
        part = self._native.part(number)
        executables = {
            callee: Executable(
                f"loaded{self._serial}:{target}:{callee}",
                part,
                callee,
                target,
                entry.tf32 and callee == name,
            )
            for callee in {name, *(value.function for value in entry.values if value.function)}
        }
        self._bindings.apply(executables[name].native, backend.device)
        constants = {at: constant_on(backend, v, self._native.constant) for at, v in stored.items()}
        return self._prepared.setdefault((name, backend), (entry, executables, constants))


def _parameters_of(entry: Entry) -> list[str]:
    return [value.name for value in entry.values if value.origin == Origin.PARAMETER]


def _check_count(entry: Entry, given: int) -> None:
    names = _parameters_of(entry)
    if given != len(names):
        raise TypeError(f"{entry.name}({', '.join(names)}) got {given} arguments")


def load(path: str | os.PathLike[str], *, bind: Mapping[str, Any] | None = None) -> Artifact:
    """Opens what `export` or `gnn-compile` wrote. Nothing is compiled.

    `bind` has, by name, the functions, `gnnc.dag.Event`s and `gnnc.io.ArrayFile`s that a
    hand-written program refers to. An artifact holds machine code, so load only one that you would
    trust as a program.
    """
    with Path(path).open("rb") as file:
        contents = file.read(4)
        if contents == b"GNNC" and os.fstat(file.fileno()).st_size <= _MOST_BYTES:
            contents += file.read()
        else:
            contents += file.read(4096)  # enough to say what is wrong
    try:
        return Artifact(contents, bind)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
