"""What runs just before a program: its lookups, its random key and the checks of its data."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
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
from .._trace.record.dims import Dim
from .._trace.record.operations import Node
from .._trace.record.program import Program
from .._trace.record.tracer import Check, Lookup, Prepared, RandomKey, SizeHolder, checkpoints_for
from .compilation import Compilation

Sizes = dict[Any, Size]
# Makes an argument from the arguments before it, the sizes, the backend and the target.
Maker = Callable[[list[Any], Sizes, Backend, str], Any]

jax_staged_lookup: Hook[Callable[[Any, Program, Size, list[Any], Sizes, str], CscGraph]] = Hook()


def maker_of(
    program: Program, position: int, recipe: Dim | Lookup | Prepared | RandomKey | SizeHolder
) -> Maker:
    if isinstance(recipe, Prepared):
        return lambda arguments, *_: recipe.make(*(arguments[at] for at in recipe.sources))
    if isinstance(recipe, SizeHolder):
        steps = program.size_of(recipe.steps) if recipe.steps else None
        return functools.partial(_size_holder, program.size_of(recipe.size), steps)
    if isinstance(recipe, RandomKey):
        return lambda arguments, sizes, backend, target: backend.random_key()
    size = program.size_of(recipe if isinstance(recipe, Dim) else recipe.rows)
    if isinstance(recipe, Dim):
        return lambda arguments, sizes, backend, target: sizes.get(size, size)
    nodes = [node for node, _ in program.arguments]
    if recipe.ids in nodes:
        return functools.partial(_given_lookup, nodes.index(recipe.ids), None, size)
    stage = program.stage(recipe.ids, position)
    if row := _as_row(stage):
        return functools.partial(_given_lookup, nodes.index(row[0]), row[1], size)
    return StagedLookup(stage, size)


def _size_holder(
    size: str | int,
    steps: str | int | None,
    _arguments: list[Any],
    sizes: Sizes,
    backend: Backend,
    _target: str,
) -> Any:
    if steps is not None:
        sizes[size] = checkpoints_for(sizes.get(steps, steps))
    return backend.empty((sizes.get(size, size), 0), "int32")


def _as_row(stage: Program) -> tuple[Node, int] | None:
    """The argument and the row, if the indices are like `edge_index[0]` and so need no kernel."""
    if [op.kind for op in stage.operations] != ["gnn.slice", "gnn.reshape"]:
        return None
    cut = stage.operations[0]
    start = re.match(r"gnn\.slice \{0\} axis 0 from (\d+) ", cut.template)
    is_row = len(cut.results[0].dims) == 2 and stage.size_of(cut.results[0].dims[0]) == 1
    return (cut.operands[0], int(start[1])) if start and is_row else None


def _given_lookup(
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


def computed_lookup(
    executable: Executable, rows: Size, arguments: list[Any], sizes: Sizes, backend: Backend
) -> CscGraph:
    """The lookup of the indices that `executable` computes."""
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


def enforce_check(
    executable: Executable, error: str, arguments: list[Any], sizes: Sizes, backend: Backend
) -> None:
    """`executable` gives one index, which is 0 unless the call must raise `error`."""
    earlier = sizes.pop(CHECKS, [])
    if backend.is_transient():
        status = backend.empty((3,), "int64")
        with backend.without_gradients():
            status[:] = run(backend, executable, arguments, sizes)[0]
        doubts = [(status, error, NO_COUNTS)]
    else:
        # As a lookup in a table of one row, so that a GPU is not waited for while the data stay.
        with reported_as(error):
            doubts = computed_lookup(executable, 1, arguments, sizes, backend)._doubts
    if earlier or doubts:
        sizes[CHECKS] = [*earlier, *doubts]


@contextlib.contextmanager
def reported_as(error: str) -> Iterator[None]:
    try:
        yield
    except LateFault:
        raise
    except OutOfBoundsError:
        raise ValueError(error) from None


class StagedLookup:
    """Indices that the function computes are made first, by the part of it that they need."""

    def __init__(self, program: Program, rows: str | int) -> None:
        self._program, self._rows = program, rows
        self._compilations: dict[str, Compilation] = {}

    def compilation(self, target: str) -> Compilation:
        if target not in self._compilations:
            self._compilations[target] = Compilation(self._program, (), target, tf32=False)
        return self._compilations[target]

    def __call__(self, arguments: list[Any], sizes: Sizes, backend: Backend, target: str) -> Any:
        rows = sizes.get(self._rows, self._rows)
        if backend.is_jax:
            return jax_staged_lookup.get()(self, self._program, rows, arguments, sizes, target)
        return computed_lookup(self.compilation(target).forward, rows, arguments, sizes, backend)


class StagedCheck(StagedLookup):
    def __init__(self, program: Program, check: Check) -> None:
        super().__init__(program.stage(check.faults, len(program.arguments)), 1)
        self._error = check.error

    def __call__(self, arguments: list[Any], sizes: Sizes, backend: Backend, target: str) -> Any:
        if backend.is_jax:
            with reported_as(self._error):
                super().__call__(arguments, sizes, backend, target)
        else:
            enforce_check(self.compilation(target).forward, self._error, arguments, sizes, backend)
