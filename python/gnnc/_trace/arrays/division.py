"""`//` and `%`, from a quotient that is rounded towards 0 and its remainder."""

from __future__ import annotations

import functools
from typing import Any

from ..._base.dtypes import FLOATS
from . import elementwise
from .scalar import Scalar
from .value import Traced, as_operand


def _of_floats(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    remainder = a.apply("arith.remf", b)
    return (a - remainder) / b, remainder


def _nearest_whole(quotient: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """Takes the rounding errors out of the `quotient` of two floats."""
    below = quotient.apply("math.floor")
    nearest = below.unless(quotient - below > 0.5, below + 1)
    return nearest.unless(b.compare("eq", 0), (a / b).apply("math.floor"))


def _of_integers(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Kernels divide only floats, so a float64 quotient is corrected by its remainder."""

    def estimate(dividend: Scalar) -> Scalar:
        return (dividend.to("float64") / b.to("float64")).to(a.dtype)

    quotient = estimate(a)
    if a.dtype == "int64":  # which has more digits than one estimate finds
        quotient = quotient + estimate(a - quotient * b)
    is_undefined = b.compare("eq", 0)
    return quotient.unless(is_undefined, 0), (a - quotient * b).unless(is_undefined, 0)


def floored(operator: str, dividend: Any, divisor: Any) -> Traced:
    """As in Python and NumPy, the remainder has the divisor's sign."""
    operands = [as_operand(dividend), as_operand(divisor)]
    dtype, weak = elementwise.working_type(operands)
    if dtype == "bool":
        raise TypeError(f"{operator} needs numbers, not bools; convert one with astype")

    def scalar(a: Scalar, b: Scalar) -> Scalar:
        quotient, remainder = _of_floats(a, b) if dtype in FLOATS else _of_integers(a, b)
        overshot = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
        if operator == "//":
            floor = quotient.unless(overshot, quotient - 1)
            return _nearest_whole(floor, a, b) if dtype in FLOATS else floor
        return remainder.unless(overshot, remainder + b)

    result = elementwise.emit_map(operator, [(x, dtype) for x in operands], dtype, weak, scalar)
    return elementwise.mark_if_whole(result, functools.partial(floored, operator), *operands)
