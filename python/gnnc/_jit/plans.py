"""Plans, by which native code repeats what Python did, for calls of the same kind.

A plan is made for one recipe and one fingerprint. So the types, devices and modes of its calls are
settled, and it checks what remains: a trace's guards, and the entry.
"""

import functools
import inspect
import weakref
from collections.abc import Callable, Container, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from .. import _native
from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._base import pytrees
from .._graph import native
from .._runtime.backend import Backend
from .._runtime.call import run
from .._trace.record.tracer import Captured
from .method import JitMethod
from .preparation import Sizes
from .recipe import Recipe
from .specialization import Specialization

# Runs a program natively if it can, and else through Python.
Variant = tuple[_native.Runner | None, Callable[[list[Any], Sizes], Sequence[Array]]]
# Each argument's position in a call and whether it is static, in the order of the signature.
Layout = tuple[tuple[int, bool], ...]


class Source(IntEnum):
    """Of one of a program's arguments. It comes with a number, and with a constant or None."""

    MADE = 0
    GIVEN = 1
    CAPTURED = 2
    CONSTANT = 3


class Description(NamedTuple):
    """Most callables take the recipe first, which would be in a cycle if its plans held it."""

    host: _native.Host
    entry: _native.Entry
    sources: tuple[tuple[Source, int, Any], ...]
    looped: list[int]
    complete: Callable[[Any, list[Any], Sizes], None] | None
    finish: Callable[[Any, list[Any], Sequence[Array]], Any] | None
    structure: pytrees.Structure
    is_none: tuple[bool, ...]
    # By whether TF32 is allowed, and then whether each learnable argument needs a gradient.
    variants: dict[tuple[bool, ...], Variant]
    choose: Callable[[Any, tuple[bool, ...]], Variant] | None = None
    allows_tf32: Callable[[], bool] | None = None
    learnable: Sequence[int] = ()
    guards: _native.Guards | None = None
    replay: Callable[[list[Any]], bool] | None = None
    satisfies: Callable[[Any, list[Any], Sizes], bool] | None = None
    function: _native.Function | None = None  # if it may take graphs only in CSC order


def layout_of(
    signature: inspect.Signature, spelling: tuple[Any, ...], static: Container[str]
) -> Layout:
    """For a number of positional arguments and some keywords. Binding them at each call would take
    as long as all its checks."""
    count, *keywords = spelling
    places = {keyword: at for at, keyword in enumerate(keywords, count)}
    bound = signature.bind(*range(count), **places).arguments
    return tuple(
        (at, name in static) for name, each in bound.items() for at in pytrees.leaves_of(each)
    )


def plan_of(recipe: Recipe, backend: Backend, target: str, **fields: Any) -> _native.Plan:
    """`fields` are those of a `Description` from `variants` on, and `sources`."""

    def complete(recipe: Recipe, arguments: list[Any], sizes: Sizes) -> None:
        recipe.complete(arguments, sizes, backend, target)

    return _native.Plan(
        Description(
            host=backend.host,
            entry=recipe.native,
            looped=recipe.looped_graphs,
            complete=complete if recipe.is_incomplete else None,
            finish=Recipe.finish if recipe.effects else None,
            structure=recipe.result_structure,
            is_none=tuple(recipe.is_none),
            **fields,
        )
    )


def _source(trace: Specialization, position: int, value: Any) -> tuple[Source, int, Any]:
    if position not in trace.early:
        return Source.GIVEN, position, None
    recipe = trace.early[position]
    if not isinstance(recipe, Captured):
        return Source.MADE, 0, None
    if trace.watch.is_constant(recipe.number):
        return Source.CONSTANT, 0, value
    return Source.CAPTURED, recipe.number, None


def can_plan(trace: Specialization, backend: Backend) -> bool:
    return backend.is_native and not trace.watch.has_foreign and not backend.is_transient()


def make_plan(
    trace: Specialization, backend: Backend, target: str, arguments: list[Any]
) -> _native.Plan:
    """`arguments` are those of a call that the trace fits."""
    learnable = [at for at in trace.learnable(backend) if is_torch(arguments[at])]
    variants: dict[tuple[bool, ...], Variant] = {}

    def by_tables(
        trace: Specialization, tf32: bool, learned: tuple[int, ...], given: list[Any], sizes: Sizes
    ) -> Sequence[Array]:
        contents = trace.tables.contents(given, backend, sizes)
        compilation = trace.variant(target, tf32, learned, contents)
        if compilation.differentiable:
            return trace.applying(compilation)(backend, given, sizes)
        return run(backend, compilation.forward, given, sizes)

    def choose(trace: Specialization, key: tuple[bool, ...]) -> Variant:
        tf32, *needs_gradient = key
        learned = tuple(at for at, needs in zip(learnable, needs_gradient, strict=True) if needs)
        variant: Variant
        if trace.tables:
            variant = None, functools.partial(by_tables, weakref.proxy(trace), tf32, learned)
            return variants.setdefault(key, variant)
        compilation = trace.variant(target, tf32, learned)
        if compilation.differentiable:
            variant = None, functools.partial(trace.applying(compilation), backend)
        else:
            forward = compilation.forward
            variant = backend.runner(forward), functools.partial(run, backend, forward)
        return variants.setdefault(key, variant)

    return plan_of(
        trace,
        backend,
        target,
        sources=tuple(_source(trace, at, value) for at, value in enumerate(arguments)),
        variants=variants,
        choose=choose,
        allows_tf32=backend.allows_tf32 if trace.can_use_tf32(target) else None,
        learnable=learnable,
        guards=trace.watch.guards,
        replay=trace.admits,
        satisfies=Specialization.satisfies if trace.other_conditions else None,
    )


native.connect()
_native.connect_method_type(JitMethod)
