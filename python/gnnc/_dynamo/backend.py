"""`torch.compile(model, backend="gnnc")`."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from . import inductor
from .edges import Edges
from .lines import counts_of, lines_in, paired, uses_along_edges
from .nodes import (
    is_call,
    location_of,
    name_of,
    order_in_memory,
    permuted_back,
    storages_of,
    tensors_of,
    value_of,
)
from .partition import Part, Partition
from .replay import Refusals
from .source import Source, differentiates, obstacle_in, sets_mode

_NO_GRAPH = "the graph has no gather or scatter along edges"


def _may_be_differentiated_twice(graph: fx.Graph) -> bool:
    """Forces, and other gradients in a loss, are those of inputs that are no weights."""
    inputs = (x for node in graph.find_nodes(op="placeholder") for x in tensors_of(node))
    return torch.is_grad_enabled() and any(
        x.requires_grad and not isinstance(x, torch.nn.Parameter) for x in inputs
    )


def _is_programs_own(node: fx.Node) -> bool:
    return sets_mode(node) or differentiates(node)


def _laid_out(x: torch.Tensor, order: list[int] | None) -> torch.Tensor:
    """With the strides that the later parts were compiled for."""
    return permuted_back(x.permute(order).contiguous(), order) if order else x.contiguous()


class Program:
    """Calls the parts of one of Dynamo's graphs in turn."""

    def __init__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        compiler: inductor.Compiler,
        is_strict: bool,
    ) -> None:
        self._compiler, self._is_strict = compiler, is_strict
        self.ours: list[fx.Node] = []
        self.left: Refusals = {}
        """The calls that are left to Inductor, with the reasons."""
        self._uses = uses_along_edges(module.graph)
        reason = obstacle_in(module.graph)
        if reason or not (self._uses or _may_be_differentiated_twice(module.graph)):
            self._leave(dict.fromkeys(filter(is_call, module.graph.nodes), reason or _NO_GRAPH))
            self.module = None
            return

        self._source = source = Source(module)
        self._uses, lines = uses_along_edges(source.graph), lines_in(source.graph)
        graphs = [Edges(source, pair, min(pair[0].uses + pair[1].uses)) for pair in paired(lines)]
        self._graph = fx.Graph()
        self._copies: dict[Any, Any] = {}
        self._made: set[fx.Node] = set()
        self._examples = dict(zip(source.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in self._examples:
            self._fetch(node)
        *nodes, output = source.graph.nodes
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            for stretch in self._stretches(nodes):
                partition = Partition(source, stretch, {*self._uses}, graphs, counts_of(self._uses))
                self._leave(partition.left)
                for part in partition.parts:
                    self._add(part)
                for node in partition.leaving():
                    self._fetch(node)
        self._fetch(output)
        self.module = fx.GraphModule(module, self._graph)

    def _leave(self, calls: Refusals) -> None:
        self.left |= calls
        for use in self._uses if self._is_strict else ():
            if use in calls:
                place = ":".join(map(str, location_of(use) or ["the graph"]))
                raise NotImplementedError(
                    f"gnnc cannot compile {name_of(use)} at {place}, since {calls[use]}"
                )

    def _stretches(self, nodes: Sequence[fx.Node]) -> Iterator[list[fx.Node]]:
        """The stretches between changes of mode and gradients, which the program makes itself. This
        enters each mode too, so that a part is compiled in the one that it runs in."""
        entered: dict[fx.Node, Any] = {}
        try:
            for is_own, group in itertools.groupby(nodes, _is_programs_own):
                if not is_own:
                    yield list(group)
                    continue
                for node in group:
                    copy, value = self._fetch(node), value_of(node)
                    if isinstance(value, torch.Tensor):
                        self._copies[node] = self._call(_laid_out, [copy, order_in_memory(value)])
                    elif sets_mode(node):
                        function: Any = node.target
                        manager = function(*fx.map_arg(node.args, entered.pop))
                        entered |= {node: manager} if isinstance(manager, torch.autocast) else {}
        finally:
            for manager in reversed(entered.values()):
                manager.__exit__(None, None, None)

    def _fetch(self, node: Any) -> Any:
        """The program's node for a node of the source, or for a graph."""
        if isinstance(node, int):
            return node
        if node not in self._copies:
            if isinstance(node, Edges):
                self._copies[node] = self._call(node, list(map(self._fetch, node.operands)))
            else:
                self._copies[node] = self._graph.node_copy(node, self._fetch)
        return self._copies[node]

    def _call(self, function: Callable[..., Any], operands: Sequence[Any]) -> fx.Node:
        return self._graph.call_function(lambda *args: function(*args), tuple(operands))

    def _add(self, part: Part) -> None:
        self._made.update(part.body)
        if not part.replay:
            function = inductor.compiled(self._source, part, self._examples, self._compiler)
            call = self._call(function, list(map(self._fetch, part.inputs)))
            for at, node in enumerate(part.outputs):
                self._copies[node] = self._graph.call_function(operator.getitem, (call, at))
            return

        # gnnc's backward may read an input or a result that torch's would not have kept.
        self.ours += part.body
        source, own = self._source, storages_of(part.replay.edited)
        edits = (n for n in source.graph.nodes if n not in self._made and source.may_edit(n))
        later = {storage for node in edits for storage in source.touched(node)}

        def kept(node: Any, copy: fx.Node, endangered: set[int]) -> fx.Node:
            is_endangered = isinstance(node, fx.Node) and storages_of([node]) & endangered
            if is_endangered and torch.is_grad_enabled() and tensors_of(node):
                return self._graph.call_method("clone", (copy,))
            return copy

        results = part.replay.emit(self._graph, lambda n: kept(n, self._fetch(n), later - own))
        for node, result in zip(part.outputs, results, strict=True):
            self._copies[node] = kept(node, result, later)


def inductor_with(mode: str | None, options: Mapping[str, Any]) -> inductor.Compiler:
    return torch._TorchCompileInductorWrapper(mode, dict(options), None)


def gnnc(
    module: fx.GraphModule,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode`, and any option but "strict", are Inductor's."""
    others = dict(options or {})
    is_strict = bool(others.pop("strict", False))
    compiler = inductor_with(mode, others)
    program = Program(module, inputs, compiler, is_strict)
    if program.module or inductor.calls_modules(module.graph.nodes):
        forward: Callable[..., Any] = (program.module or module).forward
        return forward
    return compiler(module, inputs)
