"""Each row's nearest rows, and the type of narrow copy that is good enough to find them."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays.library import Array
from .._base.progress import Progress, silent
from .._jit.function import jit
from .._runtime.backend import backend_of
from .._runtime.derivations import Counts
from .._trace.arrays.search import Plan
from .arrays import HostArray, first_columns, like, numbered_as, on_host, rows_at, side_by_side
from .copies import find_copies, splice
from .narrow import fits_halves, largest_in_each, narrowed
from .params import reranked_for
from .space import Space, nearest, selected

MOST_FOR_EXACT = 16_384
_PRIME = 2**31 - 1
_SAMPLED_ROWS, _SAMPLED_NEIGHBOURS, _JUDGED_NEIGHBOURS = 128, 64, 10
_TOLERATED_LOSS = 0.003
# Rounds of descent keep short lists, and stop once they hold nearly all of a sample's neighbours.
_DESCENT_DEGREE, _DESCENT_ROUNDS, _GOOD_RECALL, _LEAST_GAIN = 32, 24, 0.9, 0.005


def spread_over(count: int, most: int) -> HostArray:
    """Distinct rows, one from each of equal runs, and the same ones every time."""
    if count <= most:
        return np.arange(count)
    starts = np.arange(most + 1) * count // most
    return np.random.default_rng(count).integers(starts[:-1], starts[1:])


@jit
def _hashed(numbers: Any, factors: Any, count: Any) -> Any:
    mixed = (numbers[:, None] + 1) * factors % _PRIME
    return ((mixed * mixed + factors) % _PRIME % count).astype("int32")


def scattered(positions: HostArray, count: int, width: int, beside: Array) -> Array:
    """For each position, `width` rows out of `count` that look random. They are made on the device,
    since a host would take longer for them than a GPU for a round of descent."""
    factors = np.random.default_rng(width).integers(1, _PRIME, width)
    return _hashed(*(like(each, "int64", beside) for each in (positions, factors, [count])))


def by_detours(lists: Array, count: int) -> Array:
    """The last `count` lists, led by the neighbours that fewest better ones rank higher."""
    rows, width = lists.shape
    return backend_of(lists).derive("by_detours", [lists], Counts(rows, count, width))[0]


def with_reverse_edges(graph: Array) -> Array:
    rows, width = graph.shape
    return backend_of(graph).derive("with_reverse", [graph], Counts(rows, rows, width))[0]


def rank(space: Space, queries: Array, candidates: Array, k: int) -> tuple[Array, Array]:
    """The best `k` of each query's own candidates."""
    plan = Plan(k, (reranked_for(k) if space.narrow else k,), rounds=0, team="warp")
    no_edges = backend_of(queries).empty((space.count, 1), "int32")  # never read
    found: tuple[Array, Array] = nearest(
        plan._replace(id_dtype="int32"), space, queries, (no_edges, candidates)
    )
    return found


class Sample(NamedTuple):
    """Some rows, with their true neighbours."""

    positions: HostArray
    distances: HostArray
    neighbours: Array

    @staticmethod
    def of(space: Space) -> "Sample":
        positions = spread_over(space.count, _SAMPLED_ROWS)
        plan = Plan(_SAMPLED_NEIGHBOURS, id_dtype="int32")
        distances, neighbours = nearest(plan, space, rows_at(space.rows, positions))
        return Sample(positions, on_host(distances), neighbours)

    def recall(self, space: Space, candidates: Array) -> float:
        """A row as near as a true neighbour is as good as one."""
        k = _JUDGED_NEIGHBOURS
        distances, _ = rank(space, rows_at(space.rows, self.positions), candidates, k)
        limit = self.distances[:, k - 1 : k]
        return float(np.mean(on_host(distances) <= limit + 1e-6 * abs(limit)))


def with_traversal(space: Space, traversal: str) -> Space:
    exact = space._replace(narrow=None)
    if traversal != "auto":
        return exact._replace(narrow=narrowed(space.rows, space.metric, traversal))
    if space.count <= _SAMPLED_NEIGHBOURS or space.metric == "hamming":
        return exact
    sample = Sample.of(exact)
    for each in ("int8", "float16"):
        # The sample may have none of the rows that overflow.
        if each == "float16" and not fits_halves(
            on_host(largest_in_each(space.rows)), space.metric
        ):
            break
        tried = with_traversal(exact, each)
        if (
            tried.narrow
            and sample.recall(tried._replace(hidden=None), sample.neighbours) >= 1 - _TOLERATED_LOSS
        ):
            return tried
    return exact


