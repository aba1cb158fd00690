"""Array functions. Inside `jit` they are traced, and outside it each is compiled on its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._jit.function import JitFunction, jit
from .._trace.arrays import (
    activations,
    creation,
    elementwise,
    indexing,
    products,
    reductions,
    reshaping,
    shaping,
)
from .._trace.arrays import dropout as traced_dropout

# Elementwise


@jit
def exp(x: Any) -> Any:
    return activations.exp(x)


@jit
def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near 0."""
    return activations.expm1(x)


@jit
def log(x: Any) -> Any:
    return activations.log(x)


@jit
def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near 0."""
    return activations.log1p(x)


@jit
def sqrt(x: Any) -> Any:
    return activations.sqrt(x)


@jit
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return activations.rsqrt(x)


@jit
def square(x: Any) -> Any:
    return activations.square(x)


@jit
def sin(x: Any) -> Any:
    return activations.sin(x)


@jit
def cos(x: Any) -> Any:
    return activations.cos(x)


@jit
def acos(x: Any) -> Any:
    return activations.acos(x)


@jit
def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y). Its gradient at the origin is 0."""
    return activations.atan2(y, x)


@jit
def sinc(x: Any) -> Any:
    """`sin(pi * x) / (pi * x)`, which is smooth at 0."""
    return activations.sinc(x)


@jit
def tanh(x: Any) -> Any:
    return activations.tanh(x)


@jit
def erf(x: Any) -> Any:
    return activations.erf(x)


@jit
def abs(x: Any) -> Any:
    """The absolute value, whose gradient at 0 is 0."""
    return elementwise.absolute(x)


@jit
def sign(x: Any) -> Any:
    """-1, 0, 1 or NaN."""
    return elementwise.sign(x)


@jit
def floor(x: Any) -> Any:
    return elementwise.floor(x)


@jit
def ceil(x: Any) -> Any:
    return elementwise.ceil(x)


@jit
def round(x: Any) -> Any:
    """The nearest whole number. Halves go to the even one."""
    return elementwise.round_to_even(x)


@jit
def isnan(x: Any) -> Any:
    return elementwise.isnan(x)


@jit
def isinf(x: Any) -> Any:
    return elementwise.isinf(x)


@jit
def isfinite(x: Any) -> Any:
    return elementwise.isfinite(x)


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
    return elementwise.clip(x, min, max)


@jit
def stop_gradient(x: Any) -> Any:
    """`x`, as a constant to every derivative."""
    return elementwise.stop_gradient(x)


# Activations


@jit
def sigmoid(x: Any) -> Any:
    return activations.sigmoid(x)


@jit
def relu(x: Any) -> Any:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return activations.relu(x)


@jit
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return activations.leaky_relu(x, negative_slope)


@jit
def elu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    return activations.elu(x, alpha)


@jit
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution function, or its "tanh" approximation."""
    return activations.gelu(x, approximate)


@jit
def silu(x: Any) -> Any:
    """`x * sigmoid(x)`."""
    return activations.silu(x)


@jit
def softplus(x: Any, beta: Any = 1) -> Any:
    """`log(1 + exp(beta * x)) / beta`, without overflow."""
    return activations.softplus(x, beta)


@jit
def log_sigmoid(x: Any) -> Any:
    return activations.log_sigmoid(x)


@jit
def dropout(x: Any, p: Any, training: bool = True, *, key: Any = None) -> Any:
    """Zeroes each element with probability `p`, and divides the others by `1 - p`.

    The mask depends only on `key` (an int or an int64 array), on which dropout of its function this
    is, and on each element's indices. With tensors, no key means a fresh one from torch's generator
    at each call.
    """
    return traced_dropout.dropout(x, p, training, key)


# Reductions


@jit(static_argnames="axis")
def softmax(x: Any, axis: Any = -1, *, where: Any = None) -> Any:
    """Elements that the mask `where` leaves out get 0, even if it leaves out all."""
    return reductions.softmax(x, axis, where)


@jit(static_argnames="axis")
def log_softmax(x: Any, axis: Any = -1) -> Any:
    return reductions.log_softmax(x, axis)


@jit(static_argnames="axis")
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """`log(exp(x).sum(axis))`, without overflow."""
    return reductions.logsumexp(x, axis, keepdims)


@jit(static_argnames=("ord", "axis"))
def norm(x: Any, ord: float = 2, axis: Any = None, keepdims: bool = False) -> Any:
    """The vector norm of the elements along `axis`. Its gradient at 0 is 0."""
    return reductions.norm(x, ord, axis, keepdims)


@jit(static_argnames="axis")
def sum(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = None) -> Any:
    return reductions.sum(x, axis, keepdims, where)


@jit(static_argnames="axis")
def prod(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Over axes that count neither nodes nor edges."""
    return reductions.prod(x, axis, keepdims)


