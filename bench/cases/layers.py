"""One layer from 128 to 128 features, forward and backward, against the PyG module itself."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import floors
import gnnc
import torch
import turbo
from timing import Call, once_ms
from torch import nn
from workloads import Workload

from .base import Case, Cases, cached_graph, compiled, forward_and_backward

WIDTH, HEADS, EDGE_WIDTH, RELATIONS = 128, 4, 16, 100
_TF32 = ("transformer", "edgeconv", "pna", "cgconv", "rgcn")


def _module(layer: str, graph: Workload) -> nn.Module:
    from torch_geometric import nn as pyg

    return {
        "gat": lambda: pyg.GATConv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False),
        "gatv2": lambda: pyg.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False),
        "sage-max": lambda: pyg.SAGEConv(WIDTH, WIDTH, aggr="max"),
        "transformer": lambda: pyg.TransformerConv(WIDTH, WIDTH // HEADS, HEADS),
        "edgeconv": lambda: pyg.EdgeConv(
            nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        ),
        "pna": lambda: pyg.PNAConv(
            WIDTH,
            WIDTH,
            ["mean", "min", "max", "std"],
            ["identity", "amplification", "attenuation"],
            torch.bincount(graph.offsets.diff().long()).cpu(),
        ),
        "cgconv": lambda: pyg.CGConv(WIDTH, EDGE_WIDTH),
        "rgcn": lambda: pyg.RGCNConv(WIDTH, WIDTH, RELATIONS),
    }[layer]()


def _edge_inputs(layer: str, count: int, device: str) -> list[torch.Tensor]:
    if layer == "cgconv":
        return [torch.randn(count, EDGE_WIDTH, device=device)]
    return [torch.randint(RELATIONS, (count,), device=device)] if layer == "rgcn" else []


def _work(layer: str, graph: Workload) -> floors.Work:
    nodes, edges = graph.num_dst, len(graph.indices)
    # The square matrices that a node and an edge meet, and the tables that are gathered.
    on_nodes, on_edges, tables = {
        "gat": (1, 0, 1),
        "gatv2": (2, 0, 1),
        "sage-max": (2, 0, 1),
        "transformer": (4, 0, 2),
        "edgeconv": (2, 1, 1),
        "pna": (16, 0, 1),
        "cgconv": (4, 2 * EDGE_WIDTH / WIDTH, 2),
        "rgcn": (1, 0, 1),
    }[layer]
    return floors.layer(nodes, edges, WIDTH, WIDTH, on_nodes + on_edges * edges / nodes, tables)


def _as_fast_rgcn(module: nn.Module) -> nn.Module:
    from torch_geometric.nn import FastRGCNConv

    fast = FastRGCNConv(WIDTH, WIDTH, RELATIONS)
    fast.load_state_dict(copy.deepcopy(module.state_dict()), assign=True)
    return fast


@gnnc.jit
def _in_jit(module: nn.Module, g: Any, x: Any, *edge_inputs: Any) -> Any:
    return module(x, g.edge_index, *edge_inputs)


def _layer(layer: str, name: str, device: str) -> Case:
    graph = cached_graph(name, device)
    torch.manual_seed(0)
    module = _module(layer, graph).to(device)
    x = torch.randn(graph.num_src, WIDTH, device=device, requires_grad=True)
    edge_inputs = _edge_inputs(layer, len(graph.indices), device)

    def prepared() -> gnnc.CscGraph:
        return gnnc.CscGraph(graph.offsets, graph.indices, graph.num_src).prepare()

    def step(forward: Callable[[], torch.Tensor], owner: nn.Module = module) -> Call:
        return forward_and_backward(forward, x, list(owner.parameters()))

    def with_pyg(peer: Any) -> Call:
        return step(functools.partial(peer, x, graph.edge_index(), *edge_inputs), peer)

    peers: dict[str, Callable[[], Call]] = {"pyg": lambda: with_pyg(module)}
    if device == "cuda":
        if layer == "rgcn":
            peers["pyg-fast"] = lambda: with_pyg(_as_fast_rgcn(module))
        if layer in turbo.LAYERS:
            peers["turbo-gnn"] = lambda: step(turbo.LAYERS[layer](module, graph, x))
        # RGCNConv masks the edges once for each relation, so its shapes vary within a call.
        peers["torch.compile"] = lambda: with_pyg(compiled(module, layer == "rgcn"))

    g = prepared()
    ours = step(functools.partial(_in_jit, module, g, x, *edge_inputs))
    notes = {"prepare_ms": once_ms(prepared, device)}
    return Case(ours, peers, _work(layer, graph), notes, tf32=layer in _TF32)


def cases(device: str, graph: str | None) -> Cases:
    layers = ("gat", "gatv2", "sage-max", *_TF32)
    if graph:
        pairs = [(layer, graph) for layer in layers]
    elif device == "cpu":
        pairs = [("gat", "arxiv")]
    else:
        # torch.compile's kernel for the last of these fails at launch.
        pairs = [*((layer, "arxiv") for layer in layers), ("gat", "reddit"), ("gatv2", "reddit")]
    for layer, name in pairs:
        yield f"{layer}/{name}", functools.partial(_layer, layer, name, device)
