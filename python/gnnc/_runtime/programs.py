"""Compiles programs, through the caches in memory and on disk."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from .. import _native
from .._base.dtypes import DTYPES, DType
from .._base.locations import note_diagnosed_lines


class Part(IntEnum):
    """gnnc_part_t."""

    DATA = 0
    SCALAR = 1
    OFFSETS = 2
    NEIGHBOURS = 3
    EDGE_IDS = 4
    DEGREES = 5
    ITEMS = 6
    SPLITS = 7
    RESULT = 8
    SOURCES = 9
    DESTINATIONS = 10
    TABLE = 11


HOST_PARTS = (Part.SCALAR, Part.TABLE)
"""Those that are in host memory on every target."""


class Port(NamedTuple):
    part: Part
    argument: int
    reversed: bool
    dtype: DType
    shape: tuple[int, ...]  # -1 - i stands for size number i

    def shape_for(self, sizes: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([size if size >= 0 else sizes[-1 - size] for size in self.shape])


class Executable:
    """One compiled function."""

    def __init__(self, handle: str, artifact: bytes, name: str, target: str, tf32: bool) -> None:
        self.handle, self.artifact = handle, artifact
        self.target = target
        self.is_interpreted = target == "reference"
        self.native = _native.Function(artifact, name, 0 if target.startswith("sm_") else -1)
        self.size_names, inputs, outputs, self.steps = self.native.signature()
        self.allows_tf32 = tf32
        self.inputs, self.outputs = (
            [Port(Part(p), i, flip, DTYPES[t], tuple(shape)) for p, i, flip, t, shape in ports]
            for ports in (inputs, outputs)
        )
        self.graph_ports = [
            (i, port) for i, port in enumerate(self.inputs) if port.part > Part.SCALAR
        ]
        self.graph_arguments = sorted({port.argument for _, port in self.graph_ports})
        self.runners: dict[Any, _native.Runner] = {}  # by backend
        self.name = name
        self.source = ""
        """Its MLIR, if this process has compiled it."""
        self.source_to_tune: str | None = None
        self.tuned: Executable | None = None
        """What eager calls run in its place, once one of them has timed `source_to_tune`."""

    def explained(self, title: str) -> list[str]:
        """Its lines in `explain`."""
        notes = self.native.notes() or ["no per-edge tensor is stored"]
        lines = (self.tuned or self).steps + notes * (not self.is_interpreted)
        return [f"{title}, on {self.target}:", *(f"  {line}" for line in lines)]


@dataclass(frozen=True)
class Stats:
    """Work that this process has done because no cache held its result."""

    compilations: int
    """Programs compiled."""
    links: int
    """Programs whose PTX was linked for a GPU."""


_compilations = 0
_lock = threading.Lock()
_artifacts: dict[str, bytes] = {}
_executables: dict[str, Executable] = {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


# The parent may have been compiling on another thread.
os.register_at_fork(after_in_child=_renew_lock)


def stats() -> Stats:
    return Stats(_compilations, _native.link_count())


def _request(source: str, target: str, stage: str = "", schedule: str = "") -> _native.Request:
    return _native.Request(source, target, stage, schedule or os.environ.get("GNNC_SCHEDULE", ""))


def _is_autotuning() -> bool:
    setting = os.environ.get("GNNC_AUTOTUNE", "")
    if setting not in ("", "0", "1"):
        raise ValueError(f"GNNC_AUTOTUNE is {setting!r}; use 0 or 1")
    if setting == "1" and os.environ.get("GNNC_SCHEDULE"):
        raise ValueError("GNNC_AUTOTUNE and GNNC_SCHEDULE both choose schedules; set only one")
    return setting == "1"


def _compile(request: _native.Request) -> bytes:
    try:
        return request.compile()
    except ValueError as error:
        note_diagnosed_lines(error)
        raise


def text_after(stage: str, source: str, target: str) -> str:
    return _compile(_request(source, target, stage)).decode()


def cached_text(stage: str, source: str) -> bytes:
    """The text after a stage that is the same for all targets."""
    request = _native.Request(source, "reference", stage, "")
    key = request.key()
    if (text := _native.cache_load(key)) is None:
        text = _compile(request)
        _native.cache_store(key, text)
    return text


def _artifact(request: _native.Request, key: str) -> bytes:
    global _compilations
    artifact = _artifacts.get(key) or _native.cache_load(key)
    if artifact is None:
        artifact = _compile(request)
        _compilations += 1
        _native.cache_store(key, artifact)
    _artifacts[key] = artifact
    return artifact


def load(
    source: str, target: str, name: str, tf32: bool, schedule: str | None = None
) -> Executable:
    """The function `name` of what `source` compiles to. `tf32` is whether `source` allows TF32."""
    request = _request(source, target, "", schedule or "")
    key, tunes = request.key(), schedule is None and _is_autotuning() and target != "reference"
    handle = f"{key}:{name}{':tuned' * tunes}"
    with _lock:
        if handle not in _executables:
            _executables[handle] = Executable(handle, _artifact(request, key), name, target, tf32)
            _executables[handle].source = source
            _executables[handle].source_to_tune = source if tunes else None
    return _executables[handle]


def find(handle: str) -> Executable:
    if handle not in _executables:
        raise ValueError(
            f"the gnnc program {handle} was compiled in another process; trace the model again here"
        )
    return _executables[handle]
