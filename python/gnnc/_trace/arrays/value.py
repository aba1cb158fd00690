"""What a traced function sees in place of arrays and of their sizes."""

import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from ..._arrays.devices import CPU
from ..._arrays.exchange import has_dlpack, is_jax
from ..._base.hooks import Hook
from ..record.dims import Dim
from ..record.operations import Node
from ..record.refusals import (
    NO_VALUE,
    advice_for,
    refuse_custom_backward,
)
from ..record.tracer import Tracer

# operators.py provides these.
constant_array: Hook[Callable[[float], "Traced"]] = Hook()
count_at_run_time: Hook[Callable[[Dim], "Traced"]] = Hook()
float_operand: Hook[Callable[[Any], "Traced | float"]] = Hook()


def refusing(problem: str) -> Callable[..., NoReturn]:
    def method(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise TypeError(problem)

    return method


class Traced:
    """An array in a function being traced.

    A `weak` one, such as a number that was passed in, takes the type of the arrays that it meets.
    A `whole` one is an int, held in a float64 so that one program serves ints and floats alike.
    """

    is_lookup = False
    """Whether it is `table[ids]`."""
    as_integer: "Traced | None" = None
    """If it is `whole` and computed, the same int in an int64, which holds more digits."""
    as_pair: Callable[[], "Extremes"] | None = None
    """If it is `x.max(1)` of tensors, makes the values and indices that torch would return."""

    def __init__(self, node: Node, weak: bool = False, whole: bool = False) -> None:
        self.node = node
        self.whole = whole
        self.weak = weak
        self.tracer = Tracer.current()

    @property
    def dtype(self) -> Any:
        """In the library of the call. gnnc's own name for it is `node.dtype`."""
        return self.tracer.backend.library_dtype(self.node.dtype)

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.node.dims

    @property
    def ndim(self) -> int:
        return len(self.dims)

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
        """torch asks whether a custom function's inputs are tensors, even if it then leaves them
        untouched, as one that reverses gradients does."""
        if str(sys._getframe(1).f_globals.get("__name__")).startswith("torch."):
            refuse_custom_backward()
        return Traced

    def __repr__(self) -> str:
        return f"Traced({self.node.dtype}{list(self.shape)})"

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

    __bool__ = __int__ = __float__ = __index__ = refusing(NO_VALUE)
    __setitem__ = refusing(advice_for("__setitem__"))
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


class TracedSize:
    """An entry of a traced shape. It acts as an int.

    Arithmetic on a count of nodes or edges happens at run time. Any other look at a size ties the
    trace to that size.
    """

    def __init__(self, dim: Dim) -> None:
        self.dim = dim

    def as_operand(self) -> Traced | int:
        return self.at_run_time() if self.dim.root.roles else self.dim.observe()

    def at_run_time(self) -> Traced:
        if self.dim.is_uneven:  # which no one argument could hold
            return count_at_run_time.get()(self.dim)
        tracer = Tracer.current()
        tracer.implied.append(self.dim)
        return Traced(
            tracer.argument(self.dim.origin, (), "float64", "gnn.by_value"), weak=True, whole=True
        )

    def __index__(self) -> int:
        return self.dim.observe()

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __bool__(self) -> bool:
        return bool(int(self))

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return "edges" if self.dim.is_uneven else str(self.dim.root.hint)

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
    __eq__ = _size_operator(operator.eq, may_defer=False)
    __lt__ = _size_operator(operator.lt, may_defer=False)
    __le__ = _size_operator(operator.le, may_defer=False)
    __gt__ = _size_operator(operator.gt, may_defer=False)
    __ge__ = _size_operator(operator.ge, may_defer=False)


Operand = Traced | bool | int | float


def as_operand(value: Any) -> Operand:
    """A traced array or a Python number."""
    if isinstance(value, TracedSize):
        return value.at_run_time()
    if isinstance(value, Traced):
        if value.tracer is not Tracer.current():
            raise TypeError("a traced value was kept from another call of a jit function")
        value.tracer.check_visible(value.node)
        return value
    if issubclass(type(value), np.generic):
        Tracer.current().has_numpy_constants = True
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float_operand.get()(value)
    if has_dlpack(value) or is_jax(value):
        return Traced(Tracer.current().capture(value))
    advice = "; size is a method here, and x.numel() counts elements" if callable(value) else ""
    raise TypeError(f"expected an array or a number, not {type(value).__name__}{advice}")


def as_array(value: Any) -> Traced:
    operand = as_operand(value)
    return operand if isinstance(operand, Traced) else constant_array.get()(operand)
