"""Packs lists of graphs, and remembers the result for as long as the graphs live."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots, find_difference

# Windows of one long series are many lists of the same graphs, so the oldest have to go.
_MOST_LISTS, _MOST_ELEMENTS = 256, 1 << 24

Key = tuple[int, ...]


class _Packing(NamedTuple):
    snapshots: Snapshots
    watchers: list[weakref.ref[CscGraph]]
    elements: int


_recent: dict[Key, _Packing] = {}
# A CUDA graph may read these for as long as it may read the graphs.
_captured: dict[Key, _Packing] = {}
_twins: weakref.WeakKeyDictionary[CscGraph, CscGraph] = weakref.WeakKeyDictionary()


def _twin_of(graph: CscGraph) -> CscGraph:
    """Shares all that the graph has and derives, but does not keep it alive."""
    if graph not in _twins:
        twin = object.__new__(CscGraph)
        twin.__dict__ = graph.__dict__
        _twins[graph] = twin
    return _twins[graph]


def _pack(key: Key, graphs: Sequence[CscGraph]) -> _Packing:
    tables = _recent, _captured

    def forget(_: object) -> None:
        for table in tables:
            table.pop(key, None)

    snapshots = Snapshots(map(_twin_of, graphs))
    elements = snapshots.num_edges + len(graphs) * snapshots.num_dst_nodes
    return _Packing(snapshots, [weakref.ref(graph, forget) for graph in graphs], elements)


def _forget_oldest() -> None:
    elements = 0
    for age, (key, packing) in enumerate(reversed(_recent.copy().items())):
        elements += packing.elements
        if age >= _MOST_LISTS or (age > 1 and elements > _MOST_ELEMENTS):
            _recent.pop(key, None)


def packed(graphs: Sequence[Any]) -> Snapshots | None:
    """None if they are not graphs that can be packed."""
    if not all(isinstance(graph, CscGraph) for graph in graphs):
        return None
    backend, key = graphs[0]._backend(), tuple(map(id, graphs))
    if backend.is_traced:
        return None
    packing = _recent.pop(key, None) or _captured.get(key)
    if packing is None:
        if find_difference(graphs):
            return None
        if backend.is_transient():
            return Snapshots(graphs)
        packing = _recent[key] = _pack(key, graphs)
        _forget_oldest()
    (_captured if backend.is_transient() else _recent)[key] = packing
    return packing.snapshots
