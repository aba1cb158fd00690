"""Makes the graph of an index, for all its rows at once."""

from typing import Any

import numpy as np

from .._arrays.library import Array
from .._base.progress import Progress
from .._runtime.backend import backend_of
from .arrays import HostArray, first_columns, like, numbered_as, on_host, rows_at
from .bridges import add_bridges
from .copies import chain, find_copies, splice
from .entries import choose_entries, hosts_for, unreached
from .knn import by_detours, lists_of_distinct, spread_over, with_reverse_edges
from .metrics import BetweenInverses
from .params import LEAST_ENTRIES, IndexParams
from .space import Space, selected

_ROWS_FOR_CENTRE = 1024


def for_linking(space: Space) -> Space:
    """The space in which neighbours are chosen. By an inner product, a few long rows would be the
    neighbours of all. Linking ranks little again, and bits are too coarse for that."""
    if space.metric == "inner_product":
        sample = on_host(rows_at(space.rows, spread_over(space.count, _ROWS_FOR_CENTRE)))
        centre = like(sample.astype(np.float64).sum(0) / max(len(sample), 1), "float32", space.rows)
        metric: Any = BetweenInverses(centre)
        return space._replace(metric=metric, narrow=None)
    return space._replace(narrow=None) if space.traversal == "bits" else space


def reach_all(space: Space, graph: Array, entries: Array) -> None:
    """Edits `graph` so that every row can be reached."""
    if len(lost := unreached(graph, entries, space.hidden)):
        splice(graph, -1, hosts_for(space, graph, entries, lost), lost)


def _link_distinct(space: Space, params: IndexParams, progress: Progress) -> tuple[Array, Array]:
    k = max(params.intermediate_graph_degree, params.graph_degree) + 1
    lists = lists_of_distinct(space, k, progress, params.build_algo, params.nn_descent_niter)
    progress("pruning edges", 0.0)
    graph = with_reverse_edges(first_columns(by_detours(lists, len(lists)), params.graph_degree))
    progress("choosing entries", 0.0)
    # Bridges lead to a cluster only as a rule, so it gets its entry first.
    entries = choose_entries(space, graph)
    progress("joining clusters", 0.0)
    add_bridges(space, graph, np.arange(space.count), lists)
    return graph, entries


def hiding(rows: HostArray, count: int, graph: Array) -> Array:
    """The `hidden` of a space, or None. A graph of one column cannot keep a chain apart."""
    if len(rows) == 0 or graph.shape[1] == 1:
        return None
    return like(np.bincount(rows, minlength=count), "bool", graph)


def link(space: Space, params: IndexParams, progress: Progress) -> tuple[Array, Array, Array]:
    """The graph, its entries, and which rows it hides."""
    copies, hidden = find_copies(space.rows), None
    if len(copies.rows) == 0:
        graph, entries = _link_distinct(space, params, progress)
    else:
        places = copies.others(space.count)
        graph = backend_of(space.rows).empty((space.count, params.graph_degree), "int32")
        among_places, entries = _link_distinct(selected(space, places), params, progress)
        graph[like(places, "int64", graph)] = numbered_as(places, among_places)
        entries = numbered_as(places, entries)
        chain(graph, copies, np.unique(copies.firsts))
        hidden = hiding(copies.rows[copies.in_crowds()], space.count, graph)
        if len(entries) < LEAST_ENTRIES:
            more = np.arange(min(space.count, LEAST_ENTRIES))
            entries = like(np.union1d(on_host(entries), more), "int32", graph)
    reach_all(space._replace(hidden=hidden), graph, entries)
    return graph, entries, hidden
