"""Sizes of arrays, which under torch.compile are symbols."""

from typing import Any

from .._base.imported import imported_torch

Size = Any  # an int, or under tracing a torch.SymInt


def smaller(a: Size, b: Size) -> Size:
    """`min` that does not make torch.compile specialise on the outcome."""
    if type(a) is int and type(b) is int:
        return min(a, b)
    return imported_torch().sym_min(a, b)


def lower_bound(size: Size) -> int:
    if type(size) is int:
        return size
    bound = size.node.shape_env.bound_sympy(size.node.expr).lower
    return int(bound) if bound > 0 else 0


def negated(condition: Any) -> Any:
    return not condition if type(condition) is bool else imported_torch().sym_not(condition)


def is_certain(condition: Any) -> bool:
    """Whether it holds for all sizes. Asking adds no guard, which torch.export would reject."""
    torch = imported_torch()
    if type(condition) is bool and not (torch and torch.compiler.is_dynamo_compiling()):
        return condition
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(condition))


def is_known(condition: Any) -> bool:
    """A condition on a size that only the device knows is taken to be false."""
    if type(condition) is bool:
        return condition
    return bool(imported_torch().fx.experimental.symbolic_shapes.guard_or_false(condition))
