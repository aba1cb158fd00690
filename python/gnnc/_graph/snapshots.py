"""`Snapshots`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from .._arrays.library import Array
from .._arrays.sizes import Size
from .._base.current_trace import state as _tracing
from .._runtime.backend import Backend
from .._runtime.entry import GRAPH_METHODS, Origin
from .._runtime.programs import Part
from .csc import CscGraph, _refuse_inside_jit
from .topology import Topology

_PICKLE_VERSION = 1
_PER_EDGE = (Part.NEIGHBOURS, Part.EDGE_IDS, Part.SOURCES, Part.DESTINATIONS)


class WithEdges(NamedTuple):
    """Snapshots and their packed edge data; or, in the step of a scan, one graph and its rows."""

    graph: Any
    data: Any


def _traits(graph: CscGraph) -> dict[str, Any]:
    """What snapshots must have in common."""
    backend, (src, dst, _) = graph._backend(), graph._counts()
    return {
        "source nodes": src,
        "destination nodes": dst,
        "device": backend.label,
        "array library": type(graph.offsets).__module__.partition(".")[0],
        "index type": backend.dtype_name(graph.offsets),
    }


def find_difference(graphs: Sequence[CscGraph]) -> str | None:
    """Why these graphs cannot be packed, if they cannot."""
    first = _traits(graphs[0])
    for number, graph in enumerate(graphs):
        for name, value in _traits(graph).items():
            if value != first[name]:
                return (
                    f"snapshots must have the same {name}, but graph 0 has {first[name]} and "
                    f"graph {number} has {value}"
                )
    return None


class Snapshots(Topology):
    """An immutable sequence of graphs on the same nodes, which `gnnc.scan` takes among its `xs`.

    The graphs' arrays are packed on first use, and kept. Edge data is packed too: the rows of the
    first graph's edges, in its own edge order, then those of the second, and so on.
    """

    def __init__(self, graphs: Iterable[CscGraph]) -> None:
        _refuse_inside_jit("packed")
        if not isinstance(graphs, Iterable):
            raise TypeError(f"Snapshots needs a list of graphs, not a {type(graphs).__name__}")
        listed = tuple(graphs)
        for number, graph in enumerate(listed):
            if not isinstance(graph, CscGraph):
                raise TypeError(f"graph {number} must be a CscGraph, not {type(graph).__name__}")
        if not listed:
            raise ValueError(
                "Snapshots needs a graph from which to learn the nodes; for zero steps, take "
                "snapshots[:0]"
            )
        if difference := find_difference(listed):
            raise ValueError(difference)
        self._adopt(listed, listed[0])

    @property
    def num_src_nodes(self) -> Size:
        return self._in_trace().num_src_nodes if _tracing.tracer else self._known_counts[0]

    @property
    def num_dst_nodes(self) -> Size:
        return self._in_trace().num_dst_nodes if _tracing.tracer else self._known_counts[1]

    @property
    def num_edges(self) -> Size:
        """Of all the graphs together, and so the rows of packed edge data."""
        return self._in_trace().num_edges if _tracing.tracer else self._known_counts[2]

    @property
    def device(self) -> str:
        return self._backend().label

    def with_edges(self, data: Any) -> WithEdges:
        """For the `xs` of a scan, whose step then gets a pair: one graph, and its rows of `data`.

        `data` is a packed array, or a nest of them.
        """
        return WithEdges(self, data)

    def to(self, device: Any) -> "Snapshots":
        """The snapshots on `device`."""
        model = self._model.to(device)
        if model is self._model:
            return self
        return _new_snapshots([graph.to(device) for graph in self._graphs], model)

    def __len__(self) -> int:
        return len(self._in_trace() if _tracing.tracer else self._graphs)

    @overload
    def __getitem__(self, index: int) -> CscGraph: ...
    @overload
    def __getitem__(self, index: slice) -> "Snapshots": ...
    def __getitem__(self, index: int | slice) -> "CscGraph | Snapshots":
        _refuse_inside_jit("taken from snapshots")
        if isinstance(index, slice):
            return _new_snapshots(self._graphs[index], self._model)
        return self._graphs[index]

    def __iter__(self) -> Iterator[CscGraph]:
        _refuse_inside_jit("taken from snapshots")
        return iter(self._graphs)

    def __repr__(self) -> str:
        src, dst, edges, steps, _ = self._counts()
        return (
            f"Snapshots({steps} graphs, {src} sources, {dst} destinations, {edges} edges in all, "
            f"on {self.device})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, "graphs": self._graphs, "model": self._model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise ValueError(
                f"the pickled snapshots have version {state.get('version')}; "
                f"this gnnc reads {_PICKLE_VERSION}"
            )
        self._adopt(state["graphs"], state["model"])

    def _adopt(self, graphs: Sequence[CscGraph], model: CscGraph) -> None:
        """`model` stands for the graphs if there are none."""
        self._graphs, self._model = tuple(graphs), graphs[0] if graphs else model
        self._arrays, self._lineage = [], []
        self._doubts = [doubt for graph in graphs for doubt in graph._doubts]
        self._edge_counts = [graph._counts().edges for graph in graphs]
        self._table = np.array([0, *itertools.accumulate(self._edge_counts)], np.int64)
        self._start_keeping()

    def _in_trace(self) -> Any:
        return _tracing.tracer.capture_graph(self)

    def _backend(self) -> Backend:
        return self._model._backend()

    def _counts(self) -> tuple[Size, ...]:
        src, dst, _ = self._model._counts()
        edges = self._edge_counts
        return src, dst, sum(edges), len(edges), max(edges, default=0)

    def _kind(self) -> tuple[Any, ...]:
        return Snapshots, *self._model._kind()[:3]

    def _caching(self, transient: bool) -> "Snapshots":
        if self._backend().is_traced:
            raise TypeError(
                "Snapshots cannot be used with fake or meta tensors, or while torch traces; use "
                "a list of graphs, and a loop"
            )
        if transient == self._is_transient:
            return self
        graphs = [graph._caching(transient) for graph in self._graphs]
        copy = _new_snapshots(graphs, self._model._caching(transient))
        copy._original = self
        copy._derived = {
            name: value._caching(transient) if isinstance(value, Snapshots) else value
            for name, value in self._derived.items()
        }
        return copy

    def _derived_graph(self, origin: int, _age: int) -> "Snapshots":
        method = GRAPH_METHODS[origin]

        def make() -> Snapshots:
            graphs = [getattr(graph, method)() for graph in self._graphs]
            return _new_snapshots(graphs, getattr(self._model, method)())

        derived: Snapshots = self._cached(method, make)
        return derived

    def _oriented_part(self, part: Part, is_reversed: bool) -> Array:
        if part == Part.TABLE:
            return self._table
        if is_reversed:
            return self._derived_graph(Origin.REVERSE, 0)._oriented_part(part, False)
        if part in (Part.ITEMS, Part.SPLITS):
            return self._cached("work_list", self._packed_work_list)[part - Part.ITEMS]
        return self._cached(Part(part).name, lambda: [self._packed(part)])[0]

    def _parts(self, part: Part) -> list[Array]:
        """Without graphs, the workspace is still sized for one."""
        if self._graphs:
            return [graph._part(part) for graph in self._graphs]
        return [self._model._part(part)[: 0 if part in _PER_EDGE else None]]

    def _packed(self, part: Part) -> Array:
        return self._backend().concat(self._parts(part))

    def _packed_work_list(self) -> list[Array]:
        """Each graph gets as many items, and as many splits, as any of them uses."""
        items, splits = self._parts(Part.ITEMS), self._parts(Part.SPLITS)
        lengths = [max(map(len, items)), max(map(len, splits))]
        if lengths[1] and not self._is_transient:
            extra_items, lengths[1] = self._most_used(splits)
            lengths[0] = self._known_counts[1] + extra_items
        return [self._evened(*each) for each in zip((items, splits), lengths, strict=True)]

    def _most_used(self, splits: list[Array]) -> tuple[int, int]:
        """The most items beyond one for each row, and the most splits. It synchronises, once."""
        backend = self._backend()
        ends = list(itertools.accumulate(map(len, splits)))
        lists = np.split(backend.to_numpy(backend.concat(splits)), ends[:-1])
        used = [each[each[:, 0] >= 0] for each in lists]
        extra_items = [int((each[:, 2] - each[:, 1] - 1).sum()) for each in used]
        return max(extra_items), max(map(len, used))

    def _evened(self, lists: list[Array], length: int) -> Array:
        """Work lists, each cut or padded to `length`. Their unused entries come last."""
        backend = self._backend()
        unused = backend.empty((length, 4), backend.dtype_of(lists[0], "the graph"))
        unused[:] = -1
        unused[:, 1:3] = 0
        return backend.concat([p for each in lists for p in (each[:length], unused[len(each) :])])


def _new_snapshots(graphs: Sequence[CscGraph], model: CscGraph) -> Snapshots:
    snapshots = object.__new__(Snapshots)
    snapshots._adopt(graphs, model)
    return snapshots
