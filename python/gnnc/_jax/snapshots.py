"""Snapshots in a call from JAX. They are packed on the host, since XLA would compile for each."""

import dataclasses
import itertools
import weakref
from collections.abc import Hashable

import jax
import numpy as np

from .._arrays.library import Array
from .._graph.csc import CscGraph, _new_graph
from .._graph.snapshots import Snapshots, _new_snapshots
from .._runtime.backend import NUMPY
from .._runtime.programs import Part
from .backend import placement, to_jax
from .primitives import is_traced

_PARTS = sorted({*Part} - {Part.DATA, Part.SCALAR, Part.RESULT, Part.TABLE})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """All that a program or its derivatives could ask of some snapshots."""

    parts: dict[tuple[Part, bool], Array]
    table: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    _doubts = ()

    def _port(self, part: Part, is_reversed: bool) -> Array:
        return np.array(self.table) if part == Part.TABLE else self.parts[part, is_reversed]


_on_host: "weakref.WeakKeyDictionary[Snapshots, Snapshots]" = weakref.WeakKeyDictionary()
_packed: "weakref.WeakKeyDictionary[Snapshots, dict[Hashable, Packed]]" = (
    weakref.WeakKeyDictionary()
)


def _graph_on_host(graph: CscGraph) -> CscGraph:
    if is_traced(graph._arrays):
        raise TypeError("Snapshots cannot hold graphs that JAX traces; make them beforehand")
    graph.check()
    twin = _new_graph([np.asarray(array) for array in graph._arrays], graph._num_src)
    twin._lineage = [(n, kept if kept is None else np.asarray(kept)) for n, kept in graph._lineage]
    return twin


def on_host(snapshots: Snapshots) -> Snapshots:
    if snapshots._backend() is NUMPY:
        return snapshots
    if snapshots not in _on_host:
        graphs = [_graph_on_host(graph) for graph in snapshots._graphs]
        _on_host[snapshots] = _new_snapshots(graphs, _graph_on_host(snapshots._model))
    return _on_host[snapshots]


def packed(snapshots: Snapshots) -> Packed:
    host = on_host(snapshots)
    copies, key = _packed.setdefault(host, {}), placement()
    if key not in copies:
        ports = itertools.product(_PARTS, (False, True))
        parts = {port: to_jax(host._oriented_part(*port)) for port in ports}
        copies[key] = Packed(parts, tuple(host._table.tolist()))
    return copies[key]
