"""A call of a program as a primitive, with derivatives of any order.

`gnnc_call` runs a program. Its derivative is a forward call that also gives residuals, and the
linear `gnnc_tangent`, whose transpose is one more `gnnc_call`. `jax.custom_vjp` would not do: a
function under `jax.jit` has room there for one form of residuals, but ours depend on which
arguments vary.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import primal_dtype_to_tangent_dtype
from jax.interpreters import ad

from .._arrays.library import Array
from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots
from .._jit.compilation import Compilation
from .._jit.preparation import Sizes
from .._runtime.call import run
from .._trace.record.program import Program
from . import ffi
from .backend import backend_on
from .graph import in_jax
from .primitives import Type, bind, define, exact, narrowed
from .snapshots import packed

Positions = tuple[int, ...]


class Target(NamedTuple):
    """That of the likeliest device, unless the user has named it."""

    name: str
    tf32: bool = False
    is_required: bool = False

    def on(self, on_gpu: bool) -> "Target":
        if on_gpu == self.name.startswith("sm_"):
            return self
        if self.is_required:
            raise ValueError(
                f"a jit function has target={'cuda' if not on_gpu else self.name!r}, "
                f"but JAX runs it on {'a GPU' if on_gpu else 'the CPU'}"
            )
        return Target(backend_on(ffi.first_device(True), False).gpu_target() if on_gpu else "cpu")


class Function:
    """A program and what is made from it. There is one for each text, as JAX's caches need."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._compilations: dict[tuple[Positions, str, bool], Compilation] = {}
        self._pullbacks: dict[tuple[Positions, Positions], Function] = {}

    def compilation(self, varying: Positions, target: Target) -> Compilation:
        key = varying, target.name, target.tf32
        if key not in self._compilations:
            self._compilations[key] = Compilation(self.program, *key)
        return self._compilations[key]

    def pullback(self, outputs: Positions, variables: Positions) -> "Function":
        if (outputs, variables) not in self._pullbacks:
            program = self.program.pullback(outputs, variables)
            self._pullbacks[outputs, variables] = Function(program)
        return self._pullbacks[outputs, variables]

    def result_types(self, sizes: Sizes) -> tuple[Type, ...]:
        size_of = self.program.size_of
        return tuple(
            narrowed([sizes.get(size_of(dim), size_of(dim)) for dim in node.dims], node.dtype)
            for node in self.program.results
        )


_functions: dict[str, Function] = {}


def function_of(program: Program) -> Function:
    """Its numbers are arrays: JAX may trace them, and XLA would compile for each constant."""
    program = replace(program, has_numbers_in_memory=True)
    return _functions.setdefault(program.text(), Function(program))


class _Backward(NamedTuple):
    """A quicker way to the results of a pullback, given the outputs of `compilation.forward`."""

    compilation: Compilation
    outputs: Positions  # those that have a cotangent

    def run(self, backend: Any, arguments: list[Any], saved: list[Any], sizes: Sizes) -> Any:
        count, floats = len(self.compilation.program.arguments), self.compilation.float_results
        given = dict(zip(self.outputs, arguments[count:], strict=True))
        unused = tuple(index for index in floats if index not in given)
        values = [*arguments[:count], *saved, *map(given.get, floats)]
        return run(backend, self.compilation.backward(unused), values, sizes)


class _Call(NamedTuple):
    """The operands are the leaves of (arguments, saved outputs). What is not read is None."""

    function: Function
    target: Target
    sizes: tuple[tuple[Any, int], ...]
    structure: Any
    results: tuple[Type, ...]
    saves_for: Positions = ()
    """The arguments for whose gradients residuals follow the results."""
    backward: _Backward | None = None

    def __repr__(self) -> str:
        suffix = "_forward" if self.saves_for else ""
        return self.function.program.name + suffix

    def expand(self, on_gpu: bool, operands: Sequence[Array]) -> Sequence[Array]:
        arguments, saved = jax.tree.unflatten(self.structure, operands)
        backend, sizes = backend_on(ffi.first_device(on_gpu), False), dict(self.sizes)
        target = self.target.on(on_gpu)
        if target == self.target and self.backward:
            return list(self.backward.run(backend, arguments, saved, sizes))
        # Residuals suit one target. On another they are blank, and a pullback starts afresh.
        saves_for = self.saves_for if target == self.target else ()
        forward = self.function.compilation(saves_for, target).forward
        outputs = run(backend, forward, arguments, sizes)
        return outputs + [jnp.zeros(*blank) for blank in self.results[len(outputs) :]]


class _Tangent(NamedTuple):
    """The operands are as those of a `_Call`, and then the tangents of the arguments that vary."""

    forward: _Call
    structure: Any
    outputs: Positions
    results: tuple[Type, ...]

    def __repr__(self) -> str:
        return self.forward.function.program.name

    def expand(self, _on_gpu: bool, operands: Sequence[Array]) -> Sequence[Array]:
        """A pullback is linear in its cotangents, so its own pullback to those is the tangent."""
        call, count = self.forward, self.structure.num_leaves
        arguments, _ = jax.tree.unflatten(self.structure, operands[:count])
        pullback = call.function.pullback(self.outputs, call.saves_for)
        seeds = tuple(range(len(arguments), len(arguments) + len(self.outputs)))
        arguments += [*(jnp.zeros(*result) for result in self.results), *operands[count:]]
        pushforward = pullback.pullback(tuple(range(len(call.saves_for))), seeds)
        return apply(pushforward, call.target, arguments, dict(call.sizes))


