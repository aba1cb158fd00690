"""Checks of what callers give to cells.

Inside `jit`, counts are left to the tracer, since looking at one would tie the trace to it.
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch

from .._base.current_trace import state as _tracing
from .._graph.csc import CscGraph
from .._ops.formulas import Array, Graph


def is_tracing() -> bool:
    return _tracing.tracer is not None


def count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if value < 1:
        raise ValueError(f"{name} is {value}, but must be at least 1")
    return int(value)


def positive(value: Any, name: str) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} is {value}, but must be positive and finite")
    return float(value)


def choice(value: str, name: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; use {' or '.join(map(repr, choices))}")
    return value


def tensor(value: Any, name: str) -> None:
    if not isinstance(value, torch.Tensor) and not (is_tracing() and hasattr(value, "ndim")):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def rank(value: Any, name: str, shapes: dict[int, str]) -> None:
    tensor(value, name)
    if value.ndim not in shapes:
        wanted = " or ".join(shapes.values())
        raise ValueError(f"{name} must be {wanted}, but has shape {tuple(value.shape)}")


def graph(g: Graph, edge_weight: Array) -> None:
    """The last axis of `edge_weight` counts the edges."""
    if is_tracing():
        return
    if not isinstance(g, CscGraph):
        raise TypeError(
            f"g must be a CscGraph, not {type(g).__name__}; "
            "make one with CscGraph.from_edges(edge_index, num_nodes)"
        )
    if edge_weight is not None and edge_weight.shape[-1] != g.num_edges:
        raise ValueError(
            f"edge_weight has {edge_weight.shape[-1]} weights, "
            f"but the graph has {g.num_edges} edges"
        )


def one_set_of_nodes(g: Graph) -> None:
    if not is_tracing() and g.num_src_nodes != g.num_dst_nodes:
        raise ValueError(
            f"a cell needs one set of nodes, but the graph has {g.num_src_nodes} sources "
            f"and {g.num_dst_nodes} destinations"
        )


def features(g: Graph, x: Array, name: str, channels: int) -> None:
    if x.shape[-1] != channels:
        raise ValueError(f"{name} has {x.shape[-1]} channels, but the cell takes {channels}")
    one_set_of_nodes(g)
    if not is_tracing() and x.shape[-2] != g.num_dst_nodes:
        raise ValueError(f"{name} has {x.shape[-2]} nodes, but the graph has {g.num_dst_nodes}")


def expanded(state: Array, name: str, shape: tuple[Any, ...], least_rank: int) -> Array:
    """`state` may lack leading axes, along which it is repeated."""
    tensor(state, name)
    fits = least_rank <= state.ndim <= len(shape)
    compared = 1 if is_tracing() else state.ndim
    if not fits or tuple(state.shape[-compared:]) != shape[-compared:]:
        raise ValueError(f"{name} has shape {tuple(state.shape)}, but must have shape {shape}")
    return state if state.ndim == len(shape) and not is_tracing() else state.expand(shape)
