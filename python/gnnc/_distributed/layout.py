"""Which values of a trace are divided among ranks, and which uses of them have a meaning."""

from collections.abc import Sequence
from typing import Any, NoReturn

from .._base.locations import Location, point_at
from .._jit.specialization import Specialization
from .._trace.record.dims import Dim
from .._trace.record.operations import Node, Operation, needed_for, walk
from .._trace.record.tracer import Lookup
from .part import Part

_ACROSS_RANKS = (
    "this reduces, cuts or indexes the nodes or edges of a partition, and would see only this "
    "rank's; do it outside the jit function, where gnnc.distributed.all_sum adds the ranks' results"
)


def refuse(problem: str, location: Location | None = None) -> NoReturn:
    error = ValueError(problem)
    point_at(error, location)
    raise error


def end_of(op: Operation) -> str:
    """The end of the edges, "src" or "dst", that a graph's operation works on."""
    return op.template.partition(" {")[0].split()[-1]


class Layout:
    """`arguments` are those of any call that the trace serves."""

    def __init__(self, trace: Specialization, arguments: Sequence[Any]) -> None:
        self._trace = trace
        self.arguments = [node for node, _ in trace.program.arguments]
        self.far_ends: dict[Node, str] = {}
        """For each graph that is a part."""
        self.origins: dict[Node, int] = {}
        """For each part, and each lookup that carries its edge data, the position of the caller's
        argument that it is derived from."""
        for at, (node, value) in enumerate(zip(self.arguments, arguments, strict=True)):
            recipe = trace.early.get(at)
            if isinstance(value, Part):
                self.far_ends[node], self.origins[node] = value.far_end, at
            if type(recipe) is tuple and self.arguments[recipe[0]] in self.origins:
                self.origins[node] = self.origins[self.arguments[recipe[0]]]

        self.node_axes = {dim.root for graph in self.far_ends for dim in graph.dims[:2]}
        self._edge_roles = {
            role for graph in self.far_ends for role in graph.dims[2].roles if role[1] == "edges"
        }
        first_implied = len(self.arguments) - len(trace.implied)
        self.counts = [
            at
            for at, recipe in enumerate(trace.implied, first_implied)
            if isinstance(recipe, Dim) and self.is_divided(recipe)
        ]
        """The positions of the arguments that are a number of nodes or edges."""

    def is_divided(self, dim: Dim) -> bool:
        return dim.root in self.node_axes or not self._edge_roles.isdisjoint(dim.root.roles)

    def is_numbering(self, op: Operation) -> bool:
        return op.kind == "gnn.iota" and self.is_divided(op.results[0].dims[0])

    def check(self, operations: Sequence[Operation]) -> None:
        """Refuses whatever would not give the rows that one process computes."""
        if any(self.is_divided(d) and d.root.is_observed for n in self.arguments for d in n.dims):
            refuse(
                "a count of a partition's nodes or edges is used as a Python int, as in len(x), "
                "and would be this rank's; use x.shape[0] or g.num_dst_nodes without converting it"
            )
        if any(op.kind == "gnn.gradient" for op in walk(self._trace.program.operations)):
            refuse("gnnc.grad cannot follow rows to other ranks; use torch's autograd")
        for op in walk(operations):
            self._check_operation(op)
        for recipe in self._trace.implied:
            if isinstance(recipe, Lookup):
                for op in walk(self._computed_first(recipe.ids, recipe.location)):
                    self._check_operation(op)
        for each in self._trace.checks:
            self._computed_first(each.faults, each.location)

    def _computed_first(self, node: Node, location: Location | None) -> list[Operation]:
        """The operations for a value that a program of its own computes, before any exchange."""
        operations = needed_for([node], self._trace.program.operations)
        shared = {*self.far_ends, *(self.arguments[at] for at in self.counts)}
        if any(
            self.is_numbering(op) or shared.intersection(op.operands) for op in walk(operations)
        ):
            refuse(
                "indices and labels cannot be computed from a partition in the jit function that "
                "uses them; compute them in an earlier call",
                location,
            )
        return operations

    def _check_operation(self, op: Operation) -> None:
        if op.loop and (
            not self.far_ends.keys().isdisjoint(op.operands)
            or any(map(self.is_numbering, walk(op.loop.operations)))
        ):
            refuse(
                "the step of a scan cannot use a partition, nor dropout on its nodes or edges; "
                "write a Python loop",
                op.location,
            )
        if op.operands and op.operands[0] in self.far_ends:
            is_additive = op.template.startswith(("gnn.gather", "gnn.degree", "gnn.reduce sum"))
            if end_of(op) == self.far_ends[op.operands[0]] and not is_additive:
                refuse(
                    "a reversed partition has a node's in-edges on several ranks, so of the "
                    "reductions it has only sum; partition the reversed edges with the same owners",
                    op.location,
                )
        elif self._mixes_rows(op):
            refuse(_ACROSS_RANKS, op.location)

    def _mixes_rows(self, op: Operation) -> bool:
        if op.operands and op.operands[0] in self.origins:
            return False
        read = [self._divided_axes(node) for node in op.operands if not node.is_graph]
        written = [self._divided_axes(node) for node in op.results]
        walked = [*op.sizes, *([op.loop.steps] if op.loop else [])]
        if op.operands and op.operands[0].is_graph:
            sources, destinations, edges = op.operands[0].dims[:3]
            looked_up = sources if end_of(op) == "src" else destinations
            walked.append(looked_up if op.kind == "gnn.gather" else edges)
        if any(map(self.is_divided, walked)) or any(len(axes) > 1 for axes in written):
            return True
        if op.kind == "gnn.resize":
            return read != written
        return not op.loop and not set().union(*read) <= set().union(*written)

    def _divided_axes(self, node: Node) -> list[str]:
        divided = filter(self.is_divided, node.dims)
        return ["nodes" if dim.root in self.node_axes else "edges" for dim in divided]
