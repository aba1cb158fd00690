"""Links new rows into a graph, by work on their neighbours alone."""

from collections.abc import Callable

import numpy as np

from .._arrays.library import Array
from .._base.progress import silent
from .._runtime.backend import backend_of
from .._trace.arrays.search import Plan
from .arrays import (
    HostArray,
    first_columns,
    joined,
    like,
    module_of,
    numbered_as,
    on_host,
    places_in,
    rows_at,
    side_by_side,
)
from .bridges import add_bridges
from .compression import vectors_at
from .copies import CROWD, Copies, are_equal, chain, find_copies, splice
from .entries import hosts_for, unreached, with_entries_for
from .knn import by_detours, lists_of_distinct, rank, with_reverse_edges, with_traversal
from .params import MOST_LISTED
from .space import Space, nearest

Edit = Callable[[HostArray], None]
"""Is told which old rows are about to get other edges."""
_PAIRS_AT_ONCE = 1 << 24


def _named_in(table: Array) -> Array:
    return module_of(table).unique(table[table >= 0])


def _pruned(graph: Array, lists: Array) -> Array:
    """Of each list, the rows to which the graph has the fewest detours."""
    if len(named := _named_in(lists)) == 0:
        return first_columns(lists, graph.shape[1])
    onward = first_columns(places_in(named, graph[named]), lists.shape[1])
    best = by_detours(joined(onward, places_in(named, lists)), len(lists))
    return numbered_as(named, first_columns(best, graph.shape[1]))


