"""`JitFunction.export`: writes one trace, and all that it needs, as an artifact."""

import functools
import inspect
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Protocol

from .. import _native
from .._arrays.devices import CPU
from .._arrays.exchange import import_array, is_torch
from .._arrays.library import Array
from .._base.atomic_files import replacing
from .._base.dtypes import CODES
from .._base.imported import imported_torch
from .._graph.csc import CscGraph
from .._runtime import programs
from .._runtime.backend import Backend, backend_of
from .._runtime.entry import GRAPH_METHODS, Entry, Kind, Origin, Test, Value
from .._trace.arrays import dropout
from .._trace.graphs import edge_data
from .._trace.record.dims import Dim
from .._trace.record.tracer import (
    Captured,
    Derived,
    Lookup,
    Prepared,
    RandomKey,
    SizeHolder,
    Tracer,
    is_at_most,
)
from . import convention
from .arguments import Arguments, Static, common_backend, placement_of
from .specialization import Specialization
from .watch import Constant

BASELINE = "x86-64-v2"
# An artifact holds less than 2 GiB, and its code needs some of that.
_MOST_CONSTANT_BYTES = 2_000_000_000


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _bytes_of(array: Array) -> bytes:
    if is_torch(array) and array.dtype == imported_torch().bfloat16:  # which NumPy lacks
        array = backend_of(array).copy(array).view(imported_torch().int16)
    return backend_of(array).to_numpy(array).tobytes()


