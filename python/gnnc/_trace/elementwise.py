"""Elementwise operations, each traced as one `gnn.map`. Types promote as they do in torch."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dtypes import FLOATS, INDICES, DType, computed_in, widest
from . import value as values
from .dims import broadcast
from .trace import MLIR_TYPES, Tracer

_MAX_EXPONENT = 64


class _Body:
    """The scalar region of a map."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def emit(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"    {name} = {text}")
        return name

    def apply(self, op: str, dtype: DType, *operands: str) -> str:
        return self.emit(f"{op} {', '.join(operands)} : {MLIR_TYPES[dtype]}")

    def constant(self, number: float, dtype: DType) -> str:
        if dtype == "bool":
            return self.emit(f"arith.constant {'true' if number else 'false'}")
        if dtype == "float64":
            text = "0x" + struct.pack(">d", number).hex()
        elif dtype == "float32":
            with np.errstate(over="ignore"):
                text = "0x" + np.array(number, ">f4").tobytes().hex()
        elif not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            raise ValueError(f"{number} does not fit in {dtype}")
        else:
            text = str(int(number))
        return self.apply("arith.constant", dtype, text)

    def convert(self, name: str, source: DType, target: DType) -> str:
        if source == target:
            return name
        if target == "bool":
            test = "arith.cmpf une," if source in FLOATS else "arith.cmpi ne,"
            return self.apply(test, source, name, self.constant(0, source))
        if source in FLOATS:
            op = "fptosi" if target not in FLOATS else "extf" if target == "float64" else "truncf"
        elif target in FLOATS:
            op = "uitofp" if source == "bool" else "sitofp"
        else:
            op = "extui" if source == "bool" else "extsi" if target == "int64" else "trunci"
        return self.emit(f"arith.{op} {name} : {MLIR_TYPES[source]} to {MLIR_TYPES[target]}")


def _map(
    purpose: str,
    operands: Sequence[tuple[values.Operand, DType]],
    result: DType,
    weak: bool,
    scalar: Callable[..., str],
) -> values.Traced:
    """`scalar(body, *elements)` gets each operand in the compute type of the type beside it."""
    body = _Body()
    inputs: list[values.Traced] = []
    elements = []
    for operand, dtype in operands:
        if isinstance(operand, values.Traced):
            elements.append(
                body.convert(f"%a{len(inputs)}", computed_in(operand.dtype), computed_in(dtype))
            )
            inputs.append(operand)
        else:
            elements.append(body.constant(operand, computed_in(dtype)))
    yielded = scalar(body, *elements)
    parameters = ", ".join(
        f"%a{i}: {MLIR_TYPES[computed_in(x.dtype)]}" for i, x in enumerate(inputs)
    )
    lines = [
        " {",
        f"  ^bb0({parameters}):",
        *body.lines,
        f"    gnn.yield {yielded} : {MLIR_TYPES[computed_in(result)]}",
        "  }",
    ]
    dims = broadcast([x.dims for x in inputs], purpose, Tracer.current().ones_stretch)
    node = Tracer.current().operation(
        "gnn.map {all} : ({types}) -> {r}", [x.node for x in inputs], dims, result, "\n".join(lines)
    )
    return values.Traced(node, weak)


def common_type(
    operands: Sequence[values.Operand], needs_float: bool = False
) -> tuple[DType, bool]:
    """The type of a result, and whether it is weak."""
    strong = [x.dtype for x in operands if isinstance(x, values.Traced) and not x.weak]
    dtype: DType = functools.reduce(widest, strong, "bool")
    if dtype in FLOATS:
        return dtype, False
    numbers = [x for x in operands if not isinstance(x, values.Traced) or x.weak]
    if needs_float or not all(map(_is_whole, numbers)):
        return Tracer.current().default_float, True
    if dtype == "bool" and any(not isinstance(x, bool) for x in numbers):
        return "int64", False
    return dtype, False


def _is_whole(x: values.Operand) -> bool:
    return x.whole if isinstance(x, values.Traced) else isinstance(x, int)


def _working_type(
    operands: Sequence[values.Operand], needs_float: bool = False
) -> tuple[DType, bool]:
    """As `common_type`, but numbers alone are as precise as they are in Python."""
    if all(not isinstance(x, values.Traced) or (x.weak and x.ndim == 0) for x in operands):
        return "float64", True
    return common_type(operands, needs_float)


def _rounded(x: values.Operand, dtype: DType) -> values.Operand:
    """A constant as an array of 16-bit `dtype` would hold it."""
    if isinstance(x, values.Traced) or computed_in(dtype) == dtype or not math.isfinite(x):
        return x
    if dtype == "float16":
        with np.errstate(over="ignore"):
            return float(np.float16(x))
    fraction, exponent = math.frexp(x)
    return math.ldexp(round(fraction * 256), exponent - 8)


