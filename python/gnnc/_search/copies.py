"""Equal rows, which are one place in a graph: edges lead to the first, and a chain to the rest."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays.library import Array
from .._jit.function import jit
from .arrays import HostArray, like, module_of, on_host, rows_at

CROWD = 16
"""So many equal rows could fill a walk's list before it has come to the nearer rows."""


class Copies(NamedTuple):
    """The rows that equal an earlier one, and for each the first of its kind."""

    rows: HostArray
    firsts: HostArray

    def others(self, count: int) -> HostArray:
        return np.delete(np.arange(count), self.rows)

    def in_crowds(self) -> HostArray:
        _, kinds, sizes = np.unique(self.firsts, return_inverse=True, return_counts=True)
        return np.asarray(sizes[kinds] >= CROWD)


@jit
def _projected(rows: Any, direction: Any) -> Any:
    return (rows.astype("float64") * direction).sum(1)


def are_equal(rows: Array, others: Array) -> HostArray:
    return on_host((rows == others).all(1))


def find_copies(rows: Array) -> Copies:
    direction = np.random.default_rng(0).normal(size=rows.shape[1])
    keys = _projected(rows, like(direction, "float64", rows))
    order = module_of(keys).argsort(keys)
    repeats = keys[order[1:]] == keys[order[:-1]]
    if not repeats.any():
        return Copies(np.arange(0), np.arange(0))
    order, starts = on_host(order), np.flatnonzero(np.append(True, ~on_host(repeats)))
    firsts = np.empty_like(order)
    firsts[order] = np.repeat(
        np.minimum.reduceat(order, starts), np.diff(starts, append=len(order))
    )
    later = np.flatnonzero(firsts != np.arange(len(rows)))
    # Rows that differ only beside a far larger element have one key too.
    later = later[are_equal(rows_at(rows, later), rows_at(rows, firsts[later]))]
    return Copies(later, firsts[later])


def splice(graph: Array, column: int, hosts: HostArray, guests: HostArray) -> None:
    """Leads each host's edge in `column` through its guests, in their order, and on to where it
    led. So all that could be reached still can."""
    order = np.argsort(hosts, kind="stable")
    hosts, guests = hosts[order], guests[order]
    is_first, is_last = np.diff(hosts, prepend=-1) != 0, np.diff(hosts, append=-1) != 0
    ends, starts = (like(each, "int64", graph) for each in (guests[is_last], hosts[is_last]))
    graph[ends, column] = graph[starts, column]
    before = np.where(is_first, hosts, np.roll(guests, 1))
    graph[like(before, "int64", graph), column] = like(guests, "int32", graph)


def chain(graph: Array, copies: Copies, unchained: HostArray) -> None:
    """Gives copies the edges of their firsts. A chain runs through column 0, for which the
    `unchained` firsts give up their worst edge."""
    at, columns = like(unchained, "int64", graph), np.roll(np.arange(graph.shape[1]), 1)
    graph[at] = graph[at][:, like(columns, "int64", graph)]
    graph[like(copies.rows, "int64", graph)] = rows_at(graph, copies.firsts)
    splice(graph, 0, copies.firsts, copies.rows)
