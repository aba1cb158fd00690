"""What the stand-ins of one trace keep besides its program."""

import functools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal

from ..record.dims import Dim
from ..record.operations import Node

# Whether the call that is being traced gives views: always, or only if the layout allows.
Viewing = Literal["always", "if possible", None]


@dataclass
class Session:
    follows_torch: bool = False
    """Whether the code was written for eager torch alone, so that torch's rules hold where `jit`
    has its own: for autocast, for methods that NumPy has too, and for Python's objects."""
    is_in_call: bool = False
    """Whether gnnc is carrying out an operator, a method or a library's function."""
    viewing: Viewing = None

    inputs: dict[Node, tuple[int, Any, Any]] = field(default_factory=dict)
    """For each array that is passed or captured: its position, itself, and its stand-in."""
    constant_views: dict[int, tuple[int, Callable[[], Any]]] = field(default_factory=dict)
    """By the id of a view of a constant: the id of its base, and what makes it a traced view."""
    constant_scopes: dict[int, Any] = field(default_factory=dict)
    """By id, the step of a scan in which a constant was made."""
    edited: set[int] = field(default_factory=set)
    """The ids of the captured arrays that have been edited."""
    relies_on_layout: bool = False
    """Whether an edit has passed through a view that only contiguous inputs give."""
    copies: list[Any] = field(default_factory=list)
    """The memories on both sides of each reshape that copies, but might not for other inputs."""
    substitutes: Mapping[int, Any] = field(default_factory=dict)
    """By id, what torch.compile passes in place of captured values."""
    graphs: dict[Any, Any] = field(default_factory=dict)
    """Those that were made from lists of edges, and from masks."""
    sizes: dict[Any, Dim] = field(default_factory=dict)
    """Those that are computed from other sizes."""

    read_sizes: dict[tuple[CodeType, int], list[Dim]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By instruction, the sizes that were taken for ints."""
    products: list[tuple[Node, Node]] = field(default_factory=list)
    """Eager torch saves the first of a pair, if the second needs a gradient."""
    statistics: set[Node] = field(default_factory=set)
    """A batch norm's. torch's own kernel updates these without a new version."""
    stand_ins: list[weakref.ref[Any]] = field(default_factory=list)
    failure: Exception | None = None
    """The first error that the trace raised into the function."""


class _State(threading.local):
    session: Session | None = None


state = _State()


def current() -> Session:
    if state.session is None:
        raise TypeError("a traced value was used after its jit function had returned")
    return state.session


@contextmanager
def begun(substitutes: Mapping[int, Any]) -> Iterator[Session]:
    enclosing, state.session = state.session, Session(substitutes=substitutes)
    session = state.session
    try:
        yield session
    finally:
        state.session, session.failure = enclosing, None
        session.inputs, session.constant_views, session.graphs = {}, {}, {}
        session.substitutes = {}


@contextmanager
def calling(viewing: Viewing = None, is_in_call: bool = True) -> Iterator[None]:
    session = current()
    enclosing = session.is_in_call, session.viewing
    session.is_in_call, session.viewing = is_in_call, viewing
    try:
        yield
    finally:
        session.is_in_call, session.viewing = enclosing


def note_failure(error: Exception) -> None:
    if state.session is not None and state.session.failure is None:
        state.session.failure = error


def noting_failure(function: Callable[..., Any]) -> Any:
    """The function that is traced may catch the error, and go a way that eager code would not."""

    @functools.wraps(function)
    def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            note_failure(error)
            raise

    return noting
