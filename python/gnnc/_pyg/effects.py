"""What a layer does to itself. A trace undoes it and returns it, and each call then repeats it."""

import pickle
import random
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .._base import pytrees
from .._jit.reach import is_plain
from . import session, stand_ins, surroundings
from .session import Refusal


class Effect(NamedTuple):
    """On the attribute `name` of the submodule `path`.

    It is set to a "result" or a "constant". Or it is a buffer, and a "count" adds `constant` to it,
    or a "blend" moves it that part of the way to a result. `turn` counts its earlier updates.
    """

    kind: Literal["result", "constant", "count", "blend"]
    path: tuple[str, ...]
    name: str
    constant: Any = None
    turn: int = 0


_ABSENT = object()


def _modules_of(layer: Any) -> list[tuple[tuple[str, ...], Any]]:
    return [(tuple(name.split(".")) if name else (), m) for name, m in layer.named_modules()]


def buffers_of(layer: Any) -> dict[int, tuple[tuple[str, ...], str]]:
    return {
        id(buffer): (path, name)
        for path, module in _modules_of(layer)
        for name, buffer in module.named_buffers(recurse=False)
    }


def _generator_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


class Snapshot:
    """The attributes of a layer and its submodules, the contents of their containers, and the
    state of Python's and NumPy's generators."""

    def __init__(self, layer: Any) -> None:
        self._generators = _generator_states()
        self._tables = [
            (path, table, dict(table))
            for path, module in _modules_of(layer)
            for table in (vars(module), module._buffers)
        ]
        self._containers = [
            surroundings.contents_of(value, name)
            for _, table, _ in self._tables
            for name, value in table.items()
            if isinstance(value, (list, dict, set)) and name != "_buffers"
        ]
        self._saved = [surroundings.contents_of(table, "") for _, table, _ in self._tables]

    def changes(self) -> dict[Effect, Any]:
        if _generator_states() != self._generators:
            raise Refusal("it draws random numbers in Python or NumPy")
        surroundings.require_unchanged(self._containers)
        effects: dict[Effect, Any] = {}
        for path, table, before in self._tables:
            for name in before | table:
                value = table.get(name, _ABSENT)
                if value is before.get(name, _ABSENT):
                    continue
                if id(before.get(name)) in session.current().updated:
                    raise Refusal(f"it both updates and replaces its buffer {name}")
                if is_plain(value):
                    effects[Effect("constant", path, name, value)] = None
                elif all(
                    x is None or isinstance(x, stand_ins.StandIn) for x in pytrees.leaves_of(value)
                ):
                    effects[Effect("result", path, name)] = value
                else:
                    raise Refusal(f"it changes its attribute {name}")
        return effects

    def restore(self) -> None:
        surroundings.restore(self._saved + self._containers)


def update(kind: Literal["count", "blend"], buffer: Any, constant: Any, result: Any = None) -> None:
    current = session.current()
    if id(buffer) not in current.buffers:
        raise Refusal("it updates statistics that are not its own buffers")
    place = current.buffers[id(buffer)]
    turn = sum((each.path, each.name) == place for each in current.updates)
    current.updates[Effect(kind, *place, constant, turn)] = result
    current.updated.add(id(buffer))


def repeat(layer: Any, effects: dict[Effect, Any]) -> None:
    """Buffers that are updated alike share a kernel."""
    groups: dict[tuple[int, Any, Any], list[tuple[Any, Any]]] = {}
    for (kind, path, name, constant, turn), result in effects.items():
        module = layer
        for step in path:
            module = module._modules[step]
        if kind in ("count", "blend"):
            groups.setdefault((turn, kind, constant), []).append((module._buffers[name], result))
        else:
            setattr(module, name, result if kind == "result" else constant)
    for (_, kind, constant), group in sorted(groups.items(), key=lambda item: item[0]):
        buffers, results = zip(*group, strict=True)
        if kind == "count":
            torch._foreach_add_(buffers, constant)
        else:
            torch._foreach_lerp_(buffers, results, constant)
