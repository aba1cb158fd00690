"""Learns which of a function's captured floats change, so that a new value compiles nothing.

A float is compiled in until a trace finds that it has changed. From then on a stand-in takes its
place, and each call fetches it. Where that cannot be done, a new value still needs a new trace, but
that one's new constants become run-time numbers, and so its program is the same.
"""

import collections
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from .reach import Step, is_users_function, names_in
from .slots import Floats, slot_of
from .tables import History

_Result = TypeVar("_Result")


def _numbers_among(steps: Sequence[Step]) -> dict[Hashable, Step]:
    found: dict[Hashable, Step] = {}
    counts: collections.Counter[str] = collections.Counter()
    for step in steps:
        if isinstance(step.value, numbers.Real) and not isinstance(step.value, bool):
            counts[step.name] += 1
            found[step.name, counts[step.name]] = step
    return found


def _asks_for_types(step: Step) -> bool:
    """`type(x)` would tell a stand-in from a float, without a sign."""
    return is_users_function(step.value) and "type" in names_in(step.value.__code__)[0]


class Annealing:
    """For the traces of one function with one kind of arguments."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._constants: frozenset[float] = frozenset()
        self._changed: set[Hashable] = set()
        self._pinned: set[Hashable] = set()
        self._last_changes: set[str] = set()
        self._shapes: Any = None
        self.tables: History = {}
        self.is_for_floats = False
        """Whether the last trace was made for new values of floats that cannot be fetched."""

    def trace(
        self,
        attempt: Callable[[Floats], _Result],
        walk: Callable[[], Sequence[Step]],
        passed: dict[Hashable, Any],
    ) -> _Result:
        """`walk` finds what the function can reach, and `passed` has, by name, the arguments to
        treat as captured floats."""
        steps = walk()
        found = _numbers_among(steps)
        values = passed | {key: step.value for key, step in found.items()}
        new = {key for key, value in values.items() if self._values.get(key, value) != value}
        self._changed |= new
        changed = self._changed.intersection(values)
        slots = {
            key: slot
            for key in changed.intersection(found)
            if isinstance(found[key].value, float) and (slot := slot_of(steps, found[key]))
        }
        varying = changed.intersection([*slots, *passed]) - self._pinned
        if varying and any(map(_asks_for_types, steps)):
            varying = set()

        pinned, lifts = set(), True
        while True:
            floats = Floats(
                {name: name in varying for name in passed},
                {key: slots[key] for key in varying.intersection(slots)},
                self._constants if lifts and changed - varying else None,
                walk,
                steps,
            )
            try:
                result = attempt(floats)
            except Exception:
                # Perhaps only a real float will do. If not, the plainest attempt gives the error.
                if not varying and floats.known is None:
                    raise
                lifts, floats.pinned = bool(varying), set(varying)
            else:
                if not floats.pinned:
                    break
                floats.undo()
            pinned |= floats.pinned
            varying -= floats.pinned

        changes = {change for change, may_go_on in floats.unrepeated if may_go_on}
        # A change that follows from new sizes or from another number's value may yet be the last.
        names = (str(key[0] if isinstance(key, tuple) else key) for key in new)
        is_own = all(any(c.endswith(name.removeprefix("self.")) for c in changes) for name in names)
        if is_own and floats.shapes == self._shapes and (repeated := changes & self._last_changes):
            floats.undo()
            raise TypeError(
                f"{min(repeated)} at each call, but a jit function's Python code runs only while "
                "it is traced; do that outside the function and pass the value in, or keep the "
                "state in a tensor and edit that in place"
            )
        self._last_changes, self._shapes = changes, floats.shapes
        self.is_for_floats = {isinstance(values[key], int) for key in new - varying} == {False}
        self._pinned |= pinned
        self._constants |= floats.constants
        self._values |= values
        return result
