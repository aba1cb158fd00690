"""What one trace of a layer keeps besides its program."""

import functools
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn

from .._trace.arrays.value import Traced
from .._trace.record.dims import Dim
from .._trace.record.tracer import Tracer
from .edits import Uses

_LIBRARIES = {"gnnc", "torch", "torch_geometric", *sys.stdlib_module_names}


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
    uses: Uses = field(default_factory=Uses)
    failure: Exception | None = None
    """The first error that the trace raised into the layer's code."""


class _State(threading.local):
    session: Session | None = None
    finished: Uses | None = None
    """Of the last trace, until its maker has taken them."""
    is_annealing = False
    """Whether the last trace was made for a new value of a float."""


state = _State()


def is_tracing() -> bool:
    """False on other threads, and while gnnc itself works on real tensors."""
    return state.session is not None and Tracer.is_active()


def noting_failure(function: Callable[..., Any]) -> Any:
    """The layer's code may catch the error, and go a way that it would not go in PyG."""

    @functools.wraps(function)
    def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            note_failure(error)
            raise

    return noting


def note_failure(error: Exception) -> None:
    if state.session is not None and state.session.failure is None:
        state.session.failure = error


@noting_failure
def refuse(reason: str) -> NoReturn:
    raise Refusal(reason)


def is_users(module: str) -> bool:
    """PyG names the modules that it generates after the layer's."""
    is_generated = module.endswith(("_propagate", "_edge_updater"))
    return not is_generated and module.partition(".")[0] not in _LIBRARIES


def is_asked_by_user() -> bool:
    """Whether the caller's caller is a layer's own code. PyG's code does the same for each kind of
    graph or size, so only that of others must not be misled by a stand-in."""
    return is_users(str(sys._getframe(2).f_globals.get("__name__")))


def current() -> Session:
    if state.session is None:
        raise TypeError("a tensor was kept from the trace of an accelerated layer, and is empty")
    return state.session
