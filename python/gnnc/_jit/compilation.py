"""One program for one target, and the programs that its derivatives need."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from .._base.dtypes import FLOATS
from .._runtime import programs
from .._runtime.programs import Executable, Part
from .._runtime.summary import summarize
from .._trace.record.operations import Node
from .._trace.record.program import Program


class Compilation:
    """`differentiable` numbers the arguments that need a gradient, and `staged` is as for
    `Program.text`. Nothing compiles until asked."""

    def __init__(
        self,
        program: Program,
        differentiable: tuple[int, ...],
        target: str,
        tf32: bool,
        staged: Sequence[tuple[Node, str]] = (),
    ) -> None:
        self.program, self.target, self.tf32, self._staged = program, target, tf32, staged
        summary = summarize(program.text(set(differentiable)))[0] if differentiable else None
        self.is_varying = summary.is_varying if summary else [False] * len(program.results)
        """For each result, whether a gradient can flow back from it."""
        self._shaping = summary.shaping if summary else []
        self.drops_idle_gradients = False
        """Whether an argument that only unused results depend on gets no gradient, or zeros."""
        self._idle: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._stages: dict[str, Executable] = {}
        self.differentiable = differentiable if any(self.is_varying) else ()
        self._backwards: dict[tuple[tuple[int, ...], ...], Executable] = {}
        self._pullbacks: dict[tuple[tuple[int, ...], ...], Compilation] = {}

    def source(self, unused: tuple[int, ...] = (), unwanted: tuple[int, ...] = ()) -> str:
        if self.differentiable:
            results = enumerate(self.program.results)
            unused += tuple(i for i, r in results if r.dtype in FLOATS and not self.is_varying[i])
        return self.program.text(
            set(self.differentiable), unused, self.tf32, self._staged, unwanted
        )

    def _load(self, suffix: str, *left_out: tuple[int, ...]) -> Executable:
        return programs.load(
            self.source(*left_out), self.target, self.program.name + suffix, self.tf32
        )

    @functools.cached_property
    def forward(self) -> Executable:
        """Its outputs are the results, and then what backward needs."""
        return self._load("_forward" if self.differentiable else "")

    @functools.cached_property
    def without_gradient(self) -> "Compilation":
        return Compilation(self.program, (), self.target, self.tf32)

    def stage(self, name: str) -> Executable:
        """A function that computes one of the staged values. It is in forward's artifact."""
        if name not in self._stages:
            self._stages[name] = programs.load(self.source(), self.target, name, tf32=False)
        return self._stages[name]

    def backward(self, unused: tuple[int, ...] = (), unwanted: tuple[int, ...] = ()) -> Executable:
        """Takes the arguments, forward's outputs, and a cotangent for each floating-point result.
        It reads none for the results in `unused`, and gives no gradient for the arguments in
        `unwanted`, yet fits the same forward."""
        if (unused, unwanted) not in self._backwards:
            self._backwards[unused, unwanted] = self._load("_backward", unused, unwanted)
        return self._backwards[unused, unwanted]

    def idle_without(self, unused: tuple[int, ...]) -> tuple[int, ...]:
        """The arguments that get no gradient if these results get no cotangent."""
        if not (self.drops_idle_gradients and any(self.is_varying[at] for at in unused)):
            return ()
        if unused not in self._idle:
            used = [self.program.results[at] for at in self.float_results if at not in unused]
            text = replace(self.program, results=used).text(set(self.differentiable))
            reaching = set(summarize(text)[0].reaching)
            self._idle[unused] = tuple(at for at in self.differentiable if at not in reaching)
        return self._idle[unused]

    def passes(self) -> list[tuple[str, Executable]]:
        """Forward, and backward if there is one, each with its title."""
        backward = [("backward", self.backward())] if self.differentiable else []
        return [("forward", self.forward), *backward]

    @functools.cached_property
    def shaping_gradient(self) -> set[int]:
        """The arguments that the gradient depends on."""
        if self.target == "reference":  # which simplifies nothing, and so reads them all
            return set(range(len(self.program.arguments)))
        return {*self._shaping, *self.first_order_only}

    @functools.cached_property
    def first_order_only(self) -> dict[int, str]:
        """`Program.first_order_only`, by position."""
        errors, arguments = self.program.first_order_only, self.program.arguments
        nodes = {at: arguments[at][0] for at in self.differentiable}
        return {at: errors[node] for at, node in nodes.items() if node in errors}

    @functools.cached_property
    def data_and_weights(self) -> tuple[tuple[int, ...], ...]:
        """The differentiable arguments that have a dynamic axis, and the others."""
        arguments = self.program.arguments
        data = [
            at
            for at in self.differentiable
            if any(d.root.is_dynamic for d in arguments[at][0].dims)
        ]
        return tuple(data), tuple(at for at in self.differentiable if at not in data)

    @functools.cached_property
    def graphs(self) -> list[int]:
        return [at for at, (node, _) in enumerate(self.program.arguments) if node.is_graph]

    @functools.cached_property
    def non_arrays(self) -> list[int]:
        """The arguments that are graphs or numbers."""
        nodes = enumerate(node for node, _ in self.program.arguments)
        return self.graphs + [at for at, node in nodes if node.is_by_value]

    @functools.cached_property
    def float_results(self) -> list[int]:
        return [at for at, result in enumerate(self.program.results) if result.dtype in FLOATS]

    @functools.cached_property
    def kept(self) -> list[int]:
        """The arrays, among forward's arguments and outputs, that a derivative of any order may
        read."""
        count = len(self.program.arguments) + len(self.forward.outputs)
        read = {port.argument for port in self.backward().inputs if port.part == Part.DATA}
        arrays = (read | self.shaping_gradient).difference(self.non_arrays)
        return sorted(position for position in arrays if position < count)

    def pullback(
        self, outputs: tuple[int, ...], variables: tuple[int, ...], differentiable: tuple[int, ...]
    ) -> "Compilation":
        """`Program.pullback`, which unlike `backward` can itself be differentiated."""
        key = outputs, variables, differentiable
        if key not in self._pullbacks:
            program = self.program.pullback(outputs, variables)
            self._pullbacks[key] = Compilation(program, differentiable, self.target, self.tf32)
        return self._pullbacks[key]
