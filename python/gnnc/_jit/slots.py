"""Puts stand-ins in the variables, attributes and items where a function will find its floats and
its NumPy arrays."""

import functools
import io
import itertools
import queue
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._trace.arrays.session import noting_failure
from .._trace.arrays.varying import MATH, ORIGINAL_MATH, VaryingFloat
from .._trace.arrays.watched import Watched, watching
from .._trace.record.tracer import Tracer
from .arguments import Leaf
from .reach import Step, is_module, names_used
from .watch import Fetched

# Two threads must not both take a slot.
_lock = threading.Lock()
# These read an array's memory without asking its stand-in.
_UNWRAPPING = ("asarray", "array", "ascontiguousarray", "frombuffer", "memoryview", "bytes")


class Slot(NamedTuple):
    identity: Hashable
    get: Callable[[], Any]
    put: Callable[[Any], None]


class _Paused:
    """Stands for an iterator or a queue, which only the trace would advance."""

    def __init__(self, plain: Any, name: str) -> None:
        self._plain, self._name = plain, name

    def __getattr__(self, name: str) -> Any:
        if name in ("get", "get_nowait") and Tracer.is_active():
            refuse_iterator(self._name)
        return getattr(self._plain, name)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if Tracer.is_active():
            refuse_iterator(self._name)
        return next(self._plain)


@noting_failure
def refuse_iterator(name: str) -> None:
    raise TypeError(
        f"it takes values from {name}, which only the trace would do; take them outside the jit "
        "function, and pass them in"
    )


def is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase) and not is_module(value)


def original_of(value: Any) -> Any:
    """What a stand-in in a slot has replaced, or else `value` itself."""
    kind = type(value)
    if kind in (VaryingFloat, Watched, _Paused):
        return value._value if kind is VaryingFloat else value._plain
    return ORIGINAL_MATH.get(id(value), value)


def _item(holder: Any, key: Any) -> Slot:
    kind: Any = dict if isinstance(holder, dict) else list

    def get() -> Any:
        try:
            return kind.__getitem__(holder, key)
        except LookupError:
            return None

    return Slot((id(holder), key), get, functools.partial(kind.__setitem__, holder, key))


def _attribute(holder: Any, name: str) -> Slot:
    kind: Any = type if isinstance(holder, type) else object
    put = functools.partial(kind.__setattr__, holder, name)
    return Slot((id(holder), name), lambda: getattr(holder, name, None), put)


