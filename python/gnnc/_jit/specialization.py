"""One trace of a function, and how another call's values become the arguments of its program."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._base import pytrees
from .._base.hooks import Hook
from .._base.locations import Location
from .._graph.topology import Topology
from .._runtime.backend import Backend
from .._runtime.entry import DERIVED_GRAPHS, Origin
from .._runtime.programs import Executable
from .._runtime.summary import summarize
from .._trace.record.dims import Dim
from .._trace.record.operations import Node, sources_of
from .._trace.record.program import Contents, Program
from .._trace.record.tracer import Captured, Lookup, Number, Prepared, RandomKey, SizeHolder, Tracer
from .compilation import Compilation
from .entry_writer import Condition, Demands, EntryWriter
from .preparation import Maker, Sizes, TracedStage, given_lookup, maker_of
from .recipe import Effects, Recipe, bind_recorded
from .tables import Tables
from .watch import Constant, Watch

# Runs a program on its arguments, so that torch's autograd can differentiate it.
Apply = Callable[[Backend, list[Any], Sizes], Sequence[Any]]
_Test = Callable[[list[Any]], bool]

apply_with_autograd: Hook[Callable[..., Sequence[Any]]] = Hook()  # a compilation, then as `Apply`


def _with_gradient(compilation: Compilation) -> Apply:
    return functools.partial(apply_with_autograd.get(), compilation)


def _hold(conditions: Sequence[Condition], arguments: list[Any], sizes: Sizes) -> bool:
    return all(
        holds(sizes.get(first, first) if is_size else arguments[first], sizes.get(second, second))
        for is_size, first, second, holds in conditions
    )


def _both(first: _Test, second: _Test) -> _Test:
    return lambda arguments: first(arguments) and second(arguments)


def _make_ready(arguments: list[Any], backend: Backend) -> None:
    transient = backend.is_transient()
    for position, value in enumerate(arguments):
        if isinstance(value, Topology):
            arguments[position] = value._caching(transient)
        elif isinstance(value, Constant):
            arguments[position] = value.on(backend)


class Specialization(Recipe):
    def __init__(
        self,
        tracer: Tracer,
        program: Program,
        returned: tuple[pytrees.Structure, list[bool]],
        differentiable: tuple[int, ...],
        watch: Watch,
        effects: Effects | None = None,
        effect_count: int = 0,
    ) -> None:
        """`returned` is the structure of the function's result, and which of its leaves are None.
        The program's last `effect_count` results are not among those, and go to `effects`."""
        super().__init__(returned, effects, effect_count)
        self.watch = watch
        self.autocast = tracer.backend.autocast_dtype()
        self.program = program
        self._differentiable = differentiable
        self.staged = tracer.staged_results()
        self.summary, *others = summarize(program.text(staged=self.staged))
        self.needs_gpu = any(each.needs_gpu for each in (self.summary, *others))
        self.reaching = set(self.summary.reaching)
        self.stage_holders: dict[str, Compilation] = {}
        """By target, the first variant. The stages run from its artifact."""
        self._compilations: dict[tuple[str, bool, tuple[int, ...], Contents], Compilation] = {}
        self.with_gradient: Callable[[Compilation], Apply] = _with_gradient
        self._applied: dict[Compilation, Apply] = {}

        size_of = program.size_of
        self._conditions = [
            Condition(True, size_of(first), size_of(second), holds)
            if isinstance(first, Dim)
            else Condition(False, first, size_of(second), holds)
            for first, second, holds in tracer.conditions
        ]
        self.other_conditions = [each for each in self._conditions if not each.is_in_entry]
        self.demands = Demands(
            program, self.summary, tracer.implied, tracer.lengths, self._conditions, tracer.checks
        )
        self.premises = tracer.premises
        tests = [*[tracer.tape.replay] * bool(tracer.tape.values), *self.premises]
        self.admits = functools.reduce(_both, tests) if tests else None
        """Tests a call's arguments before they are bound, and fills in the numbers of the tape."""
        first_implied = len(program.arguments) - len(tracer.implied)
        self.early: dict[int, Any] = {
            at: Captured(len(watch.names) + each.number) if isinstance(each, Number) else each
            for at, each in enumerate(tracer.implied, first_implied)
        }
        """By position, the recipe of each argument that the caller does not pass."""
        self._captured = [
            at
            for at, each in enumerate(tracer.implied, first_implied)
            if isinstance(each, Captured) and at in self.reaching
        ]
        self.looped_graphs = [
            at
            for at, (node, _) in enumerate(program.arguments)
            if self.summary.has_scan and node.is_graph and not node.is_lookup
        ]
        self._write_entry({each.name: each.read for each in others})
        # All variants share the stages of the first, so a stage must read its tables.
        self.tables = self._tables_among(
            set(tracer.possible_tables(program)).difference(*(each.read for each in others))
        )

    def _tables_among(self, positions: set[int]) -> Tables:
        """A matrix that is passed is more likely data, such as a diagonal cell."""
        captured = {at: self.early[at].number for at in positions if at in self.early}
        passed = [
            at for at in positions - {*captured} if len(self.program.arguments[at][0].dims) > 2
        ]
        watch = self.watch
        constants = {at: watch.constant(n) for at, n in captured.items() if watch.is_constant(n)}
        return Tables(self.program, sorted([*captured, *passed]), passed, constants)

    def _write_entry(self, read_by: Mapping[str, Sequence[int]]) -> None:
        """`read_by` has the arguments that each stage reads."""
        program, makers, values = self.program, dict[int, Maker](), dict[str, Node]()
        locations: dict[int, Location | None] = {}
        for at, recipe in self.early.items():
            if isinstance(recipe, (Prepared, SizeHolder)):
                makers[at] = maker_of(program, recipe)
            elif isinstance(recipe, (Lookup, RandomKey)):
                locations[at] = recipe.location
        for at, source, row, function in self.summary.lookups:
            if source is None:
                values[str(function)] = self.early[at].ids
            else:  # even one row of an argument needs no kernel here
                rows = program.size_of(self.early[at].rows)
                makers[at] = functools.partial(given_lookup, source, row, rows)
        checks = zip(self.demands.checks, self.summary.checks, strict=True)
        for at, (check, name) in enumerate(checks, len(program.arguments)):
            values[name], locations[at] = check.faults, check.location
        self._stages = {
            name: TracedStage(program, value, name, read_by[name], self.stage_holders)
            for name, value in values.items()
        }
        self._follow(EntryWriter(self.demands).entry(), self._stages, makers, locations)

    def drop_idle_gradients(self) -> None:
        """Has an argument that no gradient reaches get none, as in torch, rather than zeros."""
        self._differentiable = tuple(at for at in self._differentiable if at in self.reaching)

    @functools.cached_property
    def sources(self) -> list[set[int]]:
        """For each result, the arguments whose contents it may depend on."""
        everything = set(range(len(self.program.arguments)))
        made_from: list[set[int]] = []
        for at, value in enumerate(self.entry.values[: len(everything)]):
            if value.origin in (*DERIVED_GRAPHS, Origin.FROM_EDGES):
                made_from.append(made_from[value.source])
            else:
                is_made = value.origin in (Origin.LOOKUP, Origin.PAIR, Origin.PREPARED)
                made_from.append(everything if is_made else {at})
        of_node = dict(zip((node for node, _ in self.program.arguments), made_from, strict=True))
        cones = (sources_of([result], self.program.operations) for result in self.program.results)
        return [{at for node in cone for at in of_node.get(node, ())} for cone in cones]

    def parameters(self, values: list[Any], captured: Sequence[Any]) -> list[Any]:
        """The program's arguments, with None for those that the entry makes."""
        early = self.early.values()
        return values + [captured[r.number] if isinstance(r, Captured) else None for r in early]

    def bind(
        self, values: list[Any], captured: Sequence[Any], backend: Backend
    ) -> tuple[list[Any], Sizes] | None:
        """The program's arguments, short of those that `complete` makes, and its named sizes; or
        None if they do not fit."""
        given = self.parameters(values, captured)
        if not backend.is_transforming():
            return self._bind(given, backend)
        with backend.outside_transforms(given) as samples:
            if self._bind(samples, backend) is None:
                return None
        # Each sample gets its sizes when it runs.
        pairs = zip(given, samples, strict=True)
        return [own if backend.owns(own) else bound for own, bound in pairs], {}

    def rebind(self, arguments: list[Any], backend: Backend) -> Sizes:
        """For arrays like those that `bind` has accepted. It derives their graphs again."""
        _make_ready(arguments, backend)
        if backend.is_real:
            sizes = self.native.bind(arguments, None)
        else:
            sizes = bind_recorded(self.entry, arguments)
        if sizes is None:
            raise ValueError(f"the samples of {self.program.name} have graphs of other sizes")
        return sizes

    def _bind(self, arguments: list[Any], backend: Backend) -> tuple[list[Any], Sizes] | None:
        _make_ready(arguments, backend)
        if self.admits and not self.admits(arguments):
            return None
        if backend.is_real:
            sizes, conditions = self.native.bind(arguments, None), self.other_conditions
        else:
            sizes, conditions = bind_recorded(self.entry, arguments), self._conditions
        if sizes is None or not _hold(conditions, arguments, sizes):
            return None
        return arguments, sizes

    def satisfies(self, arguments: list[Any], sizes: Sizes) -> bool:
        """Tests the conditions that an entry cannot state."""
        return _hold(self.other_conditions, arguments, sizes)

    def complete(self, arguments: list[Any], sizes: Sizes, backend: Backend, target: str) -> None:
        if self._stages and target not in self.stage_holders and not backend.is_jax:
            self.compilation(arguments, backend, target, sizes)
        super().complete(arguments, sizes, backend, target)

    def can_use_tf32(self, target: str) -> bool:
        return self.summary.has_float32_product and target not in ("cpu", "reference")

    def learnable(self, backend: Backend) -> Sequence[int]:
        """The captured arguments that get a gradient if they require one."""
        return self._captured if self._captured and backend.records_gradients() else ()

    def compilation(
        self, arguments: list[Any], backend: Backend, target: str, sizes: Sizes | None = None
    ) -> Compilation:
        """Given the `sizes` of a call, it may hold only for what the tables contain now."""
        learnable = self.learnable(backend)
        learned = [at for at in learnable if getattr(arguments[at], "requires_grad", False)]
        tf32 = self.can_use_tf32(target) and backend.allows_tf32()
        contents = () if sizes is None else self.tables.contents(arguments, backend, sizes)
        return self.variant(target, tf32, tuple(learned), contents)

    def variant(
        self, target: str, tf32: bool, learned: tuple[int, ...], contents: Contents = ()
    ) -> Compilation:
        compilation = self._compilations.get((target, tf32, learned, contents))
        if compilation is None:
            differentiable, program = (
                self._differentiable + learned,
                self.program.assuming(contents),
            )
            compilation = Compilation(program, differentiable, target, tf32, self.staged)
            self.stage_holders.setdefault(target, compilation)
            self._compilations[target, tf32, learned, contents] = compilation
        return compilation

    def applying(self, compilation: Compilation) -> Apply:
        """For a variant that has a gradient."""
        if compilation not in self._applied:
            self._applied.setdefault(compilation, self.with_gradient(compilation))
        return self._applied[compilation]

    def stages(self, target: str) -> list[Executable]:
        """What computes or checks indices before the function runs, once that has a variant."""
        return [stage.on(target) for stage in self._stages.values()]
