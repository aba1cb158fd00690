"""The numbers that code reads from a list of indices to learn how many nodes it has, as in
`int(batch.max()) + 1`. A trace takes such a number as it is, and holds while it stays the same."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._base.dtypes import INDICES
from ..._runtime.backend import backend_of
from ..record.operations import Node
from . import session


class Reading(NamedTuple):
    """An array of indices that is passed or captured, one row of it, or the largest of either."""

    argument: Node
    row: int | None = None
    is_largest: bool = False

    def _of(self, array: Any) -> int | None:
        backend, ids = backend_of(array), array if self.row is None else array[self.row]
        can_read = backend.is_real and not backend.is_transient() and all(ids.shape)
        return int(ids.max()) if can_read else None

    def as_int(self, tracer: Any) -> int | None:
        """None unless it is the largest, of an array that can be waited for."""
        if not self.is_largest:
            return None
        position, array, _ = session.current().inputs[self.argument]
        with tracer.paused():
            largest = self._of(array) if tracer.backend.is_real else None
        tracer.premises.append(lambda arguments: self._of(arguments[position]) == largest)
        return largest


def _reading(x: Any) -> Reading | None:
    if x.node.dtype not in INDICES:
        return None
    return Reading(x.node) if x.node in session.current().inputs else x.facts.get("reading")


def note_row(result: Any, x: Any, row: int) -> None:
    if (whole := _reading(x)) and whole == Reading(x.node):
        result.facts["reading"] = whole._replace(row=row)


def note_largest(result: Any, x: Any) -> None:
    if ids := _reading(x):
        result.facts["reading"] = ids._replace(is_largest=True)