@jit(static_argnames="axis")
def mean(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = None) -> Any:
    return reductions.mean(x, axis, keepdims, where)


@jit(static_argnames="axis")
def max(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = None) -> Any:
    """Tied elements share the gradient equally. No elements give 0."""
    return reductions.extreme("max", x, axis, keepdims, where)


@jit(static_argnames="axis")
def min(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = None) -> Any:
    """Tied elements share the gradient equally. No elements give 0."""
    return reductions.extreme("min", x, axis, keepdims, where)


@jit(static_argnames="axis")
def argmax(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The index of the first maximum, or of the first NaN."""
    return reductions.position_of("max", x, axis, keepdims)


@jit(static_argnames="axis")
def argmin(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The index of the first minimum, or of the first NaN."""
    return reductions.position_of("min", x, axis, keepdims)


@jit
def einsum(equation: str, *operands: Any) -> Any:
    """As NumPy's. Of several operands, the two with the smallest product are multiplied first."""
    return products.einsum(equation, *operands)


@jit(static_argnames="axes")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sums over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    return products.tensordot(a, b, axes)


@jit(static_argnames="axis")
def cross(a: Any, b: Any, axis: int = -1) -> Any:
    return products.cross(a, b, axis)


# Shapes and indices


@jit(static_argnames="shape")
def reshape(x: Any, shape: Any) -> Any:
    """An axis of nodes or edges passes through whole, as -1 or as its size."""
    return reshaping.reshape(x, shape)


@jit(static_argnames="axes")
def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    return shaping.transpose(x, axes)


@jit(static_argnames="axis")
def expand_dims(x: Any, axis: Any) -> Any:
    return shaping.expand_dims(x, axis)


@jit(static_argnames="shape")
def broadcast_to(x: Any, shape: Any) -> Any:
    return shaping.broadcast_to(x, shape)


@jit
def broadcast_arrays(*arrays: Any) -> Any:
    return shaping.broadcast_arrays(*arrays)


@jit(static_argnames=("offset", "axis1", "axis2"))
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The diagonal of two axes, as the last axis."""
    return reductions.diagonal(x, offset, axis1, axis2)


@jit(static_argnames="axis")
def concat(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Joins arrays along an axis that counts neither nodes nor edges."""
    return shaping.concat(arrays, axis)


@jit(static_argnames="axis")
def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Joins arrays along a new axis."""
    return shaping.stack(arrays, axis)


@jit(static_argnames=("sections", "axis"))
def split(x: Any, sections: int | Sequence[int], axis: int = 0) -> Any:
    """A list of that many equal pieces, or of the pieces between those positions."""
    return shaping.split(x, sections, axis)


@jit(static_argnames="axis")
def take(table: Any, ids: Any, axis: int = 0) -> Any:
    """`table[ids]`, along any axis."""
    return indexing.take(table, ids, axis)


@jit(static_argnames="axis")
def take_along_axis(x: Any, ids: Any, axis: int = -1) -> Any:
    """For each line of `x` along an axis of fixed width, the elements that `ids` names."""
    return indexing.take_along_axis(x, ids, axis)


# New arrays. Without a dtype, a floating-point one takes the type of the arrays that it meets.


@jit(static_argnames=("shape", "dtype"))
def zeros(shape: Any, dtype: Any = None) -> Any:
    return creation.full(shape, 0.0, dtype)


@jit(static_argnames=("shape", "dtype"))
def ones(shape: Any, dtype: Any = None) -> Any:
    return creation.full(shape, 1.0, dtype)


@jit(static_argnames=("shape", "dtype"))
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return creation.full(shape, fill_value, dtype)


@jit(static_argnames="dtype")
def zeros_like(x: Any, dtype: Any = None) -> Any:
    return creation.full_like(x, 0, dtype)


@jit(static_argnames="dtype")
def ones_like(x: Any, dtype: Any = None) -> Any:
    return creation.full_like(x, 1, dtype)


@jit(static_argnames="dtype")
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    return creation.full_like(x, fill_value, dtype)


@jit(static_argnames=("start", "stop", "step", "dtype"))
def arange(start: Any, stop: Any = None, step: int = 1, dtype: Any = None) -> Any:
    """Integers, as `range` gives them. `arange(g.num_edges)` numbers the edges."""
    return creation.arange(start, stop, step, dtype)


@jit(static_argnames=("num_classes", "dtype"))
def one_hot(ids: Any, num_classes: Any, dtype: Any = None) -> Any:
    """A new last axis, with 1 at each index. An index that is out of range gives only zeros."""
    return creation.one_hot(ids, num_classes, dtype)


if not TYPE_CHECKING:  # a type checker could not evaluate this, and would find no names
    __all__ = [name for name, value in globals().items() if isinstance(value, JitFunction)]
