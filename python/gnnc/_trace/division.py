"""`//` and `%`. Kernels have neither, so a float64 quotient is corrected by its remainder."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._dtypes import FLOATS, computed_in
from . import elementwise
from . import value as values
from .scalar import Scalar

if TYPE_CHECKING:
    from .value import Traced


def _is_infinite(element: Scalar) -> Scalar:
    return element.apply("math.absf").compare("eq", math.inf)


def _of_floats(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    quotient = (a / b).apply("math.floor")
    # The products with the two halves of `b` are exact, where that with all of it would round.
    high = b.to("float32").to("float64")
    high = high.unless(_is_infinite(high), b)
    remainder = (a - quotient * high - quotient * (b - high)).unless(quotient.compare("eq", 0), a)
    is_undefined = _is_infinite(a) & b.compare("ne", 0)
    return quotient.unless(is_undefined, math.nan), remainder


def _of_integers(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    def estimate(dividend: Scalar) -> Scalar:
        return (dividend.to("float64") / b.to("float64")).to(a.dtype)

    quotient = estimate(a)
    if a.dtype == "int64":  # which has more digits than one estimate finds
        quotient = quotient + estimate(a - quotient * b)
    is_undefined = b.compare("eq", 0)
    return quotient.unless(is_undefined, 0), (a - quotient * b).unless(is_undefined, 0)


def floored(operator: str, dividend: Any, divisor: Any) -> Traced:
    """As in Python and NumPy, the remainder has the divisor's sign."""
    operands = [values.as_operand(dividend), values.as_operand(divisor)]
    dtype, weak = elementwise.working_type(operands)
    if dtype == "bool":
        raise TypeError(f"{operator} needs numbers, not bools; convert one with astype")

    def scalar(a: Scalar, b: Scalar) -> Scalar:
        if dtype in FLOATS:
            a, b = a.to("float64"), b.to("float64")
        quotient, remainder = _of_floats(a, b) if dtype in FLOATS else _of_integers(a, b)
        overshot = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
        if operator == "//":
            return quotient.unless(overshot, quotient - 1).to(computed_in(dtype))
        return remainder.unless(overshot, remainder + b).to(computed_in(dtype))

    result = elementwise.emit_map(operator, [(x, dtype) for x in operands], dtype, weak, scalar)
    result.whole = weak and all(map(elementwise.is_whole, operands))
    return result
