"""Turns a program for a whole graph into the steps that each rank runs on its part.

Two rewrites make it a program for a part. A read from the far end of an edge comes after an
exchange, and a sum onto the far end before the transposed one. And a row's number becomes an
argument, so that it is the whole graph's, as dropout needs. The program is then cut at the
exchanges, and each piece is compiled and differentiated like any other.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._jit.compilation import Compilation
from .._trace.record.dims import Dim
from .._trace.record.operations import Node, Operation, needed_for
from .._trace.record.program import Program, quote
from .layout import Layout, end_of, refuse

_VIEWS = ("gnn.broadcast", "gnn.reshape", "gnn.slice")


class Exchange(NamedTuple):
    """`Boundary.extend` or `fold` along `axis`, for the part that is argument `origin`."""

    operands: tuple[Node]
    results: tuple[Node]
    origin: int
    axis: int
    folds: bool


class Numbering(NamedTuple):
    """`value` holds the ids of the nodes, or else the edges, of the argument at `part`."""

    value: Node
    part: int
    of_nodes: bool


@dataclass
class Stage:
    """`program` takes the function's own arguments, and then values from earlier steps."""

    program: Program
    _compilations: dict[tuple[object, ...], Compilation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.operands = [node for node, _ in self.program.arguments]
        self.results = self.program.results
        self.read = self.program.sources_of(self.results)

    def compilation(self, varying: set[Node], target: str, tf32: bool) -> Compilation:
        differentiable = tuple(
            at for at, node in enumerate(self.operands) if node in varying and node in self.read
        )
        key = differentiable, target, tf32 and self.program.has_float32_product
        if key not in self._compilations:
            self._compilations[key] = Compilation(self.program, *key)
        return self._compilations[key]


class Split:
    """`steps` end with the stage that gives the function's results."""

    def __init__(self, program: Program, layout: Layout) -> None:
        operations = needed_for(program.results, program.operations)
        layout.check(operations)
        self._whole, self._layout = program, layout
        self._names = itertools.count()
        used = program.sources_of(program.results)
        self.counts = [at for at in layout.counts if layout.arguments[at] in used]

        self.widened = {origin: Dim(None, "a part's sources") for origin in layout.origins.values()}
        """For each partition, the axis of its own nodes and then its boundary."""
        self._graphs = {graph: self._local_graph(graph) for graph in layout.far_ends}
        self.arguments = [self._graphs.get(node, node) for node in layout.arguments]
        # A square graph's two counts may have had two names, but its part carries only one.
        own = min(program.size_names[dim] for dim in layout.node_axes)
        self.size_names = {
            **program.size_names,
            **dict.fromkeys(layout.node_axes, own),
            **{dim: f"w{origin}" for origin, dim in self.widened.items()},
        }

        self.numberings: list[Numbering] = []
        self._operations: list[Operation] = []
        self._extended: dict[tuple[Node, int], Node] = {}
        self._rounds: list[list[Exchange]] = []
        self._round_of: dict[Node, int] = {}  # how many rounds of exchanges a value must wait for
        for op in operations:
            self._rewrite(op)
        self.steps = self._cut()

    def _local_graph(self, graph: Node) -> Node:
        dims = list(graph.dims)
        dims[self._layout.far_ends[graph] == "dst"] = self.widened[self._layout.origins[graph]]
        return Node(graph.name, tuple(dims), graph.dtype, True, graph.is_mapped)

    def _rewrite(self, op: Operation) -> None:
        if self._layout.is_numbering(op):
            self.numberings.append(self._numbering(op))
        elif not op.operands or op.operands[0] not in self._graphs:
            self._append(op)
        else:
            graph, *data = op.operands
            op = op._replace(operands=[self._graphs[graph], *data])
            if end_of(op) == self._layout.far_ends[graph]:
                self._reach_across(op, self._layout.origins[graph])
            else:
                self._append(op)

    def _numbering(self, op: Operation) -> Numbering:
        (value,) = op.results
        for at, graph in enumerate(self._layout.arguments):
            if graph in self._graphs and value.dims[0].root in [dim.root for dim in graph.dims]:
                return Numbering(value, at, value.dims[0].root in self._layout.node_axes)
        refuse(
            "this needs the edges of a graph that the partition was derived from; pass that one, "
            "and derive the other inside the jit function",
            op.location,
        )

    def _reach_across(self, op: Operation, origin: int) -> None:
        axis = int(found[1]) if (found := re.search(r" axis (\d+)", op.template)) else 0

        def widened(node: Node) -> Node:
            dims = (*node.dims[:axis], self.widened[origin], *node.dims[axis + 1 :])
            return Node(f"%w{next(self._names)}", dims, node.dtype)

        if op.kind == "gnn.gather":
            graph, own = op.operands
            if (own, origin) not in self._extended:
                extended = self._extended[own, origin] = widened(own)
                self._exchange(Exchange((own,), (extended,), origin, axis, folds=False))
            self._append(op._replace(operands=[graph, self._extended[own, origin]]))
        else:
            partial = widened(op.results[0])
            self._append(op._replace(results=[partial]))
            self._exchange(Exchange((partial,), (op.results[0],), origin, axis, folds=True))

    def _append(self, op: Operation) -> None:
        self._operations.append(op)
        latest = max((self._round_of.get(node, 0) for node in op.operands), default=0)
        self._round_of.update(dict.fromkeys(op.results, latest))

    def _exchange(self, exchange: Exchange) -> None:
        """In the earliest round that can have it, which makes the fewest stages."""
        number = self._round_of.get(exchange.operands[0], 0)
        if number == len(self._rounds):
            self._rounds.append([])
        self._rounds[number].append(exchange)
        self._round_of[exchange.results[0]] = number + 1

    def _cut(self) -> list[Stage | Exchange]:
        given = {*self.arguments, *(each.value for each in self.numberings)}
        given.update(each.results[0] for exchanges in self._rounds for each in exchanges)
        wanted = [
            [node for each in exchanges if (node := each.operands[0]) not in given]
            for exchanges in self._rounds
        ]
        wanted.append(list(self._whole.results))

        bodies: list[tuple[list[Operation], list[Node]]] = []
        kept_by: dict[Node, int] = {}
        for number, results in enumerate(wanted):
            operations, inputs = self._body(results, given | kept_by.keys())
            bodies.append((operations, inputs))
            for node in inputs:
                if node in kept_by:
                    wanted[kept_by[node]].append(node)
            kept = [n for op in operations for n in op.results if self._is_worth_keeping(op, n)]
            kept_by = dict.fromkeys([*kept, *results], number) | kept_by

        steps: list[Stage | Exchange] = []
        for number, exchanges in enumerate(self._rounds):
            if results := list(dict.fromkeys(wanted[number])):
                steps.append(self._stage(number, *bodies[number], results))
            steps += exchanges
        return [*steps, self._stage(len(self._rounds), *bodies[-1], wanted[-1])]

    def _is_worth_keeping(self, op: Operation, result: Node) -> bool:
        """A later stage computes the others again, so that no cut stores a tensor on edges."""
        on_nodes = any(dim.root in self._layout.node_axes for dim in result.dims)
        return on_nodes and op.kind not in _VIEWS

    def _body(
        self, results: Sequence[Node], known: set[Node]
    ) -> tuple[list[Operation], list[Node]]:
        """The operations that lead from `known` values to `results`, and those that they read."""
        needed, operations = dict.fromkeys(results), []
        for op in reversed(self._operations):
            if any(node in needed and node not in known for node in op.results):
                operations.append(op)
                needed.update(dict.fromkeys(op.operands))
        present = {*self.arguments, *(node for op in operations for node in op.results)}
        return operations[::-1], [node for node in needed if node not in present]

    def _stage(
        self, number: int, operations: list[Operation], inputs: list[Node], results: list[Node]
    ) -> Stage:
        attributes = [each for _, each in self._whole.arguments]
        attributes += [f"gnn.name = {quote(f'passed{at}')}" for at in range(len(inputs))]
        arguments = list(zip([*self.arguments, *inputs], attributes, strict=True))
        name = f"{self._whole.name}_stage{number}"
        return Stage(Program(name, arguments, operations, results, self.size_names))
