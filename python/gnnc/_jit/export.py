"""`JitFunction.export`: writes one trace, and all that it needs, as an artifact."""

import functools
import inspect
import os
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
from .._runtime.entry import DERIVED_GRAPHS, GRAPH_METHODS, Origin, Test
from .._runtime.portable import BASELINE, for_later_gpus
from .._trace.arrays import dropout
from .._trace.arrays.value import is_contiguous
from .._trace.graphs import edge_data
from .._trace.record.dims import Dim
from .._trace.record.tracer import Captured, Prepared, SizeHolder, Tracer, checkpoints_for
from . import convention
from .arguments import Arguments, Static, common_backend, placement_of
from .entry_writer import Condition, EntryWriter, storable
from .specialization import Specialization
from .watch import Constant

_UNCHECKABLE = "it depends on its arguments in a way that an artifact cannot check"
# An artifact holds less than 2 GiB, and its code needs some of that.
_MOST_CONSTANT_BYTES = 2_000_000_000


def _bytes_of(array: Array) -> bytes:
    if is_torch(array) and array.dtype == imported_torch().bfloat16:  # which NumPy lacks
        array = backend_of(array).copy(array).view(imported_torch().int16)
    return backend_of(array).to_numpy(array).tobytes()


class _StoredEntry(EntryWriter):
    """A trace's entry with names for its values, and with what it captures as constants."""

    def __init__(
        self, trace: Specialization, arguments: Arguments, captured: Sequence[Any]
    ) -> None:
        self._name = trace.program.name
        if any(node.is_snapshots for node, _ in trace.program.arguments):
            self._refuse(
                "an artifact cannot take Snapshots; export the step, and call it in a loop"
            )
        if trace.premises:
            self._refuse(_UNCHECKABLE)
        given = trace.parameters(arguments.values, captured)
        super().__init__(trace.demands)
        self.constants: list[tuple[int, Sequence[int], bytes]] = []

        leaves = [leaf for leaf in arguments.leaves if not isinstance(leaf.kind, Static)]
        for at, leaf in enumerate(leaves):
            self._set(at, leaf.name, **{"element": CODES["int64"]} if leaf.kind == "int" else {})
            if isinstance(leaf.value, CscGraph) and leaf.value._is_pooling:
                self.conditions.insert(0, (Test.POOLING, at, 0))
        for at, recipe in enumerate(trace.demands.implied, len(leaves)):
            if isinstance(recipe, Captured):
                self._store(at, trace.watch.names[recipe.number], given[at])
            else:
                self._name_implied(at, recipe)
        for at in range(len(given), len(self.values)):
            self._set(at, "check")
        for condition in trace.other_conditions:
            self._accept(condition)
        for at, (node, _) in enumerate(trace.program.arguments):
            if node.needs_csc_order:
                self._require_csc_order(at)

    def _require_csc_order(self, at: int) -> None:
        """The runtime then refuses a graph whose edges come in another order."""
        if self.values[at].origin == Origin.PARAMETER:
            self.values[at] = self.values[at]._replace(mapped=False)
        elif self.values[at].origin != Origin.CONSTANT:
            self._refuse("it reads the map_csc_to_coo of a graph that it derives")

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"cannot export {self._name}: {reason}")

    def _set(self, at: int, name: str, **fields: Any) -> None:
        self.values[at] = self.values[at]._replace(name=storable(name), **fields)

    def _name_implied(self, at: int, recipe: Any) -> None:
        value = self.values[at]
        parent = self.values[value.source].name
        if isinstance(recipe, SizeHolder):
            self._store_size_holder(at, recipe)
        elif isinstance(recipe, Prepared):
            self._refuse(recipe.refusal)
        elif isinstance(recipe, Dim):
            self._set(at, recipe.origin)
        elif value.origin in (Origin.KEY, Origin.LOOKUP):
            self._set(at, "key" if value.origin == Origin.KEY else "the indices")
        elif value.origin in (Origin.FROM_EDGES, Origin.PAIR):
            self._set(at, f"the graph of {parent}")
        elif value.origin in GRAPH_METHODS:
            self._set(at, f"{parent}.{GRAPH_METHODS[value.origin]}()")
        elif Origin.KEPT_EDGES <= value.origin <= Origin.LOOP_DESTINATIONS:
            self._check_age(value.source, value.extent)
            self._set(at, f"{parent}.edge_data")
        else:
            self._refuse(_UNCHECKABLE)

    def _store_size_holder(self, at: int, holder: SizeHolder) -> None:
        """No kernel reads it. Any count of checkpoints is right, so the example's is kept."""
        if holder.formula not in (None, checkpoints_for):
            self._refuse(f"an artifact cannot compute the size of {holder.size.origin}")
        count, numbers = holder.size.observe(), [len(self.constants)]
        if holder.formula:
            self.fixed[-1 - self.values[at].shape[0]] = count
        self._set(
            at, holder.size.origin, origin=Origin.CONSTANT, shape=[count, 0], constants=numbers
        )
        self.constants.append((CODES["int32"], (count, 0), b""))

    def _store(self, at: int, name: str, value: Any) -> None:
        extent = 0
        if isinstance(value, CscGraph):
            value.check()
            arrays, extent = value._arrays, value.num_src_nodes
        else:
            arrays = [value.array if isinstance(value, Constant) else import_array(value, name)]
        room = _MOST_CONSTANT_BYTES - sum(len(data) for _, _, data in self.constants)
        if sum(array.nbytes for array in arrays) > room:
            self._refuse(f"with {name}, it captures more than 2 GB; pass large arrays as arguments")
        numbers = range(len(self.constants), len(self.constants) + len(arrays))
        element = self.values[at].element
        self.constants += [(element, tuple(array.shape), _bytes_of(array)) for array in arrays]
        self._set(at, name, origin=Origin.CONSTANT, constants=list(numbers), extent=extent)

    def _changes_inside(self, graph: int) -> int:
        """How often the function itself has changed the edges on the way to this graph."""
        value = self.values[graph]
        if value.origin not in DERIVED_GRAPHS:
            return 0
        is_change = value.origin in (Origin.REMOVE_LOOPS, Origin.ADD_LOOPS)
        return self._changes_inside(value.source) + is_change

    def _check_age(self, graph: int, age: int) -> None:
        if age >= self._changes_inside(graph):
            self._refuse(
                f"{self.values[graph].name}.edge_data carries data over from a graph that the "
                "function is not given; add or remove the self loops inside the function"
            )

    def _accept(self, condition: Condition) -> None:
        """One that Python tests for a trace. Some need no test in an artifact."""
        holds = condition.holds
        if holds is dropout.is_probability:
            self.conditions.append((Test.PROBABILITY, condition.first, 0))
        elif isinstance(holds, functools.partial) and holds.func is edge_data.comes_from:
            self._check_age(condition.first, *holds.args)
        # The shape of a lookup implies the first. An artifact treats all inputs as contiguous.
        elif holds not in (edge_data.has_loop_rows, is_contiguous):
            self._refuse(_UNCHECKABLE)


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
    # A trace of its own, since its graphs are changed below.
    trace, captured = function._trace(arguments, {})
    trace.refuse_effects(function._name, "an artifact")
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

    recipe = _StoredEntry(trace, arguments, captured)
    # Nothing is traced again for a graph whose edges come in another order.
    for (node, _), value in zip(trace.program.arguments, recipe.values, strict=False):
        node.is_mapped = value.mapped
    stored = trace.tables.stored(trace.parameters(arguments.values, captured), backend)
    program = replace(trace.program.assuming(stored))  # which prints its text anew
    call = convention.write(function._signature, arguments, trace.result_structure, trace.is_none)
    names = names or [for_later_gpus(function._target_for(backend))]
    if not trace.needs_gpu:
        names.append(BASELINE)
    parts = []
    for target in names:
        is_for_gpu = target == "simt" or target.startswith("sm_")
        tf32 = is_for_gpu and trace.can_use_tf32(target) and backend.allows_tf32()
        request = programs._request(program.text(tf32=tf32, staged=trace.staged), target)
        parts.append((programs._artifact(request, request.key()), recipe.entry(tf32)))
    contents = _native.join_artifacts(parts, recipe.constants, call)
    with replacing(path) as file:
        file.write(contents)