class _Recipe:
    """The entry of a trace, the constants that it reads, and the programs that it calls."""

    def __init__(
        self, trace: Specialization, arguments: Arguments, captured: Sequence[Any]
    ) -> None:
        # A copy, which prints its text anew.
        self._program, self._captured, self._staged = replace(trace.program), captured, trace.staged
        self._lookups = {each.argument: each for each in trace.summary.lookups}
        self._nodes = [node for node, _ in trace.program.arguments]
        self._sizes = list(dict.fromkeys(trace.program.size_names.values()))
        self._fixed = [trace.required.get(size, -1) for size in self._sizes]
        self._values: list[Value] = []
        self._conditions: list[tuple[int, int, int]] = []
        # For each graph: how many changes of its edges came before the function, and in all.
        self._changes: dict[int, tuple[int, int]] = {}
        self.constants: list[tuple[int, Sequence[int], bytes]] = []

        if any(node.is_snapshots for node in self._nodes):
            self._refuse(
                "an artifact cannot take Snapshots; export the step, and call it in a loop"
            )
        # Nothing is traced again for a graph whose edges come in another order.
        for node in self._nodes:
            node.is_mapped = node.is_graph and not node.is_lookup
        for leaf in arguments.leaves:
            if not isinstance(leaf.kind, Static):
                self._add_parameter(leaf.name, leaf.value, leaf.kind)
        for position, size in trace.lengths.items():
            self._tell_size(position, size)
        for recipe in trace.implied:
            self._add_implied(recipe, trace.watch.names)
        for check, stage in zip(trace.checks, trace.summary.checks, strict=True):
            value = Value("check", Origin.CHECK, Kind.NUMBER, CODES["float64"], function=stage)
            self._values.append(value._replace(message=_storable(check.error)))
        for _, first, second, holds in trace.conditions:
            self._add_condition(first, second, holds)

    def entry(self, tf32: bool) -> Entry:
        name = _storable(self._program.name)
        return Entry(name, self._sizes, self._fixed, self._values, self._conditions, tf32)

    def source(self, tf32: bool) -> str:
        return self._program.text(tf32=tf32, staged=self._staged)

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"cannot export {self._program.name}: {reason}")

    def _extent(self, size: str | int) -> int:
        return -1 - self._sizes.index(size) if isinstance(size, str) else size

    def _add(self, name: str, origin: Origin, **fields: Any) -> None:
        node = self._nodes[len(self._values)]
        shape = [self._extent(self._program.size_of(dim)) for dim in node.dims]
        kind = Kind.GRAPH if node.is_graph else Kind.ARRAY
        value = Value(_storable(name), origin, kind, CODES[node.dtype], shape, node.is_mapped)
        self._values.append(value._replace(**fields))

    def _note_graph(self, graph: CscGraph) -> None:
        self._changes[len(self._values)] = len(graph._lineage), len(graph._lineage)

    def _add_parameter(self, name: str, example: Any, kind: Any) -> None:
        if isinstance(example, CscGraph):
            self._note_graph(example)
            if example._is_pooling:
                self._conditions.append((Test.POOLING, len(self._values), 0))
        if kind in ("int", "float"):
            element = CODES["int64" if kind == "int" else "float64"]
            self._add(name, Origin.PARAMETER, kind=Kind.NUMBER, element=element)
        else:
            self._add(name, Origin.PARAMETER)

    def _tell_size(self, position: int, size: str | int) -> None:
        """Makes an int parameter give a size. Only one with a name can be checked."""
        if isinstance(size, int):
            self._sizes.append(f"length{position}")
            self._fixed.append(size)
        extent = self._extent(size if isinstance(size, str) else self._sizes[-1])
        self._values[position] = self._values[position]._replace(extent=extent)

    def _add_size_holder(self, holder: SizeHolder) -> None:
        """No kernel reads it. Any count of checkpoints is right, so the example's is kept."""
        count = holder.size.observe()
        if holder.steps:
            self._fixed[self._sizes.index(str(self._program.size_of(holder.size)))] = count
        self._add(
            holder.size.origin, Origin.CONSTANT, shape=[count, 0], constants=[len(self.constants)]
        )
        self.constants.append((CODES["int32"], (count, 0), b""))

    def _add_implied(self, recipe: Any, captured_names: Sequence[str]) -> None:
        if isinstance(recipe, SizeHolder):
            self._add_size_holder(recipe)
        elif isinstance(recipe, Captured):
            self._add_constant(captured_names[recipe.number], self._captured[recipe.number])
        elif isinstance(recipe, Dim):
            extent = self._extent(self._program.size_of(recipe))
            self._add(recipe.origin, Origin.SIZE, kind=Kind.NUMBER, extent=extent)
        elif isinstance(recipe, Prepared):
            self._refuse(recipe.refusal)
        elif isinstance(recipe, RandomKey):
            self._add("key", Origin.KEY)
        elif isinstance(recipe, Lookup):
            made = self._lookups[len(self._values)]
            origin = {"function": made.function} if made.function else {"source": made.source}
            self._add("the indices", Origin.LOOKUP, **origin)
        else:
            self._add_derived(*recipe)

    def _add_constant(self, name: str, value: Any) -> None:
        extent = 0
        if isinstance(value, CscGraph):
            value.check()
            self._note_graph(value)
            arrays, extent = value._arrays, value.num_src_nodes
        else:
            arrays = [value.array if isinstance(value, Constant) else import_array(value, name)]
        room = _MOST_CONSTANT_BYTES - sum(len(data) for _, _, data in self.constants)
        if sum(array.nbytes for array in arrays) > room:
            self._refuse(f"with {name}, it captures more than 2 GB; pass large arrays as arguments")
        numbers = range(len(self.constants), len(self.constants) + len(arrays))
        element = CODES[self._nodes[len(self._values)].dtype]
        self.constants += [(element, tuple(array.shape), _bytes_of(array)) for array in arrays]
        self._add(name, Origin.CONSTANT, constants=list(numbers), extent=extent)

    def _age_of(self, graph: int, step: int) -> int:
        before, total = self._changes[graph]
        if step < before:
            self._refuse(
                f"{self._values[graph].name}.edge_data carries data over from a graph that the "
                "function is not given; add or remove the self loops inside the function"
            )
        return total - 1 - step

    def _add_derived(self, source: int, derived: Derived) -> None:
        parent = self._values[source].name
        origins = {method: Origin(origin) for origin, method in GRAPH_METHODS.items()}
        if origin := origins.get(derived.method):
            before, total = self._changes[source]
            self._changes[len(self._values)] = before, total + (origin != Origin.REVERSE)
            self._add(f"{parent}.{derived.method}()", origin, source=source)
            return
        step, *for_each_dst = derived.args
        origin = Origin.LOOP_DESTINATIONS if any(for_each_dst) else Origin.LOOP_ROWS
        origin = Origin.KEPT_EDGES if derived.method == "_kept_edges" else origin
        self._add(f"{parent}.edge_data", origin, source=source, extent=self._age_of(source, step))

    def _add_condition(self, first: Any, second: str | int, holds: Any) -> None:
        if holds is is_at_most:
            self._conditions.append((Test.AT_MOST, self._extent(first), self._extent(second)))
        elif holds is dropout.is_probability:
            self._conditions.append((Test.PROBABILITY, first, 0))
        elif isinstance(holds, functools.partial) and holds.func is edge_data.comes_from:
            self._age_of(first, *holds.args)
        elif holds is not edge_data.has_loop_rows:  # which the shape of its lookup implies
            self._refuse("it depends on its arguments in a way that an artifact cannot check")


