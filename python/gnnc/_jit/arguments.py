"""Sorts a call's arguments into arrays, graphs, numbers and static values."""

import numbers
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.exchange import accept_array, has_dlpack
from .._base import pytrees
from .._base.hooks import Hook
from .._base.imported import imported_torch
from .._graph.topology import Topology
from .._runtime.backend import NUMPY, Backend, backend_of
from .method import METHODS
from .reach import is_plain

_LARGEST_INT = 1 << 53


class Static(NamedTuple):
    """An argument that a trace is specialised to. Its type keeps 1, 1.0 and True apart."""

    key: Hashable
    type: type


class Leaf(NamedTuple):
    """`kind` is a `Static`, "int", "float", a graph's kind, or (dtype, rank, needs a gradient).
    A number that JAX holds is an "int array" or a "float array"."""

    name: str
    value: Any
    kind: Any


leaf_for_jax: Hook[Callable[[Leaf, Backend], Leaf]] = Hook()


class Placement(NamedTuple):
    name: str
    backend: Backend
    is_array: bool


def placement_of(name: str, value: Any) -> Placement:
    if isinstance(value, Topology):
        return Placement(name, value._backend(), False)
    return Placement(name, backend_of(accept_array(value, name)), True)


def _jax_leader(placed: Sequence[Placement]) -> Placement:
    """JAX moves NumPy's arrays to its device, and itself checks that its own are on one."""
    leader = max(placed, key=lambda entry: entry.backend.precedence)
    for name, backend, is_array in placed:
        if not backend.is_jax and backend is not NUMPY:
            advice = "jax.dlpack.from_dlpack" if is_array else f"{name}.to(jax.devices()[0])"
            raise TypeError(
                f"{leader.name} is JAX's, but {name} is another library's; convert it with {advice}"
            )
    return leader


def leader_of(placed: Sequence[Placement]) -> Placement:
    """Results are JAX's if anything is, else torch's if any array is, else like the first array,
    else like the graph."""
    if any(entry.backend.is_jax for entry in placed):
        return _jax_leader(placed)
    first_name, first, _ = placed[0]
    for name, backend, _ in placed:
        if backend.label != first.label:
            raise ValueError(
                f"{name} is on {backend.label}, but {first_name} is on {first.label}; "
                "move one of them"
            )
    return max(placed, key=lambda entry: (entry.is_array, entry.backend.precedence))


def common_backend(placed: Sequence[Placement]) -> Backend:
    return leader_of(placed).backend if placed else NUMPY


def weakly_held(value: Any) -> Any:
    """The object whose death makes a static argument useless as a key, if there is one."""
    owner = value.__self__ if isinstance(value, METHODS) else value
    kind: Any = type(owner)
    return owner if kind.__eq__ is object.__eq__ and kind.__weakrefoffset__ else None


def _key_of(value: Any) -> Hashable:
    """A key that does not keep a module alive."""
    owner = weakly_held(value)
    if owner is None:
        key: Hashable = value
        return key
    return weakref.ref(owner) if owner is value else (weakref.ref(owner), value.__func__)


def _is_symbolic(value: object) -> bool:
    torch = imported_torch()
    return torch is not None and isinstance(value, (torch.SymInt, torch.SymFloat))


class Arguments:
    """A call's arguments, flattened, named and checked. `key` holds all that selects a trace,
    except for shapes and for what the function finds by itself."""

    def __init__(self, named: Iterable[tuple[str, Any]], static_names: frozenset[str]) -> None:
        self.leaves: list[Leaf] = []
        self.structures: list[tuple[str, pytrees.Structure]] = []
        self.objects: list[tuple[str, Any]] = []  # the static arguments that may hold arrays
        self.foreign: Any = None  # an argument from a library that has no backend
        self.placed: list[Placement] = []
        for name, tree in named:
            found: list[tuple[str, Any]] = []
            self.structures.append((name, pytrees.flatten(tree, name, found)))
            for path, value in found:
                self.leaves.append(self._leaf(path, value, name in static_names))
        self.leader = leader_of(self.placed) if self.placed else None
        self.backend = self.leader.backend if self.leader else NUMPY
        if self.backend.is_jax:
            for_jax = leaf_for_jax.get()
            self.foreign, self.leaves = None, [for_jax(leaf, self.backend) for leaf in self.leaves]
        kinds = [leaf.kind for leaf in self.leaves]
        self.values = [leaf.value for leaf in self.leaves if not isinstance(leaf.kind, Static)]
        self.key = (*self.structures, *kinds, self.backend.setting())

    def classes(self) -> list[type]:
        found = set().union(*(pytrees.named_tuples(tree) for _, tree in self.structures))
        return sorted(found, key=repr)

    def _leaf(self, name: str, value: Any, is_static: bool) -> Leaf:
        if isinstance(value, Topology) and not is_static:
            self.placed.append(Placement(name, value._backend(), False))
            return Leaf(name, value, value._kind())
        array = None if is_static else accept_array(value, name)
        if array is not None:
            if array is not value:
                self.foreign = value
            backend = backend_of(array)
            self.placed.append(Placement(name, backend, True))
            needs_grad = getattr(array, "requires_grad", False) and backend.records_gradients()
            return Leaf(name, array, (backend.dtype_of(array, name), array.ndim, needs_grad))
        if is_static or isinstance(value, (bool, np.bool_)):
            return self._static(name, value)
        if isinstance(value, numbers.Integral):
            if abs(int(value)) > _LARGEST_INT:
                raise ValueError(
                    f"{name} is {value}; an int beyond 2^53 must be an array, or in static_argnames"
                )
            return Leaf(name, float(value), "int")
        if isinstance(value, numbers.Real):
            return Leaf(name, float(value), "float")
        if _is_symbolic(value):
            return Leaf(name, value, value.node.pytype.__name__)
        return self._static(name, value)

    def _static(self, name: str, value: Any) -> Leaf:
        if _is_symbolic(value):
            value = value.node.pytype(value)
        if isinstance(value, np.bool_):
            value = bool(value)
        if isinstance(value, Topology) or has_dlpack(value) or not isinstance(value, Hashable):
            raise TypeError(
                f"{name} is a {type(value).__name__}, which cannot be a static argument; "
                "pass arrays, graphs, numbers or hashable values"
            )
        if not is_plain(value):
            self.objects.append((name, value))
        return Leaf(name, value, Static(_key_of(value), type(value)))
