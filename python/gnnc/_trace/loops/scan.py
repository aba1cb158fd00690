"""A loop over time, traced as one `gnn.scan` whose body is the step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import creation, elementwise, reductions
from ..arrays.value import Operand, Traced, as_array
from ..record.dims import Dim
from ..record.operations import Loop, Node, needed_for, sources_of
from ..record.tracer import Scope, Tracer
from .carries import Carry, arrays_in, check_stackable, with_arrays
from .inputs import Inputs
from .time_axis import checkpoint_axis, time_axis

MAX_DEPTH = 8


class _Carried(NamedTuple):
    initial: Node
    before: Node
    after: Node


class _Body(NamedTuple):
    scope: Scope
    carried: Sequence[_Carried]
    outputs: Sequence[Traced]
    output_tree: Any


def scan(
    step: Callable[..., Any], init: Any, xs: Any, length: Any, reverse: Any, checkpoint: Any
) -> tuple[Any, Any]:
    if not callable(step):
        raise TypeError(f"scan needs a function as its step, not {type(step).__name__}")
    for name, flag in (("reverse", reverse), ("checkpoint", checkpoint)):
        if not isinstance(flag, (bool, np.bool_)):
            raise TypeError(f"scan's {name} must be True or False")
    tracer = Tracer.current()
    if len(tracer.scopes) == MAX_DEPTH:
        raise ValueError(f"scans may be nested at most {MAX_DEPTH} deep")

    inputs = Inputs(xs)
    if checkpoint and inputs.sequences:
        raise ValueError(
            "a scan over snapshots cannot keep checkpoints; scan slices of them, each inside "
            "torch.utils.checkpoint"
        )
    advice = "; edge data goes in snapshots.with_edges(data)" if inputs.sequences else ""
    steps = time_axis(inputs.lengths(), length, advice)
    carries = {path: Carry(path, x) for path, x in arrays_in(init, "state").items()}
    sites = tracer.sites
    while not (body := _trace(step, Scope(steps), init, carries, inputs)):
        tracer.sites = sites

    for check in body.scope.checks:
        needed = _carried_for(check.faults, body)
        faults = _record(body, needed, [check.faults], bool(reverse))[-1]
        reductions.require(Traced(faults) == 0, check.error, check.location)

    checkpoints = checkpoint_axis(steps) if checkpoint else None
    nodes = _record(body, body.carried, [y.node for y in body.outputs], bool(reverse), checkpoints)
    likes = [*(carry.initial for carry in carries.values()), *body.outputs]
    results = [Traced(node, like.weak) for node, like in zip(nodes, likes, strict=True)]
    return with_arrays(init, results), with_arrays(body.output_tree, results[len(carries) :])


def _trace(
    step: Callable[..., Any],
    scope: Scope,
    state_tree: Any,
    carries: Mapping[str, Carry],
    inputs: Inputs,
) -> _Body | None:
    """None if the step showed that a carry should have started with another type."""
    tracer = Tracer.current()
    initial = [carry.initial for carry in carries.values()]
    with tracer.inside(scope):
        # The step gets stand-ins of its own, since it may edit them.
        before = [tracer.local(x.dims, x.node.dtype) for x in initial]
        returned = step(with_arrays(state_tree, map(_like, initial, before)), inputs.sliced(scope))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError(
                "the step of a scan must return a pair: (state, y), where y may be None"
            )
        after = _next_state(returned[0], carries)
        outputs = [_as_output(*leaf, scope) for leaf in arrays_in(returned[1], "y").items()]

    for path, state in after.items():
        for dim in scope.packings.keys() & getattr(state, "dims", ()):
            dim.require_even(f"{path}, whose shape must stay,")
    changes = [carry.adapt(after[path]) for path, carry in carries.items()]
    if any(changes):
        return None
    with tracer.inside(scope):
        fitted = [carry.fitted(after[path]).node for path, carry in carries.items()]
    carried = list(map(_Carried, (x.node for x in initial), before, fitted))
    if scope.step_number:
        scope.slices[scope.step_number] = creation.iota(scope.steps).node
    return _Body(scope, carried, outputs, returned[1])


def _like(model: Traced, node: Node) -> Traced:
    return Traced(node, model.weak, model.whole)


def _next_state(state: Any, carries: Mapping[str, Carry]) -> dict[str, Operand]:
    arrays = arrays_in(state, "state")
    if arrays.keys() != carries.keys():
        given, returned = (", ".join(paths) or "none" for paths in (carries, arrays))
        raise TypeError(
            f"the step must return a state that is nested like init, whose arrays are {given}; "
            f"but it returns {returned}"
        )
    return arrays


def _as_output(path: str, value: Operand, scope: Scope) -> Traced:
    y = as_array(value)
    if not scope.packings.keys().isdisjoint(y.dims[1:]):
        raise ValueError(
            f"{path} has shape {y.shape}, but the edges of snapshots are packed along the first "
            "axis; move them there"
        )
    check_stackable(path, y)
    return elementwise.convert(y, "int64") if y.whole else y


def _carried_for(node: Node, body: _Body) -> list[_Carried]:
    """The carries on which `node` depends, after any number of steps."""
    needed: list[_Carried] = []
    while True:
        sources = sources_of([node, *(each.after for each in needed)], body.scope.operations)
        found = [each for each in body.carried if each.before in sources]
        if len(found) == len(needed):
            return found
        needed = found


def _stacked_dims(dims: Sequence[Dim], scope: Scope) -> tuple[Dim, ...]:
    all_edges = scope.packings.get(dims[0]) if dims else None
    return (all_edges, *dims[1:]) if all_edges else (scope.steps, *dims)


def _record(
    body: _Body,
    carried: Sequence[_Carried],
    stacked: Sequence[Node],
    reverse: bool,
    checkpoints: Dim | None = None,
) -> list[Node]:
    """The last value of each of `carried`, and then all the values of each of `stacked`."""
    scope, yielded = body.scope, [*(each.after for each in carried), *stacked]
    if not yielded:
        return []
    operations = needed_for(yielded, scope.operations)
    read = dict.fromkeys([*(node for op in operations for node in op.operands), *yielded])
    # A snapshot gives the count of its edges, even to a step that does not read it.
    slices = [node for node in scope.slices if node in read or node.is_graph]
    invariants = [node for node in read if node.scope is not scope]
    before = [each.before for each in carried]
    loop = Loop(scope.steps, reverse, checkpoints, before, slices, invariants, operations, yielded)

    operands = [
        *(each.initial for each in carried),
        *(scope.slices[x] for x in slices),
        *invariants,
    ]
    types = [(node.dims, node.dtype) for node in before]
    types += [(_stacked_dims(node.dims, scope), node.dtype) for node in stacked]
    return Tracer.current().operations("gnn.scan", operands, types, loop=loop)
