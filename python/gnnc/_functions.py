"""Array functions. Inside `jit` they are traced, and outside it each is compiled on its own."""

from collections.abc import Sequence
from typing import Any

from ._jit import jit
from ._trace import elementwise, shaping


@jit
def relu(x: Any) -> Any:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return elementwise.arithmetic("maximum", x, 0)


@jit
def sqrt(x: Any) -> Any:
    return elementwise.power(x, 0.5)


@jit
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return elementwise.power(x, -0.5)


@jit
def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair, or NaN if either is. Two arrays share the gradient of a tie."""
    return elementwise.arithmetic("maximum", a, b)


@jit
def minimum(a: Any, b: Any) -> Any:
    """The smaller of each pair, or NaN if either is. Two arrays share the gradient of a tie."""
    return elementwise.arithmetic("minimum", a, b)


@jit
def where(condition: Any, a: Any, b: Any) -> Any:
    return elementwise.where(condition, a, b)


@jit
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` limited to a range. At a limit the gradient goes to `x`."""
    if min is not None:
        x = elementwise.where(x < min, min, x)
    return x if max is None else elementwise.where(x > max, max, x)


@jit(static_argnames="axis")
def concat(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Joins arrays along an axis that counts neither nodes nor edges."""
    return shaping.concat(arrays, axis)
