"""`GNNRecurrence`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots
from .._jit.function import jit
from .._ops.formulas import Array, Graph
from .._ops.scan import scan
from .._trace.graphs.snapshots import TracedSnapshots
from . import _checks
from ._cell import Cell, State
from ._packing import packed

AnyCell = Callable[..., tuple[Array, State]]


class GNNRecurrence(nn.Module):
    """Applies a cell to each step of a sequence.

    `cell` is one of `gnnc.nn`'s, or anything that `jit` can trace, and that maps
    `(g, x, state)`, followed by the edge weights if there are any, to `(y, state)`.

    With `checkpoint`, backward is left about √T states, and recomputes the steps between them.
    """

    def __init__(self, cell: AnyCell, *, checkpoint: bool = False) -> None:
        super().__init__()
        if not callable(cell) or isinstance(cell, type):
            raise TypeError(f"cell must be a module or a function, not {cell!r}")
        self.cell, self.checkpoint = cell, bool(checkpoint)

    def forward(
        self, g: Any, xs: Any, state: State = None, edge_weight: Any = None
    ) -> tuple[Any, State]:
        """Every step's output, and the last state.

        `xs` is [T, N, F], [B, T, N, F], or a list of steps, which gives a list. `g` is one graph,
        `Snapshots` or a list of T, and `edge_weight` is [E], [T, E] or a list of T. For
        `Snapshots`, [E] has the weights of all the graphs, packed.
        """
        if _is_list(xs):
            _check_lengths(len(xs), g, edge_weight)
            if _is_plain(self.cell) and _can_stack(xs) and self._as_snapshots(g, edge_weight):
                axis = xs[0].ndim - 2
                ys, state = self.forward(g, torch.stack(list(xs), axis), state, edge_weight)
                return list(ys.unbind(axis)), state
            return self._step_by_step(g, xs, state, edge_weight)
        _checks.rank(xs, "xs", {3: "[T, N, F]", 4: "[B, T, N, F]"})
        axis = xs.ndim - 3
        xs = xs.movedim(axis, 0)
        _check_lengths(xs.shape[0], g, edge_weight)
        if _is_list(g) and not g:
            g, edge_weight = _without_edges(xs), None
        if not _is_sequence(g):
            edge_weight = _stacked(g, edge_weight) if _is_list(edge_weight) else edge_weight
            _checks.graph(g, edge_weight)
        elif (snapshots := self._as_snapshots(g, edge_weight)) is not None:
            g, edge_weight = snapshots, _snapshot_weights(g, edge_weight)
        else:
            ys, state = self._step_by_step(g, xs.unbind(), state, edge_weight)
            return torch.stack(ys, axis), state
        run = self._over_own_cell if _is_plain(self.cell) else self._over_any_cell
        ys, state = run(g, xs, state, edge_weight)
        return ys.movedim(0, axis), state

    def extra_repr(self) -> str:
        return "checkpoint=True" if self.checkpoint else ""

    def _scan_keeps_checkpoints(self, g: Any) -> bool:
        """Outside `jit`, snapshots get as far as a scan only if there is nothing to keep."""
        return self.checkpoint and (_checks.is_tracing() or not _is_snapshots(g))

    def _started(self, state: State, zeros: Callable[[], Array]) -> State:
        """A user's cell may say what None stands for. It is shown only the shape of a step."""
        if state is None and not _is_plain(self.cell) and hasattr(self.cell, "initial_state"):
            return self.cell.initial_state(zeros())
        return state

    def _as_snapshots(self, g: Any, weight: Any) -> Any:
        """The graphs as one scan takes them, or None if each needs a call of its own."""
        if _is_snapshots(g) and (_checks.is_tracing() or not len(g)):
            return g
        needs_checkpoints = self.checkpoint and torch.is_grad_enabled()
        if needs_checkpoints or (_is_list(weight) and len({w is None for w in weight}) > 1):
            return None
        if _is_snapshots(g):
            return g
        is_traced = _checks.is_tracing() or torch.compiler.is_compiling()
        return packed(g) if _is_list(g) and not is_traced else None

    def _over_own_cell(self, g: Graph, xs: Array, state: State, weight: Array) -> Any:
        cell: Any = self.cell
        _checks.features(g, xs, "xs", cell.in_channels)
        state = cell._checked_state(state, xs.shape[1:])
        prepared = cell._prepare(g, weight, xs.dtype)
        weight, checkpoint = _joined(weight), self._scan_keeps_checkpoints(g)
        state, ys = _scan_own(cell, g, xs, state, weight, prepared, checkpoint)
        return ys, state

    def _over_any_cell(self, g: Graph, xs: Array, state: State, weight: Array) -> Any:
        state = self._started(state, lambda: xs.new_zeros(xs.shape[1:]))
        weight, checkpoint = _joined(weight), self._scan_keeps_checkpoints(g)
        if state is not None:
            state, ys = _scan_any(self.cell, g, xs, state, weight, checkpoint)
            return ys, state
        if _checks.is_tracing():
            raise ValueError(
                "inside jit, pass a state, or give the cell an initial_state(x) method"
            )
        # Only the cell knows what None stands for, so the first step is taken apart.
        first_g, first_weight = _first_graph(g, weight, xs)
        y, state = _step_any(self.cell, first_g, _first_step(xs), None, first_weight)
        if len(xs) == 0:
            return y[None][:0], None
        g, weight = _later_graphs(g, weight)
        state, ys = _scan_any(self.cell, g, xs[1:], state, weight, checkpoint)
        return torch.cat([y[None], ys]), state

    def _step_by_step(self, g: Any, xs: Sequence[Array], state: State, weight: Any) -> Any:
        graphs = g if _is_sequence(g) else [g] * len(xs)
        if _is_snapshots(g) and weight is not None and not _varies(weight):
            weight = _snapshot_weights(g, weight).split(g._edge_counts) if xs else []
        weights = list(weight) if _varies(weight) else [weight] * len(xs)
        steps = list(zip(graphs, xs, weights, strict=True))
        if not steps:
            return [], state
        state = self._started(state, lambda: torch.zeros_like(xs[0]))
        if not (self.checkpoint and torch.is_grad_enabled()) or _checks.is_tracing():
            return self._run(steps, 0, state)
        ys, length = [], math.isqrt(len(steps))
        for start in range(0, len(steps), length):
            run = functools.partial(self._run, steps[start : start + length], start)
            more, state = torch.utils.checkpoint.checkpoint(run, state, use_reentrant=False)
            ys += more
        return ys, state

    def _run(self, steps: list[Any], start: int, state: State) -> tuple[list[Array], State]:
        ys = []
        for number, (g, x, weight) in enumerate(steps, start):
            try:
                if isinstance(self.cell, Cell):
                    y, state = _call(self.cell, g, x, state, weight)
                else:
                    _checks.graph(g, weight)
                    y, state = _step_any(self.cell, g, x, state, weight)
            except (TypeError, ValueError) as error:
                error.add_note(f"at step {number}")
                raise
            ys.append(y)
        return ys, state


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def _is_snapshots(g: Any) -> bool:
    return isinstance(g, (Snapshots, TracedSnapshots))