def rewired(space: Space, graph: Array, positions: HostArray, offered: Array) -> Array:
    """New edges for the rows at `positions`, from their own and the first that are `offered`. An
    edge without a detour stays, so bridges do, and the few edges that lead to an outlier."""
    degree, own = graph.shape[1], like(positions[:, None], "int32", graph)
    offered = offered[:, : min(-(-degree // 4), MOST_LISTED - degree)]
    candidates = side_by_side(rows_at(graph, positions), offered)
    candidates[candidates == own] = -1
    exact = space._replace(narrow=None, hidden=None)
    _, lists = rank(exact, vectors_at(space, positions), candidates, candidates.shape[1])
    return _pruned(graph, lists)


def _cuts_a_path(space: Space, graph: Array, before: Array, after: Array, first: int) -> Array:
    """Which rows, whose edges `graph` now has as `after`, have lost one that they had `before`, and
    do not reach its end through an old row that they keep."""
    is_lost = (before >= 0) & ~(before[:, :, None] == after[:, None]).any(2)
    leads_on = (after >= 0) & (after < first)
    if space.hidden is not None:
        leads_on &= ~space.hidden[after]
    owners, columns = module_of(graph).where(is_lost)
    has_detour = (graph[after[owners]] == before[owners, columns][:, None, None]).any(2)
    return owners[~(has_detour & leads_on[owners]).any(1)]


def _copies_among(
    space: Space, graph: Array, rows: Array, found: Array
) -> tuple[Copies, HostArray]:
    """Which of the new `rows` equal earlier ones, old or new, and which of those join a crowd.
    `found` has the nearest old rows of each."""
    first = space.count - len(rows)
    rows = vectors_at(space, np.arange(first, space.count)) if space.compressed else rows
    own, firsts = find_copies(rows), np.arange(first, space.count)
    firsts[own.rows] = first + own.firsts
    best, later = on_host(found[:, 0]), on_host(found[:, min(CROWD, found.shape[1]) - 1])
    firsts = np.where((best >= 0) & are_equal(rows, vectors_at(space, best)), best, firsts)
    at = np.flatnonzero(firsts != np.arange(first, space.count))
    copies = Copies(first + at, firsts[at])
    is_late = (later >= 0) & are_equal(rows, vectors_at(space, later))
    if space.hidden is not None:
        is_late |= on_host(space.hidden[rows_at(graph, firsts)[:, 0]])
    return copies, copies.rows[copies.in_crowds() | is_late[at]]


def _link_places(
    space: Space, graph: Array, places: HostArray, lists: Array, edit: Edit, keeps_paths: bool
) -> None:
    """Gives new rows their edges, and offers each old row that they rank high an edge back."""
    at, degree = like(places, "int64", graph), graph.shape[1]
    lists[lists == at[:, None]] = -1
    graph[at] = first_columns(lists, degree)
    forward = _pruned(graph, lists)
    named = _named_in(joined(forward.reshape(-1), like(places, "int32", graph)))
    names = on_host(named).astype(np.int64)
    old = len(names) - len(places)
    table = backend_of(graph).empty((len(names), degree), "int32")
    table[:old], table[old:] = -1, places_in(named, forward)
    both_ways = numbered_as(named, with_reverse_edges(table))
    graph[at] = both_ways[old:]
    edges = rewired(space, graph, names[:old], both_ways[:old])
    edit(names[:old])
    before, graph[named[:old]] = graph[named[:old]], edges
    step = max(_PAIRS_AT_ONCE // degree**2, 1)
    for start in range(0, old if keeps_paths else 0, step):
        part = slice(start, min(start + step, old))
        cutting = _cuts_a_path(space, graph, before[part], edges[part], int(places[0]))
        graph[named[part][cutting]] = before[part][cutting]
    add_bridges(space, graph, places, lists)


def insert(
    space: Space, graph: Array, entries: Array, rows: Array, edit: Edit, keeps_paths: bool
) -> tuple[Array, HostArray]:
    """Edits `graph` for the last rows of `space`, which are `rows` and have no edges yet. Returns
    the entries, and the rows that walks should hide. With `keeps_paths`, the new rows can then be
    reached, and so can all that could before; otherwise the caller has to see to that."""
    first, degree = space.count - len(rows), graph.shape[1]
    k = min(2 * degree + 1, max(MOST_LISTED // 2, degree + 1))
    plan = Plan(k, (k,), rerank=k, team="warp", id_dtype="int32")
    if space.narrow:
        # A narrow copy is checked by the rows that come after those that are wanted.
        plan = plan._replace(lists=(min(k + 16, MOST_LISTED),), rerank=None, careful=True)
    _, found = nearest(plan, space, rows, (graph, entries))
    copies, crowded = _copies_among(space, graph, rows, found)
    distinct = np.delete(np.arange(len(rows)), copies.rows - first)
    places, rows, found = first + distinct, rows_at(rows, distinct), rows_at(found, distinct)

    if len(places) > 1:
        own = with_traversal(Space(space.metric, rows), "auto")
        among_new = numbered_as(places, lists_of_distinct(own, k, silent))
        _, found = rank(space._replace(narrow=None), rows, side_by_side(found, among_new), k)
    if len(places):
        _link_places(space, graph, places, found, edit, keeps_paths)
        entries = with_entries_for(space, graph, on_host(entries), places)
    if len(places) and keeps_paths:
        _reach_new(space, graph, entries, places, edit)
    if len(copies.rows):
        edit(firsts := np.unique(copies.firsts))
        nexts = on_host(rows_at(graph, firsts)[:, 0])
        has_chain = are_equal(vectors_at(space, firsts), vectors_at(space, nexts))
        chain(graph, copies, firsts[~has_chain])
    return entries, crowded


def _reach_new(space: Space, graph: Array, entries: Array, places: HostArray, edit: Edit) -> None:
    """Only an entry, or an old row that a new one names, can lead to the new `places`."""
    own, edges = like(places, "int32", graph), rows_at(graph, places)
    leading = joined(entries, graph[_named_in(edges[edges < own[0]])].reshape(-1))
    lost = places[unreached(places_in(own, edges), places_in(own, leading))]
    if len(lost):
        hosts = hosts_for(space, graph, entries, lost)
        edit(hosts := np.where(np.isin(hosts, lost), int(entries[0]), hosts))
        splice(graph, -1, hosts, lost)
