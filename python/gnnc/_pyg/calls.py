"""Sorts the arguments of a layer's method into its graph, its tensors and the rest."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch_geometric import EdgeIndex

from .._base.dtypes import DType
from .._graph.csc import CscGraph
from .graphs import INDEX_TYPES, is_edge_list
from .refusal import Refusal

Key = int | str  # an argument's position or keyword

METHODS = ("forward", "propagate", "edge_updater")
CACHE = "_cached_edge_index"
"""Where a layer with `cached=True` keeps its first graph, and that graph's weights."""
WEIGHTS = " weights"
"""The key for a sparse matrix's values, or for the weights in the cache."""

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
_CONSTANTS = (type(None), bool, int, float, str)


class Form(NamedTuple):
    """All that a trace depends on, besides the layer and the kinds of its tensors."""

    method: str
    edges: Key
    index_type: DType | None  # None for a sparse matrix
    sized: tuple[bool, ...] | None  # as in `Edges`
    is_cached: bool
    size: tuple[Key, tuple[bool, ...]] | None  # the argument `size`, and which entries it has
    nodes: tuple[tuple[Key, int | None, int], ...]  # argument, place in a pair, row of the edges
    constants: tuple[tuple[Key, Any], ...]
    default_dtype: str  # a dtype itself would keep calls from their native plans


class Call(NamedTuple):
    form: Form
    edges: Any
    counts: tuple[int, int]  # of the nodes that each row of the edges names
    tensors: dict[Key, Any]  # and floats
    has_both_counts: bool  # rather than one that stands for both


@functools.cache
def _parameter_names(function: Any) -> dict[Key, str]:
    return dict(enumerate(list(inspect.signature(function).parameters)[1:]))


def _is_tensor(value: Any) -> bool:
    return type(value) in _TENSORS or (type(value) is FakeTensor and torch.compiler.is_exporting())


def _is_dense(value: Any) -> bool:
    return _is_tensor(value) and value.layout is torch.strided and not value.is_meta


def _looks_like_edges(value: Any) -> bool:
    if type(value) is EdgeIndex:
        return not value.is_meta
    if not _is_tensor(value) or value.is_meta:
        return False
    if value.layout is torch.strided:
        return is_edge_list(value)
    return value.layout in _SPARSE and value.ndim - value.dense_dim() == 2


def node_axis(layer: Any, rank: int) -> int:
    axis: int = vars(layer).get("node_dim", -2)
    return axis % rank if -rank <= axis < rank else 0


def is_flipped(layer: Any) -> bool:
    """Whether messages go from the second row of the edges to the first."""
    return bool(vars(layer).get("flow") == "target_to_source")


def _node_inputs(
    layer: Any, method: str, tensors: dict[Key, Any], names: dict[Key, str]
) -> Iterator[tuple[Key, tuple[int, ...]]]:
    """The arguments with a row for each node, and the rows of the edges that index them.

    For `forward` this is a guess. If it is wrong, the trace finds sizes that differ, and fails.
    """
    if method == "forward":
        named = [key for key in tensors if names.get(key, key) == "x"]
        pairs = [key for key, value in tensors.items() if type(value) is tuple and len(value) == 2]
        yield from ((key, (0, 1)) for key in dict.fromkeys((named or [*tensors])[:1] + pairs))
        return
    target = int(not is_flipped(layer))
    for name in layer._user_args if method == "propagate" else layer._edge_user_args:
        if name[-2:] in ("_i", "_j") and name[:-2] in tensors:
            yield name[:-2], (target if name[-1] == "i" else 1 - target,)


def count_nodes(
    layer: Any, method: str, tensors: dict[Any, Any], names: dict[Key, str], counts: list[Any]
) -> list[tuple[Key, int | None, int]]:
    """Fills in the `counts` that are None, and gives the tensors that have them as in `Form`."""
    nodes = []
    for key, rows in _node_inputs(layer, method, tensors, names):
        value = tensors[key]
        is_pair = type(value) in (tuple, list)
        for row in (0, 1)[: len(value)] if is_pair else rows:
            x = value[row] if is_pair else value
            if isinstance(x, torch.Tensor) and x.ndim:
                count = x.shape[node_axis(layer, x.ndim)]
                if counts[row] is None or counts[row] == count:
                    counts[row] = count
                    nodes.append((key, row if is_pair else None, row))
    return nodes


