"""Calls an artifact's entry with a framework's arrays, as runtime/exec does with its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays.library import Array
from .._base.dtypes import DTYPES, numpy_dtype
from .._base.imported import imported_torch
from .._graph import lookups
from .._graph.csc import CscGraph, _new_graph
from .._graph.snapshots import Snapshots
from .._jit.arguments import Leaf, Static
from .._jit.preparation import computed_lookup, enforce_check
from .._runtime.backend import Backend, backend_of
from .._runtime.call import run
from .._runtime.entry import GRAPH_METHODS, Entry, Kind, Origin, Test, Value
from .._runtime.programs import Executable

StoredArray = tuple[int, list[int], bytes]

_KINDS = ("an array", "a number", "a graph")
_DERIVED = range(Origin.REVERSE, Origin.LOOKUP)
_COUNTED = ("sources", "destinations", "edges")


def _array_on(backend: Backend, stored: StoredArray) -> Array:
    code, shape, data = stored
    if not data:
        return backend.empty(tuple(shape), DTYPES[code])
    if not backend.is_torch:
        return backend.adopt(np.frombuffer(data, numpy_dtype(DTYPES[code])).reshape(shape).copy())
    raw = imported_torch().tensor(np.frombuffer(data, np.uint8))
    return backend.adopt(raw.view(backend.library_dtype(DTYPES[code])).reshape(shape))


def constant_on(backend: Backend, value: Value, stored: Callable[[int], StoredArray]) -> Any:
    arrays = [_array_on(backend, stored(number)) for number in value.constants]
    if value.kind == Kind.ARRAY:
        return arrays[0]
    return CscGraph(arrays[0], arrays[1], value.extent, *arrays[2:])


def _describe(value: Value, axis: int) -> str:
    if value.kind == Kind.GRAPH:
        return f"the number of {_COUNTED[axis]} of {value.name} is"
    return f"axis {axis} of {value.name} is" if value.shape else f"{value.name} is"


def _kind_of(leaf: Leaf) -> Kind | None:
    if isinstance(leaf.kind, Static) or isinstance(leaf.value, Snapshots):
        return None
    if isinstance(leaf.value, CscGraph):
        return Kind.GRAPH
    return Kind.NUMBER if isinstance(leaf.kind, str) else Kind.ARRAY


class Invocation:
    """One call. `executables` has the entry's function and those that compute its indices."""

    def __init__(self, entry: Entry, executables: dict[str, Executable], backend: Backend) -> None:
        self._entry, self._executables, self._backend = entry, executables, backend
        self._is_transient = backend.is_transient()
        self._values: list[Any] = [None] * len(entry.values)
        self._sizes = {name: n for name, n in zip(entry.sizes, entry.fixed, strict=True) if n >= 0}
        # The value and the axis that told each size.
        self._told_by: dict[str, tuple[Value, int]] = {}

    def accept(self, leaves: Sequence[Leaf], constants: dict[int, Any]) -> None:
        remaining = iter(leaves)
        for at, value in enumerate(self._entry.values):
            if value.origin == Origin.PARAMETER:
                self._values[at] = self._accept(value, next(remaining))
            elif value.origin == Origin.CONSTANT:
                self._values[at] = self._measure(value, constants[at])

    def repeater(self) -> Callable[[Sequence[Any]], list[Array]] | None:
        """After `accept`: a function that runs on other arguments of the same kinds and shapes
        without checking those again, unless accepting them depends on more than that."""
        entry, executables, backend = self._entry, self._executables, self._backend
        places = [at for at, value in enumerate(entry.values) if value.origin == Origin.PARAMETER]
        if (
            self._is_transient
            or backend.is_jax
            or any(
                value.extent < 0 or (value.kind == Kind.GRAPH and not value.mapped)
                for value in (entry.values[at] for at in places)
            )
        ):
            return None
        constants = [None if at in places else value for at, value in enumerate(self._values)]
        sizes, told_by = dict(self._sizes), dict(self._told_by)

        def repeat(arguments: Sequence[Any]) -> list[Array]:
            twin = Invocation(entry, executables, backend)
            twin._values, twin._sizes, twin._told_by = list(constants), dict(sizes), dict(told_by)
            for at, given in zip(places, arguments, strict=True):
                twin._values[at] = float(given) if type(given) is int else given
            return twin.run()

        return repeat

    def run(self) -> list[Array]:
        values = self._values
        for at, value in enumerate(self._entry.values):
            if value.origin in _DERIVED:
                values[at] = self._measure(value, self._derive(value, values[value.source]))
        for condition in self._entry.conditions:
            self._check(*condition)
        # These draw random numbers or launch kernels, so they wait until the call is certain.
        for at, value in enumerate(self._entry.values):
            if values[at] is None:
                values[at] = self._make(value)
        return run(self._backend, self._executables[self._entry.name], values, self._sizes)

    def _size(self, extent: int) -> Any:
        return extent if extent >= 0 else self._sizes[self._entry.sizes[-1 - extent]]

    def _bind(self, value: Value, axis: int, extent: int, size: int) -> None:
        if extent >= 0:
            if size != extent:
                raise ValueError(f"{_describe(value, axis)} {size}, but must be {extent}")
            return
        name = self._entry.sizes[-1 - extent]
        if name not in self._sizes:
            self._sizes[name], self._told_by[name] = size, (value, axis)
        elif self._sizes[name] != size:
            told_by = self._told_by.get(name)
            other = _describe(*told_by) if told_by else "the function was exported for"
            raise ValueError(f"{_describe(value, axis)} {size}, but {other} {self._sizes[name]}")

    def _measure(self, value: Value, given: Any) -> Any:
        is_graph = value.kind == Kind.GRAPH
        shape = given._counts() if is_graph else given.shape
        if len(shape) != len(value.shape):
            raise ValueError(
                f"{value.name} must have {len(value.shape)} axes, but has {len(shape)}"
            )
        for axis, extent in enumerate(value.shape):
            self._bind(value, axis, extent, shape[axis])
        return given._caching(self._is_transient) if is_graph else given

    def _accept(self, value: Value, leaf: Leaf) -> Any:
        kind, dtype, given = _kind_of(leaf), DTYPES[value.element], leaf.value
        if kind != value.kind:
            found = f"a {type(given).__name__}" if kind is None else _KINDS[kind]
            raise TypeError(f"{value.name} must be {_KINDS[value.kind]}, but is {found}")
        if kind == Kind.NUMBER:
            if dtype == "int64" and leaf.kind != "int":
                raise TypeError(f"{value.name} must be an int, but is {given}")
            if value.extent < 0:
                if given < 0:
                    raise ValueError(f"{value.name} is {int(given)}, but must not be negative")
                self._bind(value, 0, value.extent, int(given))
            return given
        array = given.offsets if kind == Kind.GRAPH else given
        if (found := backend_of(array).dtype_name(array)) != dtype:
            raise TypeError(f"{value.name} must be {dtype}, but is {found}")
        given = self._measure(value, given._unpadded() if kind == Kind.GRAPH else given)
        if kind == Kind.GRAPH and not value.mapped and given.map_csc_to_coo is not None:
            return self._in_csc_order(value, given)
        return given

    def _in_csc_order(self, value: Value, graph: CscGraph) -> CscGraph:
        """For a function that numbers the edges itself, which matters if it shows edge data."""
        edges, main = value.shape[2], self._executables[self._entry.name]
        shown = [n for each in self._entry.values if each.kind == Kind.ARRAY for n in each.shape]
        extents = [-1 - self._entry.sizes.index(name) for name in main.size_names]
        shown += [n for port in main.outputs for n in port.shape_for(extents)]
        if edges in shown:
            ids = graph._backend().to_numpy(graph.map_csc_to_coo)
            if not np.array_equal(ids, np.arange(len(ids))):
                raise ValueError(
                    f"{self._entry.name} has edge data, so the edges of {value.name} must be "
                    "sorted by destination; or else compile it for a `mapped` graph"
                )
        renumbered = graph._cached_graph(
            "renumbered", lambda: _new_graph(graph._arrays[:2], graph._num_src)
        )
        renumbered._doubts = graph._doubts
        return renumbered

    @staticmethod
    def _derive(value: Value, graph: CscGraph) -> Any:
        if value.origin in GRAPH_METHODS:
            return getattr(graph, GRAPH_METHODS[value.origin])()
        step = len(graph._lineage) - 1 - value.extent
        if value.origin == Origin.KEPT_EDGES:
            return graph._kept_edges(step)
        return graph._loop_rows(step, value.origin == Origin.LOOP_DESTINATIONS)

    def _check(self, test: int, a: int, b: int) -> None:
        if test == Test.AT_MOST:
            if (small := self._size(a)) > (large := self._size(b)):
                raise ValueError(
                    f"{self._entry.name} takes {small} entries of an axis that has {large}"
                )
            return
        name, given = self._entry.values[a].name, self._values[a]
        if test == Test.PROBABILITY and given is not None and not 0 <= given <= 1:
            raise ValueError(f"{name} is {given}, but must be from 0 to 1")
        if test == Test.POOLING and not given._is_pooling:
            raise ValueError(f"{name} must be a pooling graph, made by CscGraph.from_batch")

    def _make(self, value: Value) -> Any:
        backend = self._backend
        if value.origin == Origin.SIZE:
            return self._size(value.extent)
        if value.origin == Origin.KEY:
            if not backend.is_torch:
                raise ValueError(
                    f"{self._entry.name} draws random numbers from torch's generator; call it with "
                    "tensors, or export a function that takes a key"
                )
            return backend.random_key()
        if value.origin == Origin.CHECK:
            stage = self._executables[value.function]
            enforce_check(stage, value.message, self._values, self._sizes, backend)
            return True
        rows = self._size(value.shape[0])
        if value.function:
            stage = self._executables[value.function]
            return computed_lookup(stage, rows, self._values, self._sizes, backend)
        ids = self._values[value.source]
        graph = lookups.lookup(backend, [ids], None, lambda: ids, rows)
        return graph._caching(self._is_transient)
