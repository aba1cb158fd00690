"""Edges that name no node, with which JAX's users pad a graph to a fixed size.

As in JAX itself, a gather reads the nearest node for such an edge, and a reduction drops it. So the
graph is made of the clamped edges, and a mask tells the real ones.
"""

from typing import NamedTuple

import jax.numpy as jnp

from .._arrays.library import Array
from .._runtime.derivations import SOURCE_RANGE, Counts
from .._runtime.doubts import Doubt


class Padding(NamedTuple):
    is_real: Array  # for each edge
    doubt: Doubt  # names the first edge that is not


def clamp(ends: Array, counts: Counts, subject: str) -> tuple[Array, Padding]:
    """`ends` has a row of sources, and perhaps one of destinations."""
    limits = jnp.array([counts.src, counts.dst][: len(ends)], ends.dtype)[:, None]
    is_bad = (ends < 0) | (ends >= limits)
    status = jnp.zeros(3, int)
    if counts.edges:
        row, at = jnp.divmod(is_bad.argmax(), counts.edges)
        found = jnp.stack([each.astype(int) for each in (SOURCE_RANGE + row, at, ends[row, at])])
        status = jnp.where(is_bad.any(), found, status)
    padding = Padding(~is_bad.any(0), (status, subject, counts))
    return jnp.maximum(jnp.minimum(ends, limits - 1), 0), padding
