"""At each call, fetches what a trace captured, and checks the rest of what it could have read."""

import copy
import operator
import weakref
from array import array as PackedArray
from collections.abc import Collection, Container, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _native
from .._arrays.exchange import accept_array, is_jax, is_torch
from .._arrays.library import Array
from .._graph.topology import Topology
from .._runtime.backend import Backend
from .._trace.arrays.value import records_gradients
from .reach import CACHES, Step, is_module, is_users_function, pruned

# A value must be this object; be what this weak reference leads to; have the type of this value and
# equal it; have this type, length or keys; fit `describe_array`'s result, or else a predicate; or
# satisfy a predicate.
Test = tuple[Literal["is", "referent", "equal", "type", "length", "keys", "array", "holds"], Any]

# C code, such as `np.asarray`, can read an array without a sign. Arrays up to this size are
# compared at each call even where nothing suggests that they were used.
_SMALL_BYTES = 4096


class Constant:
    """An array that the function made while it was traced. It follows the call to its device."""

    def __init__(self, array: Array) -> None:
        self.array = array.detach() if is_torch(array) and array.requires_grad else array
        self._copies: dict[Backend, Array] = {}

    def on(self, backend: Backend) -> Array:
        copy = self._copies.get(backend)
        if copy is None:
            copy = backend.adopt(self.array)
            if not backend.is_transient():
                self._copies[backend] = copy
        return copy


@dataclass(eq=False)
class Fetched:
    """A captured float that each call fetches, with its value in the trace."""

    value: float


class Usage(NamedTuple):
    """What a trace did with real arrays and graphs; as in `Tracer`."""

    captured: Sequence[Any]
    constants: Collection[int]
    inspected: Container[tuple[int, bool]]
    has_numpy_constants: bool
    numbers: Sequence[Any] = ()
    read: Container[int] = ()
    """The ids of the NumPy arrays whose contents Python may have seen."""
    replaced: Container[int] = ()
    """The ids of values that the function assigns others in place of."""
    has_effects: bool = True
    gradient_mode: bool | None = None
    """Whether torch recorded gradients, if the function may have asked."""


def _is_same(value: Any) -> Test:
    try:
        return "referent", weakref.ref(value)
    except TypeError:
        kind = type(value)
        if isinstance(value, set):
            return "equal", set(value)
        if (
            isinstance(value, np.ndarray)
            or hasattr(value, "__dict__")
            or hasattr(kind, "__slots__")
        ):
            return "type", kind  # its attributes are checked one by one
        return "is", value


def _has_layout(container: Any) -> list[Test]:
    if isinstance(container, tuple) and type(container).__len__ is not tuple.__len__:
        length = tuple.__len__(container)  # e3nn's irreps refuse `len`
        return [("type", type(container)), ("holds", lambda other: tuple.__len__(other) == length)]
    has_keys = isinstance(container, dict) and 0 < len(container) <= 256
    contents: Test = ("keys", tuple(container)) if has_keys else ("length", len(container))
    return [("type", type(container)), contents]


def _is_like(array: Any) -> Test:
    kind = type(array)
    fields = [field for field in ("dtype", "shape", "device") if hasattr(array, field)]
    if not fields:
        return _is_same(array)
    if is_torch(array):
        # A parameter may give way to any tensor, as it does in `functional_call`.
        kind = next(base for base in type(array).__mro__[::-1] if base.__name__ == "Tensor")
        fields.append("layout")
    describe = operator.attrgetter(*fields)
    description = describe(array)
    return _unless_alike(
        array, lambda other: isinstance(other, kind) and describe(other) == description
    )


def _unless_alike(array: Any, holds: Any) -> Test:
    """`holds` is true of any array with the library, device, dtype and shape of `array`."""
    described = _native.describe_array(array)
    return ("array", (described, holds)) if described else ("holds", holds)


def _has_contents(array: Any) -> Test:
    contents = array.tobytes()
    return "holds", lambda other: other.tobytes() == contents


def _is_view(array: Any, of: Sequence[Any]) -> bool:
    def base(value: Any) -> Any:
        return value if getattr(value, "base", None) is None else value.base

    return any(base(array) is base(other) for other in of)