def convert(x: values.Operand, dtype: DType) -> values.Traced:
    if isinstance(x, values.Traced) and x.dtype == dtype:
        return values.Traced(x.node)
    if isinstance(x, values.Traced) and x.dtype in FLOATS and dtype in INDICES and not x.whole:
        raise TypeError(f"cannot convert {x.dtype} to {dtype}")
    return _map("the conversion", [(x, dtype)], dtype, False, lambda _, element: element)


def constant(number: float) -> values.Traced:
    dtype, weak = common_type([number])
    return values.Traced(convert(number, dtype).node, weak)


def as_float(x: values.Traced) -> values.Traced:
    """For summing. In float32, a count would stop being exact at 2^24."""
    return x if x.dtype in FLOATS else values.Traced(convert(x, "float64").node, weak=True)


def arithmetic(name: str, a: Any, b: Any) -> values.Traced:
    operands = [values.as_operand(a), values.as_operand(b)]
    dtype, weak = _working_type(operands, needs_float=name == "div")
    if dtype == "bool":
        raise TypeError(f"cannot {name} two bool arrays; use & and |, or convert one with astype")
    integer = {"maximum": "maxsi", "minimum": "minsi"}.get(name, f"{name}i")
    op = f"arith.{name}f" if dtype in FLOATS else f"arith.{integer}"
    typed = [(x, dtype) for x in operands]
    result = _map(
        f"the {name}",
        typed,
        dtype,
        weak,
        lambda body, x, y: body.apply(op, computed_in(dtype), x, y),
    )
    result.whole = weak and name != "div" and all(map(_is_whole, operands))
    return result


def compare(name: str, a: Any, b: Any) -> values.Traced:
    operands = [values.as_operand(a), values.as_operand(b)]
    dtype, _ = _working_type(operands)
    operands = [_rounded(x, dtype) for x in operands]
    if dtype in FLOATS:
        op = f"arith.cmpf {'u' if name == 'ne' else 'o'}{name},"
    else:
        op = f"arith.cmpi {'' if name in ('eq', 'ne') else 'u' if dtype == 'bool' else 's'}{name},"
    typed = [(x, dtype) for x in operands]
    return _map(
        "the comparison",
        typed,
        "bool",
        False,
        lambda body, x, y: body.apply(op, computed_in(dtype), x, y),
    )


def _condition(x: Any, purpose: str) -> tuple[values.Operand, DType]:
    operand = values.as_operand(x)
    if (dtype := common_type([operand])[0]) != "bool":
        raise TypeError(f"{purpose} needs a bool array, not one of {dtype}")
    return operand, "bool"


def logical(op: str, a: Any, b: Any) -> values.Traced:
    purpose = "a logical operator"
    typed = [_condition(a, purpose), _condition(b, purpose)]
    return _map(
        purpose, typed, "bool", False, lambda body, x, y: body.apply(f"arith.{op}", "bool", x, y)
    )


def where(condition: Any, a: Any, b: Any) -> values.Traced:
    choices = [values.as_operand(a), values.as_operand(b)]
    dtype, weak = common_type(choices)
    typed = [_condition(condition, "where"), *[(x, dtype) for x in choices]]
    return _map(
        "where",
        typed,
        dtype,
        weak,
        lambda body, *xs: body.apply("arith.select", computed_in(dtype), *xs),
    )


def _unary(op: str, x: values.Traced) -> values.Traced:
    result = _map(
        op, [(x, x.dtype)], x.dtype, x.weak, lambda body, e: body.apply(op, computed_in(x.dtype), e)
    )
    result.whole = x.whole
    return result


def negate(x: values.Traced) -> values.Traced:
    return _unary("arith.negf", x) if x.dtype in FLOATS else arithmetic("sub", 0, x)


def absolute(x: values.Traced) -> values.Traced:
    return _unary("math.absf", x) if x.dtype in FLOATS else arithmetic("maximum", x, negate(x))


def power(base: Any, exponent: Any) -> values.Traced:
    x, p = values.as_operand(base), values.as_operand(exponent)
    if isinstance(p, values.Traced) or abs(p) > _MAX_EXPONENT or 2 * p % 1 != 0:
        raise TypeError(
            f"an exponent must be a constant multiple of 0.5, at most {_MAX_EXPONENT} in size, not "
            f"{exponent}; if it is an argument, name it in static_argnames"
        )
    dtype, weak = _working_type([x, p], needs_float=p < 0)

    def scalar(body: _Body, element: str, exponent: str) -> str:
        if dtype in FLOATS:
            return body.apply("math.powf", computed_in(dtype), element, exponent)
        result = body.constant(1, dtype)
        for _ in range(int(p)):
            result = body.apply("arith.muli", dtype, result, element)
        return result

    return _map("the power", [(x, dtype), (p, dtype)], dtype, weak, scalar)