def _is_sequence(g: Any) -> bool:
    return _is_list(g) or _is_snapshots(g)


def _can_stack(xs: Sequence[Any]) -> bool:
    if _checks.is_tracing() or not all(isinstance(x, torch.Tensor) for x in xs):
        return False
    return len({(x.shape, x.dtype, x.device) for x in xs}) == 1 and xs[0].ndim in (2, 3)


def _varies(weight: Any) -> bool:
    return _is_list(weight) or (weight is not None and weight.ndim == 2)


def _is_plain(cell: AnyCell) -> bool:
    """Whether a call of it would do no more than `Cell.forward`."""
    if not isinstance(cell, Cell) or type(cell).forward is not Cell.forward:
        return False
    return not (cell._forward_hooks or cell._forward_pre_hooks or cell._backward_hooks)


def _check_lengths(steps: Any, g: Any, weight: Any) -> None:
    is_counted = _is_list(g) or (_is_snapshots(g) and not _checks.is_tracing())
    if is_counted and len(g) != steps:
        raise ValueError(f"there are {len(g)} graphs, but xs has {steps} steps")
    if weight is not None and not _is_list(weight):
        _checks.rank(weight, "edge_weight", {1: "[E]", 2: "[T, E]"})
        if _checks.is_tracing():
            return
    if _varies(weight) and len(weight) != steps:
        raise ValueError(f"edge_weight has {len(weight)} steps, but xs has {steps}")


def _stacked(g: Graph, weights: Sequence[Array]) -> Array:
    if all(weight is None for weight in weights):
        return None
    for number, weight in enumerate(weights):
        _checks.rank(weight, f"edge_weight[{number}]", {1: "[E]"})
        _checks.graph(g, weight)
    return torch.stack(list(weights))


