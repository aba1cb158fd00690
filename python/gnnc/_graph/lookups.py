"""Checks arrays of indices and lists of edges, and keeps the graphs that stand for them."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._arrays.devices import CPU
from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._arrays.sizes import Size, is_known
from .._base.hooks import Hook
from .._errors import OutOfBoundsError
from .._runtime.backend import Backend, backend_of
from .._runtime.derivations import Counts
from .._runtime.doubts import LOOKUP, Witness
from .._runtime.programs import Part
from .csc import CscGraph, _new_graph
from .topology import Topology

_MOST_FOR_ONE_SOURCE = 8
_Made = TypeVar("_Made")

jax_lookup: Hook[Callable[[Sequence[Any], Hashable, Callable[[], Array], Size], CscGraph]] = Hook()


def graph_of(ids: Array, rows: Size) -> CscGraph:
    backend = backend_of(ids)
    ids = ids if ids.ndim == 1 else ids.reshape(-1)
    if is_known(rows == 0) and is_known(ids.shape[0] > 0):
        raise OutOfBoundsError("any index is out of bounds for an axis of size 0")
    # A wrong index that cannot be waited for makes every index 0.
    counts = Counts(rows, 1, ids.shape[0])
    arrays, doubts = backend.derive_checked("lookup", [backend.contiguous(ids)], counts, LOOKUP)
    graph = _new_graph(arrays, rows)
    graph._doubts = doubts
    return graph


class _Kept:
    """The graphs made from some arrays and graphs, for as long as all of those live."""

    def __init__(self, key: Hashable, owners: Sequence[Any]) -> None:
        kept = _kept
        self.references = [weakref.ref(owner, lambda _: kept.pop(key, None)) for owner in owners]
        self.graphs: dict[Hashable, tuple[Any, Any]] = {}

    def keep(self, part: Hashable, evidence: Any, graph: _Made) -> _Made:
        others = [entry for entry in list(self.graphs.items()) if entry[0] != part]
        self.graphs = dict([*others[1 - _MOST_FOR_ONE_SOURCE :], (part, (evidence, graph))])
        return graph


_kept: dict[Hashable, _Kept] = {}


def kept_for(owners: Sequence[Any], purpose: str = "") -> _Kept:
    """The graphs for one `purpose` do not crowd out those for another."""
    key = purpose, *map(id, owners)
    return _kept.get(key) or _kept.setdefault(key, _Kept(key, owners))


def owner_of(source: Any) -> Any:
    """`edge_index[0]` is a new array each time, so a view counts as a part of its base."""
    if isinstance(source, np.ndarray):
        return source.base if isinstance(source.base, np.ndarray) else source
    return source._base if is_torch(source) and source._base is not None else source


def _backend_for(array: Array, likely: Backend) -> Backend:
    """A call's arrays are mostly of its own library, which is quicker to ask."""
    return likely if likely.owns(array) else backend_of(array)


def _versions(backend: Backend, arrays: Sequence[Array]) -> Hashable | None:
    """None if an edit might go unseen. Parameters are often edited through `.data`."""
    versions = []
    for array in arrays:
        version = _backend_for(array, backend).version_of(array)
        if version is None or array.is_floating_point():
            return None
        versions.append(version)
    return tuple(versions)


def lookup(
    backend: Backend, sources: Sequence[Any], recipe: Hashable, ids: Callable[[], Array], rows: Size
) -> CscGraph:
    """The graph of `ids()`, which depend only on `recipe` and on the arrays and graphs
    `sources`."""
    if backend.is_jax:
        return jax_lookup.get()(sources, recipe, ids, rows)
    return _kept_graph(backend, sources, recipe, ids, rows, graph_of, _is_lookup_of)


def graph_of_computed_edges(
    sources: Sequence[Array],
    recipe: Hashable,
    edges: Callable[[], Array],
    counts: tuple[Size, Size],
) -> CscGraph:
    """The graph of `edges()`, which depend only on `recipe` and on `sources`."""
    if not sources:
        return CscGraph.from_edges(edges(), counts)
    backend = backend_of(sources[0])
    # Unlike their check, the sorting of the edges is not waited for, so it serves one stream.
    recipe = recipe, backend.stream()
    return _kept_graph(backend, sources, recipe, edges, counts, CscGraph.from_edges, _has_edges)


def _are_equal(backend: Backend, a: Array, b: Array) -> bool:
    to_numpy = _backend_for(a, backend).to_numpy
    return np.array_equal(to_numpy(a), to_numpy(b))


def _is_lookup_of(backend: Backend, graph: CscGraph, ids: Array) -> bool:
    return _are_equal(backend, graph.indices, ids.reshape(-1))


def _has_edges(backend: Backend, graph: CscGraph, edges: Array) -> bool:
    ends = graph._part(Part.SOURCES), graph._part(Part.DESTINATIONS)
    return _are_equal(backend, ends[0], edges[0]) and _are_equal(backend, ends[1], edges[1])


def _kept_graph(
    backend: Backend,
    sources: Sequence[Any],
    recipe: Hashable,
    compute: Callable[[], Array],
    counts: Any,
    make: Callable[[Array, Any], CscGraph],
    is_of: Callable[[Backend, CscGraph, Array], bool],
) -> CscGraph:
    """`make(compute(), counts)`, which is kept, with all that it derives.

    Memory on the host is compared to see if the graph is still right. A GPU's would take a
    synchronisation, so there torch's versions tell, and the device verifies what they may have
    missed.
    """
    on_host = backend.device == CPU
    if not sources or backend.is_transient():
        return make(compute(), counts)
    arrays = [source for source in sources if not isinstance(source, Topology)]
    versions = () if on_host else _versions(backend, arrays)
    if versions is None:
        return make(compute(), counts)

    views = [_backend_for(array, backend).view(array) for array in arrays]
    kept, part = kept_for([owner_of(source) for source in sources]), (recipe, counts, *views)
    (known, witness), found = kept.graphs.get(part, ((None, None), None))
    graph: CscGraph | None = found
    if (
        graph is not None
        and witness
        and known == versions
        and witness.vouches(arrays, graph._doubts)
    ):
        return graph

    # Checking the indices waits for these digests too, so any stream may verify them later.
    witness = None if on_host else Witness(backend, arrays)
    array = compute()
    if graph is not None and on_host and is_of(backend, graph, array):
        return graph
    return kept.keep(part, (versions, witness), make(array, counts))
