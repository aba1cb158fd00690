"""What arrays' libraries must be told when a launch uses their memory."""

from collections.abc import Iterable
from typing import Any

from .. import _native
from .._arrays.devices import CPU, current_stream, stream_handle
from .._base.imported import imported_torch
from .operations import Operation

# By the mark that their stream has yet to pass.
_in_flight: dict[int, object] = {}


def release_finished() -> None:
    for mark in list(_in_flight):
        if not _native.is_pending(mark):
            _in_flight.pop(mark, None)


class Loan:
    """The arrays of some operations, for as many launches as those get."""

    def __init__(self, operations: Iterable[Operation], device: int) -> None:
        self._device = device
        self._operations = list(operations)
        memories = frozenset().union(*(each._memories for each in self._operations))
        self._on_gpu = [each for each in memories if each.backend.device != CPU]
        self._shares_host_memory = device != CPU and len(self._on_gpu) < len(memories)
        backends = {each.backend for each in self._on_gpu}
        self._leader = max(backends, key=lambda backend: backend.precedence, default=None)
        self._written = [m.array for m in memories if m.is_written and m.backend.is_torch]
        self._needs_mark: dict[int, bool] = {}

    def stream(self, given: Any) -> int:
        if given is not None:
            return stream_handle(given, self._device)
        if self._device == CPU:
            return 0
        return self._leader.stream() if self._leader else current_stream(self._device)

    def launched(self, stream: int, given: Any) -> None:
        if self._written:
            # Autograd, and gnnc's own kept lookups, notice edits by a tensor's version.
            imported_torch().autograd.graph.increment_version(self._written)
        if self._device == CPU:
            return
        release_finished()
        if stream not in self._needs_mark:
            self._needs_mark[stream] = not self._announce(stream, given)
        if self._needs_mark[stream]:
            _in_flight[_native.Queue(self._device, stream).mark()] = self._operations

    def _announce(self, stream: int, given: Any) -> bool:
        """Whether the arrays' allocators will now, by themselves, not reuse them too soon. They
        reuse a GPU's memory in the order of its own stream, and the host's at once."""
        crossing = [each for each in self._on_gpu if each.stream != stream]
        if self._shares_host_memory or not all(each.backend.is_torch for each in crossing):
            return False
        if crossing:
            cuda = imported_torch().cuda
            known = cuda.current_stream(self._device) if given is None else given
            if type(known) is not cuda.Stream:  # another's may be destroyed before the tensors
                return False
            for each in crossing:
                each.array.record_stream(known)
        return True
