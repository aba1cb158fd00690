"""Checks that do not wait for the GPU.

A doubt is a check whose outcome only the device knows. It goes to the runtime with each call that
depends on it. If the check has failed, the device makes that call's results NaN and posts the
fault, which a later call raises.
"""

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._arrays.library import Array, ArrayLibrary
from .._arrays.sizes import Size
from .._base.imported import imported_torch
from .._errors import OutOfBoundsError
from .derivations import Counts, describe_fault

# A status, its subject, and the counts that it was checked against. The subject is the array that
# the caller gave, as in `describe_fault`, or LOOKUP, or else the whole message. It is a plain
# tuple, which torch.compile can carry.
Doubt = tuple[Any, str, tuple[Size, Size, Size]]

LOOKUP = "lookup"
CHECKS = "#checks"
"""The key, among a call's sizes, of its doubts that belong to no graph. Backward gets them too."""
NO_COUNTS = (0, 0, 0)

_STALE = (
    "a tensor of indices, edges, labels or edge weights, or a sparse table, was written in a way "
    "that torch does not count (through .data, by another library or by a CUDA graph's replay), "
    "after gnnc had prepared it; call torch.autograd.graph.increment_version(tensor) after such a "
    "write, and capture again any CUDA graph that uses the table"
)


class LateFault(OutOfBoundsError):
    """A fault of work that the GPU has already done."""


def describe(words: Sequence[int], subject: str, counts: Sequence[int]) -> str | None:
    fault, at, value = words
    if not fault:
        return None
    if subject in ("indices", "edge_index", "batch"):
        return describe_fault(list(words), Counts(*counts), subject)
    if subject == LOOKUP:
        return f"index {value}, at position {at}, is out of bounds for an axis of size {counts[0]}"
    return subject


def packed(doubts: Sequence[Doubt]) -> tuple[list[Array], str, list[Size]]:
    """As an operator takes them: the statuses, a line for each subject, and all the counts."""
    counts = [count for doubt in doubts for count in doubt[2]]
    return [doubt[0] for doubt in doubts], "\n".join(doubt[1] for doubt in doubts), counts


def unpacked(statuses: list[Array], subjects: str, counts: list[Size]) -> list[Doubt]:
    triples = zip(counts[::3], counts[1::3], counts[2::3], strict=True)
    return list(zip(statuses, subjects.splitlines(), triples, strict=True))


def settle(backend: ArrayLibrary, doubts: Sequence[Doubt]) -> None:
    """Waits for their outcomes, and raises the first fault."""
    for status, subject, counts in doubts:
        if problem := describe(backend.to_numpy(status).tolist(), subject, counts):
            if backend.device >= 0:
                _native.take_fault()  # which would otherwise be raised a second time
            raise OutOfBoundsError(problem)


def _raise_posted() -> None:
    if fault := _native.take_fault():
        if fault[1] == _STALE:
            Witness.epoch += 1
        raise LateFault(
            f"{describe(*fault)}. The GPU found this during an earlier call, whose floating-point "
            "results are NaN"
        )


def before_call(backend: ArrayLibrary, doubts: Sequence[Doubt]) -> None:
    if backend.device < 0:
        settle(backend, doubts)
    elif _native.fault_is_posted() and not backend.is_transient():
        backend.synchronize()  # or work that is still queued would post the fault again
        _raise_posted()


def after_call(backend: ArrayLibrary, doubts: Sequence[Doubt], results: Sequence[Array]) -> None:
    if doubts and backend.device >= 0:
        _native.enforce_doubts(list(doubts), list(results), backend.device, backend.stream())


def check() -> None:
    """Raises the error of a bad index that a GPU has met and no call has reported yet.

    Under torch.compile and in a CUDA graph, gnnc cannot wait to hear of one. It makes the results
    NaN instead, and raises at a later call. This waits for torch's current stream first.
    """
    torch = imported_torch()
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()
    _raise_posted()


class Digests:
    """Hashes of tensors that are to be recorded, or else verified, in one launch."""

    def __init__(self, backend: Any, records: bool) -> None:
        self._backend, self._records = backend, records
        self._tensors: list[Array] = []
        self._digests: list[Array] = []

    def add(self, tensors: Sequence[Array], digests: Sequence[Array]) -> "Digests":
        self._tensors += tensors
        self._digests += digests
        return self

    def launch(self) -> None:
        if self._tensors:
            _native.digest(self._backend.host, self._tensors, self._digests, self._records)


class Witness:
    """Lets the GPU verify that some tensors still hold what they do now.

    Its work is launched at once, unless it is given `Digests` that the caller will launch.
    """

    epoch = 0
    """Grows when any is found changed. The report does not say which, so all are then given up."""

    def __init__(
        self, backend: ArrayLibrary, tensors: Sequence[Array], later: Digests | None = None
    ) -> None:
        self._backend, self._epoch = backend, Witness.epoch
        self._digests = [backend.empty((_native.DIGEST_WORDS,), "int64") for _ in tensors]
        self._is_relied_on = False
        self._digest(tensors, True, later)

    def vouches(
        self, tensors: Sequence[Array], doubts: list[Doubt], later: Digests | None = None
    ) -> bool:
        """Whether what was made from the tensors may be used again. If so, it verifies them in
        stream order, and sees that `doubts` has the outcome."""
        if self._epoch != Witness.epoch:
            return False
        self._digest(tensors, False, later)
        if not self._is_relied_on:
            doubts += [(digest[:3], _STALE, NO_COUNTS) for digest in self._digests]
            self._is_relied_on = True
        return True

    def _digest(self, tensors: Sequence[Array], records: bool, later: Digests | None) -> None:
        if later:
            later.add(tensors, self._digests)
        else:
            Digests(self._backend, records).add(tensors, self._digests).launch()