def _snapshot_weights(g: Any, weight: Any) -> Any:
    """Checked, and either packed or in a list."""
    if weight is None or (_is_list(weight) and all(each is None for each in weight)):
        return None
    if _is_snapshots(g) and not _varies(weight):
        if not _checks.is_tracing() and len(weight) != g.num_edges:
            raise ValueError(
                f"edge_weight has {len(weight)} weights, but the snapshots have {g.num_edges} "
                "edges in all"
            )
        return weight
    if _checks.is_tracing():
        raise ValueError("inside jit, the edge_weight of Snapshots must be packed, as [E]")
    weights = list(weight) if _varies(weight) else [weight] * len(g)
    for number, (graph, each) in enumerate(zip(g, weights, strict=True)):
        try:
            _checks.rank(each, "edge_weight", {1: "[E]"})
            _checks.graph(graph, each)
        except (TypeError, ValueError) as error:
            error.add_note(f"at step {number}")
            raise
    return weights or None


def _joined(weight: Any) -> Array:
    return torch.cat(weight) if _is_list(weight) else weight


def _first_graph(g: Any, weight: Array, xs: Array) -> tuple[Graph, Array]:
    if not _is_snapshots(g):
        return g, _first_step(weight) if _varies(weight) else weight
    first = g[0] if len(g) else _without_edges(xs)
    return first, None if weight is None else weight[: first.num_edges]


def _later_graphs(g: Any, weight: Array) -> tuple[Any, Array]:
    if not _is_snapshots(g):
        return g, weight[1:] if _varies(weight) else weight
    later = packed(list(g)[1:]) if len(g) > 1 else g[1:]
    return later, None if weight is None else weight[g[0].num_edges :]


def _without_edges(xs: Array) -> Graph:
    edges = torch.empty((2, 0), dtype=torch.int64, device=xs.device)
    return CscGraph.from_edges(edges, xs.shape[-2])


def _first_step(array: Array) -> Array:
    """Without steps, a stand-in from which to learn the output's shape."""
    return array[0] if len(array) else array.new_ones(array.shape[1:])


def _call(cell: AnyCell, g: Graph, x: Array, state: State, weight: Array) -> tuple[Array, State]:
    result = cell(g, x, state) if weight is None else cell(g, x, state, weight)
    if not _is_list(result) or len(result) != 2:
        raise TypeError("a cell must return a pair: its output, and its next state")
    return result


_step_any = jit(_call)


@jit
def _scan_any(
    cell: AnyCell, g: Graph, xs: Array, state: State, weight: Array, checkpoint: bool
) -> tuple[State, Array]:
    def step(state: State, now: tuple[Array, ...]) -> tuple[State, Array]:
        y, state = _call(cell, g, now[0], state, now[1] if _varies(weight) else weight)
        return state, y

    def snapshot_step(state: State, now: tuple[Any, Array]) -> tuple[State, Array]:
        (graph, weight), x = now
        y, state = _call(cell, graph, x, state, weight)
        return state, y

    if _is_snapshots(g):
        return scan(snapshot_step, state, (g.with_edges(weight), xs), checkpoint=checkpoint)
    slices = (xs, weight) if _varies(weight) else (xs,)
    return scan(step, state, slices, checkpoint=checkpoint)


@jit
def _scan_own(
    cell: Cell, g: Graph, xs: Array, state: State, weight: Array, prepared: Array, checkpoint: bool
) -> tuple[State, Array]:
    state = cell._start(xs.new_zeros(xs.shape[1:]), state)

    def snapshot_step(state: State, now: tuple[Any, Array, Array]) -> tuple[State, Array]:
        (graph, weight), x, prepared = now
        return cell._stepper(graph, weight, prepared, x.dtype)(state, x)

    if _is_snapshots(g):
        slices = g.with_edges(weight), xs, prepared
        return scan(snapshot_step, state, slices, checkpoint=checkpoint)
    if not _varies(weight):
        step = cell._stepper(g, weight, prepared, xs.dtype)
        return scan(step, state, xs, checkpoint=checkpoint)

    def reweighted_step(state: State, now: tuple[Array, Array, Array]) -> tuple[State, Array]:
        x, weight, prepared = now
        return cell._stepper(g, weight, prepared, x.dtype)(state, x)

    return scan(reweighted_step, state, (xs, weight, prepared), checkpoint=checkpoint)
