"""Traces a function for the arguments of one call."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from .._arrays.exchange import is_torch
from .._base import pytrees
from .._base.dtypes import DType
from .._base.hooks import Hook
from .._base.imported import imported_torch
from .._base.locations import note_raising_line
from .._graph.snapshots import Snapshots
from .._graph.topology import Topology
from .._runtime.backend import backend_of
from .._trace.arrays import session
from .._trace.arrays.value import (
    Traced,
    as_array,
    recording_gradients,
    records_gradients,
    stand_in_for_input,
)
from .._trace.graphs.graph import TracedGraph
from .._trace.graphs.padded_graph import PaddedGraph
from .._trace.graphs.snapshots import TracedSnapshots
from .._trace.record.dims import Dim, hint_of
from .._trace.record.refusals import (
    JAX_TAKES_NO_STAND_INS,
    NO_VALUE,
    SIZE_IS_NO_INT,
    is_raised_by_jax,
    watching_clocks,
)
from .._trace.record.tracer import Tracer
from .arguments import Arguments, Leaf, Static, common_backend, placement_of
from .effects import Effects
from .reach import Step, is_users_function, names_in, names_used
from .slots import Floats
from .specialization import Specialization
from .surroundings import Saved, Snapshot, contents_of
from .watch import Constant, Usage, Watch

capturing_tensors: Hook[Callable[[], contextlib.AbstractContextManager[None]]] = Hook()
# For what a function can reach, lets it call the graph layers of another library.
taking_layers: Hook[Callable[[Sequence[Step]], contextlib.AbstractContextManager[None]]] = Hook()


def _as_result(path: str, leaf: Any) -> Traced:
    if isinstance(leaf, (TracedGraph, TracedSnapshots, Topology, str)):
        raise TypeError(
            f"{path} is a {type(leaf).__name__}, but a jit function returns only arrays"
        )
    return as_array(leaf)


def _graph_stand_in(example: Any, name: str) -> TracedGraph | TracedSnapshots:
    if isinstance(example, Snapshots):
        return TracedSnapshots(example, name, name)
    return (PaddedGraph if example._padding else TracedGraph)(example, name, name)


def _stand_in(leaf: Leaf, tracer: Tracer, floats: Floats) -> Any:
    if isinstance(leaf.kind, Static):
        return leaf.value
    if isinstance(leaf.value, Topology):
        return _graph_stand_in(leaf.value, leaf.name)
    if isinstance(leaf.kind, str):
        node = tracer.argument(leaf.name, (), "float64", "gnn.by_value")
        if leaf.name in floats.arguments:
            return floats.argument(leaf, tracer)
        if leaf.kind == "int":
            value = leaf.value
            tracer.integers[node] = int(value) if isinstance(value, float) else hint_of(value)
        return Traced(node, weak=True, whole=leaf.kind.startswith("int"))
    dims = [
        Dim(hint_of(size), f"axis {axis} of {leaf.name}")
        for axis, size in enumerate(leaf.value.shape)
    ]
    return stand_in_for_input(leaf.value, tracer.argument(leaf.name, dims, leaf.kind[0]))


def _capturing() -> contextlib.AbstractContextManager[None]:
    if imported_torch() is None:
        return contextlib.nullcontext()
    return capturing_tensors.get()()


def _sizes_of(value: Any) -> Sequence[Any]:
    sizes: Sequence[Any] = (
        value._counts() if isinstance(value, Topology) else getattr(value, "shape", ())
    )
    return sizes


def _containers_in(tree: Any, path: str) -> Iterator[tuple[Any, Saved]]:
    if isinstance(tree, (list, dict)):
        yield tree, contents_of(tree, path)
    if isinstance(tree, (tuple, list, dict)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _containers_in(item, f"{path}[{key!r}]")


def _run(body: Callable[[dict[str, Any]], Any], arguments: Arguments, leaves: list[Any]) -> Any:
    """The function gets containers of its own, so the caller would not see what it puts there."""
    remaining = iter(leaves)
    trees = {name: pytrees.unflatten(tree, remaining) for name, tree in arguments.structures}
    given = [each for name, tree in trees.items() for each in _containers_in(tree, name)]
    returned = body(trees)
    failure = session.current().failure
    if isinstance(failure, TypeError) and str(failure) == NO_VALUE:
        raise failure  # which the function has caught, and gone a way that eager code would not
    kept = {id(container) for container, _ in _containers_in(returned, "")}
    for container, saved in given:
        if saved.is_changed() and id(container) not in kept and not arguments.backend.is_jax:
            raise TypeError(
                f"{saved.change}, an argument, where the caller would not see it; edit its arrays "
                "in place, as with -=, or return it, or change a copy of it"
            )
    return returned


def specialize(
    name: str,
    walk: Callable[[Container[int]], Sequence[Step]],
    body: Callable[[dict[str, Any]], Any],
    arguments: Arguments,
    substitutes: Mapping[int, Any],
    floats: Floats,
) -> tuple[Specialization, list[Any]]:
    """`body` calls the function with stand-ins for `arguments`, by name, and `walk` is `reach`
    for it. The list is as `Watch.read` gives it."""
    inputs = [leaf for leaf in arguments.leaves if not isinstance(leaf.kind, Static)]
    arrays = {
        i: leaf.kind
        for i, leaf in enumerate(inputs)
        if hasattr(leaf.value, "shape") and not isinstance(leaf.kind, str)
    }
    differentiable = tuple(i for i, (_, _, needs_grad) in arrays.items() if needs_grad)
    # Floats that come from integers, such as `degree ** -0.5`, are as precise as any input.
    has_double = any(dtype == "float64" for dtype, _, _ in arrays.values())
    default_float: DType = "float64" if has_double else "float32"
    backend, ones_stretch, is_first_guess = arguments.backend, False, True
    time_axes: set[tuple[str, int]] = set()
    snapshot, names = Snapshot(floats.steps), names_used(floats.steps)
    floats.undo = snapshot.restore
    floats.shapes = [tuple(map(hint_of, _sizes_of(leaf.value))) for leaf in inputs]
    # Other traces serve every mode.
    asks = any(
        "is_grad_enabled" in names_in(s.value.__code__)[1]
        for s in floats.steps
        if is_users_function(s.value)
    )
    gradient_mode = records_gradients() if asks else None

    while True:
        tracer = Tracer(
            default_float, backend, ones_stretch, substitutes, _graph_stand_in, time_axes
        )
        try:
            with session.begun(substitutes) as now, _capturing(), tracer.activated():
                with floats.standing_in(tracer), taking_layers.get()(floats.steps):
                    given = [_stand_in(leaf, tracer, floats) for leaf in arguments.leaves]
                    with watching_clocks(names), recording_gradients(gradient_mode is not False):
                        returned = _run(body, arguments, given)
                    leaves: list[tuple[str, Any]] = []
                    structure = pytrees.flatten(returned, "the result", leaves)
                    results = [_as_result(*leaf).node for leaf in leaves if leaf[1] is not None]
                changes = snapshot.assignments(), snapshot.other_changes()
                effects = Effects(now, len(inputs), *changes)
            if not results and not effects.results:
                raise TypeError(f"{name} returns no array")
            for dim in itertools.chain(*now.read_sizes.values()):
                dim.observe()
            program = tracer.finish(name, results + effects.results)
            usage = Usage(
                tracer.captured,
                tracer.constants.keys() - effects.escaped,
                tracer.inspected,
                tracer.has_numpy_constants,
                tracer.numbers,
                floats.read | floats.unwatched.difference(map(id, tracer.captured)),
                effects.replaced,
                bool(effects),
                gradient_mode,
            )
        except Exception as error:
            snapshot.restore()
            tensor = next(filter(is_torch, tracer.captured), None)
            if tensor is not None and not backend.is_torch:
                backend = backend_of(tensor)
                continue
            graphs = [*(leaf.value for leaf in inputs), *tracer.captured]
            counts = [n for g in graphs if isinstance(g, Topology) for n in g._counts()]
            if isinstance(error, ValueError) and not ones_stretch and 1 in map(hint_of, counts):
                ones_stretch = True
                continue
            note_raising_line(error)
            if isinstance(error, TypeError) and "TracedSize" in str(error):
                error.add_note(SIZE_IS_NO_INT)
            if "Traced" in str(error) and is_raised_by_jax(error):
                error.add_note(JAX_TAKES_NO_STAND_INS)
            raise
        finally:
            tracer.release()

        # Before a scan, `xs[0]` could not know that it should leave the length open.
        if not time_axes and (time_axes := tracer.fixed_time_axes()):
            snapshot.restore()
            continue
        steps, wanted = floats.steps, set(map(id, usage.captured))
        if wanted.difference(usage.constants, (id(step.value) for step in steps)):
            steps = walk(wanted)
        watch = Watch(floats.marked(steps), usage)
        watch.can_hold &= not effects.unrepeated
        floats.unrepeated = effects.unrepeated
        seen = {id(step.value): step.value for step in steps if id(step.value) in floats.read}
        effects.overlaps.read_by_python = [weakref.ref(each) for each in seen.values()]
        captured = watch.as_traced(usage.captured)
        live = [
            (path, value)
            for path, value in zip(watch.names, captured, strict=False)
            if not isinstance(value, Constant)
        ]
        # What was captured has a say in these settings, but is known only now.
        backend = common_backend([*arguments.placed, *(placement_of(*each) for each in live)])
        if any(str(getattr(value, "dtype", "")).endswith("float64") for _, value in live):
            default_float = "float64"
        guess = tracer.default_float, tracer.backend.setting()
        if is_first_guess and guess != (default_float, backend.setting()):
            is_first_guess = False
            snapshot.restore()
            continue
        shape = structure, [leaf is None for _, leaf in leaves]
        count = len(effects.results)
        trace = Specialization(
            tracer, program, shape, differentiable, watch, effects or None, count
        )
        trace.with_gradient = functools.partial(effects.keeping_old_values, trace.with_gradient)
        return trace, captured
