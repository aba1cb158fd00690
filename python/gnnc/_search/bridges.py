"""Edges that lead out of clusters, where those to the nearest rows all stay inside."""

from typing import Any

from .._arrays.library import Array
from .._jit.function import jit
from .arrays import HostArray, first_columns, like, on_host, rows_at, side_by_side
from .compression import vectors_at
from .entries import Probes
from .knn import rank, scattered, spread_over
from .space import Space

_SAMPLED_ROWS, _ROWS_AT_ONCE = 1024, 1 << 16
# Below this share of enclosed rows, entries serve their clusters. Bridges would only slow a walk.
_FEW_ENCLOSED = 0.25
# A row is enclosed if this share of the edges of its first neighbours stays among its nearest,
# or if a walk from elsewhere does not find it.
_NEIGHBOURS_FOLLOWED, _MOST_STAYING = 4, 0.8
# Some bridges are the nearest of so many random rows, and lead a walk from cluster to cluster.
# The others are random, since a query between clusters is near to many that are far apart.
_DRAWS = (512, 32)


@jit
def _share_staying(onward: Any, lists: Any) -> Any:
    return (onward[:, :, None] == lists[:, None]).any(2).astype("float32").mean(1)


def _bridges_needed(space: Space, graph: Array, positions: HostArray, lists: Array) -> int:
    """How many of a row's edges should be bridges, judging by the rows at `positions`."""
    degree = graph.shape[1]
    followed = rows_at(graph, positions)[:, :_NEIGHBOURS_FOLLOWED]
    onward = graph[followed][:, :, : degree // 2].reshape(len(positions), -1)
    staying = on_host(_share_staying(onward, first_columns(lists, 2 * degree + 1)))
    is_enclosed = staying > _MOST_STAYING
    # In a cluster so small, half of the edges are enough to find all its rows.
    if is_enclosed.mean() >= 1 / 2:
        return int(degree // 2)
    starts = scattered(positions, space.count, 1, graph)
    is_enclosed |= Probes.of(space, graph, positions).missed_from(starts)
    return int(degree // 4) if is_enclosed.mean() >= _FEW_ENCLOSED else 0


def _bridges(space: Space, positions: HostArray, count: int) -> Array:
    queries, each = vectors_at(space, positions), min(count // 4, min(_DRAWS) // 2)
    chosen = [
        rank(space, queries, scattered(positions, space.count, draws, queries), each)[1]
        for draws in (_DRAWS if each else ())
    ]
    rest = scattered(positions, space.count, count - len(chosen) * each, queries)
    return side_by_side(*chosen, rest)


def add_bridges(space: Space, graph: Array, positions: HostArray, lists: Array) -> None:
    """In place of the last edges of the rows at `positions`, unless few of those are enclosed.
    `lists` has the nearest rows of each."""
    if graph.shape[1] < 4 or len(positions) == 0 or space.count <= 2 * graph.shape[1]:
        return
    sample = spread_over(len(positions), _SAMPLED_ROWS)
    if not (count := _bridges_needed(space, graph, positions[sample], rows_at(lists, sample))):
        return
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        part = positions[start : start + _ROWS_AT_ONCE]
        graph[like(part, "int64", graph), -count:] = _bridges(space, part, count)
