"""`gnnc.dag.Event`, which loaded programs use too."""

from typing import Any

from .. import _native
from .._arrays.devices import device_number, label_of


class Event:
    """A point in time, for `Record` and `Wait`."""

    def __init__(self, device: Any = "cpu") -> None:
        self._device = device_number(device)
        self._native = _native.Event(self._device)

    @property
    def device(self) -> str:
        return label_of(self._device)

    @property
    def handle(self) -> int:
        """The address of its CUevent, or 0 on the CPU."""
        return self._native.handle()

    def elapsed_time(self, end: "Event") -> float:
        """Waits for both events, and gives the milliseconds from this one to `end`."""
        return self._native.elapsed(end._native)
