"""What gnnc's primitives have in common, and how 64-bit values pass where JAX has none.

Programs have 64-bit ports whatever `jax_enable_x64` says. So a primitive is expanded with 64 bits
enabled, but only when it is lowered, where no transformation can see that. Outside, such a value
is narrowed as JAX would narrow it, or else, if it must stay exact, is a pair of uint32.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from .._arrays.library import Array
from .._base.dtypes import DType, numpy_dtype


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Operation(Protocol):
    """The one parameter of a primitive. JAX's caches compare it."""

    @property
    def results(self) -> tuple[Type, ...]: ...

    def expand(self, on_gpu: bool, operands: Sequence[Array]) -> Sequence[Array]: ...


def narrowed(shape: Sequence[int], dtype: DType) -> Type:
    return Type(tuple(shape), jax.dtypes.canonicalize_dtype(numpy_dtype(dtype)))


def exact(shape: Sequence[int], dtype: DType) -> Type:
    usual = narrowed(shape, dtype)
    return usual if usual.dtype == numpy_dtype(dtype) else Type((*shape, 2), np.dtype(np.uint32))


def from_host(value: Any, dtype: DType) -> Array:
    """A number or a NumPy array as an operand that loses nothing."""
    array = np.asarray(value, numpy_dtype(dtype), order="C")
    shape, held_as = exact(array.shape, dtype)
    return array.reshape(-1).view(held_as).reshape(shape)


def retyped(array: Array, wanted: Type) -> Array:
    """Inside an expansion: to or from either form of a 64-bit value."""
    if array.ndim != len(wanted.shape):
        return jax.lax.bitcast_convert_type(array, wanted.dtype)
    return array.astype(wanted.dtype)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _varying_axes(value: Any) -> frozenset[Any]:
    """Those of a `shard_map`, along which devices hold different values."""
    return frozenset(jax.typeof(value).mat.varying)


def _whole(array: Array) -> Array:
    """Every device runs all of a call, so it needs all of an array that is sharded explicitly."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    return jax.sharding.reshard(array, jax.NamedSharding(sharding.mesh, jax.P()))


def _varying_alike(operands: Sequence[Array]) -> list[Array]:
    """The cast's transpose adds up the gradients that the devices have for a shared value."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return list(operands)
    axes = frozenset().union(*map(_varying_axes, operands))
    lacking = [tuple(sorted(axes - _varying_axes(x), key=str)) for x in operands]
    return [
        jax.lax.pcast(x, names, to="varying") if names else x
        for x, names in zip(operands, lacking, strict=True)
    ]


def bind(primitive: Primitive, op: Operation, operands: Sequence[Array]) -> list[Array]:
    return list(primitive.bind(*_varying_alike([_whole(x) for x in operands]), op=op))


def _types(*operands: Any, op: Operation) -> list[Any]:
    if not operands:
        return [jax.core.ShapedArray(*result) for result in op.results]
    first = next((each for each in operands if not each.sharding.mesh.empty), operands[0])
    whole = jax.NamedSharding(first.sharding.mesh, jax.P())
    return [first.update(*result, weak_type=False, sharding=whole) for result in op.results]


def _lower(
    on_gpu: bool, for_export: Callable[[Any], Operation], context: Any, *values: Any, op: Operation
) -> Any:
    if context.module_context.lowering_parameters.for_export:
        op = for_export(op)

    def expansion(*operands: Array) -> list[Array]:
        results = op.expand(on_gpu, operands)
        return [retyped(*each) for each in zip(results, op.results, strict=True)]

    with jax.enable_x64(True):
        return mlir.lower_fun(expansion)(context, *values)


def _one_by_one(
    primitive: Primitive, operands: Sequence[Array], axes: Sequence[int | None], *, op: Operation
) -> tuple[list[Array], list[int]]:
    def run(sample: dict[int, Array]) -> list[Array]:
        return bind(primitive, op, [sample.get(at, x) for at, x in enumerate(operands)])

    mapped = {
        at: jnp.moveaxis(_whole(operands[at]), n, 0) for at, n in enumerate(axes) if n is not None
    }
    return jax.lax.map(run, mapped), [0] * len(op.results)


def define(name: str, for_export: Callable[[Any], Operation] = lambda op: op) -> Primitive:
    """`for_export` gives the operation that `jax.export` lowers in place of one."""
    primitive = Primitive(name)
    primitive.multiple_results = True

    def staged(op: Operation, *operands: Array) -> Any:
        return primitive.bind(*operands, op=op)

    staged.__name__ = staged.__qualname__ = name
    compiled = jax.jit(staged, static_argnums=0)

    def evaluate(*operands: Array, op: Operation) -> Any:
        with jax.disable_jit(False):
            return compiled(op, *operands)

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(_types)
    for on_gpu, platform in ((False, "cpu"), (True, "cuda")):
        mlir.register_lowering(primitive, functools.partial(_lower, on_gpu, for_export), platform)
    batching.primitive_batchers[primitive] = functools.partial(_one_by_one, primitive)
    return primitive