def _values_of(matrix: Any) -> torch.Tensor:
    if matrix.layout is not torch.sparse_coo or matrix.is_coalesced():
        return matrix.values()
    if matrix.requires_grad:
        raise Refusal("its sparse matrix needs a gradient and is not coalesced")
    return matrix._values()


def sort(layer: Any, function: Any, method: str, args: Any, kwargs: dict[str, Any]) -> Call:
    names = _parameter_names(function)
    given: dict[Key, Any] = dict(enumerate(args))
    given.update(kwargs.items())
    found = [key for key in given if names.get(key, key) == "edge_index"]
    found = found or [key for key, value in given.items() if _looks_like_edges(value)]
    if not found:
        raise Refusal("none of its arguments is an edge_index")
    edges = given.pop(found[0])

    tensors: dict[Key, Any] = {}
    floats: dict[Key, Any] = {}
    constants, size = [], None
    counts: list[Any] = [None, None]
    for key, value in given.items():
        parts = value if type(value) in (tuple, list) else (value,)
        if isinstance(value, float):
            floats[key] = float(value)
        elif type(value) is tuple and {*map(type, value)} == {float}:
            floats[key] = value
        elif type(value) in _CONSTANTS:
            constants.append((key, value))
        elif all(part is None or _is_dense(part) or type(part) is CscGraph for part in parts):
            tensors[key] = value
        elif names.get(key, key) == "size" and len(parts) == 2 and _are_counts(parts):
            counts, size = list(parts), (key, tuple(n is not None for n in parts))
        elif type(value) is tuple and all(type(part) in _CONSTANTS for part in parts):
            constants.append((key, value))
        else:
            odd = next(part for part in parts if part is not None and not _is_dense(part))
            raise Refusal(f"its argument {names.get(key, key)} holds {_describe(odd)}")

    cache = vars(layer).get(CACHE) if method == "forward" else None
    is_cached = type(cache) is tuple and len(cache) == 2
    weights = None
    if cache and is_cached:
        edges, weights = cache
    if not _looks_like_edges(edges):
        raise Refusal(f"its graph is {_describe(edges)}")
    index_type = sized = None
    if type(edges) is EdgeIndex:
        is_fused = getattr(layer, "SUPPORTS_FUSED_EDGE_INDEX", False) and edges.is_sorted_by_col
        if is_fused and is_flipped(layer):
            raise Refusal("PyG ignores its flow for an EdgeIndex that is sorted by column")
        counts = list(edges.sparse_size())
        index_type, sized = INDEX_TYPES[edges.dtype], tuple(n is not None for n in counts)
    elif edges.layout is torch.strided:
        index_type = INDEX_TYPES[edges.dtype]
    else:
        counts, weights = [edges.shape[1], edges.shape[0]], _values_of(edges)

    nodes = count_nodes(layer, method, tensors, names, counts)
    if counts == [None, None]:
        raise Refusal("its arguments do not say how many nodes there are")
    tensors.update(floats)
    if weights is not None:
        tensors[WEIGHTS] = weights
    first, second = counts
    graph = found[0], index_type, sized, is_cached
    form = Form(method, *graph, size, (*nodes,), (*constants,), str(torch.get_default_dtype()))
    pair = second if first is None else first, first if second is None else second
    return Call(form, edges, pair, tensors, None not in counts)


def _are_counts(parts: Any) -> bool:
    return all(part is None or (type(part) is int and part >= 0) for part in parts)


def _describe(value: Any) -> str:
    if type(value) not in _TENSORS:
        return f"a {type(value).__name__}"
    if value.is_meta or value.layout is not torch.strided:
        return "a meta tensor" if value.is_meta else "a sparse tensor"
    return f"a tensor of {value.dtype} with shape {tuple(value.shape)}"
