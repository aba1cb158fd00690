"""Traces one method of a layer."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._base import pytrees
from .._trace.arrays.value import Traced
from . import calls, effects, hooks, operations, session, surroundings, utilities
from .calls import Form, Key
from .redirection import lock, redirected
from .session import Refusal, Session
from .stand_ins import Adjacency, Count, Edges, IndexEdges, Memory, StandIn, unwrap, wrap


@contextmanager
def _tracing(layer: Any, reached: set[int]) -> Iterator[Session]:
    with redirected(utilities.REPLACEMENTS, reached), hooks.refusing():
        session.state.session = current = Session(effects.buffers_of(layer))
        try:
            yield current
        finally:
            session.state.session = current.failure = None


def _arguments(layer: Any, g: Any, tensors: dict[Key, Any], form: Form) -> dict[Key, Any]:
    is_flipped = calls.is_flipped(layer)
    counts = g.node.dims[1::-1] if is_flipped else g.node.dims[:2]
    for key, place, row in form.nodes:
        x = tensors[key] if place is None else tensors[key][place]
        x.dims[calls.node_axis(layer, x.ndim)].join(counts[row], "the layer")

    given: dict[Key, Any] = wrap(tensors, Memory(is_callers=True)) | dict(form.constants)
    weights = given.pop(calls.WEIGHTS, None)
    if form.index_type is None:
        edges, weights = Adjacency(g, weights), None
    else:
        kind = Edges if form.sized is None else IndexEdges
        edges = kind(g, is_flipped, form.index_type, form.sized)
    given[form.edges] = edges
    if form.is_cached:
        vars(layer)[calls.CACHE] = edges, weights
        given[form.edges] = StandIn("it uses both its cached graph and the one that it is given")
    if form.size:
        key, known = form.size
        given[key] = tuple(Count(n) if k else None for n, k in zip(counts, known, strict=True))
    return given


def _as_result(leaf: Any) -> Traced | None:
    if isinstance(leaf, Adjacency) or (isinstance(leaf, Edges) and leaf.sized):
        raise Refusal("it returns or keeps a sparse matrix or an EdgeIndex")
    if isinstance(leaf, Traced):
        return leaf
    if leaf is not None and not isinstance(leaf, torch.Tensor):
        raise Refusal(f"it returns a {type(leaf).__name__}")
    result: Traced | None = unwrap(leaf)
    return result


def _require_plain(tree: Any) -> None:
    """Results are put together again from plain containers and named tuples."""
    if isinstance(tree, (dict, list, tuple)):
        if type(tree) not in (dict, list, tuple) and not hasattr(tree, "_fields"):
            raise Refusal(f"it returns or keeps an object of type {type(tree).__name__}")
        for item in tree.values() if isinstance(tree, dict) else tree:
            _require_plain(item)


def _run(layer: Any, g: Any, tensors: dict[Key, Any], form: Form) -> Any:
    original = effects.Snapshot(layer)
    try:
        given = _arguments(layer, g, tensors, form)
        args = [given[at] for at in range(sum(type(key) is int for key in given))]
        kwargs = {key: value for key, value in given.items() if type(key) is str}
        before = effects.Snapshot(layer)
        lists = [
            surroundings.contents_of(value, "a list that it is given")
            for value in given.values()
            if type(value) is list
        ]
        with operations.Tracing():
            result = getattr(layer._gnnc_original, form.method)(layer, *args, **kwargs)
        if failure := session.current().failure:
            raise failure
        surroundings.require_unchanged(lists)
        changes = before.changes() | session.current().updates
        _require_plain((result, changes))
        return pytrees.map_leaves(_as_result, (result, changes))
    finally:
        original.restore()


def _is_any_kept(current: Session) -> bool:
    def is_any_alive() -> bool:
        return any(reference() is not None for reference in current.stand_ins)

    return is_any_alive() and (gc.collect(), is_any_alive())[1]


def trace(layer: Any, g: Any, tensors: dict[Key, Any], form: Form) -> Any:
    """The method's result, and its effects."""
    with lock, surroundings.guarded(layer) as reached, _tracing(layer, reached) as current:
        outcome = _run(layer, g, tensors, form)
    if _is_any_kept(current):
        raise Refusal("it keeps a tensor somewhere other than in an attribute")
    for dims in current.read_sizes.values():
        for dim in dims:
            dim.observe()
    session.state.finished = current.uses
    return outcome