def _sharpened(space: Space, lists: Array, rounds: int) -> Array:
    """Finds again, by their exact distances, the neighbours of rows in groups that are too fine for
    the narrow copy. The first of such a row's list are no nearer than the last."""
    exact, k, ends = space._replace(narrow=None), lists.shape[1], min(lists.shape[1] // 2, 4)
    best = rank(exact, space.rows, side_by_side(lists[:, :ends], lists[:, k - ends :]), ends)[1]
    blurred = np.flatnonzero(on_host(best.sum(1) != lists[:, :ends].sum(1)))
    if len(blurred):
        group = selected(exact, blurred)
        among_them = numbered_as(blurred, lists_of_distinct(group, k, silent, rounds=rounds))
        both = side_by_side(rows_at(lists, blurred), among_them)
        lists[like(blurred, "int64", lists)] = rank(exact, group.rows, both, k)[1]
    return lists


def _descend(space: Space, k: int, rounds: int, progress: Progress) -> Array:
    """NN-descent. A row pulls candidates from its neighbours' lists, rather than having them
    pushed to it, so that no two threads write one list, and the result repeats."""
    exact, rows = space._replace(narrow=None), space.rows
    sample, recall = Sample.of(exact), 0.0
    lists = scattered(np.arange(space.count), space.count, _DESCENT_DEGREE, rows)
    # A row is among its own nearest. The guide alone is near enough for these lists.
    size = _DESCENT_DEGREE + 1
    step = Plan(size, (size,), rounds=_DESCENT_ROUNDS, rerank=0, team="warp", id_dtype="int32")
    for number in range(rounds):
        graph = with_reverse_edges(first_columns(lists, _DESCENT_DEGREE))
        if recall >= _GOOD_RECALL or number == rounds - 1:
            break
        progress("finding neighbours", recall)
        _, lists = nearest(step, space, rows, (graph, graph))
        before, recall = recall, sample.recall(exact, rows_at(lists, sample.positions))
        if recall > 0.5 and recall - before < _LEAST_GAIN:
            recall = 1.0
    progress("finding neighbours", min(recall, _GOOD_RECALL))
    last = step._replace(k=k, lists=(max(k, size),), rounds=max(k // 2, _DESCENT_ROUNDS))
    lists = nearest(last, space, rows, (graph, graph))[1]
    return _sharpened(space, lists, rounds) if space.narrow and k > 1 else lists


def lists_of_distinct(
    space: Space, k: int, progress: Progress, algorithm: str = "auto", rounds: int = 20
) -> Array:
    """[rows, k] of int32, the nearest first, and so as a rule led by the row itself."""
    is_small = space.count <= (MOST_FOR_EXACT if algorithm == "auto" else 4 * k)
    if algorithm != "brute_force" and not is_small:
        return _descend(space, k, rounds, progress)
    progress("finding neighbours", 0.0)
    return nearest(Plan(k, id_dtype="int32"), space, space.rows)[1]


def neighbour_lists(space: Space, k: int, progress: Progress) -> Array:
    """As `lists_of_distinct`, for any rows. Equal ones would fill the lists of a descent, so they
    join only afterwards."""
    copies = find_copies(space.rows)
    if len(copies.rows) == 0:
        return lists_of_distinct(space, k, progress)
    places = copies.others(space.count)
    lists = numbered_as(places, lists_of_distinct(selected(space, places), k, progress))
    owners = np.arange(space.count)
    owners[copies.rows] = copies.firsts
    chains = like(np.full((space.count, 1), -1), "int32", lists)
    splice(chains, 0, copies.firsts, copies.rows)
    plan, starts = Plan(k, (k,), id_dtype="int32"), rows_at(lists, places.searchsorted(owners))
    return nearest(plan, space._replace(narrow=None), space.rows, (chains, starts))[1]
