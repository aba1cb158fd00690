"""Operators, each traced as one `gnn.map`. Types promote as they do in torch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import BYTES, FLOATS, INDICES, DType, computed_in, widest
from ..record.dims import broadcast
from ..record.program import MLIR_TYPES
from ..record.tracer import Tracer
from .scalar import Body, Scalar, select
from .value import Operand, Traced, as_array, as_operand


def emit_map(
    purpose: str,
    operands: Sequence[tuple[Operand, DType]],
    result: DType,
    weak: bool,
    scalar: Callable[..., Scalar],
) -> Traced:
    """`scalar` gets an element of each operand, in the compute type of the type beside it."""
    body = Body()
    inputs: list[Traced] = []
    elements = []
    for operand, dtype in operands:
        if isinstance(operand, Traced):
            x = operand if dtype in FLOATS or operand.as_integer is None else operand.as_integer
            element = Scalar(body, f"%a{len(inputs)}", computed_in(x.node.dtype))
            elements.append(element.to(computed_in(dtype)))
            inputs.append(x)
        else:
            elements.append(body.constant(operand, computed_in(dtype)))
    yielded = scalar(*elements)
    if result in BYTES:  # which wrap round, whether or not they are stored
        yielded = yielded & 255 if result == "uint8" else ((yielded + 128) & 255) - 128
    parameters = ", ".join(
        f"%a{i}: {MLIR_TYPES[computed_in(x.node.dtype)]}" for i, x in enumerate(inputs)
    )
    lines = [
        " {",
        f"  ^bb0({parameters}):",
        *body.lines,
        f"    gnn.yield {yielded.name} : {MLIR_TYPES[computed_in(result)]}",
        "  }",
    ]
    dims = broadcast([x.dims for x in inputs], purpose, Tracer.current().ones_stretch)
    node = Tracer.current().operation(
        "gnn.map {all} : ({types}) -> {r}", [x.node for x in inputs], dims, result, "\n".join(lines)
    )
    node.is_number = all(x.weak and not _comes_from_integers(x) for x in inputs)
    return Traced(node, weak)


def _comes_from_integers(x: Operand) -> bool:
    """Whether `x` is an array of integers or bools, or a float64 that was made from such alone."""
    if not isinstance(x, Traced) or x.whole:
        return False
    if not x.weak:
        return x.node.dtype not in FLOATS
    is_argument = x.node.name.startswith("%arg")
    return x.node.dtype == "float64" and not x.node.is_number and not is_argument


def _follows_numpy() -> bool:
    backend = Tracer.current().backend
    return not backend.is_torch and not backend.is_jax


def default_float(operands: Sequence[Operand]) -> DType:
    """The type of a float that is made from `operands`, of which none is a float array."""
    is_double = _follows_numpy() and any(map(_comes_from_integers, operands))
    return "float64" if is_double else Tracer.current().default_float


def common_type(operands: Sequence[Operand], needs_float: bool = False) -> tuple[DType, bool]:
    """The type of a result, and whether it is weak."""
    strong = [x.node.dtype for x in operands if isinstance(x, Traced) and not x.weak]
    dtype: DType = functools.reduce(widest, strong, "bool")
    if dtype in FLOATS:
        return dtype, False
    numbers = [x for x in operands if not isinstance(x, Traced) or x.weak]
    if needs_float or not all(map(is_whole, numbers)):
        return default_float(operands), True
    if dtype == "bool" and any(not isinstance(x, bool) for x in numbers):
        return "int64", False
    return dtype, False


def is_whole(x: Operand) -> bool:
    """Whether `x` stands for a Python int."""
    return x.whole if isinstance(x, Traced) else isinstance(x, int)


def working_type(operands: Sequence[Operand], needs_float: bool = False) -> tuple[DType, bool]:
    """As `common_type`, but numbers alone are as precise as they are in Python."""
    if all(not isinstance(x, Traced) or (x.weak and x.ndim == 0) for x in operands):
        return "float64", True
    return common_type(operands, needs_float)


def float_map(purpose: str, scalar: Callable[..., Scalar], *arguments: Any) -> Traced:
    """A map whose operands and result have one floating-point type."""
    operands = [as_operand(argument) for argument in arguments]
    dtype, weak = working_type(operands, needs_float=True)
    return emit_map(purpose, [(x, dtype) for x in operands], dtype, weak, scalar)


def convert(x: Operand, dtype: DType, weak: bool = False) -> Traced:
    if isinstance(x, Traced) and x.node.dtype == dtype:
        return Traced(x.node, weak)
    return emit_map("the conversion", [(x, dtype)], dtype, weak, lambda element: element)


def constant(number: float) -> Traced:
    return convert(number, *common_type([number]))


def as_float(x: Traced) -> Traced:
    """In float32, an integer would stop being exact at 2^24."""
    return x if x.node.dtype in FLOATS else convert(x, "float64", weak=True)


def widened(value: Any) -> tuple[Traced, Callable[[Traced], Traced]]:
    """`value` in its floating-point compute type, and the way back.

    A function of several steps works between the two, so that it rounds to 16 bits only once.
    """
    x = as_float(as_array(value))
    dtype, weak = x.node.dtype, x.weak
    return convert(x, computed_in(dtype)), lambda result: convert(result, dtype, weak)


def mark_if_whole(result: Traced, function: Callable[..., Traced], *operands: Operand) -> Traced:
    """`result` is `function` of `operands`, and an int if they all are."""
    result.whole = result.weak and all(map(is_whole, operands))
    if result.whole and all(isinstance(x, Traced) or abs(x) < 2**63 for x in operands):
        result.as_integer = function(*(convert(x, "int64") for x in operands))
    return result


def arithmetic(name: str, a: Any, b: Any) -> Traced:
    operands = [as_operand(a), as_operand(b)]
    dtype, weak = working_type(operands, needs_float=name == "div")
    if dtype == "bool":
        raise TypeError(f"cannot {name} two bool arrays; use & and |, or convert one with astype")
    typed = [(x, dtype) for x in operands]
    result = emit_map(f"the {name}", typed, dtype, weak, lambda x, y: x.arithmetic(name, y))
    if name == "div":
        return result
    return mark_if_whole(result, functools.partial(arithmetic, name), *operands)


def compare(name: str, a: Any, b: Any) -> Traced:
    operands = [as_operand(a), as_operand(b)]
    dtype, _ = working_type(operands)
    arrays = [x.node.dtype for x in operands if isinstance(x, Traced) and not x.weak]
    if dtype in FLOATS and _follows_numpy() and any(each in INDICES for each in arrays):
        dtype = "float64"

    def scalar(*elements: Scalar) -> Scalar:
        # A number is compared as an array of the other side's type would hold it.
        left, right = (
            element if isinstance(x, Traced) and not x.weak else element.rounded_to(dtype)
            for x, element in zip(operands, elements, strict=True)
        )
        return left.compare(name, right)

    return emit_map("the comparison", [(x, dtype) for x in operands], "bool", False, scalar)


def as_condition(x: Any, purpose: str) -> Operand:
    operand = as_operand(x)
    if (dtype := common_type([operand])[0]) != "bool":
        raise TypeError(f"{purpose} needs a bool array, not one of {dtype}; compare it with 0")
    return operand


def bitwise(name: str, a: Any, b: Any) -> Traced:
    operands = [as_operand(a), as_operand(b)]
    dtype, _ = common_type(operands)
    if dtype in FLOATS:
        raise TypeError(f"&, |, ^ and ~ need bool or integer arrays, not one of {dtype}")
    typed = [(x, dtype) for x in operands]
    return emit_map(f"the {name}", typed, dtype, False, lambda x, y: x.arithmetic(name, y))


def shift(direction: str, value: Any, bits: Any) -> Traced:
    """As in NumPy, a count that is negative or too large shifts every bit out."""
    operands = [as_operand(value), as_operand(bits)]
    dtype, _ = common_type(operands)
    if dtype in FLOATS or dtype == "bool":
        raise TypeError(f"<< and >> need integer arrays, not one of {dtype}")
    last = 63 if dtype == "int64" else 31

    # Kernels have only the shift that brings zeros in from the left.
    def scalar(x: Scalar, count: Scalar) -> Scalar:
        is_out = (count < 0) | (count > last)
        count = count.unless(is_out, last)
        if direction == "left":
            return (x * (x.like(-(2**last)) >> (last - count))).unless(is_out, 0)
        sign = 0 - (x >> last)
        return ((x ^ sign) >> count) ^ sign

    return emit_map("the shift", [(x, dtype) for x in operands], dtype, False, scalar)


def invert(x: Any) -> Traced:
    return bitwise("xor", x, True if as_array(x).node.dtype == "bool" else -1)


def logical(name: str, a: Any, b: Any) -> Traced:
    """As `bitwise`, on whether each element is other than 0."""
    return bitwise(name, *(convert(as_operand(x), "bool") for x in (a, b)))


def where(condition: Any, a: Any, b: Any) -> Traced:
    choices = [as_operand(a), as_operand(b)]
    dtype, weak = common_type(choices)
    typed: list[tuple[Operand, DType]] = [(as_condition(condition, "where"), "bool")]
    return emit_map("where", [*typed, *[(x, dtype) for x in choices]], dtype, weak, select)


def clip(x: Any, min: Any = None, max: Any = None) -> Traced:
    if min is not None:
        x = where(compare("lt", x, min), min, x)
    return as_array(x) if max is None else where(compare("gt", x, max), max, x)


def _keeping_type(purpose: str, value: Any, scalar: Callable[[Scalar], Scalar]) -> Traced:
    x = as_array(value)
    if x.node.dtype == "bool":
        raise TypeError(f"{purpose} needs numbers, not bools; use ~, or convert with astype")
    result = emit_map(purpose, [(x, x.node.dtype)], x.node.dtype, x.weak, scalar)
    return mark_if_whole(result, lambda each: _keeping_type(purpose, each, scalar), x)


def negate(x: Any) -> Traced:
    return _keeping_type("negation", x, lambda e: -e)


def absolute(x: Any) -> Traced:
    def scalar(e: Scalar) -> Scalar:
        return e.apply("math.absf") if e.dtype in FLOATS else e.arithmetic("maximum", -e)

    return _keeping_type("abs", x, scalar)


def sign(x: Any) -> Traced:
    # The product keeps NaN, and has a gradient of 0 at 0.
    return _keeping_type("sign", x, lambda e: (e * 0).unless(e > 0, 1).unless(e < 0, -1))


def _rounding(op: str) -> Callable[[Any], Traced]:
    return lambda x: _keeping_type(op, x, lambda e: e.apply(op) if e.dtype in FLOATS else e)


floor: Callable[[Any], Traced] = _rounding("math.floor")
ceil: Callable[[Any], Traced] = _rounding("math.ceil")
round_to_even: Callable[[Any], Traced] = _rounding("math.roundeven")


def power(base: Any, exponent: Any) -> Traced:
    x, p = as_operand(base), as_operand(exponent)
    dtype, weak = working_type([x, p], needs_float=isinstance(p, Traced) or p < 0)
    if dtype in FLOATS:
        return float_map("the power", lambda a, b: a.apply("math.powf", b), x, p)

    def by_squaring(element: Scalar) -> Scalar:
        result = element.like(1)
        for bit in f"{int(p):b}":
            result = result * result * element if bit == "1" else result * result
        return result

    return emit_map("the power", [(x, dtype)], dtype, weak, by_squaring)


def isnan(x: Any) -> Traced:
    return compare("ne", x, x)


def isinf(x: Any) -> Traced:
    return compare("eq", absolute(as_float(as_array(x))), math.inf)


def isfinite(x: Any) -> Traced:
    return compare("lt", absolute(as_float(as_array(x))), math.inf)


def nan_to_num(value: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    x = as_array(value)
    if x.node.dtype not in FLOATS:
        return x
    largest = (2 - 2**-7) * 2.0**127 if x.node.dtype == "bfloat16" else np.finfo(x.node.dtype).max
    result = where(x == math.inf, largest if posinf is None else posinf, x)
    result = where(x == -math.inf, -largest if neginf is None else neginf, result)
    return where(isnan(x), 0.0 if nan is None else nan, result)


def stop_gradient(value: Any) -> Traced:
    x = as_array(value)
    if x.node.dtype not in FLOATS or x.whole:
        return x
    template = "gnn.stop_gradient {0} : {t0} -> {r}"
    node = Tracer.current().operation(template, [x.node], x.dims, x.node.dtype)
    return Traced(node, x.weak)
