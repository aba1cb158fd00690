"""`agg_hg_basis_post`, with the interface of `cudnn.gnn`."""

from typing import Any

from .._base.dtypes import INDICES, computed_in
from .._graph.csc import CscGraph
from .._jit.function import jit
from .._trace.arrays.reductions import require
from .._trace.record.backend_choice import checked_backend, using_backend
from .._trace.record.tracer import Tracer
from . import functions as fn
from .gnn_arguments import (
    check_flags,
    check_graph,
    checked_array,
    checked_count,
    common_dtype,
    edge_ids,
    in_edge_order,
)


def _combined(graph: Any, x: Any, types: Any, count: int, weights: Any, is_mean: bool) -> Any:
    """[destinations, bases, width], where without weights each type is a basis."""
    has_type, messages = types[:, None] == fn.arange(count), graph.src(x)[:, None]
    # A padded edge of JAX's may lead to a destination that has none of its type.
    degrees = fn.maximum(graph.sum(has_type), 1) if is_mean else None
    if weights is None:
        sums = graph.sum(fn.where(has_type[..., None], messages, 0))
        return sums if degrees is None else sums / degrees[..., None]
    factors = fn.take(weights, types)
    if degrees is not None:
        factors = factors / fn.where(has_type, graph.dst(degrees), 0).sum(1, keepdims=True)
    return graph.sum(factors[..., None] * messages)


@jit(static_argnames="count")
def _aggregate(
    graph: Any,
    ids: Any,
    node_features: Any,
    edge_types: Any,
    count: int,
    weights: Any,
    concat_own: bool,
    is_mean: bool,
    backend: str | None,
) -> Any:
    x = checked_array(node_features, "node_features", 2)
    types = checked_array(edge_types, "edge_types", 1, INDICES)
    dtypes = {"node_features": x.node.dtype}
    if weights is not None:
        weights = checked_array(weights, "weights_comb", 2)
        dtypes["weights_comb"] = weights.node.dtype
        if int(weights.shape[0]) != count or int(weights.shape[1]) == 0:
            raise ValueError(
                f"weights_comb must have shape [{count}, bases], with a row for each edge type "
                f"and at least one basis, but has {weights.shape}"
            )
    dtype = common_dtype(dtypes)
    require((types >= 0) & (types < count), f"edge_types must be from 0 to {count - 1}")
    x = x.astype(computed_in(dtype))
    weights = None if weights is None else weights.astype(computed_in(dtype))
    with using_backend("gnnc"):
        types = in_edge_order(graph, ids, types)
    with using_backend(backend):
        if Tracer.current().asks_for_cudnn:
            raise ValueError('gnnc does not call cuDNN for agg_hg_basis_post; use backend="gnnc"')
        bases = _combined(graph, x, types, count, weights, is_mean).flatten(1)
    own = [x[: graph.num_dst_nodes]] if concat_own else []
    return fn.concat([bases, *own], axis=1).astype(dtype)


def agg_hg_basis_post(
    graph: CscGraph,
    *,
    node_features: Any,
    edge_types: Any,
    num_edge_types: int,
    weights_comb: Any = None,
    concat_own: bool = False,
    norm_by_edge_type: bool = False,
    backend: str | None = None,
) -> Any:
    """Sums each destination's sources by the type of their edge, and mixes the types into bases.

    `node_features` is [sources, F]. `edge_types` is [edges] in CSC order, whatever the graph's
    `map_csc_to_coo`. `weights_comb` is [num_edge_types, B]; without it each type is a basis.
    `norm_by_edge_type` takes each type's mean in place of its sum.

    The result is [destinations, B * F], one basis after another. `concat_own` appends
    `node_features[:destinations]`. `backend="cudnn"` is refused.
    """
    check_graph(graph)
    check_flags(concat_own=concat_own, norm_by_edge_type=norm_by_edge_type)
    count = checked_count(num_edge_types, "num_edge_types")
    return _aggregate(
        graph,
        edge_ids(graph),
        node_features,
        edge_types,
        count,
        weights_comb,
        concat_own,
        norm_by_edge_type,
        checked_backend(backend),
    )
