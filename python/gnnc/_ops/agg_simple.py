"""`agg_simple`, with the interface of `cudnn.gnn`."""

from typing import Any

from .. import _native
from .._base.nvidia import add_nvidia_folders
from .._graph.csc import CscGraph
from .._jit.function import jit
from .._trace.record.backend_choice import checked_backend, using_backend
from .functions import concat
from .gnn_arguments import check_graph, checked_array, common_dtype

_REDUCERS = ("sum", "mean", "max", "min")


@jit
def aggregate(
    graph: Any,
    node_features: Any,
    edge_features: Any,
    concat_features: Any,
    aggr: str,
    backend: str | None,
) -> Any:
    named = {
        "node_features": node_features,
        "edge_features": edge_features,
        "concat_features": concat_features,
    }
    given = {name: checked_array(x, name, 2) for name, x in named.items() if x is not None}
    common_dtype({name: x.node.dtype for name, x in given.items()})
    messages = [] if node_features is None else [graph.src(node_features)]
    messages += [] if edge_features is None else [graph.edge(edge_features)]
    if all(message.shape[1] == 0 for message in messages):
        raise ValueError("node_features and edge_features have no columns between them")
    with using_backend(backend):
        blocks = [getattr(graph, aggr)(message) for message in messages]
    return concat(blocks + ([] if concat_features is None else [concat_features]), axis=1)


def agg_simple(
    graph: CscGraph,
    *,
    node_features: Any = None,
    edge_features: Any = None,
    concat_features: Any = None,
    aggr: str = "sum",
    backend: str | None = None,
) -> Any:
    """Reduces the features of each destination's in-edges and their sources.

    `node_features` is [sources, Fn], `edge_features` [edges, Fe] in the graph's edge order, and
    `concat_features` [destinations, Fc]. The result, [destinations, Fn + Fe + Fc], holds the two
    reductions and then `concat_features` unchanged. One of the first two must be given.

    `aggr` is "sum", "mean", "max" or "min". A destination without edges gets 0, NaN propagates, and
    the first of tied edges takes the whole gradient.

    `backend="cudnn"` has cuDNN 9.26 or later compute it, or fails. Then a "max" or "min" that
    is not finite may have no gradient, and gradients may differ in their last bits from run to run.
    "gnnc" is gnnc's own kernels, and None follows the enclosing `gnnc.jit`.
    """
    check_graph(graph)
    if aggr not in _REDUCERS:
        raise ValueError(f"aggr is {aggr!r}; use one of {', '.join(_REDUCERS)}")
    if node_features is None and edge_features is None:
        raise ValueError("give node_features, edge_features or both")
    return aggregate(
        graph, node_features, edge_features, concat_features, aggr, checked_backend(backend)
    )


def is_gnn_agg_simple_available() -> bool:
    """Whether a cuDNN that has the GNN API, 9.26 or later, can be loaded. It touches no GPU."""
    add_nvidia_folders()
    return _native.routine_fault("cudnn.agg_simple", 0) is None