_call_p, _tangent_p = define("gnnc_call"), define("gnnc_tangent")


def _bind_call(
    function: Function,
    target: Target,
    arguments: list[Any],
    sizes: Sizes,
    saved: Sequence[Any] = (),
    backward: _Backward | None = None,
) -> list[Array]:
    operands, structure = jax.tree.flatten((arguments, list(saved)))
    results = function.result_types(sizes)
    call = _Call(function, target, tuple(sizes.items()), structure, results, (), backward)
    return bind(_call_p, call, operands)


def apply(function: Function, target: Target, arguments: list[Any], sizes: Sizes) -> list[Array]:
    """`arguments` are arrays and graphs of JAX or NumPy, numbers, or None if unread."""

    def convert(value: Any, dtype: Any) -> Any:
        if isinstance(value, CscGraph):
            return in_jax(value)
        if isinstance(value, Snapshots):
            return packed(value)
        return None if value is None else ffi.as_operand(value, dtype)

    nodes = (node for node, _ in function.program.arguments)
    converted = [convert(value, node.dtype) for value, node in zip(arguments, nodes, strict=True)]
    return _bind_call(function, target, converted, sizes)


def _zero_for(value: Array) -> Any:
    aval = jax.typeof(value)
    return ad.Zero(aval.update(dtype=primal_dtype_to_tangent_dtype(aval.dtype)))


def _saving(call: _Call, compilation: Compilation) -> _Call:
    sizes, count = dict(call.sizes), len(compilation.program.results)
    known = [sizes.get(name) for name in compilation.forward.size_names]
    residuals = [exact(p.shape_for(known), p.dtype) for p in compilation.forward.outputs[count:]]
    results = (*call.results[:count], *residuals)
    return call._replace(results=results, saves_for=compilation.differentiable, backward=None)


def _call_jvp(operands: Sequence[Array], tangents: Sequence[Any], *, op: _Call) -> Any:
    """Saved outputs have no tangents of their own, since they only repeat the arguments."""
    arguments, _ = jax.tree.unflatten(op.structure, operands)
    given, start = {}, 0
    for position, argument in enumerate(op.structure.children()[0].children()):
        if argument.num_leaves == 1 and not isinstance(tangents[start], ad.Zero):
            given[position] = tangents[start]
        start += argument.num_leaves
    compilation = op.function.compilation(tuple(given), op.target)
    if not compilation.differentiable:
        results = bind(_call_p, op, operands)
        return results, [_zero_for(result) for result in results]

    forward, count = _saving(op, compilation), len(compilation.is_varying)
    outputs = bind(_call_p, forward, operands)
    results = outputs[:count]
    if op.saves_for:
        results += (outputs if forward == op else bind(_call_p, op, operands))[count:]

    kept = {*compilation.kept, *compilation.non_arrays}
    values = [value if at in kept else None for at, value in enumerate([*arguments, *outputs])]
    residuals, structure = jax.tree.flatten((values[: len(arguments)], values[len(arguments) :]))
    varying = tuple(index for index, varies in enumerate(compilation.is_varying) if varies)
    tangent = _Tangent(forward, structure, varying, tuple(op.results[at] for at in varying))
    found = dict(
        zip(varying, bind(_tangent_p, tangent, [*residuals, *given.values()]), strict=True)
    )
    return results, [found[at] if at in found else _zero_for(x) for at, x in enumerate(results)]


def _tangent_transpose(cotangents: Sequence[Any], *operands: Any, op: _Tangent) -> list[Any]:
    call, count = op.forward, op.structure.num_leaves
    pairs = zip(op.outputs, cotangents, strict=True)
    given = {index: each for index, each in pairs if not isinstance(each, ad.Zero)}
    if not given:
        return [None] * len(operands)
    arguments, saved = jax.tree.unflatten(op.structure, operands[:count])
    gradients = _bind_call(
        call.function.pullback(tuple(given), call.saves_for),
        call.target,
        [*arguments, *given.values()],
        dict(call.sizes),
        saved,
        _Backward(call.function.compilation(call.saves_for, call.target), tuple(given)),
    )
    return [None] * count + [
        gradient.astype(tangent.aval.dtype) if ad.is_undefined_primal(tangent) else None
        for gradient, tangent in zip(gradients, operands[count:], strict=True)
    ]


def _tangent_jvp(operands: Sequence[Array], tangents: Sequence[Any], *, op: _Tangent) -> Any:
    varying = [at for at, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def pushforward(*values: Array) -> Sequence[Array]:
        replaced = dict(zip(varying, values, strict=True))
        return op.expand(False, [replaced.get(at, each) for at, each in enumerate(operands)])

    return jax.jvp(pushforward, *([each[at] for at in varying] for each in (operands, tangents)))


ad.primitive_jvps[_call_p] = _call_jvp
ad.primitive_jvps[_tangent_p] = _tangent_jvp
ad.primitive_transposes[_tangent_p] = _tangent_transpose
