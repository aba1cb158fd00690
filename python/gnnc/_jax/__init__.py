"""JAX's arrays, tracers and transformations.

This file registers them with the lower layers. The others import JAX, and wait until it is used.
"""

import functools
from collections.abc import Callable
from typing import Any

from .._arrays.exchange import plain_jax_array
from .._graph.csc import from_jax_edges, jax_graph_class, move_by_jax
from .._graph.lookups import jax_lookup
from .._jit.arguments import leaf_for_jax
from .._jit.function import call_by_jax
from .._jit.preparation import jax_staged_lookup
from .._runtime.backend import jax_backends


@plain_jax_array.register
@functools.cache
def _plain_jax_array() -> Callable[..., Any]:
    from .backend import plain_array

    return plain_array


@jax_backends.register
@functools.cache
def _jax_backends() -> Callable[..., Any]:
    from .backend import jax_backend

    return jax_backend


@jax_graph_class.register
@functools.cache
def _jax_graph_class() -> Any:
    from .graph import JaxGraph

    return JaxGraph


@from_jax_edges.register
@functools.cache
def _from_jax_edges() -> Callable[..., Any]:
    from .graph import from_edges

    return from_edges


@move_by_jax.register
@functools.cache
def _move_by_jax() -> Callable[..., Any]:
    from .graph import moved

    return moved


@jax_lookup.register
@functools.cache
def _jax_lookup() -> Callable[..., Any]:
    from .lookups import lookup

    return lookup


@jax_staged_lookup.register
@functools.cache
def _jax_staged_lookup() -> Callable[..., Any]:
    from .lookups import staged_lookup

    return staged_lookup


@leaf_for_jax.register
@functools.cache
def _leaf_for_jax() -> Callable[..., Any]:
    from .entry import converted

    return converted


@call_by_jax.register
@functools.cache
def _call_by_jax() -> Callable[..., Any]:
    from .entry import run

    return run