def slot_of(steps: Sequence[Step], step: Step) -> Slot | None:
    """Where the value is really kept, so that all ways to it lead there. None if that is fixed."""
    if step.parent < 0:
        return None
    owner, key = steps[step.parent].value, step.key
    own = {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
    if step.way == "item":
        # Some dicts keep each item a second time, as an attribute.
        is_only = isinstance(owner, (dict, list)) and (own is owner or key not in own)
        return _item(owner, key) if is_only else None
    if key in own:
        return _item(own, key)
    if isinstance(owner, types.CellType):
        return _attribute(owner, key)
    kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
    kind = next((kind for kind in kinds if key in vars(kind)), None)
    member = vars(kind)[key] if kind else None
    if isinstance(member, types.MemberDescriptorType):
        return _attribute(owner, key)
    return _attribute(kind, key) if member is step.value else None


@dataclass
class Floats:
    """How one trace is to treat floats, and then what it found. Each has a key of its own."""

    arguments: Mapping[Hashable, bool] = field(default_factory=dict)
    """By name, the arguments that are treated as captured floats, each with whether it varies."""
    slots: Mapping[Hashable, Slot] = field(default_factory=dict)
    """Of the captured floats that vary."""
    known: frozenset[float] | None = None
    """If given, every other float that meets an array is lifted out of the program."""
    walk: Callable[[], Sequence[Step]] = tuple
    """Finds what the function can reach."""
    steps: Sequence[Step] = ()
    """What that found before the trace."""

    pinned: set[Hashable] = field(default_factory=set)
    constants: set[float] = field(default_factory=set)
    read: set[int] = field(default_factory=set)
    """The ids of the NumPy arrays whose contents Python may have seen."""
    unwatched: set[int] = field(default_factory=set)
    """The ids of those that may be read past a stand-in, such as the items of a tuple."""
    unrepeated: list[tuple[str, bool]] = field(default_factory=list)
    """As in `Effects`."""
    undo: Callable[[], Any] = tuple
    """Takes those changes back."""
    shapes: Any = None
    """Of the arguments."""
    _fetched: dict[Hashable, Fetched] = field(default_factory=dict)

    def argument(self, leaf: Leaf, tracer: Tracer) -> Any:
        """For the latest of the tracer's arguments."""
        entry = tracer.tape.read(len(tracer.arguments) - 1, leaf.value)
        if not self.arguments[leaf.name]:
            return tracer.tape.require(entry)
        return VaryingFloat(tracer.tape, leaf.value, frozenset([leaf.name]), lambda: entry)

    def _stand_ins(self, tracer: Tracer) -> Iterator[tuple[Slot, Any]]:
        def enter(fetched: Fetched) -> int:
            tracer.number_argument(fetched)
            return tracer.tape.read(len(tracer.arguments) - 1, fetched.value)

        for key, slot in self.slots.items():
            value = slot.get()
            if slot.identity in self._fetched:
                continue
            if not issubclass(type(value), float):  # another thread has taken it
                self.pinned.add(key)
                continue
            fetched = self._fetched[slot.identity] = Fetched(value)
            keys = frozenset(k for k, each in self.slots.items() if each.identity == slot.identity)
            yield slot, VaryingFloat(tracer.tape, value, keys, functools.partial(enter, fetched))

    def _watched(self) -> Iterator[tuple[Slot, Any]]:
        watchers: dict[int, Watched] = {}
        may_unwrap = not names_used(self.steps).isdisjoint(_UNWRAPPING)
        for step in self.steps:
            array = step.value
            is_source = is_iterator(array) or isinstance(array, (queue.Queue, queue.SimpleQueue))
            is_paused = step.role == "object" and step.depth <= 1 and is_source
            if is_paused and (slot := slot_of(self.steps, step)) and slot.get() is array:
                yield slot, _Paused(array, step.name)
            if type(array) is not np.ndarray:
                continue
            slot = slot_of(self.steps, step)
            if not slot or may_unwrap:
                self.unwatched.add(id(array))
            if slot and slot.get() is array:
                note = functools.partial(self.read.add, id(array))
                yield slot, watchers.setdefault(id(array), watching(array, note))

    @contextmanager
    def standing_in(self, tracer: Tracer) -> Iterator[None]:
        self.pinned, self._fetched = tracer.tape.pinned, {}
        self.constants = tracer.floats = set(self.known or ())
        tracer.lifts_floats = self.known is not None
        steps, replaced = self.steps, []
        has_floats = self.slots or any(self.arguments.values())
        with _lock:
            uses_of_math = [
                (slot, MATH[id(step.value)])
                for step in steps
                if has_floats and id(step.value) in MATH and (slot := slot_of(steps, step))
            ]
            for slot, stand_in in itertools.chain(
                self._stand_ins(tracer), uses_of_math, self._watched()
            ):
                replaced.append((slot, slot.get(), stand_in))
                slot.put(stand_in)
        try:
            yield
        finally:
            for slot, original, stand_in in reversed(replaced):
                if slot.get() is stand_in:
                    slot.put(original)
                elif isinstance(stand_in, VaryingFloat):
                    stand_in._pinned()  # it was assigned to, and perhaps read again
            if replaced:
                self._remove_stored(tracer)

    def _remove_stored(self, tracer: Tracer) -> None:
        """The function may have kept a stand-in, as in `self.last = self.rate`."""
        steps = self.walk()
        for step in steps:
            value, kind = step.value, type(step.value)
            is_ours = (kind is VaryingFloat and value._tape is tracer.tape) or (
                kind is Watched and getattr(value._note_read, "func", None) == self.read.add
            )
            if is_ours and kind is VaryingFloat:
                value._pinned()  # or a later call would not store its new value
            if (is_ours or kind is _Paused) and (slot := slot_of(steps, step)):
                slot.put(original_of(value))

    def marked(self, steps: Sequence[Step]) -> Sequence[Step]:
        """With the role "number" for the floats that vary."""

        def mark(step: Step) -> Step:
            slot = slot_of(steps, step) if isinstance(step.value, float) else None
            fetched = self._fetched.get(slot.identity) if slot else None
            return step._replace(role="number", value=fetched) if fetched else step

        return list(map(mark, steps)) if self._fetched else steps
