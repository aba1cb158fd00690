"""Adds rows to an index and removes them. Each update returns new contents."""

import functools
from typing import Any

import numpy as np

from .._arrays.library import Array
from .._base import pytrees
from .._base.progress import silent
from .._runtime.backend import backend_of
from .arrays import (
    HostArray,
    as_vectors,
    dtype_of,
    joined,
    like,
    module_of,
    moved,
    on_host,
    rows_at,
)
from .building import (
    as_ids,
    assemble,
    check_size,
    checked_ids,
    checked_rows,
    fitting_space,
    in_order,
    linked,
    renumbered,
)
from .compression import centres_of, encoded
from .datasets import Dataset
from .entries import choose_entries
from .index import Contents, Index, Settings, labels_for, span_to
from .inserting import insert, rewired
from .knn import with_traversal
from .linking import for_linking, hiding, reach_all
from .params import LEAST_ENTRIES, MOST_LISTED, IndexParams, checked_int
from .room import Room
from .space import Labels, Space, by_rows, selected

# From these shares of the rows on, a new graph costs little more than a mended one, and is better.
_MANY_ADDED, _MANY_REMOVED = 1 / 2, 1 / 32
# The graph is edited in place only if at most this share of its rows changes, so that a search
# which is under way does not miss the edges that now lead to new rows.
_FEW_EDITED = 1 / 16


def _live_positions(contents: Contents, names: HostArray) -> HostArray:
    """Of the rows with these ids, or -1. Of several rows with one id, only the last can be live."""
    (ids, live, _), count = contents.labels, contents.space.count
    if count == 0:
        return np.full(len(names), -1)
    if ids is None:
        at = np.where(names < count, names, -1)
    else:
        at = on_host(module_of(ids).searchsorted(ids, like(names, "int64", ids), side="right")) - 1
        at = np.where(on_host(rows_at(ids, at)) == names, at, -1)
    return at if live is None else np.where(on_host(rows_at(live, at)), at, -1)


def _relinked(space: Space, labels: Labels, degree: int, traversal: str) -> Contents:
    chosen_from = min(2 * degree, MOST_LISTED - 1)
    params = IndexParams(
        graph_degree=degree, intermediate_graph_degree=chosen_from, traversal=traversal
    )
    return Contents(*linked(space._replace(narrow=None, hidden=None), params, silent), labels)


def _opened_up(space: Space, graph: Array, entries: Array) -> Array:
    """Adds entries, and edits `graph`, where rows can no longer be found."""
    entries = choose_entries(space := for_linking(space), graph, entries)
    reach_all(space, graph, entries)
    return entries


def _with_rows(space: Space, rows: Array, room: Room) -> Space:
    """Without its narrow copy, if the new rows are beyond the range of that."""
    if old := space.compressed:
        new = Space(space.metric, compressed=encoded(rows, centres_of(old), old.fine))
    else:
        new = Space(space.metric, rows, space.narrow and space.narrow.for_rows(rows, space.metric))
    new = new._replace(hidden=like(np.zeros(len(rows)), "bool", rows))
    return by_rows(room.appended, space if new.narrow else space._replace(narrow=None), new)


def _with_ids(contents: Contents, names: HostArray, room: Room) -> Labels:
    """`names` rise, from the highest that the index has, or it is put in order afterwards."""
    (ids, live, _), count, beside = contents.labels, contents.space.count, contents.graph
    if live is not None:
        live = room.appended(live, like(np.ones(len(names)), "bool", beside))
    if ids is None and np.array_equal(names, count + np.arange(len(names))):
        return Labels(live=live)
    ids = like(np.arange(count), "int64", beside) if ids is None else ids
    return Labels(room.appended(ids, like(names, "int64", ids)), live, span_to(names[-1], ids))


def _add(contents: Contents, rows: Array, names: HostArray, traversal: str, room: Room) -> Contents:
    old, graph, entries, _ = contents
    space, labels = _with_rows(old, rows, room), _with_ids(contents, names, room)
    degree, ids = graph.shape[1], labels.ids
    is_in_order = ids is None or old.count == 0 or names[0] >= int(ids[old.count - 1])
    if len(rows) >= _MANY_ADDED * old.count or old.count < LEAST_ENTRIES:
        added = _relinked(space, labels, degree, traversal)
        return added if is_in_order else in_order(added)

    # What depends on all rows is chosen again each time that their number has doubled.
    has_doubled = space.count.bit_length() > old.count.bit_length()
    if not space.compressed and (has_doubled or space.traversal != old.traversal):
        space = with_traversal(space, traversal)
    is_local = not has_doubled and len(rows) * degree <= _FEW_EDITED * old.count
    if not (is_local and is_in_order):
        room.release(graph)
    graph = room.appended(graph, like(np.full((len(rows), degree), -1), "int32", graph))
    edit = functools.partial(room.before_editing, graph)
    entries, crowded = insert(for_linking(space), graph, entries, rows, edit, is_local)
    if space.hidden is None:
        space = space._replace(hidden=hiding(crowded, space.count, graph))
    else:
        space.hidden[like(crowded, "int64", graph)] = True
    if has_doubled:
        entries = _opened_up(space, graph, entries)
    elif not is_local:
        reach_all(for_linking(space), graph, entries)
    added = Contents(space, graph, entries, labels)
    return added if is_in_order else in_order(added)