def _is_cupy(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "cupy"


def _belongs_to_jax(value: Any) -> bool:
    return value._backend().is_jax if isinstance(value, Topology) else is_jax(value)


def _precedence(value: Any) -> tuple[bool, ...]:
    return _belongs_to_jax(value), not isinstance(value, Topology), is_torch(value)


class Watch:
    """Holds nothing that the function reaches, so a module is freed when its owner drops it."""

    def __init__(self, reached: Sequence[Step], usage: Usage) -> None:
        steps = pruned(reached)
        arrays = [step.value for step in steps if step.role == "array"]
        found = {id(step.value): at for at, step in reversed(list(enumerate(steps)))}
        found |= {id(s.value): at for at, s in enumerate(steps) if s.role in ("array", "graph")}
        loose = [value for value in usage.captured if id(value) not in found]
        made = [
            value
            for value in loose
            if id(value) in usage.constants
            or ((isinstance(value, np.ndarray) or _is_cupy(value)) and not _is_view(value, arrays))
        ]
        # What cannot be fetched again was perhaps taken from, or computed from, something that can.
        self._needs_identity = any(id(value) not in usage.constants for value in loose)
        self._needs_contents = usage.has_numpy_constants or any(not is_torch(v) for v in made)
        self.can_hold = not (self._needs_contents and any(map(_is_cupy, arrays)))
        """False if only a synchronisation could tell whether the trace is stale, or if JAX has
        computed a part of it, and must see that again in order to transform it."""
        self.is_structural = not (
            usage.has_effects
            or self._needs_identity
            or any(is_users_function(s.value) for s in reached)
        )
        """Whether it takes any module that is built alike. A user's code might tell them apart."""
        self.can_hold &= not any(map(_belongs_to_jax, loose))

        self.names = [
            steps[found[id(value)]].name if id(value) in found else "a captured array"
            for value in usage.captured
        ]
        made_ids, used = set(map(id, made)), set(map(id, usage.captured))
        self._sources = [
            (found[id(value)], None)
            if id(value) in found
            else (-1, Constant(value) if id(value) in made_ids else value)
            for value in usage.captured
        ]
        self._numbers = [n.value if isinstance(n, Fetched) else n for n in usage.numbers]
        self._sources += [
            (found[id(n)], None) if isinstance(n, Fetched) and id(n) in found else (-1, value)
            for n, value in zip(usage.numbers, self._numbers, strict=True)
        ]
        self.compared: list[str] = []
        """The names of the NumPy arrays whose contents each call compares."""
        tested = [
            (
                step.parent,
                step.way,
                step.key,
                tuple(self._tests(step, id(step.value) in used, usage)),
            )
            for step in steps
        ]
        if (mode := usage.gradient_mode) is not None:
            tested.append((-1, "fixed", None, (("holds", lambda _: records_gradients() == mode),)))
        repeats = [(at, found[id(s.value)]) for at, s in enumerate(steps) if s.role == "repeat"]
        self.guards = _native.Guards((tuple(tested), repeats, tuple(self._sources)))
        self.is_idle = not tested and not self._sources
        self.has_constants = bool(made)
        live = {i: v for i, v in enumerate(usage.captured) if id(v) not in made_ids}
        self.has_foreign = any(
            not isinstance(v, Topology) and accept_array(v, "") is not v for v in live.values()
        )
        self.leader = max(live, key=lambda i: _precedence(live[i]), default=None)
        """The captured value that has a say in which library makes the results."""

    def _tests(self, step: Step, is_captured: bool, usage: Usage) -> list[Test]:
        value = step.value
        if step.role == "plain":
            return [("equal", value)]
        if step.role == "table" or isinstance(value, (PackedArray, bytearray)):
            return [("equal", copy.copy(value))]
        if isinstance(value, ContextVar):
            held = value.get(None)
            return [("is", value), ("holds", lambda variable: variable.get(None) is held)]
        if step.role == "number":
            return [("type", type(value.value))]
        if step.role == "container":
            return _has_layout(value)
        if step.role == "namespace":
            return [("length", len(value))]
        if (
            step.role == "object"
            and self.is_structural
            and (is_module(value) or type(value) in CACHES)
        ):
            return [("type", type(value))]
        if step.role == "object":
            return [_is_same(value)]
        if step.role not in ("array", "graph"):
            return []

        tests = [_is_same(value)] * self._needs_identity
        if step.role == "graph":
            kind = value._kind()
            return [*tests, ("holds", lambda g: isinstance(g, Topology) and g._known_kind == kind)]
        was_asked_for_grad = (id(value), True) in usage.inspected
        is_inspected = was_asked_for_grad or (id(value), False) in usage.inspected
        if is_torch(value) and not is_captured and not is_inspected:
            return [*tests, _unless_alike(value, is_torch)]
        if is_jax(value) and not is_captured:
            return [_is_same(value)]  # which never changes, but may have given a Python number
        tests.append(_is_like(value))
        if is_torch(value) and was_asked_for_grad:
            needed = value.requires_grad
            tests.append(("holds", lambda other: other.requires_grad == needed))
        is_suspect = not is_captured and id(value) not in usage.replaced
        if isinstance(value, np.ndarray) and (
            self._needs_contents
            or id(value) in usage.read
            or (is_suspect and value.nbytes <= _SMALL_BYTES)
        ):
            tests.append(_has_contents(value))
            self.compared.append(step.name)
        return tests

    def read(self, roots: Sequence[Any]) -> list[Any] | None:
        """The captured values as they are now, and then the trace's numbers; or None if the
        function might trace differently."""
        return self.guards.read(roots)

    def is_constant(self, number: int) -> bool:
        return isinstance(self._sources[number][1], Constant)

    def constant(self, number: int) -> Array:
        held: Any = self._sources[number][1]
        return held.array

    def as_traced(self, captured: Sequence[Any]) -> list[Any]:
        """What `read` would return at the moment of the trace."""
        pairs = zip(self._sources, [*captured, *self._numbers], strict=True)
        return [value if at >= 0 else held for (at, held), value in pairs]
