"""Runs operations one after another, or records them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .. import _native
from .._arrays.devices import device_number, label_of
from .._runtime import callbacks
from .call import Call
from .graphs import Dag, Node
from .loans import Loan, release_finished
from .operations import Operation, params_for


class Queue:
    """Runs what it is given on `stream`, or by default on whichever stream is current. It serves
    one thread at a time."""

    def __init__(self, device: Any = "cpu", stream: Any = None) -> None:
        self._device, self._stream = device_number(device), stream
        self._last_stream = Loan([], self._device).stream(stream)
        self._recording: Dag | None = None

    @property
    def device(self) -> str:
        return label_of(self._device)

    def submit(self, operation: Operation) -> Node | None:
        """Gives the new node if the queue is recording."""
        if (dag := self._recording) is not None:
            last = next(reversed(dag._operations), None)
            return dag.add(operation, after=last or ())
        params = params_for(operation, self._device)
        loan = Loan([operation], self._device)
        handle = self._last_stream = loan.stream(self._stream)
        try:
            callbacks.raising(_native.Queue(self._device, handle).submit, params)
        finally:
            loan.launched(handle, self._stream)
        return None

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Submits a `Call`, and gives its result."""
        call = Call(function, *args, **kwargs)
        self.submit(call)
        return call.result

    @contextmanager
    def record(self) -> Iterator[Dag]:
        """Inside the `with` block nothing runs: each operation joins the DAG, after the last."""
        self._refuse_while_recording("begin another recording")
        self._recording = Dag(self.device)
        try:
            yield self._recording
        finally:
            self._recording = None

    def synchronize(self) -> None:
        """Waits for the stream that the queue last used."""
        self._refuse_while_recording("synchronize")
        _native.Queue(self._device, self._last_stream).synchronize()
        release_finished()

    def _refuse_while_recording(self, action: str) -> None:
        if self._recording is not None:
            raise ValueError(f"a queue cannot {action} while it is recording")
