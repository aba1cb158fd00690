"""What a traced function sees in place of arrays and of their sizes."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

import numpy as np

from .._dtypes import DType, name_of
from . import elementwise, indexing, methods, numpy_calls, products, shaping, torch_calls
from .dims import Dim
from .refusals import NO_FLOOR_DIVISION, NO_VALUE, UnsupportedAttribute, advice_for
from .trace import Node, Tracer


def _refuse(problem: str) -> Callable[..., NoReturn]:
    def method(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise TypeError(problem)

    return method


def _binary(function: Callable[..., Any], name: str, flipped: bool = False) -> Any:
    return lambda a, b: function(name, b, a) if flipped else function(name, a, b)


_MAYBE_PAIR = (
    "x.max(1) and x.min(1) give only the values, as in NumPy; write dim=1 for torch's pair of "
    "values and indices, or axis=1 to index the values"
)


class DTypeName(str):
    """Equal to the NumPy and torch dtypes of its name, as `x.dtype == np.float32` expects."""

    def __eq__(self, other: object) -> bool:
        try:
            return other is not None and str.__eq__(self, name_of(other))
        except TypeError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Traced:
    """An array in a function being traced.

    A `weak` one, such as a number that was passed in, takes the type of the arrays that it meets.
    A `whole` one is an int, held in a float64 so that one program serves ints and floats alike.
    """

    is_lookup = False
    """Whether it is `table[ids]`."""
    could_be_pair = False
    """Whether it is `x.max(1)`, which torch would have made a pair of values and indices."""

    def __init__(self, node: Node, weak: bool = False, whole: bool = False) -> None:
        self.node = node
        self.whole = whole
        self.weak = weak
        self.tracer = Tracer.current()

    @property
    def dtype(self) -> DType:
        return cast(DType, DTypeName(self.node.dtype))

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
    def T(self) -> "Traced":
        return shaping.transpose(self)

    @property
    def mT(self) -> "Traced":
        return shaping.swapaxes(self, -2, -1)

    @property
    def device(self) -> None:
        """One trace serves every device. Tensors made with `device=None` follow the call."""
        return None

    def __repr__(self) -> str:
        return f"Traced({self.dtype}{list(self.shape)})"

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("an array without axes has no length")
        return self.dims[0].observe()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in methods.METHODS:
            raise UnsupportedAttribute(f"a traced array has no .{name}; {advice_for(name)}")
        return functools.partial(methods.METHODS[name], self)

    def __getitem__(self, key: Any) -> "Traced":
        if self.could_be_pair and type(key) is int and key in (0, 1):
            raise TypeError(_MAYBE_PAIR)
        return indexing.index(self, key)

    def __iter__(self) -> Iterator["Traced"]:
        if self.could_be_pair:
            raise TypeError(_MAYBE_PAIR)
        if not self.dims or self.dims[0].is_dynamic:
            raise TypeError("only an axis of fixed width can be iterated over; use a reduction")
        return iter(shaping.unbind(self, 0, "iteration"))

    def __matmul__(self, other: Any) -> "Traced":
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Traced":
        return products.matmul(other, self)

    def __pow__(self, exponent: Any) -> "Traced":
        return elementwise.power(self, exponent)

    def __rpow__(self, base: Any) -> "Traced":
        return elementwise.power(base, self)

    def __neg__(self) -> "Traced":
        return elementwise.negate(self)

    def __pos__(self) -> "Traced":
        return self

    def __abs__(self) -> "Traced":
        return elementwise.absolute(self)

    def __invert__(self) -> "Traced":
        return elementwise.invert(self)

    __add__ = _binary(elementwise.arithmetic, "add")
    __radd__ = _binary(elementwise.arithmetic, "add", flipped=True)
    __sub__ = _binary(elementwise.arithmetic, "sub")
    __rsub__ = _binary(elementwise.arithmetic, "sub", flipped=True)
    __mul__ = _binary(elementwise.arithmetic, "mul")
    __rmul__ = _binary(elementwise.arithmetic, "mul", flipped=True)
    __truediv__ = _binary(elementwise.arithmetic, "div")
    __rtruediv__ = _binary(elementwise.arithmetic, "div", flipped=True)
    __lt__ = _binary(elementwise.compare, "lt")
    __le__ = _binary(elementwise.compare, "le")
    __gt__ = _binary(elementwise.compare, "gt")
    __ge__ = _binary(elementwise.compare, "ge")
    __eq__ = _binary(elementwise.compare, "eq")
    __ne__ = _binary(elementwise.compare, "ne")
    __and__ = __rand__ = _binary(elementwise.bitwise, "and")
    __or__ = __ror__ = _binary(elementwise.bitwise, "or")
    __xor__ = __rxor__ = _binary(elementwise.bitwise, "xor")
    __hash__ = object.__hash__

    __bool__ = __int__ = __float__ = __index__ = _refuse(NO_VALUE)
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse(NO_FLOOR_DIVISION)
    __setitem__ = _refuse(advice_for("__setitem__"))
    __array__ = _refuse(
        "a traced value cannot become a NumPy array; use gnnc.stack to join several"
    )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return numpy_calls.call(name, inputs, options)

    def __array_function__(self, function: Any, _types: Any, args: Any, options: Any) -> Any:
        return numpy_calls.call(function.__name__, args, options)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return torch_calls.call(function, args, kwargs or {})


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
        return str(self.dim.root.hint)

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
        return value
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if hasattr(value, "__dlpack__"):
        return Tracer.current().capture(value)
    raise TypeError(f"expected an array or a number, not {type(value).__name__}")


def as_array(value: Any) -> Traced:
    operand = as_operand(value)
    return operand if isinstance(operand, Traced) else elementwise.constant(operand)
