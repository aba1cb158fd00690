"""The rows at which every walk starts."""

import numpy as np

from .._arrays.library import Array
from .._trace.arrays.search import Plan
from .arrays import HostArray, like, on_host, rows_at
from .compression import decoded
from .knn import spread_over
from .params import LEAST_ENTRIES
from .space import Space, nearest

_MOST_PROBES, _MOST_ENTRIES = 16_384, 8192
# A probe has missed if it finds nothing as near as this many rows that lie around it.
_NEARBY = 4


def choose_entries(space: Space, graph: Array, fresh: HostArray | None = None) -> Array:
    """A spread of rows, and one more from each region that walks from those do not reach, such as
    a cluster far from all others. It finds those by searching for rows, `fresh` ones among them."""
    entries = spread_over(space.count, LEAST_ENTRIES)
    if space.count == len(entries):
        return like(entries, "int32", graph)
    probes = spread_over(space.count, _MOST_PROBES)
    if fresh is not None:
        probes = np.union1d(probes, fresh[spread_over(len(fresh), _MOST_PROBES)])
    queries = decoded(space, probes) if space.compressed else rows_at(space.rows, probes)

    def search(starts: HostArray, rounds: int | None) -> HostArray:
        plan = Plan(_NEARBY, (48,), rounds=rounds, rerank=3 * _NEARBY, team="warp")
        return on_host(nearest(plan, space, queries, (graph, like(starts, "int32", graph)))[0])

    nearby = search(probes[:, None], rounds=2)
    limits = np.where(np.isfinite(nearby), nearby, -np.inf).max(1)
    added = 8
    while len(entries) < _MOST_ENTRIES:
        missed = np.flatnonzero(search(entries, rounds=None)[:, 0] > limits)
        missed = missed[~np.isin(probes[missed], entries)]
        if len(missed) == 0:
            break
        probes, limits, queries = probes[missed], limits[missed], rows_at(queries, missed)
        entries = np.union1d(entries, probes[spread_over(len(probes), added)])
        added += added // 2
    return like(entries, "int32", graph)
