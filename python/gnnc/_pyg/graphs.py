"""The graph of an `edge_index` or a sparse matrix, kept for as long as that lives unedited."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch_geometric import EdgeIndex

from .._base.dtypes import DType
from .._graph.csc import CscGraph, PendingGraph, begin_from_edges
from .._graph.lookups import kept_for
from .._runtime.backend import backend_of
from .._runtime.doubts import Witness
from .._torch import wrappers
from .._torch.edges import narrowed
from .refusal import Refusal

INDEX_TYPES: dict[Any, DType] = {torch.int64: "int64", torch.int32: "int32"}


class InvalidEdges(IndexError, ValueError):
    """An edge names a node that there is none of."""

    def __init__(self, problem: str, num_edges: int = 0) -> None:
        super().__init__(problem)
        self.num_edges = num_edges


class _Evidence(NamedTuple):
    versions: tuple[int, ...] | None
    # Either the GPU verifies that the indices are the same, or the host compares them with copies.
    witness: Witness | None
    copies: list[torch.Tensor]
    stream: int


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


@contextlib.contextmanager
def _blaming(edges: torch.Tensor) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidEdges(str(error), edges.shape[1]) from None


def _make(edges: torch.Tensor, counts: tuple[int, int]) -> PendingGraph:
    with _blaming(edges):
        pending = begin_from_edges(narrowed(edges, counts), counts)

    def finish() -> CscGraph:
        """A bad index is reported as it was given."""
        with contextlib.suppress(ValueError):
            return pending()
        with _blaming(edges):
            return CscGraph.from_edges(edges, counts)

    return finish


def new_graph(edges: torch.Tensor, counts: tuple[int, int]) -> CscGraph:
    """One that nothing else keeps."""
    return _make(_edge_list(edges, _indices_of(edges)), counts)()


def _recorded(edges: FakeTensor, counts: tuple[int, int]) -> CscGraph:
    """Under torch.export. The layers share it for as long as one recording lasts."""
    mode = get_proxy_mode()
    kept, key = kept_for([edges], "PyG"), str(counts)  # symbols have no hash
    evidence = edges._version, mode and weakref.ref(mode)
    known, graph = kept.graphs.get(key, (None, None))
    if graph is None or known != evidence:
        graph = kept.keep(key, evidence, new_graph(edges, counts))
    return graph


def graph_of(edges: Any, counts: tuple[int, int]) -> CscGraph:
    return begin(edges, counts)()


def begin(edges: Any, counts: tuple[int, int]) -> PendingGraph:
    """Memory on the host is compared to see if it is still the same, and so is an inference
    tensor's. Otherwise that would take a synchronisation. So torch's versions tell, and the device
    verifies what they may have missed."""
    if torch._C._are_functorch_transforms_active() or wrappers.is_wrapped(edges):
        if wrappers.is_batched(edges):
            raise Refusal("vmap maps over its edge_index")
        with wrappers.outside_transforms():
            return begin(wrappers.innermost(edges), counts)
    if isinstance(edges, FakeTensor):
        return lambda: _recorded(edges, counts)
    indices, is_cuda = _indices_of(edges), edges.is_cuda
    if is_captured(edges):
        return _make(_edge_list(edges, indices), counts)  # which each replay then does again

    last = indices[-1]
    has_versions = is_cuda and not (edges.is_inference() or last.is_inference())
    versions = (edges._version, last._version) if has_versions else None
    # A slice is a new tensor each time, so it counts as a part of its base.
    base = edges._base if last is edges else None
    kept = kept_for([edges if base is None else base], "PyG")
    key = last.data_ptr(), last.shape, last.stride(), last.dtype, counts
    stream = torch._C._cuda_getCurrentRawStream(edges.device.index) if is_cuda else 0
    known, graph = kept.graphs.get(key, (None, None))
    if (
        graph is not None
        and known
        and (known.versions, known.stream) == (versions, stream)
        and (
            known.witness.vouches(indices, graph._doubts)
            if known.witness
            else all(map(torch.equal, known.copies, indices))
        )
    ):
        return lambda: graph

    pending = _make(_edge_list(edges, indices), counts)
    witness = Witness(backend_of(last), indices) if has_versions else None
    copies = [] if has_versions else [each.clone() for each in indices]
    return lambda: kept.keep(key, _Evidence(versions, witness, copies, stream), pending())
