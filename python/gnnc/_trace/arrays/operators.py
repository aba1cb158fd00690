"""Gives `Traced` its operators, its methods, and the protocols of NumPy and torch."""

from collections.abc import Callable, Iterator
from typing import Any

from ..record.dims import Dim
from ..record.refusals import UnsupportedAttribute, advice_for, call_or_explain
from . import (
    division,
    elementwise,
    indexing,
    methods,
    numpy_calls,
    products,
    shaping,
    torch_calls,
    varying,
)
from .value import Extremes, Traced, constant_array, count_at_run_time, float_operand, refusing


def _binary(function: Callable[..., Any], name: str, flipped: bool = False) -> Any:
    return lambda a, b: function(name, b, a) if flipped else function(name, a, b)


class _Operators(Traced):
    """Only holds members, which are copied to `Traced`."""

    @property
    def T(self) -> Traced:
        return shaping.transpose(self)

    @property
    def mT(self) -> Traced:
        return shaping.swapaxes(self, -2, -1)

    data = property(elementwise.stop_gradient, refusing(advice_for("__setitem__")))

    def __getattr__(self, name: str) -> Any:
        if self.as_pair and name in Extremes._fields:
            return getattr(self.as_pair(), name)
        if name not in methods.METHODS:
            raise UnsupportedAttribute(f"a traced array has no .{name}; {advice_for(name)}")
        method = methods.METHODS[name]
        return lambda *args, **options: call_or_explain(f".{name}", method, (self, *args), options)

    def __getitem__(self, key: Any) -> Traced:
        if self.as_pair and type(key) is int and -2 <= key < 2:
            return self.as_pair()[key]
        return indexing.index(self, key)

    def __iter__(self) -> Iterator[Traced]:
        if self.as_pair:
            return iter(self.as_pair())
        if not self.dims or self.dims[0].is_dynamic:
            raise TypeError("only an axis of fixed width can be iterated over; use a reduction")
        return iter(shaping.unbind(self, 0, "iteration"))

    def __matmul__(self, other: Any) -> Traced:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Traced:
        return products.matmul(other, self)

    def __pow__(self, exponent: Any) -> Traced:
        return elementwise.power(self, exponent)

    def __rpow__(self, base: Any) -> Traced:
        return elementwise.power(base, self)

    def __neg__(self) -> Traced:
        return elementwise.negate(self)

    def __pos__(self) -> Traced:
        return self

    def __abs__(self) -> Traced:
        return elementwise.absolute(self)

    def __invert__(self) -> Traced:
        return elementwise.invert(self)

    __add__ = _binary(elementwise.arithmetic, "add")
    __radd__ = _binary(elementwise.arithmetic, "add", flipped=True)
    __sub__ = _binary(elementwise.arithmetic, "sub")
    __rsub__ = _binary(elementwise.arithmetic, "sub", flipped=True)
    __mul__ = _binary(elementwise.arithmetic, "mul")
    __rmul__ = _binary(elementwise.arithmetic, "mul", flipped=True)
    __truediv__ = _binary(elementwise.arithmetic, "div")
    __rtruediv__ = _binary(elementwise.arithmetic, "div", flipped=True)
    __floordiv__ = _binary(division.floored, "//")
    __rfloordiv__ = _binary(division.floored, "//", flipped=True)
    __mod__ = _binary(division.floored, "%")
    __rmod__ = _binary(division.floored, "%", flipped=True)
    __lt__ = _binary(elementwise.compare, "lt")
    __le__ = _binary(elementwise.compare, "le")
    __gt__ = _binary(elementwise.compare, "gt")
    __ge__ = _binary(elementwise.compare, "ge")
    __eq__ = _binary(elementwise.compare, "eq")
    __ne__ = _binary(elementwise.compare, "ne")
    __and__ = __rand__ = _binary(elementwise.bitwise, "and")
    __or__ = __ror__ = _binary(elementwise.bitwise, "or")
    __xor__ = __rxor__ = _binary(elementwise.bitwise, "xor")
    __lshift__ = _binary(elementwise.shift, "left")
    __rlshift__ = _binary(elementwise.shift, "left", flipped=True)
    __rshift__ = _binary(elementwise.shift, "right")
    __rrshift__ = _binary(elementwise.shift, "right", flipped=True)
    __hash__ = object.__hash__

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


def _count(dim: Dim) -> Traced:
    ones = shaping.stretch(elementwise.constant(1.0).astype("float64"), [dim], "a size")
    return Traced(ones.sum().node, weak=True, whole=True)


for _name, _member in vars(_Operators).items():
    if hasattr(_member, "__get__"):  # unlike the class's name and docstring
        setattr(Traced, _name, _member)

constant_array.register(lambda: elementwise.constant)
count_at_run_time.register(lambda: _count)
float_operand.register(lambda: varying.as_float_operand)
