"""Finds, and keeps, the eigenvector of the largest eigenvalue of a symmetric matrix on a graph."""

import hashlib
import weakref
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils import _pytree

from .._base.current_trace import state as _tracing
from .._graph.csc import CscGraph
from .._graph.snapshots import Snapshots
from .._graph.topology import Topology
from .._runtime import doubts
from .._runtime.backend import backend_of
from .._trace.arrays.value import Traced, as_array
from .._trace.graphs.snapshots import STEPS, TracedSnapshot
from .._trace.record.tracer import Prepared, Tracer
from . import wrappers

# A function of (graph, edge weights, [..., N] rows, *settings), followed by those settings.
Product = tuple[Any, ...]
Times = Callable[[Tensor], Tensor]

_MOST_DENSE_NODES = 256
_LANCZOS_STEPS, _MOST_RESTARTS, _TOLERANCE = 48, 64, 1e-11
_KEPT_ELEMENTS = 1 << 24
_ADVICE = "set the cell's lambda_max to a number, such as its largest_eigenvalue(g, edge_weight)"


class _Known:
    """A vector, and the means to verify the weights that it was found for. Their version would miss
    a write through `.data`, by another library or by a replay."""

    def __init__(self, vector: Tensor, weight: Tensor | None, owners: list[Tensor]) -> None:
        """`owners` are the tensors whose addresses are in its key."""
        self._vector, self._owners = vector, list(map(weakref.ref, owners))
        self._doubts: list[doubts.Doubt] = []
        if weight is not None and weight.is_cuda:
            self._witness = doubts.Witness(backend_of(weight), [weight])
            backend_of(weight).synchronize()  # so that any stream may verify it
        elif weight is not None:
            self._copy = weight.clone()

    def is_of(self, owners: list[Tensor]) -> bool:
        return all(a() is b for a, b in zip(self._owners, owners, strict=True))

    def vector_for(self, weight: Tensor | None) -> Tensor | None:
        """None for other weights. A GPU is not waited for, so there they give NaN, and a fault."""
        if weight is None or not weight.is_cuda:
            return self._vector if weight is None or torch.equal(weight, self._copy) else None
        if not self._witness.vouches([weight], self._doubts):
            return None
        vector = self._vector.clone()
        doubts.after_call(backend_of(weight), self._doubts, [vector])
        return vector


