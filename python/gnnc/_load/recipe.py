"""One of an artifact's entries, on one backend."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._arrays.library import Array
from .._base.dtypes import DTYPES, numpy_dtype
from .._base.imported import imported_torch
from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots
from .._jit.arguments import Leaf, Static
from .._jit.plans import Source, Variant, plan_of
from .._jit.preparation import Sizes, Stage
from .._jit.recipe import Recipe, Returned
from .._runtime import callbacks
from .._runtime.backend import Backend
from .._runtime.call import run
from .._runtime.entry import Entry, Kind, Origin, Value
from .._runtime.programs import Executable

StoredArray = tuple[int, list[int], bytes]

_KINDS = ("an array", "a number", "a graph")


def _array_on(backend: Backend, stored: StoredArray) -> Array:
    code, shape, data = stored
    if not data:
        return backend.empty(tuple(shape), DTYPES[code])
    if not backend.is_torch:
        return backend.adopt(np.frombuffer(data, numpy_dtype(DTYPES[code])).reshape(shape).copy())
    raw = imported_torch().tensor(np.frombuffer(data, np.uint8))
    return backend.adopt(raw.view(backend.library_dtype(DTYPES[code])).reshape(shape))


def _constant_on(backend: Backend, value: Value, stored: Callable[[int], StoredArray]) -> Any:
    arrays = [_array_on(backend, stored(number)) for number in value.constants]
    if value.kind == Kind.ARRAY:
        return arrays[0]
    return CscGraph(arrays[0], arrays[1], value.extent, *arrays[2:])


class _LoadedStage(Stage):
    def __init__(self, executable: Executable) -> None:
        self._executable = executable

    def on(self, _target: str) -> Executable:
        return self._executable


class LoadedRecipe(Recipe):
    """`executables` has the entry's function and those that compute its indices."""

    def __init__(
        self,
        entry: Entry,
        returned: Returned,
        executables: Mapping[str, Executable],
        backend: Backend,
        stored: Callable[[int], StoredArray],
    ) -> None:
        super().__init__(returned)
        self.main, self.backend = executables[entry.name], backend
        values = list(entry.values)
        while values and values[-1].origin == Origin.CHECK:  # which are no arguments
            values.pop()
        self._parameters = [at for at, v in enumerate(values) if v.origin == Origin.PARAMETER]
        self._constants = [
            _constant_on(backend, value, stored) if value.origin == Origin.CONSTANT else None
            for value in values
        ]
        stages = {name: _LoadedStage(executable) for name, executable in executables.items()}
        self._follow(entry, stages, {}, {})

    def bind(self, leaves: Sequence[Leaf]) -> tuple[list[Any], Sizes]:
        """The function's arguments, short of those that `complete` makes, and its sizes."""
        entry, arguments = self.entry, self._constants.copy()
        if len(leaves) != len(self._parameters):
            names = ", ".join(entry.values[at].name for at in self._parameters)
            raise TypeError(f"{entry.name}({names}) got {len(leaves)} arguments")
        for at, leaf in zip(self._parameters, leaves, strict=True):
            arguments[at] = self._accept(entry.values[at], leaf)
        transient = self.backend.is_transient()
        arguments = [x._caching(transient) if isinstance(x, CscGraph) else x for x in arguments]
        sizes = self.native.bind(arguments, self.main.native)
        assert sizes is not None, "with a function, the interpreter raises instead"
        if not self.backend.is_torch and any(v.origin == Origin.KEY for v in entry.values):
            raise ValueError(
                f"{entry.name} draws random numbers from torch's generator; call it with "
                "tensors, or export a function that takes a key"
            )
        return arguments, sizes

    def _accept(self, value: Value, leaf: Leaf) -> Any:
        """Checks the types that only Python tells apart."""
        given = leaf.value
        if isinstance(leaf.kind, Static) or isinstance(given, Snapshots):
            found = type(given).__name__
            raise TypeError(f"{value.name} must be {_KINDS[value.kind]}, but is a {found}")
        if isinstance(leaf.kind, str):
            is_whole = value.kind == Kind.NUMBER and DTYPES[value.element] == "int64"
            if is_whole and not leaf.kind.startswith("int"):
                raise TypeError(f"{value.name} must be an int, but is {given}")
            return self.backend.number_of(given)
        return given._unpadded() if isinstance(given, CscGraph) else given

    def run(self, arguments: list[Any], sizes: Sizes) -> list[Array]:
        return callbacks.raising(run, self.backend, self.main, arguments, sizes)

    def plan(self, calls_python: bool) -> _native.Plan:
        """A plan cannot itself raise what Python raises in a host call."""
        sources = [(Source.MADE if x is None else Source.CONSTANT, 0, x) for x in self._constants]
        for number, at in enumerate(self._parameters):
            sources[at] = Source.GIVEN, number, None
        backend, main = self.backend, self.main
        through_python = functools.partial(callbacks.raising, run, backend, main)
        variant: Variant = None if calls_python else backend.runner(main), through_python
        return plan_of(
            self,
            backend,
            main.target,
            sources=tuple(sources),
            variants={(False,): variant},
            function=main.native,
        )
