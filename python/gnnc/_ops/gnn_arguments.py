"""The checks and conversions that the functions of `cudnn.gnn` share."""

from numbers import Integral
from typing import Any

from .._arrays.exchange import has_dlpack
from .._base.current_trace import state as _tracing
from .._base.dtypes import FLOATS, DType
from .._graph.csc import CscGraph
from .._graph.message_passing import MessagePassing
from .._trace.arrays.value import Traced, as_array
from .._trace.record.tracer import Tracer
from . import functions as fn


def check_graph(graph: Any) -> None:
    if not isinstance(graph, MessagePassing):
        raise TypeError(f"graph must be a gnnc.CscGraph, not {type(graph).__name__}")


def check_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"{name} must be a bool, not {type(flag).__name__}")


def checked_count(count: Any, name: str) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral):
        raise TypeError(
            f"{name} must be an int, and a static one inside jit, not {type(count).__name__}"
        )
    if count <= 0:
        raise ValueError(f"{name} is {count}, but must be positive")
    return int(count)


def checked_array(value: Any, name: str, rank: int, dtypes: tuple[DType, ...] = FLOATS) -> Traced:
    """Inside jit, a module's parameters come as they are."""
    array = as_array(value) if has_dlpack(value) else value
    if not isinstance(array, Traced) or array.weak:
        raise TypeError(f"{name} must be an array, not {type(array).__name__}")
    if array.ndim != rank:
        axes = "1 axis" if rank == 1 else f"{rank} axes"
        raise ValueError(f"{name} must have {axes}, but has shape {array.shape}")
    if array.node.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {array.node.dtype}; use one of {', '.join(dtypes)}")
    return array


def common_dtype(dtypes: dict[str, DType]) -> DType:
    first, expected = next(iter(dtypes.items()))
    for name, dtype in dtypes.items():
        # Under autocast, what comes from a matrix product is narrower than the rest.
        if dtype != expected and not Tracer.current().backend.autocast_dtype():
            raise TypeError(
                f"{name} has dtype {dtype}, but {first} has {expected}; "
                "all features must have one dtype"
            )
    return expected


def edge_ids(graph: Any) -> Any:
    """The graph's `map_csc_to_coo`, also inside jit."""
    if _tracing.tracer:
        return graph._in_trace().map_csc_to_coo
    if not isinstance(graph, CscGraph):
        raise TypeError(f"data in CSC order needs a gnnc.CscGraph, not {type(graph).__name__}")
    return graph.map_csc_to_coo


def in_edge_order(graph: Any, ids: Any, rows: Any) -> Any:
    """Edge data from `rows`, which has one row for each CSC position. `ids` is `edge_ids`."""
    rows = graph.edge(rows)
    return rows if ids is None else fn.zeros_like(rows).index_add(0, graph.edge(ids), rows)
