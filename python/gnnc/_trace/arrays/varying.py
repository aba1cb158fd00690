"""What a traced function sees in place of a captured float that keeps changing.

Arithmetic goes on the trace's tape, and so does a comparison, whose outcome the trace then depends
on. Beside an array it is a run-time number. Anything else *pins* it: that gets the plain value, and
the trace is made again without a stand-in for it.
"""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..._arrays.exchange import is_torch
from ..._base import pytrees
from ..._base.current_trace import state
from ..record.operations import Node
from ..record.tape import Tape
from .value import Traced, TracedSize


class VaryingFloat:
    """No subclass of float, whose value C code would read unnoticed."""

    def __init__(
        self, tape: Tape, value: float, origins: frozenset[Hashable], enter: Callable[[], int]
    ) -> None:
        """`origins` names the floats that it is computed from. `enter` gives its number on the
        tape, and is called on first use."""
        self._tape, self._value, self._origins, self._enter = tape, value, origins, enter
        self._entry: int | None = None
        self._node: Node | None = None

    def _is_live(self) -> bool:
        """Not on another thread, nor after its trace."""
        return state.tracer is not None and state.tracer.tape is self._tape

    def _on_tape(self) -> int:
        if self._entry is None:
            self._entry = self._enter()
        return self._entry

    def _pinned(self) -> float:
        self._tape.pinned |= self._origins
        return self._value

    def _at_run_time(self) -> Traced:
        if self._node is None:
            entry = self._on_tape()
            self._node = state.tracer.number_argument(self._value)
            self._tape.write(len(state.tracer.arguments) - 1, entry)
        return Traced(self._node, weak=True)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks for last."""
        return type(self._value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self._value, name)
        self._pinned()
        return found

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Traced) for each in inputs):
            return NotImplemented
        return _apply(getattr(ufunc, method), *inputs, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._pinned(), dtype)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """It lets torch's parser pass this on to the tracer, which takes all calls with arrays."""
        args, kwargs = pytrees.map_leaves(_plain, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return type(self._value), (self._pinned(),)


def _plain(value: Any) -> Any:
    return value._pinned() if isinstance(value, VaryingFloat) else value


def _can_tape(operand: Any) -> bool:
    if isinstance(operand, VaryingFloat):
        return operand._is_live()
    return type(operand) in (bool, int, float) or isinstance(operand, np.number)


def _apply(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    varying = [each for each in operands if isinstance(each, VaryingFloat)]
    if options or not varying or not all(map(_can_tape, operands)):
        return function(*map(_plain, operands), **options)
    tape, origins = varying[0]._tape, frozenset().union(*(each._origins for each in varying))
    state.tracer.has_numpy_constants |= any(issubclass(type(x), np.generic) for x in operands)
    entries = [x._on_tape() if isinstance(x, VaryingFloat) else tape.add(x) for x in operands]
    try:
        entry = tape.apply(function, entries)
    except Exception:
        tape.pinned |= origins  # the function may catch it, and go on
        raise
    result = tape.values[entry]
    if isinstance(result, float):
        return VaryingFloat(tape, result, origins, lambda: entry)
    if not isinstance(result, (int, np.bool_)):
        tape.pinned |= origins
    return tape.require(entry)


def _operator(function: Callable[..., Any], is_flipped: bool = False) -> Any:
    is_comparison = function in _COMPARISONS

    def method(number: VaryingFloat, other: Any) -> Any:
        is_size = isinstance(other, TracedSize) and not is_comparison
        if is_size or is_torch(other) or isinstance(other, (Traced, str, type(None))):
            return NotImplemented
        return _apply(function, other, number) if is_flipped else _apply(function, number, other)

    return method


def _taping(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **options: _apply(function, *operands, **options)


def _pinning(function: Callable[..., Any]) -> Any:
    return lambda number, *others: function(number._pinned(), *others)


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv)
_UNARY = (operator.neg, operator.pos, abs, bool, int, round, math.floor, math.ceil, math.trunc)

for _each in (*_ARITHMETIC, operator.mod, operator.pow, divmod):
    setattr(VaryingFloat, f"__{_each.__name__}__", _operator(_each))
    setattr(VaryingFloat, f"__r{_each.__name__}__", _operator(_each, is_flipped=True))
for _each in _COMPARISONS:
    setattr(VaryingFloat, f"__{_each.__name__}__", _operator(_each))
for _unary in _UNARY:
    setattr(VaryingFloat, f"__{_unary.__name__}__", _taping(_unary))
for _reading in (float, hash, repr, str, format):
    setattr(VaryingFloat, f"__{_reading.__name__}__", _pinning(_reading))

_TAPING = {
    id(function): _taping(function)
    for function in vars(math).values()
    if isinstance(function, types.BuiltinFunctionType)
}
_math = types.ModuleType("math")
vars(_math).update({name: _TAPING.get(id(each), each) for name, each in vars(math).items()})
MATH: dict[int, Any] = {id(math): _math, **_TAPING}
"""By id, what takes the place of `math` and of its functions, which would pin their operands."""
ORIGINAL_MATH = {
    id(MATH[id(each)]): each for each in (math, *vars(math).values()) if id(each) in MATH
}


def as_float_operand(number: Any) -> Traced | float:
    """A constant, unless it varies or, in a trace that lifts them, is not among those it knows."""
    if isinstance(number, VaryingFloat) and number._is_live():
        return number._at_run_time()
    constant, tracer = float(number), state.tracer
    if tracer is None or math.isnan(constant):
        return constant
    if tracer.lifts_floats and constant not in tracer.floats:
        return Traced(tracer.number_argument(constant), weak=True)
    tracer.floats.add(constant)
    return constant
