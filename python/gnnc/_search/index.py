"""`cagra.Index`."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.library import Array
from .._base import pytrees
from .._runtime.backend import Backend, backend_of
from .arrays import MOST_ROWS, HostArray, all_moved, dtype_of, like, making_lasting_arrays, on_host
from .metrics import Metric
from .room import Room
from .space import Labels, Space


class Contents(NamedTuple):
    """All of an index at one moment. An update makes new arrays, or writes behind these. Only the
    graph may be edited: a few edges may come to name later rows, and a walk skips those."""

    space: Space
    graph: Array
    entries: Array
    labels: Labels

    def host_ids(self) -> HostArray:
        ids = self.labels.ids
        return np.arange(self.space.count) if ids is None else on_host(ids)

    def host_live(self) -> HostArray:
        live = self.labels.live
        return np.ones(self.space.count, bool) if live is None else on_host(live)


class Settings(NamedTuple):
    """What updates need to know. `next_id` is above every id that the index has ever had."""

    traversal: str
    next_id: int


class Outline(NamedTuple):
    """An index from a file without rows. `completed` makes the rest, given a dataset."""

    metric: Metric
    dim: int
    graph: Array
    num_live: int
    completed: Callable[[Any], tuple[Contents, Settings]]


def span_to(highest: int, beside: Array) -> Array:
    return backend_of(beside).empty((min(int(highest) + 1, MOST_ROWS), 0), "int32")


def labels_for(ids: HostArray, live: HostArray | None, beside: Array) -> Labels:
    is_live = None if live is None or live.all() else like(live, "bool", beside)
    if np.array_equal(ids, np.arange(len(ids))):
        return Labels(live=is_live)
    return Labels(like(ids, "int64", beside), is_live, span_to(ids.max(), beside))


class Index:
    """Rows, and a graph to search them by. `build`, `from_graph` and `load` make one.
    `Index()` is empty, for `load` to fill.

    Any number of threads may search it while another updates it: each search is among the rows
    from before the update, or among those after it.
    """

    _traced_attributes = ("_contents",)

    def __init__(self) -> None:
        self._updating, self._room = threading.Lock(), Room()
        self._contents: Contents | None = None
        self._outline: Outline | None = None

    @classmethod
    def _of(cls, contents: Contents, settings: Settings) -> "Index":
        index = cls()
        index._replace(contents, settings)
        return index

    def _become(self, other: "Index") -> None:
        with self._updating:
            if other._contents:
                self._replace(*other._state[:2])
            else:
                self._outline, self._contents = other._outline, None
                vars(self).pop("_state", None)
                self._room.keep_only([])

    def _filled(self) -> Contents:
        if contents := self._contents:
            return contents
        if self._outline:
            raise ValueError(
                "the index's file has no rows; pass them as dataset to load, or to update_dataset"
            )
        raise ValueError("the index is empty; fill it with cagra.load, or make one with build")

    def _replace(self, contents: Contents, settings: Settings) -> None:
        backend = backend_of(contents.graph)
        # Another stream may search next, so what made these arrays has to have finished.
        on_host(contents.entries[:1])
        self._state: tuple[Contents, Settings, dict[Backend, Contents]] = (contents, settings, {})
        self._state[2][backend] = self._contents = contents
        self._room.keep_only(pytrees.leaves_of(contents))
        self._outline = None

    def _frozen(self) -> tuple[Contents, Settings]:
        """Contents that no later update edits."""
        with self._updating:
            self._room.release(self._filled().graph)
            return self._state[:2]

    def _contents_on(self, backend: Backend) -> Contents:
        contents, _, copies = self._state
        if backend not in copies:
            if backend.is_transient():
                return contents
            with making_lasting_arrays():
                copies[backend] = all_moved(contents, backend)
        return copies[backend]

    def __len__(self) -> int:
        """How many rows have not been removed."""
        if (contents := self._contents) is None:
            return self._outline.num_live if self._outline else 0
        live = contents.labels.live
        return contents.space.count if live is None else int(live.sum())

    def __repr__(self) -> str:
        if self._contents is None:
            return f"Index({'a graph without its rows' if self._outline else 'empty'})"
        metric = getattr(self.metric, "__name__", self.metric)
        return (
            f"Index({len(self)} rows of {self.dim}, metric={metric!r}, graph_degree="
            f"{self.graph_degree}, traversal={self.traversal!r}, on {self.device})"
        )

    @property
    def trained(self) -> bool:
        return self._contents is not None or self._outline is not None

    @property
    def dim(self) -> int:
        return (self._outline or self._filled().space).dim

    @property
    def graph_degree(self) -> int:
        return int((self._outline or self._filled()).graph.shape[1])

    @property
    def metric(self) -> Metric:
        return (self._outline or self._filled().space).metric

    @property
    def dtype(self) -> str:
        rows = self._filled().space.rows
        return "float32" if rows is None else dtype_of(rows)

    @property
    def device(self) -> str:
        return backend_of((self._outline or self._filled()).graph).label

    @property
    def traversal(self) -> str:
        """What walks read: "exact", "float16", "int8", "bits" or "vpq"."""
        return self._filled().space.traversal

    @property
    def dataset(self) -> Any:
        """The index's own rows, in the order of `ids`, or None if it is compressed. Like `graph`
        and `ids`, it keeps removed rows until `compact`. Do not edit any of them."""
        return self._filled().space.rows

    @property
    def graph(self) -> Any:
        """For each row the positions of its neighbours, padded with -1."""
        return (self._outline or self._frozen()[0]).graph

    @property
    def ids(self) -> Any:
        contents = self._filled()
        return like(contents.host_ids(), "int64", contents.graph)
