"""A graph as one of torch's pytrees, so that it can be an input of an exported program.

Each count that no array tells, such as that of the sources, is the length of an empty tensor, so
torch can make it dynamic. The context is the rest of the graph's state, with a mark for each leaf.
"""

import ast
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

from .._arrays.library import Array
from .._arrays.sizes import Size
from .._base import pytrees
from .._graph.csc import CscGraph

_ARRAY, _COUNT = "#array", "#count"


def _parts_of(state: Any) -> tuple[pytrees.Structure, tuple[Any, ...]]:
    leaves: list[tuple[str, Any]] = []
    structure = pytrees.flatten(state, "the graph", leaves)
    return structure, tuple([leaf for _, leaf in leaves])


def _state_of(context: Any) -> Any:
    return pytrees.unflatten(context[0], iter(context[1]))


def _holder_of(graph: CscGraph, position: int, count: Size) -> Array:
    """torch.export takes its inputs apart several times, and knows a tensor by its identity."""
    if torch.compiler.is_dynamo_compiling() or type(graph.offsets) is not torch.Tensor:
        return graph.offsets.new_empty((count, 0))
    holder = graph._count_holders.get(position)
    if holder is None or holder.shape != (count, 0):
        with _disable_current_modes():
            holder = graph.offsets.new_empty((count, 0))
        graph._count_holders = {**graph._count_holders, position: holder}
    return holder


def _flatten(graph: CscGraph) -> tuple[list[Array], Any]:
    state = graph._state()
    if not graph._is_prepared:  # or its structure would change as calls fill its cache
        state["derived"] = {}
    structure, leaves = _parts_of(state)
    if not isinstance(graph.offsets, torch.Tensor):
        return [], (structure, leaves)
    tensors, marks = [], []
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
            leaf = _ARRAY
        elif isinstance(leaf, (int, torch.SymInt)) and not isinstance(leaf, bool):
            tensors.append(_holder_of(graph, len(tensors), leaf))
            leaf = _COUNT
        marks.append(leaf)
    return tensors, (structure, tuple(marks))


def _flatten_with_keys(graph: CscGraph) -> tuple[list[tuple[Any, Array]], Any]:
    tensors, context = _flatten(graph)
    return [(_pytree.SequenceKey(index), each) for index, each in enumerate(tensors)], context


def _unflatten(children: Iterable[Any], context: Any) -> Any:
    tensors = list(children)
    # Callers that only visit the leaves put anything in their place.
    if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        return tensors
    leaves, holders, position = [], {}, 0
    for leaf in context[1]:
        if isinstance(leaf, str) and leaf in (_ARRAY, _COUNT):
            if leaf == _COUNT:
                holders[position] = tensors[position]
            leaf = tensors[position] if leaf == _ARRAY else tensors[position].shape[-2]
            position += 1
        leaves.append(leaf)
    graph = CscGraph._from_state(_state_of((context[0], leaves)))
    graph._is_prepared, graph._count_holders = bool(graph._derived), holders
    return graph


_pytree.register_pytree_node(
    CscGraph,
    _flatten,
    _unflatten,
    serialized_type_name="gnnc.CscGraph",
    to_dumpable_context=lambda context: repr(_state_of(context)),
    from_dumpable_context=lambda text: _parts_of(ast.literal_eval(text)),
    flatten_with_keys_fn=_flatten_with_keys,
)
