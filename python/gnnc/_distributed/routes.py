"""Moves rows between ranks, and back again."""

import math
from typing import Any

import torch

from .._graph.csc import CscGraph
from .._jit.function import jit
from .linear import differentiably
from .team import Team, Tensor, Traffic


@jit
def _add_returned(copies: Any, own: Any, returned: Any) -> Any:
    return own + copies.sum(returned)


class Boundary:
    """Each rank has its own rows, and needs copies of some of the others' after them.

    `lent` are the positions of the rows that this rank sends, in runs by the receiving rank.
    """

    def __init__(self, team: Team, traffic: Traffic, lent: Tensor, num_own: int) -> None:
        self._team, self._traffic, self._lent, self._num_own = team, traffic, lent, num_own
        self._copies = CscGraph.from_batch(lent, num_own)

    def to(self, device: Any) -> "Boundary":
        return Boundary(self._team, self._traffic, self._lent.to(device), self._num_own)

    def extend(self, own: Tensor) -> Tensor:
        """`own`, followed by the copies."""
        return differentiably(own, self._named("exchanges boundary rows"), self._extend, self._fold)

    def fold(self, extended: Tensor) -> Tensor:
        """The transpose of `extend`: adds each copy to its original, in the order of the ranks."""
        return differentiably(extended, self._named("sums boundary rows"), self._fold, self._extend)

    def _named(self, action: str) -> str:
        return self._team.numbered(f"{action} of partition {self._traffic.name:x}")

    def _extend(self, action: str, own: Tensor) -> Tensor:
        extended = own.new_empty(self._num_own + sum(self._traffic.received), *own.shape[1:])
        extended[: self._num_own] = own
        outgoing = own.index_select(0, self._lent)
        self._team.trade(action, outgoing, self._traffic, into=extended[self._num_own :])
        return extended

    def _fold(self, action: str, extended: Tensor) -> Tensor:
        own = extended[: self._num_own]
        returned = self._team.trade(action, extended[self._num_own :], self._traffic.reversed())
        if not own.is_floating_point():
            return own.index_add(0, self._lent, returned)
        width = math.prod(own.shape[1:])
        tables = (rows.reshape(len(rows), width) for rows in (own, returned))
        return _add_returned(self._copies, *tables).reshape(own.shape)


class Shuffle:
    """Takes each row of a table between two ranks: the one whose block it is in, and its owner.

    The blocks, of `counts` rows, make up the table in the order of the ranks. `owned` are the
    numbers of this rank's rows, rising.
    """

    def __init__(self, team: Team, what: str, counts: list[int], owned: Tensor) -> None:
        self._team, self._what = team, what
        starts = torch.tensor([0, *counts], device=owned.device).cumsum(0)
        asking = team.plan(f"asks for {what}", torch.searchsorted(owned, starts).diff().tolist())
        self._rows = team.trade(f"asks for {what}", owned, asking) - starts[team.rank]
        self._traffic = asking.reversed()

    def to_owners(self, block: Tensor) -> Tensor:
        action = self._team.numbered(f"scatters {self._what}")
        return differentiably(block, action, self._to_owners, self._to_blocks)

    def to_blocks(self, own: Tensor) -> Tensor:
        action = self._team.numbered(f"gathers {self._what}")
        return differentiably(own, action, self._to_blocks, self._to_owners)

    def _to_owners(self, action: str, block: Tensor) -> Tensor:
        outgoing = block.index_select(0, self._rows.to(block.device))
        return self._team.trade(action, outgoing, self._traffic)

    def _to_blocks(self, action: str, own: Tensor) -> Tensor:
        arrived = self._team.trade(action, own, self._traffic.reversed())
        return arrived.index_select(0, self._rows.to(own.device).argsort())
