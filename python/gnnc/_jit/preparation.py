"""What runs just before a program: its lookups, its random key and the checks of its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays.sizes import Size
from .._base.hooks import Hook
from .._errors import OutOfBoundsError
from .._graph import lookups
from .._graph.csc import CscGraph
from .._runtime.backend import Backend
from .._runtime.call import run
from .._runtime.doubts import CHECKS, NO_COUNTS, LateFault
from .._runtime.programs import Executable, Part
from .._trace.record.operations import Node
from .._trace.record.program import Program
from .._trace.record.tracer import Prepared, SizeHolder
from .compilation import Compilation

Sizes = dict[Any, Size]
# Makes an argument from the arguments before it, the sizes, the backend and the target.
Maker = Callable[[list[Any], Sizes, Backend, str], Any]


class Stage(ABC):
    """A function that computes indices from a program's arguments, before that program runs."""

    @abstractmethod
    def on(self, target: str) -> Executable: ...

    def lookup(
        self, rows: Size, arguments: list[Any], sizes: Sizes, backend: Backend, target: str
    ) -> CscGraph:
        """Of its indices, in a table with this many rows."""
        executable = self.on(target)
        sources, recipe = {}, [executable.handle, *map(sizes.get, executable.size_names)]
        for port in executable.inputs:
            if port.part == Part.SCALAR:
                recipe.append(arguments[port.argument])
            else:
                sources[port.argument] = arguments[port.argument]

        def compute() -> Any:
            with backend.without_gradients():
                return run(backend, executable, arguments, sizes)[0]

        graph = lookups.lookup(backend, list(sources.values()), tuple(recipe), compute, rows)
        if backend.is_transient():
            # Indices that come from an invalid graph are as doubtful as it is.
            inherited = [d for at in executable.graph_arguments for d in arguments[at]._doubts]
            graph._doubts = [*inherited, *graph._doubts]
        return graph


@dataclass(eq=False)
class TracedStage(Stage):
    """The function `name`, which computes `value` of `program` from the arguments at `read`."""

    program: Program
    value: Node
    name: str
    read: Sequence[int]
    holders: dict[str, Compilation]
    """By target, a compilation whose artifact has it."""

    def on(self, target: str) -> Executable:
        return self.holders[target].stage(self.name)

    def lookup(
        self, rows: Size, arguments: list[Any], sizes: Sizes, backend: Backend, target: str
    ) -> CscGraph:
        if backend.is_jax:
            return jax_staged_lookup.get()(self, rows, arguments, sizes, target)
        return super().lookup(rows, arguments, sizes, backend, target)


jax_staged_lookup: Hook[Callable[[TracedStage, Size, list[Any], Sizes, str], CscGraph]] = Hook()


def maker_of(program: Program, recipe: Prepared | SizeHolder) -> Maker:
    if isinstance(recipe, Prepared):
        return lambda arguments, *_: recipe.make(*(arguments[at] for at in recipe.sources))
    sources = [program.size_of(dim) for dim in recipe.sources or [recipe.size]]

    def hold(_arguments: list[Any], sizes: Sizes, backend: Backend, _target: str) -> Any:
        known = [sizes.get(size, size) for size in sources]
        return backend.empty((recipe.formula(*known) if recipe.formula else known[0], 0), "int32")

    return hold


def given_lookup(
    position: int,
    row: int | None,
    rows: str | int,
    arguments: list[Any],
    sizes: Sizes,
    backend: Backend,
    _target: str,
) -> CscGraph:
    ids = arguments[position] if row is None else arguments[position][row]
    graph = lookups.lookup(backend, [ids], None, lambda: ids, sizes.get(rows, rows))
    return graph._caching(backend.is_transient())


def staged_lookup(
    stage: Stage, rows: str | int, arguments: list[Any], sizes: Sizes, backend: Backend, target: str
) -> CscGraph:
    return stage.lookup(sizes.get(rows, rows), arguments, sizes, backend, target)


def enforce_check(
    stage: Stage, error: str, arguments: list[Any], sizes: Sizes, backend: Backend, target: str
) -> None:
    """`stage` gives one index, which is 0 unless the call must raise `error`."""
    earlier = sizes.pop(CHECKS, [])
    if backend.is_transient():
        status = backend.empty((3,), "int64")
        with backend.without_gradients():
            status[:] = run(backend, stage.on(target), arguments, sizes)[0]
        doubts = [(status, error, NO_COUNTS)]
    else:
        # As a lookup in a table of one row, so that a GPU is not waited for while the data stay.
        try:
            doubts = stage.lookup(1, arguments, sizes, backend, target)._doubts
        except LateFault:
            raise
        except OutOfBoundsError:
            raise ValueError(error) from None
    if earlier or doubts:
        sizes[CHECKS] = [*earlier, *doubts]
