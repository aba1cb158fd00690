"""What a traced function sees in place of arrays and of their sizes."""

import numbers
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from ..._arrays.devices import CPU
from ..._arrays.exchange import has_dlpack, is_jax
from ..._base.hooks import Hook
from ..._base.imported import imported_torch
from ..._base.locations import asking_package, is_library
from ..record.dims import Dim
from ..record.operations import Node
from ..record.refusals import NO_VALUE, UNKNOWN_LAYOUT, refuse_custom_backward
from ..record.requests import Comparison
from ..record.tracer import Tracer
from . import layouts, session
from .watched import Watched

# operators.py provides these.
constant_array: Hook[Callable[[float], "Traced"]] = Hook()
count_at_run_time: Hook[Callable[[Dim], "Traced"]] = Hook()
float_operand: Hook[Callable[[Any], "Traced | float"]] = Hook()
counts_rows: Hook[Callable[[Dim], bool]] = Hook()
tensor_class: Hook[type["Traced"]] = Hook()


def refusing(problem: str) -> Callable[..., NoReturn]:
    def method(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise TypeError(problem)

    return method


def records_gradients() -> bool:
    torch = imported_torch()
    return torch is None or bool(torch.is_grad_enabled())


def recording_gradients(is_on: bool = True) -> AbstractContextManager[Any]:
    if records_gradients() == is_on:
        return nullcontext()
    torch = imported_torch()
    manager: AbstractContextManager[Any] = torch.enable_grad() if is_on else torch.no_grad()
    return manager


class Link(NamedTuple):
    """How a view is taken from `parent`, and how a new value of the view goes back into it."""

    parent: "Traced"
    read: Callable[["Traced"], "Traced"]
    write: Callable[["Traced", "Traced"], "Traced"]
    is_detached: bool = False
    is_counted: bool = True
    """Whether an edit through it gives the tensor a new version, unlike one through `.data`."""


class Guess:
    """Stands for a reshape that is taken to be a view, although another layout would copy."""

    def __init__(self, is_informed: bool) -> None:
        self.is_informed = is_informed


class Memory:
    """What an array shares with its views."""

    def __init__(self, scope: object) -> None:
        self.scope = scope
        self.may_have_gradient = records_gradients()
        self.edits: list[frozenset[Guess]] = []
        """For each edit, the guesses between the base and the view that it was made through."""
        self.has_history = False
        """Whether autograd has recorded an edit."""
        self.is_counted = False
        """Whether an edit has given it a new version."""
        self.is_callers = False
        self.refusal: str | None = None
        """Why it cannot be edited."""


def _is_number(node: Node, weak: bool, whole: bool) -> bool:
    return weak and not node.dims and (whole or node.is_number or node.is_by_value)


class Traced:
    """An array in a function being traced. An edit in place gives it another node, and its views
    are taken anew when they are next read.

    A `weak` one, such as a number that was passed in, takes the type of the arrays that it meets.
    A `whole` one is an int, held in a float64 so that one program serves ints and floats alike.
    """

    is_lookup = False
    """Whether it is `table[ids]`."""
    as_integer: "Traced | None" = None
    """If it is `whole` and computed, the same int in an int64, which holds more digits."""
    as_pair: Callable[[], "Extremes"] | None = None
    """If it is `x.max(1)` of tensors, makes the values and indices that torch would return."""
    absence: str | None = None
    """If it only stands for something that cannot be computed, the error for using it."""
    link: Link | None = None
    guesses: frozenset[Guess] = frozenset()
    has_layout = True
    """Whether `eager_strides` are what eager code would have."""
    _strides: layouts.Strides | None = None
    _edits_applied = _edits_checked = 0

    def __new__(cls, node: Node, weak: bool = False, whole: bool = False) -> "Traced":
        if Tracer.current().backend.is_torch and not _is_number(node, weak, whole):
            kind = tensor_class.get()
            return kind.__new__(kind, node)
        return object.__new__(cls)

    def __init__(self, node: Node, weak: bool = False, whole: bool = False) -> None:
        self._node = node
        self.whole = whole
        self.weak = weak
        self.tracer = Tracer.current()
        self.memory = Memory(self.tracer.scopes[-1] if self.tracer.scopes else None)
        self._facts: dict[str, Any] = {}
        session.current().stand_ins.append(weakref.ref(self))

    @property
    def node(self) -> Node:
        if self.absence:
            raise TypeError(self.absence)
        if edits := self.memory.edits:
            for guess in {g for path in edits[self._edits_checked :] for g in path ^ self.guesses}:
                if not guess.is_informed:
                    raise TypeError(UNKNOWN_LAYOUT)
                session.current().relies_on_layout = True
            self._edits_checked = len(edits)
            self.catch_up()
        return self._node

    @property
    def facts(self) -> dict[str, Any]:
        """What else is known of its present value, such as that it lists a graph's edges."""
        self.catch_up()
        return self._facts

    def catch_up(self) -> "Traced":
        """Applies the edits that were made through other views of its memory."""
        is_visible = self._node.scope is None or self._node.scope in self.tracer.scopes
        count = len(self.memory.edits)
        if self.link and count and not (self._edits_applied == count and is_visible):
            with session.calling(), recording_gradients():
                self.become(self.link.read(self.link.parent.present()), count)
        return self

    def present(self) -> "Traced":
        """Its value now, whatever was guessed about its views."""
        return Traced(self.catch_up()._node, self.weak, self.whole)

    def become(self, value: "Traced", edits_applied: int) -> None:
        self._node, self.weak, self._edits_applied = value.node, value.weak, edits_applied
        self.is_lookup, self.as_pair, self._facts = False, None, {}

    def copied(self) -> "Traced":
        """Its value now, in memory of its own."""
        copy = Traced(self.node, self.weak, self.whole)
        copy.is_lookup, copy.as_integer = self.is_lookup, self.as_integer
        copy.as_pair, copy._facts = self.as_pair, dict(self._facts)
        return copy

    def viewing(
        self, link: Link, strides: layouts.Strides | None, guess: Guess | None = None
    ) -> "Traced":
        """Makes this new value a view, if the call that is being traced gives views."""
        if session.current().viewing:
            self.link, self.memory = link, link.parent.memory
            self.guesses = link.parent.guesses | {guess} if guess else link.parent.guesses
            self._strides = strides
            self.has_layout = link.parent.has_layout and strides is not None
            self._edits_applied = self._edits_checked = len(self.memory.edits)
        return self

    @property
    def eager_strides(self) -> layouts.Strides:
        return layouts.row_major(self.dims) if self._strides is None else self._strides

    @property
    def is_number(self) -> bool:
        return _is_number(self._node, self.weak, self.whole)

    @property
    def dtype(self) -> Any:
        """In the library of the call. gnnc's own name for it is `node.dtype`."""
        return self.tracer.backend.library_dtype(self.catch_up()._node.dtype)

    @property
    def dims(self) -> tuple[Dim, ...]:
        return (self.node if self.absence else self._node).dims

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def shape(self) -> tuple["TracedSize", ...]:
        return tuple(map(TracedSize, self.dims))

    @property
    def device(self) -> Any:
        return self.tracer.backend.library_device()

    @property
    def is_cuda(self) -> bool:
        return self.tracer.backend.device != CPU

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks for last. Libraries get the truth, since they read C structs."""
        package, backend = asking_package(), self.tracer.backend
        if package == "torch":
            refuse_custom_backward()  # whose inputs torch tests, even if it leaves them untouched
        if is_library(package):
            return Traced
        if self.is_number:
            return int if self.whole else float
        if backend.is_jax or self.is_cuda:
            kind: type = sys.modules["jax"].Array if backend.is_jax else sys.modules["cupy"].ndarray
            return kind
        return np.ndarray if self.dims or self.memory.is_callers else self.dtype.type

    def __repr__(self) -> str:
        return f"Traced({self._node.dtype}{[dim.root.hint for dim in self._node.dims]})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("an array without axes has no length")
        return self.dims[0].observe()

    if TYPE_CHECKING:
        # operators.py adds these, since they are written in terms of this class.
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> "Traced": ...
        def __iter__(self) -> Iterator["Traced"]: ...
        def __neg__(self) -> "Traced": ...
        def __abs__(self) -> "Traced": ...
        def __invert__(self) -> "Traced": ...
        def __pow__(self, exponent: Any) -> "Traced": ...

        _any: Any = ...
        __rpow__ = __matmul__ = __rmatmul__ = _any
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _any
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _any
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __torch_function__ = _any
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _any
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _any

    def __bool__(self) -> NoReturn:
        error = TypeError(NO_VALUE)
        if not is_library(asking_package()):  # which may only be probing
            session.note_failure(error)
        raise error

    __int__ = __float__ = __bool__
    __index__ = refusing(NO_VALUE)
    __array__ = refusing(
        "a traced value cannot become a NumPy array; use gnnc.take(table, ids) to index a captured "
        "array with it, or gnnc.stack to join several"
    )


class Extremes(NamedTuple):
    values: Traced
    indices: Traced


def _size_operator(
    function: Callable[..., Any], flipped: bool = False, may_defer: bool = True
) -> Any:
    def method(size: "TracedSize", other: Any) -> Any:
        if isinstance(other, Traced):
            return NotImplemented

        def resolve(value: Any) -> Any:
            if not isinstance(value, TracedSize):
                return value
            return value.as_operand() if may_defer else int(value)

        a, b = resolve(size), resolve(other)
        return function(b, a) if flipped else function(a, b)

    return method


def _size_comparison(compare: Callable[[Any, Any], Any]) -> Any:
    def method(size: "TracedSize", other: Any) -> Any:
        if isinstance(other, Traced):
            return NotImplemented
        if not isinstance(other, (TracedSize, int)):
            return compare(size.dim.observe(), other)
        dims = size.dim, other.dim if isinstance(other, TracedSize) else Dim.fixed(other)
        if dims[0].root is dims[1].root:
            return compare(0, 0)
        if not any(map(counts_rows.get(), dims)):
            return compare(*(dim.observe() for dim in dims))
        if isinstance(other, int) and other < size.dim.root.least:
            outcome = compare(size.dim.root.least, other)  # even if only the device knows the size
        else:
            outcome = compare(*(dim.peek() for dim in dims))
        holds: Any = Comparison(compare, outcome)
        Tracer.current().conditions.append((*dims, holds))
        return outcome

    return method


class TracedSize:
    """An entry of a traced shape. It acts as an int.

    Arithmetic on a count of nodes or edges happens at run time, and the trace holds wherever a
    comparison of one comes out the same. Any other look at a size ties the trace to that size.
    """

    def __init__(self, dim: Dim) -> None:
        self.dim = dim

    def as_operand(self) -> Traced | int:
        return self.at_run_time() if self.dim.root.roles else self.dim.observe()

    def as_count(self) -> Traced | int:
        """For gnnc's own arithmetic, which must not tie the trace to the size."""
        return self.dim.observe() if self.dim.root.is_width else self.at_run_time()

    def at_run_time(self) -> Traced:
        if self.dim.is_uneven:  # which no one argument could hold
            return count_at_run_time.get()(self.dim)
        tracer = Tracer.current()
        tracer.implied.append(self.dim)
        return Traced(
            tracer.argument(self.dim.origin, (), "float64", "gnn.by_value"), weak=True, whole=True
        )

    def __index__(self) -> int:
        if not (Tracer.is_active() and Tracer.current().backend.is_torch):
            return self.dim.observe()
        # torch's parser reads a size and then hands over the object itself. So whether this ties
        # the trace is known only once the instruction is over.
        frame = sys._getframe(1)
        session.current().read_sizes[frame.f_code, frame.f_lasti].append(self.dim)
        return self.dim.peek()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks for last."""
        return TracedSize if is_library(asking_package()) else int

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        if self.dim.is_uneven or self.dim.root.hint is None:
            return "edges"
        return str(self.dim.peek() if is_library(asking_package()) else self.dim.observe())

    def __format__(self, spec: str) -> str:
        return repr(self) if is_library(asking_package()) else format(int(self), spec)

    def __neg__(self) -> Any:
        return -self.as_operand()

    __add__ = __radd__ = _size_operator(operator.add)
    __mul__ = __rmul__ = _size_operator(operator.mul)
    __sub__, __rsub__ = _size_operator(operator.sub), _size_operator(operator.sub, True)
    __truediv__, __rtruediv__ = (
        _size_operator(operator.truediv),
        _size_operator(operator.truediv, True),
    )
    __pow__, __rpow__ = _size_operator(operator.pow), _size_operator(operator.pow, True)
    __floordiv__ = _size_operator(operator.floordiv, may_defer=False)
    __rfloordiv__ = _size_operator(operator.floordiv, True, may_defer=False)
    __mod__ = _size_operator(operator.mod, may_defer=False)
    __rmod__ = _size_operator(operator.mod, True, may_defer=False)
    __eq__, __ne__ = _size_comparison(operator.eq), _size_comparison(operator.ne)
    __lt__, __le__ = _size_comparison(operator.lt), _size_comparison(operator.le)
    __gt__, __ge__ = _size_comparison(operator.gt), _size_comparison(operator.ge)


Operand = Traced | bool | int | float


def stand_in_for_input(array: Any, node: Node, is_callers: bool = True) -> Traced:
    """`node` is the latest of the tracer's arguments."""
    x = Traced(node)
    x.has_layout, x.memory.is_callers = is_contiguous(array), is_callers
    x.memory.scope, x.memory.may_have_gradient = None, True
    session.current().inputs[node] = len(x.tracer.arguments) - 1, array, x
    return x


def is_contiguous(array: Any, _size: Any = None) -> bool:
    if hasattr(array, "is_contiguous"):
        return bool(array.is_contiguous())
    return not hasattr(array, "flags") or bool(array.flags.c_contiguous)


def captured(array: Any) -> Traced:
    """The one stand-in for a real array, which has the edits that the function has made."""
    array = array._plain if type(array) is Watched else array
    now, tracer = session.current(), Tracer.current()
    base, as_view = now.constant_views.get(id(array), (None, None))
    if as_view and base in now.edited:
        view: Traced = as_view()
        return view
    if (node := tracer.capture(array)) not in now.inputs:
        x = stand_in_for_input(array, node, id(array) not in tracer.constants)
        x.memory.scope = now.constant_scopes.get(id(array))
    stand_in: Traced = now.inputs[node][2]
    return stand_in


def as_operand(value: Any) -> Operand:
    """A traced array or a Python number. gnnc's own functions get a copy, so that no result of
    theirs is another name for an operand."""
    if isinstance(value, TracedSize):
        return value.at_run_time()
    if isinstance(value, Traced):
        if value.tracer is not Tracer.current():
            raise TypeError("a traced value was kept from another call of a jit function")
        value.tracer.check_visible(value.node)
        return value if session.current().is_in_call else value.copied()
    if issubclass(type(value), np.generic):
        Tracer.current().has_numpy_constants = True
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float_operand.get()(value)
    if has_dlpack(value) or is_jax(value):
        return as_operand(captured(value))
    advice = "; size is a method here, and x.numel() counts elements" if callable(value) else ""
    raise TypeError(f"expected an array or a number, not {type(value).__name__}{advice}")


def as_array(value: Any) -> Traced:
    operand = as_operand(value)
    return operand if isinstance(operand, Traced) else constant_array.get()(operand)
