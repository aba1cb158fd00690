"""PyG's layers with their aggregation done by the hand-written kernels of `turbo-gnn`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from timing import median_ms
from workloads import Workload

Forward = Callable[[], torch.Tensor]


def _adjacency(graph: Workload, quantile: float = 0.99) -> Any:
    from turbo_gnn import AdjacencyForwardBackwardWithNodeBuckets as Adjacency

    return Adjacency.from_edge_list(graph.edge_index(), graph.num_dst, quantile, torch.int32)


def _gatv2(module: Any, graph: Workload, x: torch.Tensor) -> Forward:
    from turbo_gnn import gatv2_aggr

    adjacency, shape = _adjacency(graph), (len(x), module.heads, -1)

    def forward() -> torch.Tensor:
        sources, destinations = module.lin_l(x).view(shape), module.lin_r(x).view(shape)
        y = gatv2_aggr(adjacency, destinations, sources, module.att[0], module.negative_slope)
        return y.view(len(x), -1) + module.bias

    return forward


def _transformer(module: Any, graph: Workload, x: torch.Tensor) -> Forward:
    from turbo_gnn import graph_transformer_aggr

    adjacency, shape = _adjacency(graph), (len(x), module.heads, -1)
    # Its kernel takes "queries" from the sources, and "keys" from the destinations.
    linears = module.lin_key, module.lin_query, module.lin_value

    def forward() -> torch.Tensor:
        projections = (linear(x).view(shape) for linear in linears)
        y = graph_transformer_aggr(adjacency, x, *projections, module.out_channels**-0.5)
        return y.view(len(x), -1) + module.lin_skip(x)

    return forward


def _sage_max(module: Any, graph: Workload, x: torch.Tensor) -> Forward:
    from turbo_gnn import reduction_aggr

    # Its own tuner tries thousands of settings; these are the ones that choose the kernels.
    candidates = [
        functools.partial(reduction_aggr, adjacency, x, use_2d_kernel=tiled, reduce="max")
        for adjacency in (_adjacency(graph, quantile=q) for q in (0.9, 0.99, 0.999))
        for tiled in (False, True)
    ]
    maximum = min(candidates, key=lambda call: median_ms(call, "cuda"))
    return lambda: module.lin_l(maximum()) + module.lin_r(x)


LAYERS = {"gatv2": _gatv2, "transformer": _transformer, "sage-max": _sage_max}
