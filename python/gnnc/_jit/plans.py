"""Plans, by which native code repeats what `JitFunction._call` did, for calls of the same kind.

A plan is made for one trace and one fingerprint. So the types, devices and modes of its calls are
settled, and it checks what remains: the trace's guards, and the shapes.
"""

import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from .. import _native
from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._base import pytrees
from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots
from .._runtime.backend import Backend
from .._runtime.call import run
from .._trace.record.tracer import Captured
from .method import JitMethod
from .preparation import Sizes
from .specialization import Specialization

# Runs a program natively if it can, and else through Python.
Variant = tuple[_native.Runner | None, Callable[[list[Any], Sizes], Sequence[Array]]]


class _Source(IntEnum):
    LATE = 0
    CAPTURED = 1
    CONSTANT = 2
    DERIVED = 3


class _Description(NamedTuple):
    """The callables take the trace first, which would be in a cycle if its plans held it."""

    device: int
    guards: _native.Guards
    implied: tuple[tuple[_Source, int, str, Any], ...]
    size_names: tuple[str, ...]
    required: list[int]  # the value that each size must have, or -1
    patterns: list[list[int]]  # each argument's shape, where -1 - i stands for size number i
    satisfies: Callable[[Specialization, list[Any], Sizes], bool] | None
    complete: Callable[[Specialization, list[Any], Sizes], None] | None
    allows_tf32: Callable[[], bool] | None
    learnable: list[int]
    # By whether TF32 is allowed, and then whether each learnable argument needs a gradient.
    variants: dict[tuple[bool, ...], Variant]
    choose: Callable[[Specialization, tuple[bool, ...]], Variant]
    structure: pytrees.Structure
    is_none: tuple[bool, ...]


def _implied(trace: Specialization, position: int, value: Any) -> tuple[_Source, int, str, Any]:
    recipe = trace.early[position]
    if recipe is None:
        return _Source.LATE, 0, "", None
    if not isinstance(recipe, Captured):
        graph, derive = recipe
        return _Source.DERIVED, graph, repr(derive), derive
    if trace.watch.is_constant(recipe.number):
        return _Source.CONSTANT, 0, "", value
    return _Source.CAPTURED, recipe.number, "", None


def can_plan(trace: Specialization, backend: Backend) -> bool:
    return backend.is_native and not trace.watch.has_foreign and not backend.is_transient()


def make_plan(
    trace: Specialization, backend: Backend, target: str, arguments: list[Any]
) -> _native.Plan:
    """`arguments` are those of a call that the trace fits."""
    named = [size for shape in trace.shapes for size in shape if isinstance(size, str)]
    names = tuple(dict.fromkeys([*named, *(s for s in trace.required if isinstance(s, str))]))
    learnable = [at for at in trace.learnable(backend) if is_torch(arguments[at])]
    variants: dict[tuple[bool, ...], Variant] = {}

    def complete(trace: Specialization, arguments: list[Any], sizes: Sizes) -> None:
        trace.complete(arguments, sizes, backend, target)

    def choose(trace: Specialization, key: tuple[bool, ...]) -> Variant:
        tf32, *needs_gradient = key
        learned = tuple(at for at, needs in zip(learnable, needs_gradient, strict=True) if needs)
        compilation = trace.variant(target, tf32, learned)
        if compilation.differentiable:
            variants[key] = None, functools.partial(trace.applying(compilation), backend)
        else:
            forward = compilation.forward
            variants[key] = backend.runner(forward), functools.partial(run, backend, forward)
        return variants[key]

    return _native.Plan(
        _Description(
            device=backend.device,
            guards=trace.watch.guards,
            implied=tuple(_implied(trace, at, arguments[at]) for at in trace.early),
            size_names=names,
            required=[trace.required.get(name, -1) for name in names],
            patterns=[
                [-1 - names.index(size) if isinstance(size, str) else size for size in shape]
                for shape in trace.shapes
            ],
            satisfies=Specialization.satisfies if trace.is_conditional else None,
            complete=complete if trace.is_incomplete else None,
            allows_tf32=backend.allows_tf32 if trace.can_use_tf32(target) else None,
            learnable=learnable,
            variants=variants,
            choose=choose,
            structure=trace.result_structure,
            is_none=tuple(trace.is_none),
        )
    )


_native.connect_types(CscGraph, Snapshots, JitMethod)
