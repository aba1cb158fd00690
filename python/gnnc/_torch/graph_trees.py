"""A graph as one of torch's pytrees, so that it can be an input of an exported program.

Each count that no array tells, such as that of the sources, is the length of an empty tensor, so
torch can make it dynamic. The context is the `repr` of the graph's state without those leaves.
"""

import ast
import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree

from .._arrays.library import Array
from .._base import pytrees
from .._graph.csc import CscGraph

_ARRAY, _COUNT = 0, 1


def _flatten(graph: CscGraph) -> tuple[list[Array], Any]:
    if not isinstance(graph.offsets, torch.Tensor):
        return [], graph
    leaves = []

    def mark(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            leaves.append(leaf)
            return _ARRAY
        if type(leaf) in (int, torch.SymInt):
            leaves.append(graph.offsets.new_empty((leaf, 0)))
            return _COUNT
        return leaf

    state = graph._state()
    if not graph._is_prepared:  # or its structure would change as calls fill its cache
        state["derived"] = {}
    return leaves, repr(pytrees.map_leaves(mark, state))


def _flatten_with_keys(graph: CscGraph) -> tuple[list[tuple[Any, Array]], Any]:
    tensors, context = _flatten(graph)
    return [(_pytree.SequenceKey(index), each) for index, each in enumerate(tensors)], context


_marked_state = functools.cache(ast.literal_eval)


def _unflatten(children: Iterable[Any], context: Any) -> Any:
    if isinstance(context, CscGraph):
        return context
    tensors = list(children)
    # Callers that only visit the leaves put anything in their place.
    if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        return tensors

    def restore(mark: Any) -> Any:
        if type(mark) is not int:
            return mark
        return tensors.pop(0) if mark == _ARRAY else tensors.pop(0).shape[-2]

    graph = CscGraph._from_state(pytrees.map_leaves(restore, _marked_state(context)))
    graph._is_prepared = bool(graph._derived)
    return graph


_pytree.register_pytree_node(
    CscGraph,
    _flatten,
    _unflatten,
    serialized_type_name="gnnc.CscGraph",
    flatten_with_keys_fn=_flatten_with_keys,
)
