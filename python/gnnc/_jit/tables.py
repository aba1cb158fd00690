"""Lets the compiler see small sparse tables, such as coupling coefficients, and guards them.

A table stays an argument, so one trace serves whatever it holds. Each call picks the variant of the
program that was compiled for the present contents, or else the one that reads the table.
"""

import ctypes
import sys
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.devices import CPU
from .._arrays.exchange import is_jax, is_torch
from .._arrays.library import Array
from .._runtime.backend import Backend, backend_of
from .._runtime.doubts import CHECKS, Doubt, Witness
from .._trace.record.program import Contents, Program

# The values that each table has been compiled for, by its position and its number of bytes.
History = dict[Hashable, set[bytes]]

_MOST_VALUES = 3
_MOST_WITNESSES = 64
# Reading tables from a GPU waits for it. That may be done this often in a row, and in the long run
# once for so many calls.
_MOST_READS, _CALLS_PER_READ = 32, 16


def _is_sparse(table: bytes, dtype: str, rank: int) -> bool:
    """One of all zeros is more likely a state. A single number with three axes couples scalars."""
    values = np.frombuffer(table, dtype)
    most = 1 if len(values) == 1 and rank >= 3 else len(values) // 2
    return bool(0 < np.count_nonzero(values) <= most and np.isfinite(values).all())


def _is_plain_memory(tensor: Array) -> bool:
    return bool(tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg())


def _bytes_of(array: Array) -> bytes:
    if not is_torch(array):
        return np.asarray(array).tobytes()
    if not _is_plain_memory(array):
        array = array.detach().cpu().resolve_neg().contiguous()
    return ctypes.string_at(array.data_ptr(), array.nbytes)


def _is_on_host(array: Array) -> bool:
    return not is_torch(array) or bool(array.is_cpu)


def _is_symbolic(array: Array, backend: Backend, is_constant: bool) -> bool:
    """Whether a framework records the call, and will run it again on other contents."""
    if backend.is_jax:
        return isinstance(array, sys.modules["jax"].core.Tracer)
    if not backend.is_traced:
        return False
    # Any operation on a constant would be recorded too, so it must be readable as it is.
    return not (is_constant and (not is_torch(array) or _is_plain_memory(array)))


def _is_readable(array: Array, is_passed: bool) -> bool:
    """Whether it needs no gradient, and an edit shows without waiting for a GPU at each call."""
    if is_torch(array):
        is_watched = array.is_cpu or not array.is_inference()
        return bool(is_watched and array.data_ptr() and not array.requires_grad)
    if is_jax(array):  # which keeps a copy on the host once it has been read
        return backend_of(array).device == CPU or not is_passed
    return isinstance(array, np.ndarray)


class _Verified(NamedTuple):
    """Tables on a GPU as they were read. Holding them keeps their addresses from being reused."""

    contents: dict[int, bytes]
    tensors: list[Array]
    witness: Witness
    doubts: list[Doubt]


def _joined(backend: Backend, tensors: Sequence[Array]) -> list[Array]:
    """So that the GPU verifies them all in two launches."""
    return [backend.concat([each if each.ndim == 1 else each.reshape(-1) for each in tensors])]


# A caller's CUDA graph may verify these at any later time.
_in_cuda_graphs: dict[int, _Verified] = {}


class Tables:
    """The arguments of one trace that may be tables."""

    def __init__(
        self,
        program: Program,
        positions: Sequence[int],
        passed: Container[int],
        constants: Mapping[int, Array],
    ) -> None:
        """`constants` has, by position, the arrays that the function made while it was traced."""
        self._nodes = {at: program.arguments[at][0] for at in positions}
        self._passed, self._constants = passed, constants
        self.history: History = {}
        self._accepted: dict[int, bytes] = {}
        self._verified: dict[Hashable, _Verified] = {}
        self._credit = _MOST_READS * _CALLS_PER_READ

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def contents(
        self, arguments: Sequence[Any], backend: Backend, sizes: dict[Any, Any]
    ) -> Contents:
        """What this call's program may assume. What only a GPU can confirm joins the call's doubts,
        which are in `sizes`."""
        found: dict[int, bytes] = {}
        on_device: dict[int, Array] = {}
        for at in list(self._nodes):
            array = self._constants.get(at, arguments[at])
            if at in self._constants and at in self._accepted and is_torch(array):
                found[at] = self._accepted[at]
            elif _is_symbolic(array, backend, at in self._constants):
                continue
            elif not _is_readable(array, at in self._passed):
                self._nodes.pop(at, None)
            elif _is_on_host(array) or (at in self._constants and not backend.is_transient()):
                found |= self._read(at, array)
            else:
                on_device[at] = array
        if on_device:
            found |= self._on_device(on_device, backend, sizes)
        return tuple(sorted(found.items()))

    def stored(self, arguments: Sequence[Any], backend: Backend) -> Contents:
        """For an artifact, which holds what is captured but cannot check what is passed."""
        self._nodes = {at: node for at, node in self._nodes.items() if at not in self._passed}
        return self.contents(arguments, backend, {})

    def _read(self, at: int, array: Array) -> dict[int, bytes]:
        """Nothing if it is no table or keeps changing, and then it is never read again."""
        table = _bytes_of(array)
        if (known := self._accepted.get(at)) == table:
            return {at: known}  # which has its hash already
        node, values = self._nodes.get(at), self.history.get((at, len(table)), set())
        if (
            node is None
            or len(values | {table}) > _MOST_VALUES
            or not str(array.dtype).endswith(node.dtype)
            or not _is_sparse(table, node.dtype, len(node.dims))
        ):
            self._nodes.pop(at, None)
            return {}
        self.history[at, len(table)], self._accepted[at] = values | {table}, table
        return {at: table}

    def _on_device(
        self, tensors: dict[int, Array], backend: Backend, sizes: dict[Any, Any]
    ) -> dict[int, bytes]:
        """The host sees the edits that torch counts, and the GPU looks for the others."""
        known = self._verified.get(_marks_of(tensors))
        if known and known.witness.vouches(_joined(backend, known.tensors), known.doubts):
            self._credit = min(self._credit + 1, _MOST_READS * _CALLS_PER_READ)
            sizes[CHECKS] = [*sizes.get(CHECKS, ()), *known.doubts]
            if backend.is_transient():
                _in_cuda_graphs[id(known)] = known
            return known.contents
        if backend.is_transient():
            return {}

        self._credit -= _CALLS_PER_READ
        found: dict[int, bytes] = {}
        for at, tensor in tensors.items():
            # An edit that torch did not count has spoilt a call, and the next one would too.
            if self._credit < 0 or (known and known.contents[at] != _bytes_of(tensor)):
                self._nodes.pop(at, None)
            else:
                found |= self._read(at, tensor)
        if len(self._verified) >= _MOST_WITNESSES or not found:
            self._verified = {}
        if kept := {at: tensors[at] for at in found}:
            held = [t.detach().view(-1) if t.is_contiguous() else t.detach() for t in kept.values()]
            witness = Witness(backend, _joined(backend, held))
            self._verified[_marks_of(kept)] = _Verified(found, held, witness, [])
        return found


def _marks_of(tensors: Mapping[int, Array]) -> Hashable:
    return tuple([(at, t.data_ptr(), t._version, t.stride()) for at, t in tensors.items()])