class _Kept:
    """One graph's vectors."""

    def __init__(self) -> None:
        self.by_contents: dict[Hashable, Tensor] = {}
        self.by_place: dict[Hashable, _Known] = {}
        self.captured: set[_Known] = set()
        """A CUDA graph may read these for as long as it may read the graph."""

    def trim(self, vector_size: int, weight_size: int) -> None:
        sizes = (self.by_contents, vector_size), (self.by_place, vector_size + weight_size)
        for entries, size in sizes:
            room = min(max(_KEPT_ELEMENTS // max(size, 1), 4), 1024)
            for key in list(entries)[:-room]:
                entries.pop(key, None)


_kept: weakref.WeakKeyDictionary[Topology, _Kept] = weakref.WeakKeyDictionary()


def top_eigenvector(product: Product, g: Any, weight: Any, dtype: torch.dtype) -> Any:
    """A unit vector, or zeros if no eigenvalue is positive. [T, E] weights give [T, N], and so do
    snapshots, whose weights are packed or, outside `jit`, a list.

    Inside `jit`, it is an argument that each call is given before the program runs.
    """
    if _tracing.tracer is None:
        return _find(product, g, weight, dtype)

    tracer, graph = Tracer.current(), g._in_trace()
    if isinstance(graph, TracedSnapshot):
        if weight is not None:
            node = as_array(weight).node
            weight = Traced(graph.scope.slices.get(node, node))
        vectors = top_eigenvector(product, graph.sequence, weight, dtype)
        return Traced(tracer.slice_of(vectors.node, vectors.dims[1:], graph.scope))

    sources, steps = [graph.node], []
    if weight is not None:
        sources.append(as_array(weight).node)
        steps = list(sources[1].dims[:-1])
    if graph.node.is_snapshots:
        steps = [graph.node.dims[STEPS]]
    arguments = [node for node, _ in tracer.arguments]
    if sources[-1] not in arguments:
        raise ValueError(
            "lambda_max='exact' is found before a jit function runs, so it cannot follow edge "
            f"weights that the function computes or scans; compute them outside, or {_ADVICE}"
        )

    def make(g: CscGraph | Snapshots, weight: Tensor | None = None) -> Tensor:
        if g._backend().is_traced:
            raise ValueError(
                f"torch.compile cannot find the lambda_max of a jit function; {_ADVICE}"
            )
        return _find(product, g._original or g, weight, dtype)

    advice = f"lambda_max='exact' is found in Python; {_ADVICE}"
    tracer.implied.append(Prepared(make, tuple(map(arguments.index, sources)), advice))
    dims = [*steps, graph.node.dims[1]]
    element: Any = str(dtype).removeprefix("torch.")
    return Traced(tracer.argument("eigenvector", dims, element))


def refuse_second_derivative(weight: Any) -> None:
    """Inside `jit`, for the weights of an eigenvector that the program takes as a constant."""
    if weight is not None:
        tracer = Tracer.current()
        tracer.first_order_only[tracer.unsliced(as_array(weight).node)] = (
            f"lambda_max='exact' has no second derivative by the edge weights; {_ADVICE}"
        )


@torch.compiler.disable
def _find(product: Product, g: CscGraph | Snapshots, weight: Any, dtype: torch.dtype) -> Tensor:
    pieces = [] if weight is None else weight if isinstance(weight, list) else [weight]
    if torch._C._are_functorch_transforms_active():
        if any(map(wrappers.is_batched, pieces)):
            raise ValueError(f"lambda_max='exact' cannot follow vmap over edge weights; {_ADVICE}")
        plain = _pytree.tree_map_only(Tensor, wrappers.innermost, weight)
        with wrappers.outside_transforms():
            return _find(product, g, plain, dtype)
    if pieces and str(pieces[0].device) != g.device:
        raise ValueError(f"edge_weight is on {pieces[0].device}, but g is on {g.device}; move one")
    kept, is_capturing = _kept.get(g) or _kept.setdefault(g, _Kept()), g._backend().is_transient()
    place, owners = _place_of(pieces)
    known = kept.by_place.get((product, dtype, place))
    if isinstance(weight, list):
        weight = torch.cat(weight)
    weight = None if weight is None else weight.detach()
    if known and known.is_of(owners):
        if is_capturing:
            kept.captured.add(known)
        if (vector := known.vector_for(weight)) is not None:
            return vector
    if is_capturing:
        raise ValueError(
            "lambda_max='exact' cannot be found during CUDA graph capture; call the cell once "
            f"beforehand with the same graph and constant edge weights, or {_ADVICE}"
        )

    contents = product, dtype, None if weight is None else _digest(weight)
    vector = kept.by_contents.pop(contents, None)
    if vector is None and isinstance(g, Snapshots):
        vector = _find_each(product, g, weight, dtype)
    elif vector is None:
        vector = _solve(product, cast(CscGraph, g), weight, dtype)
    kept.by_contents[contents] = vector
    if place is not None:
        kept.by_place[product, dtype, place] = _Known(vector, weight, owners)
    kept.trim(vector.numel(), 0 if weight is None else weight.numel())
    return vector


def _find_each(product: Product, g: Snapshots, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Each graph keeps its own vector too, for the other sequences that it is in."""
    with torch.inference_mode(False), torch.no_grad():
        vectors = torch.zeros(len(g), g.num_dst_nodes, dtype=dtype, device="cpu")
        for step, (graph, (first, end)) in enumerate(zip(g, pairwise(g._table), strict=True)):
            own = None if weight is None else weight[first:end]
            vectors[step] = _find(product, graph, own, dtype).cpu()
        return vectors.to(g.device)


def _place_of(weights: list[Tensor]) -> tuple[Hashable, list[Tensor]]:
    """What tells which weights these probably are without reading them, and the objects that keep
    it true. Learned weights have none: they change at each step."""
    if any(w.requires_grad or w.is_inference() for w in weights):
        return None, []
    place = tuple((w.data_ptr(), w.dtype, w.shape, w.stride(), w._version) for w in weights)
    return place, [w if w._base is None else w._base for w in weights]


def _digest(weight: Tensor) -> Hashable:
    data = weight.to("cpu", torch.float64).contiguous().numpy()
    return data.shape, hashlib.sha256(data).digest()


def _solve(product: Product, g: CscGraph, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    function, *settings = product
    nodes = g.num_dst_nodes
    solver = _by_dense_matrix if nodes <= _MOST_DENSE_NODES else _by_lanczos

    def solve(weight: Tensor | None) -> Tensor:
        value, vector = solver(lambda rows: function(g, weight, rows, *settings), nodes, g.device)
        # Only rounding keeps the Laplacian of a graph with nothing but loops from being zero.
        return vector.cpu() * (value > 1e-14)

    steps = () if weight is None else weight.shape[:-1]
    with torch.inference_mode(False), torch.no_grad():
        vectors = torch.zeros(*steps, nodes, dtype=dtype, device="cpu")
        if weight is None and nodes:
            vectors[:] = solve(None)
        elif weight is not None and vectors.numel():
            for vector, row in zip(*torch.atleast_2d(vectors, weight.double()), strict=True):
                vector[:] = solve(row)
        # The copy is waited for, so any stream may use it.
        return vectors.to(g.device)


def _top_of(matrix: Tensor) -> tuple[float, Tensor]:
    if not matrix.isfinite().all():
        raise ValueError("to find lambda_max, edge weights must be finite, and no degree negative")
    values, vectors = torch.linalg.eigh(matrix.cpu())
    return float(values[-1]), vectors[:, -1].to(matrix.device)


def _by_dense_matrix(times: Times, nodes: int, device: str) -> tuple[float, Tensor]:
    return _top_of(times(torch.eye(nodes, dtype=torch.float64, device=device)))


def _by_lanczos(times: Times, nodes: int, device: str) -> tuple[float, Tensor]:
    """Restarted from its best vector, until that is an eigenvector or the restarts run out."""
    generator = torch.Generator().manual_seed(0)
    vector = torch.randn(nodes, generator=generator, dtype=torch.float64, device="cpu").to(device)
    basis = vector.new_empty(_LANCZOS_STEPS, nodes)
    for _ in range(_MOST_RESTARTS):
        projected = vector.new_zeros(_LANCZOS_STEPS, _LANCZOS_STEPS)
        for size in range(1, _LANCZOS_STEPS + 1):
            basis[size - 1] = vector / vector.norm()
            known, image = basis[:size], times(basis[size - 1])
            projected[size - 1, :size] = overlaps = known @ image
            vector = image - overlaps @ known
            vector -= (known @ vector) @ known  # Once more, for what rounding left.
            if not vector.norm() > _TOLERANCE * image.norm():
                break
        value, weights = _top_of(projected[:size, :size])
        residual, vector = abs(weights[-1]) * vector.norm(), weights @ known
        if residual <= _TOLERANCE * abs(value):
            break
    return value, vector
