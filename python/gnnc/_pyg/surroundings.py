"""The Python objects that a layer's code can reach. Only a trace would edit them, and only once,
so such an edit is undone and refused."""

import collections
import operator
import pickle
import random
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.inspector import Inspector

from .._jit.reach import Step, reach
from .session import Refusal

_CONTAINERS = (list, dict, set, collections.deque)
_SCOPES = (types.CellType, types.ModuleType, type)
_ABSENT = object()


class Saved(NamedTuple):
    problem: str
    is_changed: Callable[[], bool]
    restore: Callable[[], Any]


def _contents(container: Any) -> list[int]:
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return (sorted if isinstance(container, set) else list)(map(id, items))


def contents_of(container: Any, name: str) -> Saved:
    before: Any = dict(container) if isinstance(container, dict) else list(container)
    contents = _contents(container)

    def restore() -> None:
        container.clear()
        if isinstance(container, dict):
            for key, value in before.items():  # a Counter's `update` would add
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(before)

    problem = f"it changes the contents of {name}"
    return Saved(problem, lambda: _contents(container) != contents, restore)


def _variable(scope: Any, key: str, value: Any, name: str) -> Saved:
    get, put = (dict.get, operator.setitem) if type(scope) is dict else (getattr, setattr)
    problem = f"it assigns to {name}"
    return Saved(
        problem, lambda: get(scope, key, _ABSENT) is not value, lambda: put(scope, key, value)
    )


def _state(problem: str, get: Callable[[], Any], put: Callable[[Any], Any]) -> Saved:
    before = get()
    pickled = pickle.dumps(before)
    return Saved(problem, lambda: pickle.dumps(get()) != pickled, lambda: put(before))


def _array(array: Any, name: str) -> Saved:
    before = array.copy()
    problem = f"it changes the contents of {name}"
    return Saved(
        problem, lambda: array.tobytes() != before.tobytes(), lambda: np.copyto(array, before)
    )


def _saved(step: Step, parent: Step | None) -> Iterator[Saved]:
    value, name = step.value, step.name.removeprefix("self.")
    if parent and (parent.key == "__globals__" or isinstance(parent.value, _SCOPES)):
        yield _variable(parent.value, step.key, value, name)
    if step.role == "namespace":
        assert parent
        # What is assigned to a module is an effect, and PyG's inspector only keeps what it found.
        if not isinstance(parent.value, (torch.nn.Module, Inspector)):
            yield contents_of(value, parent.name.removeprefix("self."))
    elif not name:
        return
    elif isinstance(value, _CONTAINERS):
        if not (parent and isinstance(parent.value, Inspector)):
            yield contents_of(value, name)
    elif type(value) is np.ndarray and value.flags.writeable:
        yield _array(value, name)
    elif type(value) is random.Random:
        yield _state(f"it draws random numbers from {name}", value.getstate, value.setstate)
    elif isinstance(value, np.random.RandomState):
        yield _state(f"it draws random numbers from {name}", value.get_state, value.set_state)
    elif isinstance(value, np.random.Generator):
        bits = value.bit_generator
        problem = f"it draws random numbers from {name}"
        yield _state(problem, lambda: bits.state, lambda state: setattr(bits, "state", state))
    elif isinstance(value, (Iterator, random.SystemRandom)):
        raise Refusal(f"its code reaches {name}, whose state a trace could not put back")


def require_unchanged(saved: list[Saved]) -> None:
    for each in saved:
        if each.is_changed():
            raise Refusal(each.problem)


def restore(saved: list[Saved]) -> None:
    for each in saved:
        if each.is_changed():
            each.restore()


@contextmanager
def guarded(layer: Any) -> Iterator[set[int]]:
    """Gives the ids of the objects."""
    steps = reach([("self", layer)], ())
    parents = [steps[step.parent] if step.parent >= 0 else None for step in steps]
    saved = [each for pair in zip(steps, parents, strict=True) for each in _saved(*pair)]
    try:
        yield {id(step.value) for step in steps}
        require_unchanged(saved)
    finally:
        restore(saved)
