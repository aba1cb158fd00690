"""Traces one method of a layer."""

from typing import Any

import torch

from .._base import pytrees
from .._base.dtypes import INDICES
from .._jit.effects import require_plain_containers
from .._trace.arrays import session
from .._trace.arrays.value import Traced, TracedSize
from . import calls, hooks
from .calls import Form, Key
from .refusal import Refusal
from .stand_ins import Adjacency, Edges


def _arguments(layer: Any, g: Any, tensors: dict[Key, Any], form: Form) -> dict[Key, Any]:
    given: dict[Key, Any] = tensors | dict(form.constants)
    if form.edges is None:
        for x in pytrees.leaves_of(tensors):
            # So that a look at the number of edges, before they are a graph, does not fix it.
            is_listed = isinstance(x, Traced) and x.node.dtype in INDICES and x.ndim == 2
            if is_listed and x.dims[0].root.hint == 2:
                x.dims[1].root.roles.add((x.dims[1].origin, "edges"))
        return given
    is_flipped = calls.is_flipped(layer)
    counts = g.node.dims[1::-1] if is_flipped else g.node.dims[:2]
    for key, place, row in form.nodes:
        x = tensors[key] if place is None else tensors[key][place]
        x.dims[calls.node_axis(layer, x.ndim)].join(counts[row], "the layer")

    weights = given.pop(calls.WEIGHTS, None)
    edges: Any
    if form.index_type is None:
        edges, weights = Adjacency(g, weights), None
    else:
        edges = Edges(g, is_flipped, form.index_type, form.sized).tensor()
    given[form.edges] = edges
    if form.is_cached:
        vars(layer)[calls.CACHE] = edges, weights
        given[form.edges] = Edges(g, is_flipped, "int64").tensor()
        given[form.edges].absence = "it uses both its cached graph and the one that it is given"
        given[form.edges].facts.clear()
    if form.size:
        key, known = form.size
        given[key] = tuple(TracedSize(n) if k else None for n, k in zip(counts, known, strict=True))
    return given


def _require_tensors(tree: Any) -> None:
    require_plain_containers(tree)
    for leaf in pytrees.leaves_of(tree):
        if getattr(leaf, "facts", {}).get("sized") or isinstance(leaf, Adjacency):
            raise Refusal("it returns or keeps a sparse matrix or an EdgeIndex")
        if leaf is not None and not isinstance(leaf, torch.Tensor):
            raise Refusal(f"it returns a {type(leaf).__name__}")


def trace(layer: Any, g: Any, tensors: dict[Key, Any], form: Form) -> Any:
    now, cache = session.current(), vars(layer).get(calls.CACHE)
    now.follows_torch = True
    given = _arguments(layer, g, tensors, form)
    lent = vars(layer).get(calls.CACHE)
    args = [given[at] for at in range(sum(type(key) is int for key in given))]
    kwargs = {key: value for key, value in given.items() if type(key) is str}
    with hooks.refusing():
        result = getattr(layer._gnnc_original, form.method)(layer, *args, **kwargs)
    if now.failure:
        raise now.failure
    _require_tensors(result)
    memories = [x.memory for x in pytrees.leaves_of(result) if isinstance(x, Traced)]
    if any(memory.is_callers and memory.edits for memory in memories):
        raise Refusal("it returns an argument that it has edited, and not a copy")
    if (kept := vars(layer).get(calls.CACHE)) is not lent:
        _require_tensors(kept)
    elif form.is_cached:
        vars(layer)[calls.CACHE] = cache
    return result
