"""The places that a mask chooses, and the edges among them, as graphs."""

from collections.abc import Callable

from .._arrays.exchange import is_torch
from . import lookups
from .csc import CscGraph

NEEDS_A_COUNT = (
    "it selects by a mask, so a shape depends on the data, which cannot be waited for under "
    "torch.compile, JAX or a CUDA graph's capture, nor be exported; use gnnc.where, or where= on a "
    "reduction"
)


def _kept(sources: list[CscGraph], make: Callable[[], CscGraph]) -> CscGraph:
    backend = sources[0]._backend()
    if not backend.is_real or backend.is_transient():
        raise TypeError(NEEDS_A_COUNT)
    kept, stream = lookups.kept_for(sources, "selection"), backend.stream()
    _, graph = kept.graphs.get(stream, (None, None))
    graph = graph or kept.keep(stream, None, make())
    # A program that reads only this graph must still notice that a kept source is stale.
    known = set(map(id, graph._doubts))
    graph._doubts += [doubt for each in sources for doubt in each._doubts if id(doubt) not in known]
    return graph


def chosen_by(mask: CscGraph) -> CscGraph:
    """The lookup of the positions at which the lookup `mask` has a 1."""

    def make() -> CscGraph:
        found = mask.indices.nonzero()
        return lookups.graph_of(found[:, 0] if is_torch(found) else found[0], mask.num_edges)

    return _kept([mask], make)


def subgraph(graph: CscGraph, chosen: CscGraph) -> CscGraph:
    """With the same nodes, and the edges that the lookup `chosen` names."""
    counts = graph.num_src_nodes, graph.num_dst_nodes
    return _kept(
        [graph, chosen], lambda: CscGraph.from_edges(graph.edge_index[:, chosen.indices], counts)
    )
