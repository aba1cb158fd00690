"""One trace of a function, and how another call's values become the arguments of its program."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _native
from .._arrays.sizes import is_known
from .._base import pytrees
from .._base.hooks import Hook
from .._base.locations import Location, point_at
from .._graph.topology import Topology
from .._runtime.backend import Backend
from .._runtime.programs import Executable
from .._runtime.summary import MadeLookup, summarize
from .._trace.record.dims import Dim
from .._trace.record.operations import Node
from .._trace.record.program import Program
from .._trace.record.tracer import Captured, Lookup, Number, Prepared, RandomKey, SizeHolder, Tracer
from .compilation import Compilation
from .preparation import Maker, Sizes, Stage, given_lookup, maker_of, staged_check, staged_lookup
from .watch import Constant, Watch

# Runs a program on its arguments, so that torch's autograd can differentiate it.
Apply = Callable[[Backend, list[Any], Sizes], Sequence[Any]]

apply_with_autograd: Hook[Callable[..., Sequence[Any]]] = Hook()  # a compilation, then as `Apply`


def _with_gradient(compilation: Compilation) -> Apply:
    return functools.partial(apply_with_autograd.get(), compilation)


class Specialization:
    def __init__(
        self,
        tracer: Tracer,
        program: Program,
        returned: tuple[pytrees.Structure, list[bool]],
        differentiable: tuple[int, ...],
        watch: Watch,
    ) -> None:
        """`returned` is the structure of the result, and which of its leaves are None."""
        self.watch = watch
        self.plans: dict[int, _native.Plan] = {}
        """By the number of a route."""
        self.autocast = tracer.backend.autocast_dtype()
        self._program = program
        self.program, self.implied, self.checks = program, tracer.implied, tracer.checks
        self.result_structure, self.is_none = returned
        self._differentiable = differentiable
        self.staged = tracer.staged_results()
        self.summary, *others = summarize(program.text(staged=self.staged))
        self.needs_gpu = any(each.needs_gpu for each in (self.summary, *others))
        self._reaching = set(self.summary.reaching)
        self._read_by = {each.name: each.read for each in others}
        self._stages: list[Stage] = []
        self.stage_holders: dict[str, Compilation] = {}
        """By target, the first variant. The stages run from its artifact."""
        self._compilations: dict[tuple[str, bool, tuple[int, ...]], Compilation] = {}
        self.with_gradient: Callable[[Compilation], Apply] = _with_gradient
        self._applied: dict[Compilation, Apply] = {}

        size_of = program.size_of
        dims = [dim for node, _ in program.arguments for dim in node.dims]
        self.required = {size_of(dim): dim.observe() for dim in dims if dim.root.is_observed}
        self.shapes = [tuple(map(size_of, node.dims)) for node, _ in program.arguments]
        self.lengths = {position: size_of(dim) for position, dim in tracer.lengths.items()}
        self.conditions: list[tuple[bool, Any, str | int, Callable[[Any, Any], bool]]] = [
            (True, size_of(first), size_of(second), holds)
            if isinstance(first, Dim)
            else (False, first, size_of(second), holds)
            for first, second, holds in tracer.conditions
        ]
        self._tape = tracer.tape if tracer.tape.values else None
        self.is_conditional = bool(self.conditions or self.lengths or self._tape)
        """Whether `satisfies` has anything to do."""

        # Some arguments decide whether a call fits. The others fit by construction, and are made
        # only once the call is certain, since they draw random numbers or launch kernels.
        self.early: dict[int, Any] = {}
        self._late: list[tuple[int | None, Maker, Location | None]] = []
        self._captured: list[int] = []
        lookups = {each.argument: each for each in self.summary.lookups}
        for position, recipe in enumerate(tracer.implied, len(self.shapes) - len(tracer.implied)):
            if isinstance(recipe, (Dim, Lookup, Prepared, RandomKey, SizeHolder)):
                location = recipe.location if isinstance(recipe, (Lookup, RandomKey)) else None
                make = (
                    self._lookup_maker(recipe, lookups[position])
                    if isinstance(recipe, Lookup)
                    else maker_of(program, recipe)
                )
                self._late.append((position, make, location))
                self.shapes[position] = ()
                self.early[position] = None
            elif isinstance(recipe, Number):
                self.early[position] = Captured(len(watch.names) + recipe.number)
            else:
                self.early[position] = recipe
            if isinstance(recipe, Captured) and position in self._reaching:
                self._captured.append(position)
        for check, name in zip(tracer.checks, self.summary.checks, strict=True):
            make = functools.partial(staged_check, self._stage(check.faults, name), check.error)
            self._late.append((None, make, check.location))
        self._looped_graphs = [
            at
            for at, (node, _) in enumerate(program.arguments)
            if self.summary.has_scan and node.is_graph and not node.is_lookup
        ]
        self.is_incomplete = bool(self._late or self._looped_graphs)

    def _lookup_maker(self, recipe: Lookup, made: MadeLookup) -> Maker:
        rows = self._program.size_of(recipe.rows)
        if made.source is not None:
            return functools.partial(given_lookup, made.source, made.row, rows)
        return functools.partial(staged_lookup, self._stage(recipe.ids, str(made.function)), rows)

    def _stage(self, value: Node, name: str) -> Stage:
        stage = Stage(self._program, value, name, self._read_by[name], self.stage_holders)
        self._stages.append(stage)
        return stage

    def drop_idle_gradients(self) -> None:
        """Has an argument that no gradient reaches get none, as in torch, rather than zeros."""
        self._differentiable = tuple(at for at in self._differentiable if at in self._reaching)

    def bind(
        self, values: list[Any], captured: Sequence[Any], backend: Backend
    ) -> tuple[list[Any], Sizes] | None:
        """The program's arguments, short of those that `complete` makes, and its named sizes; or
        None if the shapes do not fit."""
        transient = backend.is_transient()
        arguments = [v._caching(transient) if isinstance(v, Topology) else v for v in values]
        sizes: Sizes = dict(self.required)
        for position, pattern in enumerate(self.shapes):
            if position == len(arguments):
                recipe, value = self.early.get(position), None
                if isinstance(recipe, Captured):
                    value = captured[recipe.number]
                    if isinstance(value, Topology):
                        value = value._caching(transient)
                    elif isinstance(value, Constant):
                        value = value.on(backend)
                elif recipe is not None:
                    value = recipe[1](arguments[recipe[0]])
                arguments.append(value)
            if not pattern:
                continue
            value = arguments[position]
            shape = value._counts() if isinstance(value, Topology) else value.shape
            for wanted, size in zip(pattern, shape, strict=True):
                known = wanted if type(wanted) is int else sizes.setdefault(wanted, size)
                # A size that only the device knows is taken to match; the runtime checks it again.
                if known != size if type(known) is type(size) is int else is_known(known != size):
                    return None
        return (arguments, sizes) if self.satisfies(arguments, sizes) else None

    def satisfies(self, arguments: list[Any], sizes: Sizes) -> bool:
        """It also fills in the numbers that the function computes from floats that vary, and adds
        to `sizes` the lengths that int arguments give."""
        if self._tape and not self._tape.replay(arguments):
            return False
        for position, wanted in self.lengths.items():
            given = arguments[position]
            length = int(given) if isinstance(given, float) else given
            known = wanted if isinstance(wanted, int) else sizes.setdefault(wanted, length)
            if is_known(length < 0) or is_known(known != length):
                return False
        for is_size, first, second, holds in self.conditions:
            left = sizes.get(first, first) if is_size else arguments[first]
            if not holds(left, sizes.get(second, second)):
                return False
        return True

    def complete(self, arguments: list[Any], sizes: Sizes, backend: Backend, target: str) -> None:
        if self._stages and target not in self.stage_holders and not backend.is_jax:
            self.compilation(arguments, backend, target)
        for position, make, location in self._late:
            try:
                made = make(arguments, sizes, backend, target)
            except ValueError as error:
                point_at(error, location)
                raise
            if position is not None:
                arguments[position] = made
        for position in self._looped_graphs:
            arguments[position]._trim_work_lists()

    def can_use_tf32(self, target: str) -> bool:
        return self.summary.has_float32_product and target not in ("cpu", "reference")

    def learnable(self, backend: Backend) -> Sequence[int]:
        """The captured arguments that get a gradient if they require one."""
        return self._captured if self._captured and backend.records_gradients() else ()

    def compilation(self, arguments: list[Any], backend: Backend, target: str) -> Compilation:
        learnable = self.learnable(backend)
        learned = [at for at in learnable if getattr(arguments[at], "requires_grad", False)]
        tf32 = self.can_use_tf32(target) and backend.allows_tf32()
        return self.variant(target, tf32, tuple(learned))

    def variant(self, target: str, tf32: bool, learned: tuple[int, ...]) -> Compilation:
        compilation = self._compilations.get((target, tf32, learned))
        if compilation is None:
            differentiable = self._differentiable + learned
            compilation = Compilation(self._program, differentiable, target, tf32, self.staged)
            self.stage_holders.setdefault(target, compilation)
            self._compilations[target, tf32, learned] = compilation
        return compilation

    def applying(self, compilation: Compilation) -> Apply:
        """For a variant that has a gradient."""
        if compilation not in self._applied:
            self._applied.setdefault(compilation, self.with_gradient(compilation))
        return self._applied[compilation]

    def stages(self, target: str) -> list[Executable]:
        """What computes or checks indices before the function runs, once that has a variant."""
        return [stage.on(target) for stage in self._stages]

    def structure_results(self, results: Iterable[Any]) -> Any:
        arrays = iter(results)
        if self.result_structure is None:
            return next(arrays)
        leaves = (None if is_none else next(arrays) for is_none in self.is_none)
        return pytrees.unflatten(self.result_structure, leaves)
