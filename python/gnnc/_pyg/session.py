"""What one trace of a layer keeps besides its program."""

import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from .._trace.dims import Dim
from .._trace.trace import Tracer
from .._trace.value import Traced


class Refusal(Exception):
    """Why a call cannot be compiled, as a clause for `explain`."""


@dataclass
class Session:
    buffers: dict[int, tuple[tuple[str, ...], str]]
    """By id, the module and the name of each of the layer's buffers."""
    updates: dict[Any, Traced | None] = field(default_factory=dict)
    """The effects on buffers, in order, each with the result that it needs."""
    updated: set[int] = field(default_factory=set)
    """The ids of those buffers."""
    stand_ins: list[weakref.ref[Any]] = field(default_factory=list)
    read_sizes: dict[tuple[CodeType, int], list[Dim]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By instruction, the sizes that were taken for ints."""


class _State(threading.local):
    session: Session | None = None


state = _State()


def is_tracing() -> bool:
    """False on other threads, and while gnnc itself works on real tensors."""
    return state.session is not None and Tracer.is_active()


def current() -> Session:
    if state.session is None:
        raise TypeError("a tensor was kept from the trace of an accelerated layer, and is empty")
    return state.session