def _checked_targets(targets: str | Iterable[str]) -> list[str]:
    names: Any = targets.split(",") if isinstance(targets, str) else targets
    names = list(names) if isinstance(names, (list, tuple, set)) else None
    if not names or not all(isinstance(name, str) and "," not in name for name in names):
        raise TypeError(
            'targets must name what to compile for, as in ["sm_90", "cpu"]; pass an argument of '
            "the function that is also called targets by position"
        )
    if "cuda" in names:
        raise ValueError('targets has "cuda"; name a compute capability, such as "sm_90"')
    return [name.strip() for name in names]


class _Exportable(Protocol):
    """What `export` needs of a `JitFunction`."""

    _name: str
    _signature: inspect.Signature
    _static: frozenset[str]

    def _target_for(self, backend: Backend) -> str: ...

    def _trace(
        self, arguments: Arguments, substitutes: Mapping[int, Any]
    ) -> tuple[Specialization, list[Any]]: ...


def export(
    function: _Exportable,
    path: str | os.PathLike[str],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    targets: str | Iterable[str] | None,
) -> None:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"export takes a path first, not a {type(path).__name__}")
    if Tracer.is_active():
        raise TypeError("a function cannot be exported inside a jit function")
    names = None if targets is None else _checked_targets(targets)
    named = function._signature.bind(*args, **kwargs).arguments
    arguments = Arguments(named.items(), function._static)
    # A trace of its own, since the recipe edits it.
    trace, captured = function._trace(arguments, {})
    live = [
        placement_of(name, value)
        for name, value in zip(trace.watch.names, captured, strict=True)
        if not isinstance(value, Constant)
    ]
    backend = common_backend([*arguments.placed, *live])
    if backend.is_traced and live:
        raise TypeError(f"cannot export {function._name}: {live[0].name} is not a real tensor")
    if backend.device != CPU and not backend.is_traced and backend.is_transient():
        raise RuntimeError("a function cannot be exported while a CUDA graph is captured")

    recipe = _Recipe(trace, arguments, captured)
    call = convention.write(function._signature, arguments, trace.result_structure, trace.is_none)
    # By default, an artifact also runs on later GPUs.
    names = names or [re.sub(r"(sm_\d+)a", r"\1", function._target_for(backend))]
    if not trace.needs_gpu:
        names.append(BASELINE)
    parts = []
    for target in names:
        is_for_gpu = target == "simt" or target.startswith("sm_")
        tf32 = is_for_gpu and trace.can_use_tf32(target) and backend.allows_tf32()
        request = programs._request(recipe.source(tf32), target)
        parts.append((programs._artifact(request, request.key()), recipe.entry(tf32)))
    contents = _native.join_artifacts(parts, recipe.constants, call)
    with replacing(path) as file:
        file.write(contents)
