"""Adds rows to an index and removes them. Each update returns new contents."""

from typing import Any

import numpy as np

from .._arrays.library import Array
from .._base.progress import silent
from .._runtime.backend import backend_of
from .._trace.arrays.search import Plan
from .arrays import HostArray, dtype_of, first_columns, joined, like, moved, side_by_side
from .building import (
    as_ids,
    assemble,
    check_size,
    checked_ids,
    checked_rows,
    graph_from,
    renumbered,
    selected,
)
from .compression import centres_of, decoded, encoded
from .index import Contents, Settings, labels_for
from .knn import by_detours, for_descent, neighbour_lists, rank, with_reverse_edges
from .params import MOST_LISTED
from .space import Labels, Space, nearest


def _candidates_for(degree: int) -> int:
    return min(2 * degree + 1, MOST_LISTED // 2) if degree < MOST_LISTED // 2 else degree + 1


def _nearest_live(contents: Contents, queries: Array, entries: Array, k: int) -> Array:
    space, graph, _, labels = contents
    plan = Plan(k, (k,), rerank=k, team="warp", id_dtype="int32")
    if labels.live is not None:
        plan = plan._replace(lists=(min(2 * k, MOST_LISTED), MOST_LISTED), quorum=k // 2)
    return nearest(plan, space, queries, (graph, entries), Labels(live=labels.live))[1]


def _with_rows(space: Space, rows: Array) -> Space:
    if not (old := space.compressed):
        return Space(space.metric, joined(space.rows, rows))
    new = encoded(rows, centres_of(old), old.fine)
    both = old._replace(labels=joined(old.labels, new.labels), codes=joined(old.codes, new.codes))
    return Space(space.metric, compressed=both)


def _add(contents: Contents, rows: Array, ids: HostArray, traversal: str) -> Contents:
    before, degree = contents.space.count, contents.graph.shape[1]
    k = _candidates_for(degree)
    own = for_descent(Space(contents.space.metric, rows), traversal)
    among_new = neighbour_lists(own, k, silent)
    among_new = among_new + (among_new >= 0) * like([before], "int32", rows)
    among_old = _nearest_live(contents, rows, contents.entries, k)

    space = _with_rows(contents.space, rows)
    _, lists = rank(space, rows, side_by_side(among_old, among_new), k)
    pruned = by_detours(joined(first_columns(contents.graph, k), lists), len(rows))
    graph = with_reverse_edges(joined(contents.graph, first_columns(pruned, degree)))
    live = np.concatenate([contents.host_live(), np.ones(len(rows), bool)])
    fresh = np.arange(before, space.count)
    return assemble(
        space, graph, np.concatenate([contents.host_ids(), ids]), live, traversal, fresh
    )


def extend(
    contents: Contents, settings: Settings, dataset: Any, ids: Any, chunk: int
) -> tuple[Contents, Settings]:
    space = contents.space
    rows = checked_rows(dataset, "the new rows", space.metric, settings.traversal)
    if rows.shape[1] != space.dim:
        raise ValueError(f"the new rows have {rows.shape[1]} dimensions, but the index {space.dim}")
    if space.rows is not None and dtype_of(rows) != dtype_of(space.rows):
        raise TypeError(f"the new rows are {dtype_of(rows)}, but the index {dtype_of(space.rows)}")
    names = checked_ids(ids, len(rows), settings.next_id)
    if (taken := np.intersect1d(names, contents.host_ids()[contents.host_live()])).size:
        raise ValueError(f"the index has the id {taken[0]} already; remove it first")
    check_size(space.count + len(rows), contents.graph.shape[1])

    backend = backend_of(contents.graph)
    rows, step = backend.contiguous(moved(rows, backend)), chunk or max(len(rows), 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        contents = _add(contents, rows[part], names[part], settings.traversal)
    return contents, settings._replace(
        next_id=max(settings.next_id, int(names.max(initial=-1)) + 1)
    )


def remove(contents: Contents, ids: Any) -> Contents:
    removed, names, live = as_ids(ids).reshape(-1), contents.host_ids(), contents.host_live()
    if (absent := np.setdiff1d(removed, names[live])).size:
        raise ValueError(f"the index has no id {absent[0]}")
    labels = labels_for(names, live & ~np.isin(names, removed), contents.graph)
    return contents._replace(labels=labels)


def compact(contents: Contents, traversal: str) -> Contents:
    if contents.labels.live is None:
        return contents
    kept, degree = np.flatnonzero(contents.host_live()), contents.graph.shape[1]
    space = selected(contents.space, kept)
    # Each row looks for its new neighbours from where it stands in the old graph.
    rows, starts = decoded(space) if space.compressed else space.rows, kept[:, None]
    lists = _nearest_live(contents, rows, like(starts, "int32", rows), _candidates_for(degree))
    graph = graph_from(renumbered(lists, kept, contents.space.count), degree)
    return assemble(space, graph, contents.host_ids()[kept], None, traversal)
