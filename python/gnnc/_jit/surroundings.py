"""The state of the Python objects that a function can reach, and what a trace has changed in it.

The function's Python code runs only while it is traced. So no later call would repeat a change.
"""

import collections
import contextlib
import pickle
import random
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._trace.arrays.watched import MOST_WRITABLE_BYTES
from .reach import CACHES, MODULE_TABLES, Step, is_module, names_used
from .slots import Slot, is_iterator, original_of, refuse_iterator, slot_of

ABSENT = object()

_CONTAINERS = (list, dict, set, collections.deque)
_SCOPES = (types.CellType, types.ModuleType, type)


class Saved(NamedTuple):
    change: str
    """A clause, such as "it assigns to x"."""
    is_changed: Callable[[], bool]
    restore: Callable[[], Any]
    contents: Callable[[], Any] = tuple


class Assignment(NamedTuple):
    owner: Any
    attribute: str
    name: str
    old: Any
    new: Any
    undo: Callable[[], Any]


def _ids(container: Any) -> list[int]:
    items = [*container, *container.values()] if isinstance(container, dict) else [*container]
    ids = [id(original_of(item)) for item in items]
    return sorted(ids) if isinstance(container, set) else ids


def contents_of(container: Any, name: str) -> Saved:
    before: Any = dict(container) if isinstance(container, dict) else list(container)
    ids = _ids(container)

    def restore() -> None:
        container.clear()
        if isinstance(container, dict):
            for key, value in before.items():  # a Counter's `update` would add
                container[key] = original_of(value)
        else:
            add = container.update if isinstance(container, set) else container.extend
            add(map(original_of, before))

    def added() -> list[Any]:
        items, known = container.values() if isinstance(container, dict) else container, {*ids}
        return [item for item in items if id(item) not in known]

    change = f"it changes the contents of {name}"
    return Saved(change, lambda: _ids(container) != ids, restore, added)


def _variable(slot: Slot, name: str) -> Saved:
    before = original_of(slot.get())

    def is_changed() -> bool:
        now = original_of(slot.get())
        return now is not before and not (type(now) is type(before) is float and now == before)

    return Saved(f"it assigns to {name}", is_changed, lambda: slot.put(before), slot.get)


def _generator(name: str, get: Callable[[], Any], put: Callable[[Any], Any]) -> Saved:
    before = get()
    pickled, change = pickle.dumps(before), f"it draws random numbers from {name}"
    return Saved(change, lambda: pickle.dumps(get()) != pickled, lambda: put(before))


def _state_of(value: Any, name: str) -> Iterator[Saved]:
    if isinstance(value, _CONTAINERS):
        yield contents_of(value, name)
    elif type(value) is np.ndarray:
        if value.flags.writeable and value.nbytes <= MOST_WRITABLE_BYTES:
            before, change = value.copy(), f"it changes the contents of {name}"
            yield Saved(
                change,
                lambda: value.tobytes() != before.tobytes(),
                lambda: np.copyto(value, before),
            )
    elif type(value) is random.Random:
        yield _generator(name, value.getstate, value.setstate)
    elif isinstance(value, np.random.RandomState):
        yield _generator(name, value.get_state, value.set_state)
    elif isinstance(value, np.random.Generator):
        bits = value.bit_generator
        yield _generator(name, lambda: bits.state, lambda state: setattr(bits, "state", state))


class Snapshot:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._tables: list[tuple[Any, str, dict[str, Any], dict[str, Any]]] = []
        self._saved: list[Saved] = []
        names, seen = names_used(steps), set()
        if "random" in names or any(
            step.value is random or step.value is np.random for step in steps
        ):
            self._saved.append(_generator("random", random.getstate, random.setstate))
            self._saved.append(_generator("np.random", np.random.get_state, np.random.set_state))
        for step in steps:
            parent = steps[step.parent] if step.parent >= 0 else None
            name = step.name.removeprefix("self.")
            if not parent or step.depth > 1 or isinstance(parent.value, tuple(CACHES)):
                continue
            # An object's own attributes are compared as a table.
            table = (
                () if isinstance(parent.value, _SCOPES) else getattr(parent.value, "__dict__", ())
            )
            is_variable = parent.key == "__globals__" or (
                step.way == "attribute" and step.key not in table
            )
            if name and is_variable and (slot := slot_of(steps, step)):
                self._saved.append(_variable(slot, name))
            if "next" in names and is_iterator(step.value) and not slot_of(steps, step):
                refuse_iterator(name)
            if step.role == "namespace":
                self._add_attributes(parent.value, parent.name)
            elif name and id(step.value) not in seen:
                seen.add(id(step.value))
                self._saved += _state_of(step.value, name)

    def _add_attributes(self, owner: Any, name: str) -> None:
        own = vars(owner)
        for table in [own, *(own[table] for table in MODULE_TABLES if is_module(owner))]:
            self._tables.append((owner, name, table, dict(table)))

    def assignments(self) -> list[Assignment]:
        """To the attributes of objects."""
        found = []
        for owner, path, table, before in self._tables:
            for key in before | table:
                old, new = before.get(key, ABSENT), table.get(key, ABSENT)
                if old is not new and original_of(old) is not original_of(new):
                    name = f"{path}.{key}".removeprefix("self.")
                    undo = _undoing(table, key, original_of(old))
                    found.append(Assignment(owner, key, name, original_of(old), new, undo))
        return found

    def other_changes(self) -> list[Saved]:
        return [each for each in self._saved if each.is_changed()]

    def restore(self) -> None:
        for assignment in self.assignments():
            assignment.undo()
        for each in self.other_changes():
            each.restore()


def _undoing(table: dict[str, Any], key: str, old: Any) -> Callable[[], None]:
    def undo() -> None:
        if old is not ABSENT:
            table[key] = old
        else:
            with contextlib.suppress(KeyError):
                del table[key]

    return undo
