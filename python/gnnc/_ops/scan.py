"""`gnnc.scan`."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from .._base import pytrees
from .._base.imported import imported_torch
from .._jit.effects import holds_traced
from .._jit.function import jit
from .._jit.reach import is_plain, reach
from .._jit.surroundings import Snapshot
from .._trace.arrays.value import Traced
from .._trace.loops import scan as traced


@jit
@functools.wraps(traced.scan)
def _compiled(step: Any, *others: Any) -> Any:
    return traced.scan(functools.partial(_step_once, step) if callable(step) else step, *others)


def _step_once(step: Any, *inputs: Any) -> Any:
    """A step is traced once for all rounds. So it may fill a cache, but not count or draw."""
    for _ in range(2):
        snapshot = Snapshot(reach([("the step", step)], ()))
        result = step(
            *pytrees.map_leaves(lambda x: x.copied() if isinstance(x, Traced) else x, inputs)
        )
        changes = [
            each.change for each in snapshot.other_changes() if not holds_traced(each.contents())
        ]
        changes += [
            f"it assigns to {each.name}"
            for each in snapshot.assignments()
            if is_plain(each.new) and not (is_plain(each.old) and each.old == each.new)
        ]
        if not changes:
            return result
    raise TypeError(
        f"the step of a scan runs many times, but {changes[0]} only once; carry that in the state"
    )


def _is_local(step: Any) -> bool:
    return isinstance(step, types.FunctionType) and bool(step.__code__.co_flags & inspect.CO_NESTED)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    *,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Runs `state, y = step(state, x)` for each `x` along the first axis of `xs`, starting from
    `init`. Returns the last state, and every `y` stacked along a new first axis.

    The state, `xs` and `y` may be nested tuples, lists and dicts of arrays and None. Without `xs`,
    `length` gives the number of steps. That number is a run-time value: a new one compiles nothing.

    `xs` may also hold `Snapshots`, of which the step gets one graph, and their edge data, as
    `snapshots.with_edges(data)`. A `y` with a row for each edge of that graph comes back packed.

    With `reverse`, the steps run from the last `x` to the first, and each `y` keeps the place of
    its `x`. With `checkpoint`, a gradient keeps about the square root of the number of states, and
    computes the others again.
    """
    run: Callable[..., tuple[Any, Any]] = _compiled
    torch = imported_torch()
    if torch is not None and torch.compiler.is_dynamo_compiling() and _is_local(step):
        # Dynamo cannot hand over a function that the code which it traces may have just made.
        run = torch.compiler.disable(run)
    return run(step, init, xs, length, reverse, checkpoint)
