"""One rank's part of a graph, as the tracer sees it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from .._arrays.library import Array
from .._graph.csc import CscGraph
from .._graph.topology import Topology
from .._runtime.backend import Backend
from .._runtime.derivations import Counts
from .._runtime.entry import GRAPH_METHODS, Origin
from .._search.arrays import making_lasting_arrays
from .routes import Boundary
from .team import Team, Tensor


@dataclass(frozen=True)
class Nodes:
    """What a graph has in common with those that are derived from it."""

    team: Team
    total: int
    ids: Tensor
    boundary_ids: Tensor
    boundary: Boundary
    ownership: int
    """A digest of which rank owns each node."""

    def to(self, device: Any) -> "Nodes":
        return replace(
            self,
            ids=self.ids.to(device),
            boundary_ids=self.boundary_ids.to(device),
            boundary=self.boundary.to(device),
        )


@dataclass(frozen=True)
class Edges:
    """Where a rank's edges stand in the whole graph's order. Deriving a graph sends nothing."""

    total: int
    num_loops: int
    first_loops: Tensor
    """The numbers of the whole graph's self loops, but for those that were added at its end."""
    number: Callable[[], Tensor]

    @functools.cached_property
    def ids(self) -> Tensor:
        with making_lasting_arrays():
            return self.number()

    def to(self, device: Any) -> "Edges":
        ids = self.ids.to(device)
        return replace(self, first_loops=self.first_loops.to(device), number=lambda: ids)

    def with_loops(self, nodes: Nodes) -> "Edges":
        return Edges(
            self.total + nodes.total,
            self.num_loops + nodes.total,
            self.first_loops,
            lambda: torch.cat([self.ids, self.total + nodes.ids]),
        )

    def without_loops(self, kept: Tensor) -> "Edges":
        def number() -> Tensor:
            ids = self.ids[kept]
            return ids - torch.searchsorted(self.first_loops, ids)

        return Edges(self.total - self.num_loops, 0, self.first_loops[:0], number)


class Part(Topology):
    """`local` has the edges into this rank's nodes. Its sources are those nodes and then the
    boundary, so a loop joins equal numbers there as it does in the whole graph.

    The tracer is told of a square graph on the rank's own nodes, which is what a layer expects.
    The compiler then puts `local` in its place.
    """

    def __init__(self, local: CscGraph, nodes: Nodes, edges: Edges, far_end: str = "src") -> None:
        self.local, self.nodes, self.edges = local, nodes, edges
        self.far_end = far_end
        """The end of an edge that another rank may own."""
        self.offsets, self.map_csc_to_coo = local.offsets, local.map_csc_to_coo
        self._lineage = local._lineage
        self._start_keeping()

    def to(self, device: Any) -> "Part":
        with making_lasting_arrays():
            if (local := self.local.to(device)) is self.local:
                return self
            return Part(local, self.nodes.to(device), self.edges.to(device), self.far_end)

    def reverse(self) -> "Part":
        far_end = "dst" if self.far_end == "src" else "src"
        return self._child("reverse", lambda _: self.edges, far_end)

    def add_self_loops(self) -> "Part":
        return self._child("add_self_loops", lambda _: self.edges.with_loops(self.nodes))

    def remove_self_loops(self) -> "Part":
        return self._child(
            "remove_self_loops", lambda local: self.edges.without_loops(local._lineage[-1][1])
        )

    def _child(self, method: str, edges: Callable[[CscGraph], Edges], far_end: str = "") -> "Part":
        local = getattr(self.local, method)()
        if method not in self._derived:
            self._derived[method] = Part(local, self.nodes, edges(local), far_end or self.far_end)
        child: Part = self._derived[method]
        return child

    def _derived_graph(self, origin: int, age: int) -> Any:
        if origin in GRAPH_METHODS:
            return getattr(self, GRAPH_METHODS[origin])()
        is_for_loops = origin != Origin.KEPT_EDGES
        return self.local._derived_graph(Origin.LOOP_ROWS if is_for_loops else origin, age)

    def _trim_work_lists(self) -> None:
        """Only a graph that a scan walks gains by it, and a part is never one."""

    def _backend(self) -> Backend:
        return self.local._backend()

    def _counts(self) -> Counts:
        return Counts(len(self.nodes.ids), len(self.nodes.ids), self.local._counts().edges)

    def _kind(self) -> tuple[Array, ...]:
        return *self.local._kind(), self.far_end

    def _caching(self, transient: bool) -> "Part":
        return self
