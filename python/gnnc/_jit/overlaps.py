"""A trace takes each input for memory of its own. So none may overlap one that it edits."""

import types
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.exchange import is_torch
from .._runtime.backend import backend_of


def _outline(array: Any) -> Any:
    """A NumPy array at the same addresses, which is never read."""
    backend = backend_of(array)
    address, _, shape, strides = backend.view(backend.unwrapped(array))
    interface = {"data": (address, True), "shape": tuple(shape), "version": 3}
    interface |= {
        "typestr": f"|V{array.itemsize}",
        "strides": tuple(n * array.itemsize for n in strides),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _overlap(a: Any, b: Any) -> bool:
    if backend_of(a).is_traced:  # with no addresses, one storage must do as a sign
        return True
    return 0 not in (*a.shape, *b.shape) and bool(np.shares_memory(_outline(a), _outline(b)))


def _storage_of(array: Any) -> int:
    """Arrays for which it differs are taken not to overlap."""
    if not is_torch(array):
        return 0
    storage = backend_of(array).unwrapped(array).untyped_storage()
    is_plain = type(array).__name__ in ("Tensor", "Parameter") and not array.is_meta
    return int(storage.data_ptr() if is_plain else storage._cdata)


class Overlaps:
    """Numbers are positions among a program's arguments."""

    def __init__(
        self, edited: Sequence[int], passed: Sequence[int], captured: Sequence[int]
    ) -> None:
        self.read_by_python: list[weakref.ref[Any]] = []
        self._edited, self._passed, self._captured = edited, passed, captured
        self._edits_passed = not set(edited).isdisjoint(passed)
        self._settled: tuple[list[int] | None, dict[int, list[int]]] = None, {}

    def refuse(self, arguments: list[Any]) -> None:
        # A model captures many arrays, so those are compared with each other only when they change.
        captured, checked = [id(arguments[at]) for at in self._captured], [*self._passed]
        known, edited = self._settled
        if captured != known:
            checked, edited = [*checked, *self._captured], {}
            for position in self._edited:
                edited.setdefault(_storage_of(arguments[position]), []).append(position)
        suspects = [(at, arguments[at]) for at in checked]
        suspects += [(-1, array) for each in self.read_by_python if (array := each()) is not None]
        for at, array in suspects:
            for position in edited.get(_storage_of(array), ()):
                if at != position and _overlap(array, arguments[position]):
                    raise ValueError(
                        "a jit function edits an array that shares memory with another of its "
                        "inputs, which would miss the edit; pass a copy as one of them"
                    )
        if not self._edits_passed:
            self._settled = captured, edited
