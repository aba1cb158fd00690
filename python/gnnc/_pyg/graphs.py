"""The graph of an `edge_index` or a sparse matrix, kept for as long as that lives unedited."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch_geometric import EdgeIndex

from .._base.dtypes import DType
from .._graph.csc import CscGraph, from_edge_lists
from .._graph.edge_lists import Source, is_trusted, kept_graphs
from .._graph.lookups import kept_for, owner_of
from .._runtime.backend import backend_of
from .._torch import wrappers
from .._torch.edges import narrowed
from .refusal import Refusal

INDEX_TYPES: dict[Any, DType] = {torch.int64: "int64", torch.int32: "int32"}


class InvalidEdges(IndexError, ValueError):
    """An edge names a node that there is none of."""

    def __init__(self, problem: str, num_edges: int = 0) -> None:
        super().__init__(problem)
        self.num_edges = num_edges


def is_edge_list(tensor: torch.Tensor) -> bool:
    is_real = tensor.layout is torch.strided and not tensor.is_meta
    return is_real and tensor.dtype in INDEX_TYPES and tensor.ndim == 2 and tensor.shape[0] == 2


def is_captured(edges: torch.Tensor) -> bool:
    return edges.is_cuda and torch.cuda.is_current_stream_capturing()


def _indices_of(edges: Any) -> list[torch.Tensor]:
    if type(edges) is EdgeIndex:
        return [edges._data]
    if edges.layout is torch.strided:
        return [edges]
    if edges.layout is torch.sparse_coo:
        return [edges._indices()]
    if edges.layout is torch.sparse_csr:
        return [edges.crow_indices(), edges.col_indices()]
    return [edges.ccol_indices(), edges.row_indices()]


def _edge_list(edges: Any, indices: list[torch.Tensor]) -> torch.Tensor:
    """Sources and destinations, in the order of a sparse matrix's values."""
    if edges.layout is torch.strided:
        return indices[0]
    if edges.layout is torch.sparse_coo:
        if not edges.is_coalesced() and edges.detach().coalesce()._nnz() != edges._nnz():
            raise Refusal("its sparse matrix has repeated entries; coalesce it")
        return indices[0].flip(0)
    is_by_row = edges.layout is torch.sparse_csr
    return torch._convert_indices_from_csr_to_coo(*indices, transpose=is_by_row)


def new_graphs(lists: Sequence[Any], counts: Sequence[tuple[int, int]]) -> list[CscGraph]:
    """Graphs that nothing else keeps."""
    lists = [_edge_list(edges, _indices_of(edges)) for edges in lists]
    if isinstance(lists[0], FakeTensor) or is_captured(lists[0]):
        lists = [*map(narrowed, lists, counts)]
    try:
        are_trusted = all(map(is_trusted, lists, counts))
        return from_edge_lists(lists, counts, narrows=True, are_trusted=are_trusted)
    except ValueError as error:
        raise InvalidEdges(str(error), lists[0].shape[1]) from None


def _recorded(edges: FakeTensor, counts: tuple[int, int]) -> CscGraph:
    """Under torch.export. The layers share it for as long as one recording lasts."""
    mode = get_proxy_mode()
    kept, key = kept_for([edges], "PyG"), str(counts)  # symbols have no hash
    evidence = edges._version, mode and weakref.ref(mode)
    known, graph = kept.graphs.get(key, (None, None))
    if graph is None or known != evidence:
        graph = kept.keep(key, evidence, new_graphs([edges], [counts])[0])
    return graph


def _source(edges: Any, counts: tuple[int, int]) -> Source:
    indices = _indices_of(edges)
    last = indices[-1]
    has_versions = edges.is_cuda and not (edges.is_inference() or last.is_inference())
    versions = (edges._version, last._version) if has_versions else None
    return Source(owner_of(edges) if last is edges else edges, indices, counts, versions)


def graphs_of(lists: Sequence[Any], counts: Sequence[tuple[int, int]]) -> list[CscGraph]:
    """Of one tensor, or of several views of one. A single wait for the device serves them all."""
    first = lists[0]
    if torch._C._are_functorch_transforms_active() or wrappers.is_wrapped(first):
        if wrappers.is_batched(first):
            raise Refusal("vmap maps over its edge_index")
        with wrappers.outside_transforms():
            return graphs_of([*map(wrappers.innermost, lists)], counts)
    if isinstance(first, FakeTensor):
        return [*map(_recorded, lists, counts)]
    if is_captured(first):
        return new_graphs(lists, counts)  # which each replay then does again

    def make(positions: list[int]) -> list[CscGraph]:
        return new_graphs([lists[at] for at in positions], [counts[at] for at in positions])

    sources = [*map(_source, lists, counts)]
    return kept_graphs(backend_of(sources[0].arrays[-1]), "PyG", sources, make)
