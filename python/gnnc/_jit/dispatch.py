"""The traces of one function, and the search for the one that serves a call."""

import itertools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from .._arrays.devices import CPU
from .._arrays.exchange import accept_array
from .._graph.topology import Topology
from .._runtime.backend import NUMPY, Backend
from .annealing import Annealing
from .arguments import Arguments, Placement, common_backend, placement_of, weakly_held
from .preparation import Sizes
from .specialization import Specialization
from .watch import Constant

# Traces for another state of the surroundings, such as `eval()`, that are kept for its return.
_MOST_DORMANT = 8
# A function that looks at its sizes has a trace for each, and a call searches them all.
_MOST_TRACES = 128


class Call(NamedTuple):
    specialization: Specialization
    backend: Backend
    arguments: list[Any]  # of the MLIR function: arrays, graphs and numbers
    sizes: Sizes


class Route(NamedTuple):
    """What the calls with one fingerprint have in common."""

    candidates: list[Specialization]
    leader: Placement | None
    number: int


_route_numbers = itertools.count()


class Traces:
    def __init__(self) -> None:
        self._by_key: dict[Hashable, list[Specialization]] = {}
        self.routes: dict[Hashable, Route] = {}
        """By fingerprint."""
        self._annealing: dict[Hashable, Annealing] = {}
        self._owners: dict[int, tuple[weakref.ref[Any], set[Hashable]]] = {}

    def candidates(self, arguments: Arguments, fingerprint: Hashable) -> list[Specialization]:
        candidates = self._by_key.setdefault(arguments.key, [])
        if fingerprint is not None:
            route = Route(candidates, arguments.leader, next(_route_numbers))
            self.routes.setdefault(fingerprint, route)
        for _, value in arguments.objects:
            if (owner := weakly_held(value)) is not None:
                self._keys_of(owner).update((arguments.key, fingerprint))
        return candidates

    def annealing(self, arguments: Arguments) -> Annealing:
        """After `candidates`."""
        return self._annealing.setdefault(arguments.key, Annealing())

    def _keys_of(self, owner: Any) -> set[Hashable]:
        """The keys to forget when `owner`, a static argument, is freed."""
        number, traces = id(owner), weakref.ref(self)

        def forget(_: object) -> None:
            if self_ := traces():
                for key in self_._owners.pop(number)[1]:
                    self_._by_key.pop(key, None)
                    self_._annealing.pop(key, None)
                    self_.routes.pop(key, None)

        return self._owners.setdefault(number, (weakref.ref(owner, forget), set()))[1]


def find_call(
    candidates: Sequence[Specialization],
    leader: Placement | None,
    values: list[Any],
    roots: Sequence[Any],
    substitutes: Mapping[int, Any],
) -> Call | None:
    """`roots` are the function and the objects that were passed to it."""
    for candidate in candidates:
        captured = () if candidate.watch.is_idle else candidate.watch.read(roots)
        if captured is not None and (
            call := bind(candidate, leader, values, captured, substitutes)
        ):
            return call
    return None


def bind(
    candidate: Specialization,
    leader: Placement | None,
    values: list[Any],
    captured: Sequence[Any],
    substitutes: Mapping[int, Any],
) -> Call | None:
    backend = leader.backend if leader else NUMPY
    if substitutes and candidate.watch.compared:
        raise TypeError(
            f"a jit function may have computed with {candidate.watch.compared[0]} in NumPy, which "
            "torch.compile could not keep up to date; pass it as an argument"
        )
    if names := candidate.watch.names:
        captured, numbers = captured[: len(names)], captured[len(names) :]
        if substitutes:
            captured = [_substitute(value, substitutes) for value in captured]
        if candidate.watch.has_foreign:
            captured = [
                value if isinstance(value, (Topology, Constant)) else accept_array(value, name)
                for name, value in zip(names, captured, strict=True)
            ]
        # The trace has checked that all that it captured is on one device.
        if (at := candidate.watch.leader) is not None:
            placed = placement_of(names[at], captured[at])
            if leader is None or placed.backend is not backend:
                backend = common_backend([leader, placed] if leader else [placed])
        elif leader is None:
            backend = common_backend([placement_of(names[0], captured[0].array)])
        if backend.autocast_dtype() != candidate.autocast and candidate.watch.leader is not None:
            return None
        captured = [*captured, *numbers]
    bound = candidate.bind(values, captured, backend)
    return Call(candidate, backend, *bound) if bound else None


def _substitute(value: Any, substitutes: Mapping[int, Any]) -> Any:
    if id(value) not in substitutes and not isinstance(value, Constant):
        raise TypeError(
            "under torch.compile, a jit function can capture only what its variables and their "
            f"attributes lead to; pass this {type(value).__name__} as an argument"
        )
    return substitutes.get(id(value), value)


def remember(candidates: list[Specialization], call: Call, roots: Sequence[Any]) -> None:
    """Puts a new trace first, and drops the oldest of those that the surroundings have left."""
    watch, backend = call.specialization.watch, call.backend
    # A tensor that is made while a CUDA graph is captured has no contents until the replay.
    is_capturing = backend.device != CPU and not backend.is_traced and backend.is_transient()
    if watch.can_hold and not (is_capturing and watch.has_constants):
        dormant = [each for each in candidates if each.watch.read(roots) is None]
        dropped = dormant[_MOST_DORMANT:]
        candidates[:] = [call.specialization, *(c for c in candidates if c not in dropped)]
        del candidates[_MOST_TRACES:]
