"""The rows at which every walk starts, and the edges by which it can reach all the others."""

from typing import NamedTuple

import numpy as np

from .._arrays.library import Array
from .._runtime.backend import backend_of
from .._trace.arrays.search import Plan
from .arrays import HostArray, like, on_host, rows_at
from .compression import vectors_at
from .knn import spread_over
from .params import LEAST_ENTRIES
from .space import Space, nearest

_MOST_PROBES, _MOST_ENTRIES = 16_384, 8192
# A probe has missed if it finds nothing as near as this many rows that lie around it.
_NEARBY = 4
_PLAN = Plan(_NEARBY, (48,), rerank=3 * _NEARBY, team="warp", id_dtype="int32")


class Probes(NamedTuple):
    """Rows of the index as queries, with the distance within which each has to find a row."""

    space: Space
    graph: Array
    queries: Array
    limits: HostArray

    @staticmethod
    def of(space: Space, graph: Array, positions: HostArray) -> "Probes":
        queries, own = vectors_at(space, positions), like(positions[:, None], "int32", graph)
        nearby = on_host(nearest(_PLAN._replace(rounds=2), space, queries, (graph, own))[0])
        return Probes(space, graph, queries, np.where(np.isfinite(nearby), nearby, -np.inf).max(1))

    def missed_from(self, starts: Array) -> HostArray:
        distances, _ = nearest(_PLAN, self.space, self.queries, (self.graph, starts))
        return np.asarray(on_host(distances)[:, 0] > self.limits)


def with_entries_for(space: Space, graph: Array, entries: HostArray, rows: HostArray) -> Array:
    """`entries`, and one more from each region of `rows` that walks from those do not find, such as
    a cluster far from all others."""
    rows = rows[spread_over(len(rows), _MOST_PROBES)]
    probes, added = Probes.of(space, graph, rows), 8
    while len(entries) < _MOST_ENTRIES:
        missed = np.flatnonzero(probes.missed_from(like(entries, "int32", graph)))
        missed = missed[~np.isin(rows[missed], entries)]
        if len(missed) == 0:
            break
        rows, queries = rows[missed], rows_at(probes.queries, missed)
        probes = probes._replace(queries=queries, limits=probes.limits[missed])
        entries = np.union1d(entries, rows[spread_over(len(rows), added)])
        added += added // 2
    return like(entries, "int32", graph)


def choose_entries(space: Space, graph: Array, kept: Array = None) -> Array:
    """It adds to the entries that are `kept`, which may hold -1."""
    rows = (
        np.arange(space.count) if space.hidden is None else np.flatnonzero(~on_host(space.hidden))
    )
    entries = np.arange(0) if kept is None else on_host(kept[kept >= 0])
    if len(entries) < LEAST_ENTRIES:
        entries = np.union1d(entries, rows[spread_over(len(rows), LEAST_ENTRIES)])
    if len(rows) <= len(entries):
        return like(entries, "int32", graph)
    return with_entries_for(space, graph, entries, rows)


def unreached(graph: Array, starts: Array, hidden: Array = None) -> HostArray:
    """The rows to which no path leads from `starts`. Those that are `hidden` do not count."""
    backend, count = backend_of(graph), len(graph)
    numbers = like(np.arange(count, dtype="int32"), "int32", graph)
    # The last place is for -1.
    is_new, finders = backend.empty((count + 1,), "bool"), backend.empty((count,), "int32")
    is_new[:-1], is_new[-1] = True if hidden is None else ~hidden, False
    while len(starts := starts[is_new[starts]]):
        if len(starts) > count:
            was_new = backend.copy(is_new[:-1])
            is_new[starts] = False
            starts = numbers[was_new != is_new[:-1]]
        else:
            # Of the places that name one row, one is written last.
            is_new[starts], finders[starts] = False, numbers[: len(starts)]
            starts = starts[finders[starts] == numbers[: len(starts)]]
        starts = graph[starts].reshape(-1)
    return on_host(numbers[is_new[:-1]]).astype(np.int64)


def hosts_for(space: Space, graph: Array, entries: Array, rows: HostArray) -> HostArray:
    """For each of `rows`, a row near it that walks do reach. They take turns among the nearest, so
    that a hub is not the host of all."""
    found = on_host(nearest(_PLAN, space, vectors_at(space, rows), (graph, entries))[1])
    hosts = found[np.arange(len(rows)), rows % _NEARBY]
    return np.where(hosts < 0, int(entries[0]), hosts).astype(np.int64)
