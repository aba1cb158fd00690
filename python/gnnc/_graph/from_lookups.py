"""Graphs that are made from lookups: by a mask, or with two lookups as their ends."""

from collections.abc import Callable, Hashable, Sequence

from .._arrays.exchange import is_torch
from .._base.hooks import Hook
from . import lookups
from .csc import CscGraph

NEEDS_A_COUNT = (
    "it selects by a mask, so a shape depends on the data, which cannot be waited for under "
    "torch.compile, JAX or a CUDA graph's capture, nor be exported; use gnnc.where, or where= on a "
    "reduction"
)
_Make = Callable[[], CscGraph]

kept_by_jax: Hook[Callable[[Sequence[CscGraph], Hashable, _Make], CscGraph]] = Hook()


def _can_wait(graph: CscGraph) -> bool:
    backend = graph._backend()
    return backend.is_real and not backend.is_transient()


def _kept(sources: list[CscGraph], purpose: str, make: _Make) -> CscGraph:
    backend = sources[0]._backend()
    if backend.is_jax:
        graph = kept_by_jax.get()(sources, purpose, make)
    elif _can_wait(sources[0]):
        kept, stream = lookups.kept_for(sources, purpose), backend.stream()
        graph = kept.graphs.get(stream, (None, None))[1] or kept.keep(stream, None, make())
    else:
        graph = make()
    # A program that reads only this graph must still notice that a source is wrong or stale.
    known = set(map(id, graph._doubts))
    graph._doubts += [doubt for each in sources for doubt in each._doubts if id(doubt) not in known]
    return graph


def _selection(sources: list[CscGraph], make: _Make) -> CscGraph:
    if not _can_wait(sources[0]):
        raise TypeError(NEEDS_A_COUNT)
    return _kept(sources, "selection", make)


def chosen_by(mask: CscGraph) -> CscGraph:
    """The lookup of the positions at which the lookup `mask` has a 1."""

    def make() -> CscGraph:
        found = mask.indices.nonzero()
        return lookups.graph_of(found[:, 0] if is_torch(found) else found[0], mask.num_edges)

    return _selection([mask], make)


def subgraph(graph: CscGraph, chosen: CscGraph) -> CscGraph:
    """With the same nodes, and the edges that the lookup `chosen` names."""
    counts = graph.num_src_nodes, graph.num_dst_nodes
    return _selection(
        [graph, chosen], lambda: CscGraph.from_edges(graph.edge_index[:, chosen.indices], counts)
    )


def paired(sources: CscGraph, destinations: CscGraph) -> CscGraph:
    """Its edges go from the rows that one lookup names to those that the other names."""

    def make() -> CscGraph:
        edges = sources._backend().concat([sources.indices[None], destinations.indices[None]])
        counts = sources.num_src_nodes, destinations.num_src_nodes
        return CscGraph.from_edges(edges, counts)._unpadded()

    return _kept([sources, destinations], "pair", make)
