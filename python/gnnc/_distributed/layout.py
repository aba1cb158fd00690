"""Tells the compiler which arguments of a trace are divided among ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._jit.preparation import Sizes
from .._jit.specialization import Specialization
from .._jit.splitting import Piece, Split
from .._runtime.summary import summarize
from .._trace.record.dims import Dim
from .._trace.record.program import quote
from .._trace.record.requests import Comparison
from .._trace.record.tracer import Derived
from .part import Part


class Layout:
    """`arguments` are those of any call that the trace serves. Numbers are positions among them."""

    def __init__(self, trace: Specialization, arguments: Sequence[Any]) -> None:
        program = trace.program
        nodes = [node for node, _ in program.arguments]
        parts = {at: value for at, value in enumerate(arguments) if isinstance(value, Part)}
        self.origins: dict[int, int] = {}
        """For each part, and each lookup that carries its edge data, the caller's argument that it
        is derived from."""
        for at in range(len(nodes)):
            recipe = trace.early.get(at)
            if isinstance(recipe, Derived) and recipe.source in self.origins:
                self.origins[at] = self.origins[recipe.source]
            elif at in parts:
                self.origins[at] = at

        edge_roles = {
            role for at in parts for role in nodes[at].dims[2].roles if role[1] == "edges"
        }
        divided = {dim.root for at in parts for dim in nodes[at].dims[:2]}
        edges = [dim for dim in program.size_names if not edge_roles.isdisjoint(dim.roles)]
        divided.update(edges)
        if any(dim.is_observed for dim in divided):
            raise ValueError(
                "a count of a partition's nodes or edges is used as a Python int, as in len(x), "
                "and would be this rank's; use x.shape[0] or g.num_dst_nodes without converting it"
            )
        self._names = {program.size_of(dim) for dim in divided}
        self._axes = {
            program.size_of(d): (at, axis) for at in parts for axis, d in enumerate(nodes[at].dims)
        }
        self._comparisons = [
            each
            for each in trace.demands.conditions
            if isinstance(each.holds, Comparison) and self._names & {each.first, each.second}
        ]
        recipes = trace.early.items()
        counts = [at for at, each in recipes if isinstance(each, Dim) and each.root in divided]

        marks = [[each] for _, each in program.arguments]
        for at, origin in self.origins.items():
            marks[at].append(f"gnn.origin = {origin}")
        for at, part in parts.items():
            marks[at].append(f"gnn.far_end = {quote(part.far_end)}")
        for at in counts:
            marks[at].append("gnn.count")
        marked = replace(
            program,
            arguments=list(zip(nodes, map(", ".join, marks), strict=True)),
            attributes=[
                f"gnn.divided = [{', '.join(quote(program.size_names[d]) for d in edges)}]"
            ],
        )
        self.split = Split(program, summarize(marked.text(staged=trace.staged)))
        pieces = [step for step in self.split.steps if isinstance(step, Piece)]
        self.counts = [at for at in counts if any(at in each.summary.read for each in pieces)]
        """The arguments that are a number of nodes or edges, and are read."""

    def check_comparisons(self, arguments: Sequence[Any], sizes: Sizes) -> None:
        """The function compared this rank's counts, and must have gone the whole graph's way."""

        def whole(size: str | int) -> Any:
            if size not in self._axes:
                return None if size in self._names else sizes.get(size, size)
            at, axis = self._axes[size]
            return arguments[at].edges.total if axis == 2 else arguments[at].nodes.total

        for _, first, second, holds in self._comparisons:
            counts = whole(first), whole(second)
            if None in counts or not holds(*counts):
                raise ValueError(
                    "a comparison of a count of a partition's nodes or edges may come out "
                    "differently on this rank and for the whole graph; compare its num_nodes or "
                    "num_edges outside the jit function"
                )
