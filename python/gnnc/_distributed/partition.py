"""`Partition`."""

from typing import Any, NoReturn

import torch

from .._arrays.exchange import required_array
from .._base.current_trace import state as _tracing
from .._graph.csc import _count, _refuse_inside_jit
from .._graph.message_passing import MessagePassing
from .._search.arrays import making_lasting_arrays
from .building import as_tensor, build
from .part import Part
from .routes import Shuffle
from .team import Team, Tensor


def _as_rows(value: Any, name: str) -> Tensor:
    array = required_array(value, name)
    if array.ndim == 0:
        raise ValueError(f"{name} must have an axis of rows, but has no axes")
    return as_tensor(array)


class Partition(MessagePassing):
    """A graph whose nodes are divided among the ranks of a group. Each has its nodes' in-edges.

    It takes a graph's place in any `jit` function. Arrays of nodes then have a row for each of
    `nodes`, and arrays of edges one for each of `edges`. Every rank must make the same calls.
    """

    _part: Part

    def __init__(self) -> None:
        raise TypeError("use Partition.from_edges or Partition.from_edge_blocks")

    @classmethod
    def from_edges(
        cls, edge_index: Any, num_nodes: int, *, owners: Any = None, group: Any = None
    ) -> "Partition":
        """From the whole [2, E] list of sources and destinations, which every rank passes.

        `owners` gives each node's rank in `group`. By default a rank owns a range of nodes, and the
        ranges have about as many in-edges.
        """
        return _built(edge_index, num_nodes, owners, group, is_whole=True)

    @classmethod
    def from_edge_blocks(
        cls, edge_index: Any, num_nodes: int, *, owners: Any = None, group: Any = None
    ) -> "Partition":
        """As `from_edges`, but each rank passes a block of any size. The whole list is the blocks
        in the order of the ranks."""
        return _built(edge_index, num_nodes, owners, group, is_whole=False)

    @property
    def nodes(self) -> Tensor:
        """The numbers of this rank's nodes, rising. Do not edit it, nor `edges` or `boundary`."""
        return self._part.nodes.ids

    @property
    def edges(self) -> Tensor:
        """The positions of this rank's edges in the whole list, rising."""
        return self._part.edges.ids

    @property
    def boundary(self) -> Tensor:
        """The numbers of the other ranks' nodes whose rows this rank receives."""
        return self._part.nodes.boundary_ids

    @property
    def edge_index(self) -> Tensor:
        """A new [2, len(edges)] array of this rank's edges, in the whole graph's node numbers."""
        present = torch.cat([self._outside_jit().nodes.ids, self.boundary])
        ends = self._part.local.edge_index
        return present.to(ends.dtype)[ends]

    @property
    def num_nodes(self) -> int:
        """Of the whole graph."""
        return self._part.nodes.total

    @property
    def num_edges(self) -> int:
        """Of the whole graph."""
        return self._part.edges.total

    @property
    def device(self) -> str:
        return self._part.local.device

    def __repr__(self) -> str:
        team, (own, _, edges) = self._part.nodes.team, self._part._counts()
        return (
            f"Partition(rank {team.rank} of {team.size}: {own} of {self.num_nodes} nodes, {edges} "
            f"of {self.num_edges} edges, {len(self.boundary)} boundary nodes, on {self.device})"
        )

    def to(self, device: Any) -> "Partition":
        _refuse_inside_jit("moved")
        return _holding(self._part.to(device))

    def reverse(self) -> "Partition":
        """The same edges on the same ranks, each pointing the other way."""
        return _holding(self._outside_jit().reverse())

    def remove_self_loops(self) -> "Partition":
        return _holding(self._outside_jit().remove_self_loops())

    def add_self_loops(self, replace: bool = False) -> "Partition":
        start = self.remove_self_loops() if replace else self
        return _holding(start._outside_jit().add_self_loops())

    def scatter_nodes(self, block: Any) -> Tensor:
        """The rows for `nodes` of a table of which each rank passes a block, of any size. The whole
        table is the blocks in the order of the ranks. It is differentiable."""
        return self._scatter("nodes", self.nodes, self.num_nodes, block)

    def scatter_edges(self, block: Any) -> Tensor:
        """As `scatter_nodes`, for `edges`."""
        return self._scatter("edges", self.edges, self.num_edges, block)

    def gather_nodes(self, rows: Any, count: int | None = None) -> Tensor:
        """The inverse of `scatter_nodes`: this rank's block, of `count` rows. By default rank 0
        gets the whole table, and the others no rows."""
        return self._gather("nodes", self.nodes, self.num_nodes, rows, count)

    def gather_edges(self, rows: Any, count: int | None = None) -> Tensor:
        """As `gather_nodes`, for `edges`."""
        return self._gather("edges", self.edges, self.num_edges, rows, count)

    @torch.compiler.disable
    def _scatter(self, what: str, ids: Tensor, total: int, block: Any) -> Tensor:
        with self._outside_jit().nodes.team.together():
            block = _as_rows(block, "block")
            return self._shuffle(what, ids, total, len(block)).to_owners(block)

    @torch.compiler.disable
    def _gather(self, what: str, ids: Tensor, total: int, rows: Any, count: int | None) -> Tensor:
        team = self._outside_jit().nodes.team
        with team.together():
            rows = _as_rows(rows, "rows")
            if len(rows) != len(ids):
                raise ValueError(f"there are {len(rows)} rows, but this rank has {len(ids)} {what}")
            count = total * (team.rank == 0) if count is None else _count(count, "count")
            return self._shuffle(what, ids, total, count).to_blocks(rows)

    def _shuffle(self, what: str, ids: Tensor, total: int, count: int) -> Shuffle:
        nodes = self._part.nodes
        action = f"moves the rows of {total} {what}, by owners with digest {nodes.ownership:x}"
        counts = nodes.team.agree(action, count)
        if sum(counts) != total:
            raise ValueError(f"the ranks' blocks have {counts} rows, but there are {total} {what}")
        return Shuffle(nodes.team, what, counts, ids)

    def _outside_jit(self) -> Part:
        return self._in_trace() if _tracing.tracer else self._part

    def _in_trace(self) -> NoReturn:
        raise TypeError(
            "a partition must be an argument of the jit function that is called. It cannot be "
            "captured, static or exported; to inspect the call, use gnnc.distributed.explain"
        )

    def __deepcopy__(self, _memo: Any) -> "Partition":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a partition belongs to its process group, and cannot be pickled")


def _holding(part: Part) -> Partition:
    partition = object.__new__(Partition)
    partition._part = part
    return partition


def _built(edge_index: Any, num_nodes: Any, owners: Any, group: Any, is_whole: bool) -> Partition:
    _refuse_inside_jit("made")
    team = Team(group)
    with team.together(), making_lasting_arrays():
        return _holding(build(team, edge_index, num_nodes, owners, is_whole))
