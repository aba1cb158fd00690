"""`CscGraph`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from .. import _native
from .._arrays.exchange import accept_array, is_from_jax, is_jax, is_torch
from .._arrays.library import Array
from .._arrays.sizes import Size, is_certain
from .._base.current_trace import state as _tracing
from .._base.dtypes import INDICES
from .._base.hooks import Hook
from .._base.imported import imported_torch
from .._errors import OutOfBoundsError
from .._runtime.backend import Backend, backend_of, place_of
from .._runtime.derivations import Counts, describe_fault
from .._runtime.doubts import settle
from .._runtime.entry import GRAPH_METHODS, Origin
from .._runtime.programs import Part
from . import recorded
from .deferred import traceable
from .message_passing import MessagePassing
from .topology import Topology

_PICKLE_VERSION = 1
_STATUS_PITCH = 4  # in words, among the statuses of several lists

jax_graph_class: Hook[type["CscGraph"]] = Hook()
from_jax_edges: Hook[Callable[[Array, Counts, str], "CscGraph"]] = Hook()
move_by_jax: Hook[Callable[["CscGraph", Any], "CscGraph"]] = Hook()
# Communities are found by jit functions.
find_communities: Hook[Callable[["CscGraph"], tuple[Array, Array]]] = Hook()
order_by_community: Hook[Callable[[Array, Array, int], Array]] = Hook()


def _refuse_inside_jit(action: str) -> None:
    if _tracing.tracer is not None:
        raise TypeError(
            f"a graph cannot be {action} inside a jit function; do that before the call"
        )


def _index_array(value: object, name: str, rank: int, like: Array = None) -> Array:
    """Checks an array of indices, which must match `like` (the offsets) in type and device."""
    _refuse_inside_jit("made")
    array = accept_array(value, name)
    if array is None:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    backend = backend_of(array)
    dtype = backend.dtype_name(array)
    if dtype not in INDICES:
        raise TypeError(f"{name} has dtype {dtype}; use int32 or int64")
    if array.ndim != rank:
        raise ValueError(f"{name} must have rank {rank}, but has shape {tuple(array.shape)}")
    if like is not None:
        other = backend_of(like)
        if backend.label != other.label and not other.is_jax:
            raise ValueError(f"{name} is on {backend.label}, but offsets is on {other.label}")
        if not other.owns(array):
            raise TypeError(f"{name} is a {type(value)}, but offsets is a {type(like)}")
        if dtype != other.dtype_name(like):
            raise TypeError(f"{name} has dtype {dtype}, but offsets has {other.dtype_name(like)}")
    return backend.contiguous(array)


def _edge_map(value: object, name: str, indices: Array) -> Array:
    array = _index_array(value, name, 1, indices)
    if array.shape[0] != indices.shape[0]:
        raise ValueError(f"{name} has {array.shape[0]} entries, but indices has {indices.shape[0]}")
    return array


def _check_reverse(offsets: object, edge_map: object, indices: Array, sources: Size) -> None:
    if offsets is None or edge_map is None:
        raise ValueError("give both csc_rev_offsets and map_rev_to_coo, or neither")
    _edge_map(edge_map, "map_rev_to_coo", indices)
    if (entries := _index_array(offsets, "csc_rev_offsets", 1, indices).shape[0]) != sources + 1:
        raise ValueError(
            f"csc_rev_offsets has {entries} entries, but needs {sources + 1} for {sources} sources"
        )


def _count(value: Any, name: str) -> Size:
    if not isinstance(value, int) and not isinstance(
        value, getattr(imported_torch(), "SymInt", ())
    ):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        value = operator.index(value)
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not bool")
    if is_certain(value < 0) or is_certain(value > 1 << 40):
        raise ValueError(f"{name} is {value}, but must be from 0 to 2^40")
    return value


def node_counts(num_nodes: Any) -> tuple[Size, Size]:
    """Of sources and of destinations."""
    pair = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    if len(pair) != 2:
        raise ValueError(f"num_nodes must be an int or (sources, destinations), not {num_nodes}")
    return _count(pair[0], "num_nodes"), _count(pair[1], "num_nodes")


def _read_only(arrays: list[Array]) -> list[Array]:
    if not is_torch(arrays[0]) and isinstance(arrays[0], np.ndarray):
        for array in arrays:
            array.flags.writeable = False
    return arrays


class CscGraph(MessagePassing, Topology):
    """An immutable graph in compressed sparse column form.

    Destination `i` has the in-edges at positions `offsets[i]` to `offsets[i + 1]`, whose sources
    are in `indices`. `map_csc_to_coo` gives each position's row in edge data, if that is in another
    order.

    The arrays are copied and checked, which synchronises once. With `validate=False` they are lent
    instead, and the caller promises that they are valid and stay unchanged. What kernels need
    beyond them is made on first use, and kept.

    `csc_rev_offsets` and `map_rev_to_coo` are cuDNN's form of the reversed graph. Only their shapes
    and types are checked: given them, the graph makes its own reverse at once, as `prepare` does.
    """

    # For torch's pytrees.
    _is_prepared = False
    _count_holders: Mapping[int, Array] = MappingProxyType({})

    def __init__(
        self,
        offsets: Any,
        indices: Any,
        num_src_nodes: int,
        map_csc_to_coo: Any = None,
        csc_rev_offsets: Any = None,
        map_rev_to_coo: Any = None,
        *,
        validate: bool = True,
    ) -> None:
        offsets = _index_array(offsets, "offsets", 1)
        arrays = [offsets, _index_array(indices, "indices", 1, offsets)]
        if offsets.shape[0] == 0:
            raise ValueError(
                "offsets is empty, but needs one entry more than there are destinations"
            )
        if map_csc_to_coo is not None:
            arrays.append(_edge_map(map_csc_to_coo, "map_csc_to_coo", arrays[1]))
        sources = _count(num_src_nodes, "num_src_nodes")
        has_reverse = csc_rev_offsets is not None or map_rev_to_coo is not None
        if has_reverse:
            _check_reverse(csc_rev_offsets, map_rev_to_coo, arrays[1], sources)
        self._adopt(arrays, sources)
        if validate:
            self._validate()
        if has_reverse:
            self.prepare()

    @classmethod
    def from_edges(cls, edge_index: Any, num_nodes: int | tuple[int, int]) -> "CscGraph":
        """From [2, E] sources and destinations. `num_nodes` is one count, or a pair."""
        edges = _index_array(edge_index, "edge_index", 2)
        if edges.shape[0] != 2:
            raise ValueError(f"edge_index must have shape [2, E], but has {tuple(edges.shape)}")
        return from_edge_lists([edges], [node_counts(num_nodes)])[0]

    @classmethod
    def from_batch(cls, batch: Any, num_graphs: int) -> "CscGraph":
        """The graph that pools nodes: edge `k` joins node `k` to the graph `batch[k]`.

        `pool.sum(pool.src(x))` reads out, and `pool.dst(u)` spreads back. `batch` need not be
        sorted.
        """
        batch = _index_array(batch, "batch", 1)
        backend, nodes = backend_of(batch), batch.shape[0]
        counts = nodes, _count(num_graphs, "num_graphs")
        ramp = backend.derive("ramp", [batch], Counts(0, nodes, nodes))[0]
        (graph,) = from_edge_lists(
            [backend.concat([ramp[None], batch[None]])], [counts], given="batch"
        )
        graph._is_pooling = True
        return graph

    @property
    def offsets(self) -> Any:
        """The graph's own array, like `indices` and `map_csc_to_coo`: do not edit it."""
        return self._arrays[0]

    @property
    def indices(self) -> Any:
        return self._arrays[1]

    @property
    def map_csc_to_coo(self) -> Any:
        return self._arrays[2] if len(self._arrays) == 3 else None

    @property
    def num_src_nodes(self) -> Size:
        return self._stand_in().num_src_nodes if _tracing.tracer else self._num_src

    @property
    def num_dst_nodes(self) -> Size:
        return self._stand_in().num_dst_nodes if _tracing.tracer else self._arrays[0].shape[0] - 1

    @property
    def num_edges(self) -> Size:
        return self._stand_in().num_edges if _tracing.tracer else self._arrays[1].shape[0]

    num_indices = num_edges

    @property
    def device(self) -> str:
        return self._backend().label

    @property
    def edge_index(self) -> Any:
        """A new [2, E] array of sources and destinations, in edge order."""
        if _tracing.tracer or self._doubts:  # only a program acts on doubts
            return self._traced_edge_index()
        return self._derive("edge_list")[0]

    @traceable()
    def _traced_edge_index(self) -> Any:
        return self._in_trace().edge_index

    def __repr__(self) -> str:
        src, dst, edges = self._counts()
        return f"CscGraph({src} sources, {dst} destinations, {edges} edges, on {self.device})"

    def check(self) -> None:
        """Raises if the graph is invalid.

        Construction does this itself, except under tracing or capture, where it cannot wait for the
        device. There an invalid graph makes results NaN, and a later call raises.
        """
        for doubt in self._doubts:
            settle(backend_of(doubt[0]), [doubt])

    def to(self, device: Any, *, non_blocking: bool = False) -> "CscGraph":
        """The graph on `device`. A graph of NumPy arrays becomes one of tensors on a GPU, and
        any graph becomes one of JAX arrays on a device of JAX."""
        if is_from_jax(device) or self._backend().is_jax:
            _refuse_inside_jit("moved")
            return move_by_jax.get()(self, device)
        if str(device) == self.device:
            return self
        _refuse_inside_jit("moved")
        import torch

        def move(array: Array) -> Array:
            tensor = torch.tensor(array) if isinstance(array, np.ndarray) else array
            tensor = tensor if is_torch(tensor) else torch.from_dlpack(tensor)
            return tensor.to(device, non_blocking=non_blocking)

        offsets = move(self.offsets)
        if offsets is self.offsets:
            return self
        moved = _new_graph([offsets, *map(move, self._arrays[1:])], self._num_src)
        moved._lineage = [(n, kept if kept is None else move(kept)) for n, kept in self._lineage]
        moved._doubts = [
            (move(status), subject, counts) for status, subject, counts in self._doubts
        ]
        moved._is_pooling = self._is_pooling
        moved._groups = tuple(map(move, self._groups))
        return moved

    def reverse(self) -> "CscGraph":
        """The same edges, in the same order, each pointing the other way."""
        if _tracing.tracer:
            return self._stand_in().reverse()
        return self._derived_graph(Origin.REVERSE, 0)

    def remove_self_loops(self) -> "CscGraph":
        """Without the edges from a node to itself. Counting them synchronises, once."""
        if _tracing.tracer:
            return self._stand_in().remove_self_loops()
        return self._derived_graph(Origin.REMOVE_LOOPS, 0)

    def add_self_loops(self, replace: bool = False) -> "CscGraph":
        """With one more edge from each node to itself, numbered last. `replace` first removes any
        that it has. A bipartite graph gets as many as its smaller side has nodes."""
        if _tracing.tracer:
            return self._stand_in().add_self_loops(replace)
        if replace:
            return self.remove_self_loops().add_self_loops()
        return self._derived_graph(Origin.ADD_LOOPS, 0)

    def by_community(self) -> "CscGraph":
        """The same graph, whose rows kernels visit community by community. Results keep their
        order and their bits, and come sooner if the features do not fit the cache."""
        _refuse_inside_jit("ordered by community")
        if self._is_transient or self._backend().is_transient():
            raise TypeError("a graph cannot be ordered by community under tracing or capture")

        def make() -> CscGraph:
            twin = self._child(self._arrays, self._num_src)
            twin._is_pooling, twin._groups = self._is_pooling, find_communities.get()(self)
            twin._derived["reverse"] = recorded.reversed_graph(twin, self.reverse()._arrays)
            return twin.prepare()

        if self._groups or not self.num_edges:
            return self
        return cast(CscGraph, self._cached("ordered", make))

    def prepare(self) -> "CscGraph":
        """Makes now all that forward and backward kernels could need of this graph, and returns it.

        An eager call does this as it goes. torch.compile and CUDA graphs do not keep what they
        make, so call it on a graph that they will use many times.
        """
        _refuse_inside_jit("prepared")
        for graph in (self, self.reverse()):
            graph._part(Part.ITEMS)
            graph._part(Part.DEGREES)
        self._is_prepared = True
        return self

    with_reverse_csc = prepare

    @property
    def has_reverse_csc(self) -> bool:
        return "reverse" in self._derived

    @property
    def csc_rev_offsets(self) -> Any:
        """The `offsets` of the reversed graph, or None until that has been made."""
        return self.reverse().offsets if self.has_reverse_csc else None

    @property
    def map_rev_to_coo(self) -> Any:
        """The `map_csc_to_coo` of the reversed graph, or None until that has been made."""
        return self.reverse().map_csc_to_coo if self.has_reverse_csc else None

    def _adopt(self, arrays: list[Array], num_src: Size, is_eager: bool = False) -> None:
        """`is_eager` says that the arrays are plain ones, and that nothing is being captured."""
        if not is_eager and is_jax(arrays[0]):
            self.__class__ = jax_graph_class.get()
        self._arrays = arrays
        self._num_src = num_src
        self._is_pooling = False
        self._doubts = []
        self._lineage = []
        # If rows are visited by community: the group of each source, and of each destination.
        self._groups: tuple[Array, ...] = ()
        self._start_keeping(is_eager)

    def _validate(self) -> None:
        """Replaces its arrays by checked copies."""
        arrays = self._arrays
        copies, doubts = self._backend().derive_checked(
            "checked_copy", arrays, self._counts(), "indices"
        )
        self._arrays, self._doubts = _read_only(copies[: len(arrays)]), doubts

    def _unpadded(self) -> "CscGraph":
        """For a program that takes no mask of the edges."""
        return self

    def _stand_in(self) -> "CscGraph":
        """`_in_trace`, as the graph that the traced function takes it for."""
        return cast(CscGraph, self._in_trace())

    def _backend(self) -> Backend:
        return backend_of(self._arrays[0])

    def _counts(self) -> Counts:
        return Counts(self._num_src, self._arrays[0].shape[0] - 1, self._arrays[1].shape[0])

    def _kind(self) -> tuple[Any, ...]:
        first = self._arrays[0]
        steps = tuple([kept is None for _, kept in self._lineage]) if self._lineage else ()
        return type(first), first.dtype, place_of(first), len(self._arrays), steps, self._is_pooling

    def _derive(self, derivation: str) -> list[Array]:
        return self._backend().derive(derivation, self._arrays, self._counts())

    def _child(self, arrays: list[Array], num_src: Size, *change: tuple[Size, Array]) -> "CscGraph":
        child = _new_graph(arrays, num_src)
        child._doubts, child._groups = self._doubts, self._groups
        child._lineage = [*self._lineage, *change]
        return child

    def _new_handle(self, *_: Any) -> _native.Graph:
        backend = self._backend()
        if not backend.is_real:
            index = backend.dtype_of(self.offsets, "the graph")
            return super()._new_handle(index, len(self._arrays) == 3)
        handle = _native.Graph.of_arrays(
            backend.host,
            self._arrays,
            self._num_src,
            self._lineage,
            self._groups,
            self._is_transient,
        )
        # What a compiled function made, or `by_community`.
        for part, name in recorded.ARRAY_NAMES.items():
            if name in self._derived:
                handle.adopt_arrays(part, self._derived[name])
        for origin, name in GRAPH_METHODS.items():
            if name in self._derived:
                handle.adopt_graph(origin, self._derived[name]._handle)
        return handle

    def _twin_of(self, handle: _native.Graph, is_pooling: bool = False) -> "CscGraph":
        """For a graph that the runtime has made from this one."""
        arrays, num_src, lineage, groups, is_transient = handle.contents()
        graph = _new_graph(arrays, num_src)
        graph._lineage, graph._groups, graph._is_transient = lineage, groups, is_transient
        graph._doubts, graph._is_pooling, graph._handle = self._doubts, is_pooling, handle
        handle.set_twin(graph, self._doubts, is_pooling, True)
        return graph

    def _show(self, part: int, arrays: list[Array]) -> None:
        """`_derived` lists what the runtime keeps, so that torch.compile finds it too."""
        self._derived[recorded.ARRAY_NAMES[part]] = arrays

    def _derived_graph(self, origin: int, age: int) -> "CscGraph":
        if not self._backend().is_real:
            return cast(CscGraph, recorded.derived_graph(self, origin, age))
        handle = self._handle.derived(origin, age)
        graph: CscGraph | None = handle.twin()
        if graph is None:
            graph = self._twin_of(handle)
            for lineage in handle.kept_graphs():  # a reversed graph comes with its own reverse
                graph._derived_graph(*lineage)
            if graph._is_transient == self._is_transient:
                self._derived[recorded.graph_name(origin, age)] = graph
        return graph

    def _caching(self, transient: bool) -> "CscGraph":
        if transient == self._is_transient:
            return self
        backend = self._backend()
        if not backend.is_real:
            copy = CscGraph._from_state(self._state())
        elif backend.is_transient() != self._is_transient:
            copy = self._twin_of(self._handle.copy(), self._is_pooling)
        else:
            return self  # its library is not the one that is traced or captured
        copy._original = self
        return copy

    def _oriented_part(self, part: Part, is_reversed: bool) -> Array:
        return (self.reverse() if is_reversed else self)._part(part)

    def _part(self, part: Part) -> Array:
        if self._backend().is_real:
            return self._handle.part(part, False)
        return recorded.part(self, part)

    def _unrelated(self, arrays: list[Array], num_src: Size) -> "CscGraph":
        """A graph that inherits nothing."""
        return _new_graph(arrays, num_src)

    def _state(self) -> dict[str, Any]:
        """The graph as plain containers of arrays and numbers."""
        derived = {
            name: value._state() if isinstance(value, CscGraph) else list(value)
            for name, value in self._derived.items()
        }
        return {
            "arrays": list(self._arrays),
            "num_src": self._num_src,
            "doubts": list(self._doubts),
            "lineage": list(self._lineage),
            "is_pooling": self._is_pooling,
            "derived": derived,
        }

    @staticmethod
    def _from_state(state: dict[str, Any]) -> "CscGraph":
        graph = _new_graph(list(state["arrays"]), state["num_src"])
        graph._doubts, graph._is_pooling = list(state["doubts"]), state["is_pooling"]
        graph._lineage = list(state["lineage"])
        graph._derived = {
            name: CscGraph._from_state(value) if isinstance(value, dict) else value
            for name, value in state["derived"].items()
        }
        return graph

    def __getstate__(self) -> dict[str, Any]:
        self.check()
        return {
            "version": _PICKLE_VERSION,
            "arrays": self._arrays,
            "num_src": self._num_src,
            "lineage": self._lineage,
            "is_pooling": self._is_pooling,
            "groups": self._groups,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise ValueError(
                f"the pickled graph has version {state.get('version')}; "
                f"this gnnc reads {_PICKLE_VERSION}"
            )
        self._adopt(state["arrays"], state["num_src"])
        self._lineage = state["lineage"]
        self._is_pooling = state.get("is_pooling", False)
        self._groups = state.get("groups", ())


def from_edge_lists(
    lists: Sequence[Array],
    nodes: Sequence[tuple[Size, Size]],
    given: str = "edge_index",
    *,
    narrows: bool = False,
    are_trusted: bool = False,
) -> list[CscGraph]:
    """For [2, E] arrays of one library and device. One wait serves all their checks.

    If they `are_trusted` to be valid and sorted, the checks are doubts instead. If it `narrows`, a
    graph may be of int32 where that fits, so that kernels read half as much.
    """
    backend = backend_of(lists[0])
    if not backend.is_native or backend.is_transient():
        return [_from_one_list(*each, given) for each in zip(lists, nodes, strict=True)]
    made, statuses, known = backend.host.sort_lists([*lists], nodes, narrows, are_trusted)
    graphs = [
        _new_graph(csc if backend.is_torch else _read_only(csc), pair[0], is_eager=True)
        for csc, pair in zip(made, nodes, strict=True)
    ]
    for at, graph in enumerate(graphs):
        if are_trusted:
            graph._doubts = [(statuses[at, :3], given, (*graph._counts(),))]
        elif known[first := at * _STATUS_PITCH]:
            raise OutOfBoundsError(describe_fault(known[first : first + 3], graph._counts(), given))
    return graphs


def _from_one_list(edges: Array, nodes: tuple[Size, Size], given: str) -> CscGraph:
    backend, counts = backend_of(edges), Counts(*nodes, edges.shape[1])
    if backend.is_jax:
        return from_jax_edges.get()(edges, counts, given)
    arrays, doubts = backend.derive_checked(
        "from_edges", [backend.contiguous(edges)], counts, given
    )
    graph = _new_graph(arrays, counts.src)
    graph._doubts = doubts
    return graph


def _new_graph(arrays: list[Array], num_src: Size, is_eager: bool = False) -> CscGraph:
    graph = object.__new__(CscGraph)
    graph._adopt(arrays, num_src, is_eager)
    return graph
