"""Transcendental functions and activations, each traced as one `gnn.map`.

A branch that is not selected still gets a cotangent of 0, which an infinite derivative would turn
into NaN. So each branch's argument is first moved to where its derivative is finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..record.program import MLIR_TYPES
from .elementwise import arithmetic, float_map, power
from .scalar import Scalar, select
from .value import Traced


def _primitive(op: str) -> Callable[[Any], Traced]:
    return lambda x: float_map(op, lambda e: e.apply(op), x)


exp, expm1 = _primitive("math.exp"), _primitive("math.expm1")
log, log1p = _primitive("math.log"), _primitive("math.log1p")
log2, log10 = _primitive("math.log2"), _primitive("math.log10")
sin, cos = _primitive("math.sin"), _primitive("math.cos")
acos = _primitive("math.acos")
tanh, erf = _primitive("math.tanh"), _primitive("math.erf")
sigmoid = _primitive("gnn.logistic")


def tan(x: Any) -> Traced:
    return float_map("tan", lambda e: e.apply("math.sin") / e.apply("math.cos"), x)


def atan2(y: Any, x: Any) -> Traced:
    # An eager sum starts from +0, but a kernel's short one from its first term, and so may be -0.
    # The sign would turn the angle with a vector of zeros, as on a self loop, from 0 into pi.
    y, x = (a + 0.0 if isinstance(a, Traced) and "is_sum" in a.facts else a for a in (y, x))
    return float_map("atan2", lambda a, b: a.apply("math.atan2", b), y, x)


def sinc(x: Any) -> Traced:
    """Near 0 the quotient's derivatives would cancel, so a Taylor series takes over."""

    def scalar(e: Scalar) -> Scalar:
        angle = e * math.pi
        is_near = angle.apply("math.absf") < 1
        near, far = select(is_near, angle, e.like(0)), angle.unless(is_near, 1)
        square, total = near * near, e.like(0)
        for n in reversed(range(11 if e.dtype == "float64" else 7)):
            total = total * square + (-1) ** n / math.factorial(2 * n + 1)
        return select(is_near, total, far.apply("math.sin") / far)

    return float_map("sinc", scalar, x)


def square(x: Any) -> Traced:
    return arithmetic("mul", x, x)


def sqrt(x: Any) -> Traced:
    return power(x, 0.5)


def rsqrt(x: Any) -> Traced:
    return power(x, -0.5)


def singular(x: Traced, order: int = 2) -> Traced:
    """Zeros, whose derivatives by `x` are NaN from `order` on."""

    def scalar(e: Scalar) -> Scalar:
        return e.body.emit(f"gnn.singular {e.name} order {order} : {MLIR_TYPES[e.dtype]}", e.dtype)

    return float_map("the root", scalar, x)


def root_of_total(x: Traced, degree: float, at_zero: Traced) -> Traced:
    """The root of a sum of powers. Its gradient is 0 at 0, and rounding below 0 counts as 0.

    `at_zero` is a sum of `singular` terms, which say where the higher derivatives do not exist.
    """

    def scalar(e: Scalar, mark: Scalar | None = None) -> Scalar:
        is_zero = e.compare("le", 0)
        root = e if degree == 1 else e.unless(is_zero, 1).apply("math.powf", 1 / degree)
        return root.unless(is_zero, 0 if mark is None else mark.apply("gnn.influence"))

    # A search takes no derivatives.
    return float_map("the root", scalar, x, *([] if x.tracer.is_in_pair else [at_zero]))


def relu(x: Any) -> Traced:
    return arithmetic("maximum", x, 0)


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Traced:
    return float_map("leaky_relu", lambda e, slope: select(e > 0, e, e * slope), x, negative_slope)


def _elu(e: Scalar, alpha: Scalar | float, stretch: Scalar | None = None) -> Scalar:
    is_positive = e > 0
    negative = e.unless(is_positive, 0)
    curve = (negative if stretch is None else negative / stretch).apply("math.expm1")
    return select(is_positive, e, curve * alpha)


def elu(x: Any, alpha: Any = 1.0) -> Traced:
    return float_map("elu", _elu, x, alpha)


def celu(x: Any, alpha: Any = 1.0) -> Traced:
    return float_map("celu", lambda e, a: _elu(e, a, a), x, alpha)


def selu(x: Any) -> Traced:
    return float_map("selu", lambda e: _elu(e, 1.6732632423543772) * 1.0507009873554805, x)


def gelu(x: Any, approximate: str = "none") -> Traced:
    def exact(e: Scalar) -> Scalar:
        return e * 0.5 * ((e * math.sqrt(0.5)).apply("math.erf") + 1)

    def with_tanh(e: Scalar) -> Scalar:
        return e * (e * (e * e * 0.044715 + 1) * math.sqrt(8 / math.pi)).apply("gnn.logistic")

    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; use 'none' or 'tanh'")
    return float_map("gelu", exact if approximate == "none" else with_tanh, x)


def silu(x: Any) -> Traced:
    return float_map("silu", lambda e: e * e.apply("gnn.logistic"), x)


def mish(x: Any) -> Traced:
    return float_map("mish", lambda e: e * e.apply("gnn.softplus").apply("math.tanh"), x)


def softplus(x: Any, beta: Any = 1, threshold: float | None = None) -> Traced:
    """Above a `threshold`, torch's softplus is `x` itself."""
    is_scaled = not isinstance(beta, (int, float)) or beta != 1

    def scalar(e: Scalar, b: Scalar) -> Scalar:
        scaled = e * b if is_scaled else e
        result = scaled.apply("gnn.softplus")
        result = result / b if is_scaled else result
        return result if threshold is None else result.unless(scaled > threshold, e)

    return float_map("softplus", scalar, x, beta)


def log_sigmoid(x: Any) -> Traced:
    return float_map("log_sigmoid", lambda e: -(-e).apply("gnn.softplus"), x)


def _hardtanh(e: Scalar, low: Scalar | float, high: Scalar | float) -> Scalar:
    return e.unless(e.compare("le", low), low).unless(e.compare("ge", high), high)


def hardtanh(x: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Traced:
    """Unlike `clip`, it has no gradient at its limits."""
    return float_map("hardtanh", _hardtanh, x, min_val, max_val)


def hardsigmoid(x: Any) -> Traced:
    return float_map("hardsigmoid", lambda e: _hardtanh(e + 3, 0, 6) / 6, x)


def hardswish(x: Any) -> Traced:
    return float_map("hardswish", lambda e: e * _hardtanh(e + 3, 0, 6) / 6, x)