def extend(
    contents: Contents, settings: Settings, dataset: Any, ids: Any, chunk: int, room: Room
) -> tuple[Contents, Settings]:
    space = contents.space
    rows = checked_rows(dataset, "the new rows", space.metric, settings.traversal)
    if rows.shape[1] != space.dim:
        raise ValueError(f"the new rows have {rows.shape[1]} dimensions, but the index {space.dim}")
    if space.rows is not None and dtype_of(rows) != dtype_of(space.rows):
        raise TypeError(f"the new rows are {dtype_of(rows)}, but the index {dtype_of(space.rows)}")
    names = checked_ids(ids, len(rows), settings.next_id)
    if (taken := names[_live_positions(contents, names) >= 0]).size:
        raise ValueError(f"the index has the id {taken.min()} already; remove it first")
    check_size(space.count + len(rows), contents.graph.shape[1])

    rows, order = moved(rows, backend_of(contents.graph)), np.argsort(names)
    step = chunk or max(len(rows), 1)
    if step < len(rows):
        room.release(contents.graph)  # should a later chunk fail, the index stays as it is
    for start in range(0, len(rows), step):
        part = order[start : start + step]
        contents = _add(contents, rows_at(rows, part), names[part], settings.traversal, room)
    return contents, settings._replace(
        next_id=max(settings.next_id, int(names.max(initial=-1)) + 1)
    )


def _has_same_rows(space: Space, other: Space) -> bool:
    ours, theirs = (
        [leaf for leaf in pytrees.leaves_of((each.rows, each.compressed)) if leaf is not None]
        for each in (space, other)
    )
    return len(ours) == len(theirs) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and bool((a == b).all())
        for a, b in zip(ours, theirs, strict=True)
    )


def with_dataset(index: Index, dataset: Any) -> tuple[Contents, Settings]:
    """The index's graph, over other rows. The caller holds the index's lock."""
    if index._outline:
        return index._outline.completed(dataset)
    contents, settings = index._filled(), index._state[1]
    old, backend = contents.space, backend_of(contents.graph)
    space = fitting_space(dataset, old.metric, settings.traversal, (old.count, old.dim), backend)
    if _has_same_rows(space, old):
        return contents, settings
    space, ids, live = by_rows(backend.copy, space), contents.host_ids(), contents.host_live()
    return assemble(space, contents.graph, ids, live, settings.traversal), settings


def split_at(index: Index, dataset: Any, start: Any) -> tuple[Array, Array]:
    """The rows that stand for those of the index, and the new ones after them."""
    if isinstance(dataset, Dataset) and (dataset := dataset._filled().rows) is None:
        raise TypeError("extended_dataset must hold rows, but is compressed")
    rows = as_vectors(dataset, "extended_dataset")
    count = len((index._outline or index._filled()).graph)
    if checked_int(start, "new_start_row", 0, 2**63) != count:
        raise ValueError(f"new_start_row is {start}, but the index stores {count} rows")
    if len(rows) < count:
        raise ValueError(f"extended_dataset has {len(rows)} rows, fewer than the index's {count}")
    return rows[:count], rows[count:]


def remove(contents: Contents, ids: Any) -> Contents:
    names, labels = as_ids(ids).reshape(-1), contents.labels
    positions = _live_positions(contents, names)
    if (absent := names[positions < 0]).size:
        raise ValueError(f"the index has no id {absent.min()}")
    if len(names) == 0:
        return contents
    live = backend_of(contents.graph).empty((contents.space.count,), "bool")
    live[:] = True if labels.live is None else labels.live
    live[like(positions, "int64", live)] = False
    return contents._replace(labels=labels._replace(live=live))


def compact(contents: Contents, traversal: str) -> Contents:
    if contents.labels.live is None:
        return contents
    old, graph, entries, (_, live, _) = contents
    kept, degree = np.flatnonzero(contents.host_live()), graph.shape[1]
    space, labels = selected(old, kept), labels_for(contents.host_ids()[kept], None, graph)
    # A chain of hidden rows is too long to mend.
    is_chained = old.hidden is not None and bool(old.hidden[graph[~live]].any())
    if len(kept) <= (1 - _MANY_REMOVED) * old.count or is_chained:
        return _relinked(space, labels, degree, traversal)

    # A row that loses an edge is offered those of the removed row that it led to.
    edges = rows_at(graph, kept)
    leads_out = ~joined(live, like([True], "bool", live))[edges]
    losers = np.flatnonzero(on_host(leads_out.any(1)))
    gone = on_host(module_of(graph).where(rows_at(leads_out, losers), rows_at(edges, losers), -1))
    offered = renumbered(rows_at(graph, gone.max(1)), kept, old.count)
    graph = renumbered(edges, kept, old.count)
    graph[like(losers, "int64", graph)] = rewired(for_linking(space), graph, losers, offered)
    entries = _opened_up(space, graph, renumbered(entries, kept, old.count))
    return Contents(space, graph, entries, labels)
