"""Indices into a table. Real ones are checked, and their graph is kept; traced ones are clamped."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.library import Array
from .._graph import lookups
from .._graph.csc import CscGraph, _new_graph
from .._graph.topology import Topology
from .._jit.preparation import Sizes, TracedStage
from . import calls
from .backend import at_once, placement, to_jax
from .primitives import is_traced


def _graph_of(ids: Array, rows: int) -> CscGraph:
    ids = to_jax(ids) if isinstance(ids, np.ndarray) else ids
    ids = ids.reshape(-1)
    if ids.dtype == np.uint32:
        ids = jnp.minimum(ids, min(rows, 2**31 - 1)).astype(np.int32)
    if rows == 0 or not is_traced(ids):
        return lookups.graph_of(ids, rows)
    clamped = jnp.clip(jnp.where(ids < 0, ids + rows, ids), 0, rows - 1)
    return _new_graph([jnp.array([0, len(ids)], ids.dtype), clamped], rows)


def kept_graph(sources: Sequence[Any], recipe: Hashable, make: Callable[[], CscGraph]) -> CscGraph:
    """`make()`, kept if `sources` cannot change. JAX's arrays never do, but NumPy's may."""
    if not sources or is_traced(sources) or any(isinstance(s, np.ndarray) for s in sources):
        return at_once(make, sources)
    kept, part = lookups.kept_for(sources), (recipe, placement())
    _, graph = kept.graphs.get(part, (None, None))
    return graph or kept.keep(part, None, at_once(make, sources))


def lookup(
    sources: Sequence[Any], recipe: Hashable, ids: Callable[[], Array], rows: int
) -> CscGraph:
    """As `lookups.lookup`."""
    return kept_graph(sources, (recipe, rows), lambda: _graph_of(ids(), rows))


_stages: "weakref.WeakKeyDictionary[TracedStage, calls.Function]" = weakref.WeakKeyDictionary()


def staged_lookup(
    stage: TracedStage, rows: int, arguments: list[Any], sizes: Sizes, target: str
) -> CscGraph:
    """The lookup of the indices that `stage` computes. To XLA it is a program of its own."""
    if stage not in _stages:
        program = replace(stage.program, name=stage.name, results=[stage.value], pairs={})
        _stages[stage] = calls.function_of(program)
    function = _stages[stage]
    read = [value if at in stage.read else None for at, value in enumerate(arguments)]
    sources = [v for v in read if isinstance(v, (jax.Array, np.ndarray, Topology))]
    numbers = [v for v in read if isinstance(v, (int, float))]

    def compute() -> Array:
        return calls.apply(function, calls.Target(target), read, sizes)[0]

    return lookup(sources, (function, *sizes.items(), *numbers), compute, rows)
