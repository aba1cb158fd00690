"""The graphs of lists of edges that a caller passes again and again, as PyG's users do.

Memory on the host is compared with a copy to see if it is still the same. On a GPU that would take
a synchronisation. So torch's versions tell, and the device verifies what they may have missed.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.devices import CPU
from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._arrays.sizes import Size
from .._runtime.backend import Backend, backend_of
from .._runtime.doubts import Digests, Witness
from .csc import CscGraph, from_edge_lists
from .lookups import kept_for, owner_of

NodeCounts = tuple[Size, Size]


class Source(NamedTuple):
    """What one graph is made from."""

    owner: Any
    """The graph is kept for as long as this lives."""
    arrays: Sequence[Array]
    counts: NodeCounts
    version: Hashable | None
    """None if the arrays have to be compared."""


class _Evidence(NamedTuple):
    version: Hashable | None
    stream: int
    witness: Witness | None
    copies: list[Array]


def trust(edges: Array, least_counts: Mapping[int, NodeCounts]) -> None:
    """Says that `edges` are in the order of their destinations until they are edited.
    `least_counts` has, for some lengths, the nodes among which those first edges lie."""
    kept_for([edges], "trusted").keep(None, edges._version, least_counts)


def is_trusted(edges: Array, counts: NodeCounts) -> bool:
    """Whether a check of a tensor, or of its first columns, is not worth waiting for."""
    if not is_torch(edges) or not edges.is_cuda or edges.is_inference():
        return False
    whole = owner_of(edges)
    version, least_counts = kept_for([whole], "trusted").graphs.get(None, (None, {}))
    least = least_counts.get(edges.shape[1])
    return (
        least is not None
        and (version, whole.data_ptr(), whole.stride())
        == (edges._version, edges.data_ptr(), edges.stride())
        and least[0] <= counts[0]
        and least[1] <= counts[1]
    )


def _are_equal(a: Array, b: Array) -> bool:
    return bool(a.equal(b) if is_torch(a) else np.array_equal(a, b))


def kept_graphs(
    backend: Backend,
    purpose: str,
    sources: Sequence[Source],
    make: Callable[[list[int]], list[CscGraph]],
) -> list[CscGraph]:
    """`make` gives the graphs of the sources at some positions."""
    stream, verifying = backend.stream(), Digests(backend, records=False)
    graphs: list[Any] = []
    missing = {}
    for owner, arrays, counts, version in sources:
        kept, key = kept_for([owner], purpose), (counts, backend.view(arrays[-1]))
        known, graph = kept.graphs.get(key, (None, None))
        if not (
            known
            and known[:2] == (version, stream)
            and (
                known.witness.vouches(arrays, graph._doubts, verifying)
                if known.witness
                else all(map(_are_equal, known.copies, arrays))
            )
        ):
            missing[len(graphs)] = kept, key
        graphs.append(graph)
    verifying.launch()
    if not missing:
        return graphs

    recording, evidence = Digests(backend, records=True), []
    for at, graph in zip(missing, make([*missing]), strict=True):
        _, arrays, _, version = sources[at]
        witness = None if version is None else Witness(backend, arrays, recording)
        copies = [] if witness else [*map(backend.copy, arrays)]
        evidence.append(_Evidence(version, stream, witness, copies))
        graphs[at], graph._is_shown = graph, False
    recording.launch()
    for (at, (kept, key)), each in zip(missing.items(), evidence, strict=True):
        kept.keep(key, each, graphs[at])
    return graphs


def graphs_of_edges(lists: Sequence[Array], counts: Sequence[NodeCounts]) -> list[CscGraph]:
    """`CscGraph.from_edges` of each, for a function that is given the lists at each call."""
    backend = backend_of(lists[0])
    if backend.is_jax or not all(map(backend.owns, lists)):
        if len(lists) > 1:
            return [graphs_of_edges([a], [n])[0] for a, n in zip(lists, counts, strict=True)]
        return [CscGraph.from_edges(lists[0], counts[0])._unpadded()]

    def make(positions: Sequence[int]) -> list[CscGraph]:
        chosen, sizes = [lists[at] for at in positions], [counts[at] for at in positions]
        return from_edge_lists(chosen, sizes, are_trusted=all(map(is_trusted, chosen, sizes)))

    if not backend.is_native or backend.is_transient():
        return [CscGraph.from_edges(*each) for each in zip(lists, counts, strict=True)]
    on_host = backend.device == CPU
    sources = [
        Source(owner_of(edges), [edges], sizes, None if on_host else backend.version_of(edges))
        for edges, sizes in zip(lists, counts, strict=True)
    ]
    return kept_graphs(backend, "edges", sources, make)
