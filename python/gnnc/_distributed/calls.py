"""Runs a `jit` function that is passed a partition."""

import weakref
from typing import Any

import torch

from .._base import pytrees
from .._jit.function import JitFunction
from .._jit.method import JitMethod
from .._jit.specialization import Specialization
from .._torch import autograd
from .._trace.record.operations import Node
from .building import as_tensor
from .layout import Layout
from .part import Part
from .partition import Partition
from .splitting import Exchange, Split, Stage
from .team import Team

_splits: "weakref.WeakKeyDictionary[Specialization, Split]" = weakref.WeakKeyDictionary()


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
        (trace, backend, arguments, sizes), _ = function._prepare(args, kwargs, {})
        if backend.is_traced:
            raise TypeError("a partition needs real tensors, without a subclass or a dispatch mode")
        backend.refuse_tangents(arguments)
        if trace not in _splits:
            _splits[trace] = Split(trace.program, Layout(trace, arguments))
        self._trace, self._split, self._backend = trace, _splits[trace], backend
        self._arguments, self._sizes = arguments, sizes
        self._target = function._target_for(backend)
        self._tf32 = trace.can_use_tf32(self._target) and backend.allows_tf32()

    def run(self, team: Team) -> Any:
        values, steps = self._first_values(team), self._split.steps
        last_use = {node: step for step in steps for node in step.operands}
        for step in steps:
            results = self._run(step, [values[node] for node in step.operands])
            values = {node: x for node, x in values.items() if last_use.get(node) is not step}
            values.update(zip(step.results, results, strict=True))
        return self._trace.structure_results(results)

    def _first_values(self, team: Team) -> dict[Node, Any]:
        split, arguments = self._split, self._arguments
        self._trace.complete(arguments, self._sizes, self._backend, self._target)
        for at in split.counts:
            arguments[at] = sum(team.agree("counts nodes or edges", arguments[at]))
        for origin, dim in split.widened.items():
            nodes = arguments[origin].nodes
            self._sizes[split.size_names[dim]] = len(nodes.ids) + len(nodes.boundary_ids)

        local = [each.local if isinstance(each, Part) else each for each in arguments]
        values = dict(zip(split.arguments, local, strict=True))
        for value, at, of_nodes in split.numberings:
            ids = arguments[at].nodes.ids if of_nodes else arguments[at].edges.ids
            values[value] = ids.to(getattr(torch, value.dtype))
        return values

    def _run(self, step: Stage | Exchange, operands: list[Any]) -> list[Any]:
        if isinstance(step, Exchange):
            boundary = self._arguments[step.origin].nodes.boundary
            move = boundary.fold if step.folds else boundary.extend
            return [move(as_tensor(operands[0]).movedim(step.axis, 0)).movedim(0, step.axis)]
        compilation = step.compilation(_varying(step.operands, operands), self._target, self._tf32)
        return list(autograd.apply(compilation, self._backend, operands, self._sizes))

    def explain(self) -> str:
        lines, varying = [], _varying(self._split.arguments, self._arguments)
        for step in self._split.steps:
            if isinstance(step, Exchange):
                (own,) = step.results if step.folds else step.operands
                shape = ", ".join("nodes" if d.root.roles else str(d.root.hint) for d in own.dims)
                lines.append(f"{'return' if step.folds else 'exchange'} {own.dtype}[{shape}]")
                varying.update(step.results if step.operands[0] in varying else ())
                continue
            compilation = step.compilation(varying, self._target, self._tf32)
            varying.update(
                n for n, v in zip(step.results, compilation.is_varying, strict=True) if v
            )
            passes = {"forward": compilation.forward}
            if compilation.differentiable:
                passes["backward"] = compilation.backward()
            for title, executable in passes.items():
                notes = executable.native.notes() or ["no per-edge tensor is stored"]
                lines.append(f"{step.program.name}, {title}, on {self._target}:")
                told = executable.steps + notes * (self._target != "reference")
                lines += [f"  {line}" for line in told]
        return "\n".join(lines)


def _varying(nodes: list[Node], values: list[Any]) -> set[Node]:
    pairs = zip(nodes, values, strict=True) if torch.is_grad_enabled() else ()
    return {node for node, value in pairs if getattr(value, "requires_grad", False)}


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
