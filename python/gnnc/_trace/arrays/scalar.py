"""The scalar region of a `gnn.map`, written with Python's operators."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

import numpy as np

from ..._base.dtypes import FLOATS, DType
from ..record.program import MLIR_TYPES

# The binary digits, the least normal number and the largest.
_SHORT_FLOATS = {
    "float16": (11, 2.0**-14, 65504.0),
    "bfloat16": (8, 2.0**-126, (2 - 2**-7) * 2.0**127),
}


class Body:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def emit(self, text: str, dtype: DType) -> Scalar:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"    {name} = {text}")
        return Scalar(self, name, dtype)

    def constant(self, number: float, dtype: DType) -> Scalar:
        if dtype == "bool":
            return self.emit(f"arith.constant {'true' if number else 'false'}", dtype)
        if dtype == "float64":
            text = "0x" + struct.pack(">d", number).hex()
        elif dtype == "float32":
            with np.errstate(over="ignore"):
                text = "0x" + np.array(number, ">f4").tobytes().hex()
        elif not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            raise ValueError(f"{number} does not fit in {dtype}")
        else:
            text = str(int(number))
        return self.emit(f"arith.constant {text} : {MLIR_TYPES[dtype]}", dtype)


def _operator(name: str, flipped: bool = False) -> Callable[[Scalar, Scalar | float], Scalar]:
    def method(a: Scalar, b: Scalar | float) -> Scalar:
        return a.like(b).arithmetic(name, a) if flipped else a.arithmetic(name, b)

    return method


class Scalar:
    """One element, in a compute type. A number beside it becomes a constant of that type."""

    def __init__(self, body: Body, name: str, dtype: DType) -> None:
        self.body = body
        self.name = name
        self.dtype = dtype

    def like(self, other: Scalar | float) -> Scalar:
        return other if isinstance(other, Scalar) else self.body.constant(other, self.dtype)

    def apply(self, op: str, *others: Scalar | float, result: DType | None = None) -> Scalar:
        names = ", ".join(self.like(each).name for each in (self, *others))
        return self.body.emit(f"{op} {names} : {MLIR_TYPES[self.dtype]}", result or self.dtype)

    def arithmetic(self, name: str, other: Scalar | float) -> Scalar:
        integer = {"maximum": "maxsi", "minimum": "minsi"}.get(name, f"{name}i")
        return self.apply(f"arith.{name}f" if self.dtype in FLOATS else f"arith.{integer}", other)

    def compare(self, name: str, other: Scalar | float) -> Scalar:
        if self.dtype in FLOATS:
            op = f"arith.cmpf {'u' if name == 'ne' else 'o'}{name},"
        else:
            sign = "" if name in ("eq", "ne") else "u" if self.dtype == "bool" else "s"
            op = f"arith.cmpi {sign}{name},"
        return self.apply(op, other, result="bool")

    def unless(self, condition: Scalar, other: Scalar | float) -> Scalar:
        """`other` where `condition` holds, and this elsewhere."""
        return select(condition, self.like(other), self)

    def to(self, target: DType) -> Scalar:
        if self.dtype == target:
            return self
        if target == "bool":
            return self.compare("ne", 0)
        if self.dtype in FLOATS and target not in FLOATS:
            return self._within(target)._cast("fptosi", target)
        if self.dtype in FLOATS:
            op = "extf" if target == "float64" else "truncf"
        elif target in FLOATS:
            op = "uitofp" if self.dtype == "bool" else "sitofp"
        else:
            op = "extui" if self.dtype == "bool" else "extsi" if target == "int64" else "trunci"
        return self._cast(op, target)

    def rounded_to(self, dtype: DType) -> Scalar:
        """What storing this element in `dtype`, whose compute type it has, would leave of it."""
        if dtype not in _SHORT_FLOATS:
            return self
        digits, least_normal, largest = _SHORT_FLOATS[dtype]
        wide, unit = self.to("float64"), least_normal * 2.0 ** (1 - digits)
        # The difference between two large numbers keeps only the leading digits.
        large = wide * (2.0 ** (53 - digits) + 1)
        normal = large - (large - wide)
        subnormal = (wide / unit).apply("math.roundeven") * unit
        result = normal.unless(wide.apply("math.absf") < least_normal, subnormal)
        fits = result.apply("math.absf").compare("le", largest)
        return select(fits, result, wide * math.inf).to(self.dtype)

    def _cast(self, op: str, target: DType) -> Scalar:
        types = f"{MLIR_TYPES[self.dtype]} to {MLIR_TYPES[target]}"
        return self.body.emit(f"arith.{op} {self.name} : {types}", target)

    def _within(self, integer: DType) -> Scalar:
        """Converting NaN, or a float that is out of range, would be undefined."""
        lowest = np.array(np.iinfo(integer).min, str(self.dtype))
        highest = np.nextafter(-lowest, lowest)
        limited = self.arithmetic("maximum", float(lowest)).arithmetic("minimum", float(highest))
        return limited.unless(self.compare("ne", self), 0)

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.dtype in FLOATS else 0 - self

    def __rshift__(self, bits: Scalar | int) -> Scalar:
        return self.apply("arith.shrui", bits)

    def __gt__(self, other: Scalar | float) -> Scalar:
        return self.compare("gt", other)

    def __lt__(self, other: Scalar | float) -> Scalar:
        return self.compare("lt", other)

    __add__, __radd__ = _operator("add"), _operator("add", flipped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", flipped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", flipped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", flipped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    text = f"arith.select {condition.name}, {a.name}, {b.name} : {MLIR_TYPES[a.dtype]}"
    return a.body.emit(text, a.dtype)
