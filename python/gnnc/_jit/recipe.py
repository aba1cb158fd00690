"""An entry, and what Python adds to the runtime's interpreter of entries.

The runtime binds sizes, derives graphs and calls. Python makes the values that need the framework:
its generator for a key, and its record of edits to keep a lookup.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .. import _native
from .._arrays.exchange import export_like
from .._arrays.sizes import Size, is_known
from .._base import pytrees
from .._base.locations import Location, point_at
from .._graph.edge_lists import graphs_of_edges
from .._graph.from_lookups import paired
from .._graph.topology import Topology
from .._runtime.backend import Backend
from .._runtime.entry import DERIVED_GRAPHS, Entry, Origin, Value
from .preparation import Maker, Sizes, Stage, enforce_check, given_lookup, staged_lookup

# The structure of a result, and which of its leaves are None.
Returned = tuple[pytrees.Structure, Sequence[bool]]
# Repeats a function's edits in place, given a program's arguments and its last results.
Effects = Callable[[list[Any], list[Any]], None]

_TELLING_SIZES = frozenset({Origin.LOOKUP, Origin.PREPARED, Origin.SIZE_HOLDER})


class Recipe:
    """What a trace and a loaded function have in common."""

    entry: Entry
    native: _native.Entry

    def __init__(
        self, returned: Returned, effects: Effects | None = None, effect_count: int = 0
    ) -> None:
        self.plans: dict[int, _native.Plan] = {}
        """By the number of a route."""
        self.result_structure, self.is_none = returned
        self.effects, self._effect_count = effects, effect_count
        self.looped_graphs: list[int] = []
        """The positions of the graphs that a scan may walk."""

    def _follow(
        self,
        entry: Entry,
        stages: Mapping[str, Stage],
        makers: Mapping[int, Maker],
        locations: Mapping[int, Location | None],
    ) -> None:
        """`makers` replace the usual ones. Like `locations`, they are by position."""
        late = [
            (at, value.origin, maker, locations.get(at))
            for at, value in enumerate(entry.values)
            if (maker := makers.get(at) or _maker_of(entry, value, stages))
        ]
        self.entry, self._late = entry, late
        self.is_incomplete = any(origin != Origin.SIZE for _, origin, _, _ in late)
        """Whether `complete` makes more than the runtime does."""
        self.native = _native.Entry(entry)

    def complete(self, arguments: list[Any], sizes: Sizes, backend: Backend, target: str) -> None:
        """Makes what fits by construction. That draws random numbers or launches kernels, so it
        waits until the call is certain."""
        for position, origin, make, location in self._late:
            if origin == Origin.KEY and arguments[position] is not None:
                continue
            try:
                made = make(arguments, sizes, backend, target)
                if origin in _TELLING_SIZES:
                    self._learn_sizes(position, made, sizes)
            except ValueError as error:
                point_at(error, location)
                raise
            if origin != Origin.CHECK:
                arguments[position] = made
        for position in self.looped_graphs:
            arguments[position]._trim_work_lists()

    def _learn_sizes(self, position: int, made: Any, sizes: Sizes) -> None:
        shape = _shape_of(made)
        if misfit := _bind_shape(self.entry, self.entry.values[position].shape, shape, sizes):
            raise ValueError(
                f"{self.entry.name} needs equal sizes, but an axis that it makes, by a mask, a "
                f"reshape or a slice, has {misfit[1]} entries and meets one of {misfit[0]}"
            )

    def draw_keys(self, arguments: list[Any], backend: Backend) -> None:
        """Ahead of `complete`, for a call that runs more than once with the same random numbers."""
        for position, origin, _, _ in self._late:
            if origin == Origin.KEY:
                arguments[position] = backend.random_key()

    def finish(self, arguments: list[Any], results: Iterable[Any], foreign: Any = None) -> Any:
        """The function's result, in the library of `foreign` if that is given."""
        if self.effects:
            results = list(results)
            own = len(results) - self._effect_count
            self.effects(arguments, results[own:])
            del results[own:]
        if foreign is not None:
            results = [export_like(foreign, result) for result in results]
        arrays = iter(results)
        leaves = (None if is_none else next(arrays) for is_none in self.is_none)
        return pytrees.unflatten(self.result_structure, leaves)

    def refuse_effects(self, name: str, user: str) -> None:
        if self.effects:
            raise TypeError(
                f"{name} edits an argument or a captured array in place, which {user} cannot "
                "repeat; return the new value instead"
            )


def _maker_of(entry: Entry, value: Value, stages: Mapping[str, Stage]) -> Maker | None:
    if value.origin == Origin.KEY:
        return lambda arguments, sizes, backend, target: backend.random_key()
    if value.origin == Origin.SIZE:
        size = entry.size_at(value.extent)
        return lambda arguments, sizes, backend, target: sizes.get(size, size)
    if value.origin == Origin.CHECK:
        return functools.partial(enforce_check, stages[value.function], value.message)
    if value.origin == Origin.PAIR:
        return lambda arguments, *_: paired(arguments[value.source], arguments[value.extent])
    if value.origin != Origin.LOOKUP:
        return None
    rows = entry.size_at(value.shape[0])
    if value.function:
        return functools.partial(staged_lookup, stages[value.function], rows)
    return functools.partial(given_lookup, value.source, None, rows)


def _shape_of(value: Any) -> Sequence[Size]:
    shape: Sequence[Size] = value._counts() if isinstance(value, Topology) else value.shape
    return shape


def _bind_shape(
    entry: Entry, extents: Sequence[int], shape: Sequence[Size], sizes: Sizes
) -> tuple[Size, Size] | None:
    """Adds to `sizes`. Where one of them is known to be another, gives both."""
    for extent, size in zip(extents, shape, strict=True):
        known = extent if extent >= 0 else sizes.setdefault(entry.sizes[-1 - extent], size)
        # A size that only the device knows is taken to match; the runtime checks it again.
        if known != size if type(known) is type(size) is int else is_known(known != size):
            return known, size
    return None


def bind_recorded(entry: Entry, arguments: list[Any]) -> Sizes | None:
    """`_native.Entry.bind` for fake tensors and JAX's tracers, short of the conditions."""
    sizes: Sizes = {name: n for name, n in zip(entry.sizes, entry.fixed, strict=True) if n >= 0}
    for position, value in enumerate(entry.values[: len(arguments)]):
        if value.origin in DERIVED_GRAPHS:
            arguments[position] = arguments[value.source]._derived_graph(value.origin, value.extent)
        elif value.origin == Origin.FROM_EDGES:
            src, dst = (sizes.get(size, size) for size in map(entry.size_at, value.shape[:2]))
            (arguments[position],) = graphs_of_edges([arguments[value.source]], [(src, dst)])
        given, extents = arguments[position], value.shape
        shape: Sequence[Size]
        if value.origin == Origin.PARAMETER and value.extent < 0:
            extents, shape = [value.extent], [int(given) if isinstance(given, float) else given]
            if is_known(shape[0] < 0):
                return None
        elif given is None or not extents:
            continue
        else:
            shape = _shape_of(given)
        if _bind_shape(entry, extents, shape, sizes):
            return None
    return sizes
