"""Runs a `jit` function that is passed a partition."""

import weakref
from dataclasses import replace
from typing import Any

import torch

from .._base import pytrees
from .._base.current_trace import state
from .._jit.compilation import Compilation
from .._jit.function import JitFunction
from .._jit.method import JitMethod
from .._jit.specialization import Specialization
from .._jit.splitting import Exchange, Piece
from .._torch import autograd
from .building import as_tensor
from .layout import Layout
from .part import Part
from .partition import Partition
from .sums import stack_over_ranks, sum_over_ranks
from .team import Team

_layouts: "weakref.WeakKeyDictionary[Specialization, Layout]" = weakref.WeakKeyDictionary()
_VERBS = {"extend": "exchange", "fold": "return", "sum": "sum", "stack": "gather"}


def _parts_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Part]:
    leaves: list[tuple[str, Any]] = []
    for name, tree in (*enumerate(args), *kwargs.items()):
        pytrees.flatten(tree, f"argument {name}", leaves)
    return [leaf._part for _, leaf in leaves if isinstance(leaf, Partition)]


class _Call:
    """One call on one rank. Making it traces, but sends nothing."""

    def __init__(
        self, function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        divisions = {(p.nodes.team.group, p.nodes.ownership) for p in _parts_in(args, kwargs)}
        if len(divisions) > 1:
            raise ValueError("the partitions in one call must have the same group and owners")
        args, kwargs = pytrees.map_leaves(
            lambda leaf: leaf._part if isinstance(leaf, Partition) else leaf, (args, kwargs)
        )
        state.is_on_partition = True
        try:
            (trace, backend, arguments, sizes), _, _ = function._prepare(args, kwargs, {})
        finally:
            state.is_on_partition = False
        if backend.is_traced:
            raise TypeError("a partition needs real tensors, without a subclass or a dispatch mode")
        backend.refuse_transforms(arguments)
        if trace not in _layouts:
            _layouts[trace] = Layout(trace, arguments)
        self._trace, self._layout, self._backend = trace, _layouts[trace], backend
        self._layout.check_comparisons(arguments, sizes)
        self._split = self._layout.split
        self._arguments, self._sizes = arguments, sizes
        self._target = function._target_for(backend)
        self._tf32 = trace.can_use_tf32(self._target) and backend.allows_tf32()

    def run(self, team: Team) -> Any:
        values, steps = self._first_values(team), self._split.steps
        last_use = {value: step for step in steps for value in step.operands}
        for value in self._split.results:
            last_use.pop(value, None)
        for step in steps:
            results = self._run(team, step, {value: values[value] for value in step.operands})
            values = {value: x for value, x in values.items() if last_use.get(value) is not step}
            values.update(zip(step.results, results, strict=True))
        return self._trace.finish(self._arguments, [values[at] for at in self._split.results])

    def _first_values(self, team: Team) -> dict[int, Any]:
        trace, arguments, target = self._trace, self._arguments, self._target
        if target not in trace.stage_holders:
            # The program for a whole graph never runs, so only what runs before it is compiled.
            first = replace(trace.program, results=[])
            trace.stage_holders[target] = Compilation(first, (), target, False, trace.staged)
        trace.complete(arguments, self._sizes, self._backend, target)
        for at in self._layout.counts:
            arguments[at] = sum(team.agree("counts nodes or edges", arguments[at]))
        self._sizes["part.ranks"] = team.size
        for origin in set(self._layout.origins.values()):
            nodes = arguments[origin].nodes
            self._sizes[f"part{origin}.wide"] = len(nodes.ids) + len(nodes.boundary_ids)

        values: dict[int, Any] = dict(
            enumerate(x.local if isinstance(x, Part) else x for x in arguments)
        )
        # A gradient reads what the arguments held before the function's edits.
        edited = getattr(trace.effects, "edited_nodes", ()) if torch.is_grad_enabled() else ()
        for at, (node, _) in enumerate(trace.program.arguments):
            if node in edited and isinstance(values[at], torch.Tensor):
                values[at] = values[at].clone()
        for value, at, of_edges in self._split.ids:
            ids = arguments[at].edges.ids if of_edges else arguments[at].nodes.ids
            values[value] = ids.to(getattr(torch, self._split.nodes[value].dtype))
        return values

    def _run(self, team: Team, step: Piece | Exchange, given: dict[int, Any]) -> list[Any]:
        operands = list(given.values())
        if isinstance(step, Piece):
            compilation = step.compilation(_varying(given), self._target, self._tf32)
            return list(autograd.apply(compilation, self._backend, operands, self._sizes))
        x = as_tensor(operands[0])
        if step.kind in ("sum", "stack"):
            return [(sum_over_ranks if step.kind == "sum" else stack_over_ranks)(team, x)]
        boundary = self._arguments[step.part].nodes.boundary
        move = boundary.fold if step.kind == "fold" else boundary.extend
        return [move(x.movedim(step.axis, 0)).movedim(0, step.axis)]

    def explain(self) -> str:
        lines, varying = [], _varying(dict(enumerate(self._arguments)))
        for step in self._split.steps:
            if isinstance(step, Exchange):
                own = self._split.nodes[(step.results if step.kind == "fold" else step.operands)[0]]
                shape = ", ".join("nodes" if d.root.roles else str(d.root.hint) for d in own.dims)
                lines.append(f"{_VERBS[step.kind]} {own.dtype}[{shape}]")
                varying.update(step.results if step.operands[0] in varying else ())
                continue
            compilation = step.compilation(varying, self._target, self._tf32)
            varying.update(step.varying_results(compilation))
            for title, executable in compilation.passes():
                lines += executable.explained(f"{step.program.name}, {title}")
        return "\n".join(lines)


def _varying(values: dict[int, Any]) -> set[int]:
    pairs = values.items() if torch.is_grad_enabled() else ()
    return {number for number, value in pairs if getattr(value, "requires_grad", False)}


def call_if_partitioned(
    function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """None if no argument is a partition."""
    if not (parts := _parts_in(args, kwargs)):
        return None
    if parts[0]._backend().is_transient():
        raise RuntimeError("a call on a partition waits for the other ranks, so cannot be captured")
    team = parts[0].nodes.team
    with team.together():
        return _Call(function, args, kwargs).run(team)


def explain(function: Any, /, *args: Any, **kwargs: Any) -> str:
    """As `function.explain`, for a call with a partition: each stage's kernels, and what is
    exchanged between them. It sends nothing, so one rank may call it alone."""
    if isinstance(function, JitMethod):
        function, args = function.__func__, (function.__self__, *args)
    if not isinstance(function, JitFunction):
        raise TypeError(f"explain needs a jit function, not {type(function).__name__}")
    if not _parts_in(args, kwargs):
        return function.explain(*args, **kwargs)
    return _Call(function, args, kwargs).explain()
