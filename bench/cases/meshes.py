"""Simulators on meshes: the processors of MeshGraphNet and GraphCast, and Anemoi's attention."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import gnnc
import torch
import workloads
from floors import Work
from timing import Call
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from .base import Case, Cases, TorchGraph, by_backend, compiled, from_cotangents, sum_by

_REACH = 500


class Processor(NamedTuple):
    """The defaults are MeshGraphNet's. Weights and states have `dtype`; float32 may use TF32."""

    nodes: int = 200_000
    degree: int = 6
    width: int = 128
    layers: int = 3  # linear layers in each network
    activation: Callable[[], nn.Module] = nn.ReLU
    dtype: torch.dtype = torch.bfloat16
    blocks: int = 4
    has_norm: bool = True
    is_shuffled: bool = False
    trains: bool = True
    has_checkpoints: bool = False
    is_plain: bool = False  # written with indices, for torch.compile's backend


_UNTUNED = Processor(nodes=100_000, blocks=2)
PROCESSORS = {
    "mesh/tf32": Processor(dtype=torch.float32),
    "mesh/bf16": Processor(),
    "backend/mesh/bf16": Processor(is_plain=True),
    "mesh-inference/bf16": Processor(trains=False),
    "mesh-checkpoint/bf16": Processor(has_checkpoints=True),
    "graphcast/bf16": Processor(40_962, 8, 512, 2, nn.SiLU),
    "edge-network/64-deep": _UNTUNED._replace(degree=16, width=64, layers=4, activation=nn.GELU),
    "edge-network/70-tf32": _UNTUNED._replace(width=70, activation=nn.Tanh, dtype=torch.float32),
    "edge-network/70-bf16": _UNTUNED._replace(degree=11, width=70, activation=nn.ELU),
    "edge-network/128-shuffled": _UNTUNED._replace(activation=nn.SiLU, is_shuffled=True),
    "edge-network/192-no-norm": _UNTUNED._replace(
        width=192, layers=2, activation=nn.LeakyReLU, has_norm=False
    ),
    "edge-network/256-f16": _UNTUNED._replace(width=256, activation=nn.SiLU, dtype=torch.float16),
}


def _network(inputs: int, setting: Processor) -> nn.Sequential:
    network = nn.Sequential(nn.Linear(inputs * setting.width, setting.width))
    for _ in range(setting.layers - 1):
        network.extend([setting.activation(), nn.Linear(setting.width, setting.width)])
    return network.append(nn.LayerNorm(setting.width)) if setting.has_norm else network


class _Block(nn.Module):
    def __init__(self, setting: Processor) -> None:
        super().__init__()
        self.on_edges, self.on_nodes = _network(3, setting), _network(2, setting)

    def with_gnnc(self, g: Any, x: Any, e: Any) -> tuple[Any, Any]:
        e = e + self.on_edges(torch.cat([e, g.src(x), g.dst(x)], -1))
        return x + self.on_nodes(torch.cat([x, g.sum(e)], -1)), e

    def with_torch(self, edges: Any, x: Any, e: Any) -> tuple[Any, Any]:
        """Multiplies on the nodes and then gathers, which is faster than the usual form."""
        (src, dst), (first, *others) = edges, self.on_edges
        of_edge, of_src, of_dst = first.weight.chunk(3, 1)
        from_dst = functional.linear(x, of_dst, first.bias)
        update = functional.linear(e, of_edge) + functional.linear(x, of_src)[src] + from_dst[dst]
        for layer in others:
            update = layer(update)
        e = e + update
        return x + self.on_nodes(torch.cat([x, sum_by(dst, len(x), e)], -1)), e


def _processor_work(setting: Processor) -> Work:
    """Each block reads and writes the states. Its backward reads them, and swaps cotangents."""
    nodes, edges = setting.nodes, setting.nodes * setting.degree
    row = setting.width * setting.dtype.itemsize
    passes = 1 + 2 * setting.trains + setting.has_checkpoints
    # A node also takes the two products that its edges gather, and one of its edges' sum.
    products = 2 * setting.width**2 * (edges * setting.layers + nodes * (setting.layers + 3))
    kind = "products" if setting.dtype == torch.float32 else "half_products"
    return Work(
        memory=(5 if setting.trains else 2) * (nodes + edges) * row,
        gathers=(1 + setting.trains) * edges * row,
        **{kind: passes * products},
    ).times(setting.blocks)


def _processor(setting: Processor, device: str) -> Case:
    torch.manual_seed(0)
    edges = workloads.mesh(setting.nodes, setting.degree, _REACH, device).edge_index()
    if setting.is_shuffled:
        edges = edges[:, torch.randperm(edges.shape[1], device=device)]
    with torch.device(device):
        blocks = [_Block(setting).to(setting.dtype) for _ in range(setting.blocks)]
        states = [
            torch.randn(rows, setting.width, dtype=setting.dtype, requires_grad=setting.trains)
            for rows in (setting.nodes, edges.shape[1])
        ]
    weights = list(itertools.chain.from_iterable(block.parameters() for block in blocks))

    def side(method: Callable[..., Any], prepare: Callable[..., Any], graph: Any) -> Call:
        def process(graph: Any, x: Any, e: Any) -> tuple[Any, Any]:
            for block in blocks:
                if setting.has_checkpoints:
                    x, e = checkpoint(method, block, graph, x, e, use_reentrant=False)
                else:
                    x, e = method(block, graph, x, e)
            return x, e

        forward = functools.partial(prepare(process), graph, *states)
        if setting.trains:
            return from_cotangents(forward, states, weights)
        return torch.no_grad()(lambda: {"results": forward()})

    ours = side(_Block.with_gnnc, gnnc.jit, gnnc.CscGraph.from_edges(edges, setting.nodes))
    peers: dict[str, Callable[[], Call]] = {
        "torch": lambda: side(_Block.with_torch, lambda process: process, edges),
        "torch.compile": lambda: side(_Block.with_torch, compiled, edges),
    }
    notes = {"nodes": setting.nodes, "edges": edges.shape[1]}
    case = Case(ours, peers, _processor_work(setting), notes, tf32=setting.dtype == torch.float32)
    plain = side(_Block.with_gnnc, by_backend, TorchGraph(edges, setting.nodes))
    return case._replace(ours=plain, yardstick=("jit", ours)) if setting.is_plain else case


@gnnc.jit
def _attend(g: Any, queries: Any, keys: Any, values: Any, features: Any, weight: Any) -> list[Any]:
    heads, width = queries.shape[1:]
    e = (features @ weight).reshape(-1, heads, width)
    scores = (g.dst(queries) * (g.src(keys) + e)).sum(-1) / width**0.5
    return [g.sum(g.softmax(scores)[..., None] * (g.src(values) + e))]


def _attend_with_torch(
    edges: Any, queries: Any, keys: Any, values: Any, features: Any, weight: Any
) -> list[Any]:
    from torch_geometric.utils import softmax

    (src, dst), (nodes, heads, width) = edges, queries.shape
    e = (features @ weight).view(-1, heads, width)
    scores = (queries[dst] * (keys[src] + e)).sum(-1) / width**0.5
    shares = softmax(scores, dst, num_nodes=nodes)
    return [sum_by(dst, nodes, shares[..., None] * (values[src] + e))]


def _weather_attention(nodes: int, device: str) -> Case:
    """A graph transformer whose edge features are projected into its keys and values."""
    heads, width, edge_width = 16, 64, 11
    graph = workloads.mesh(nodes, 8, _REACH, device)
    edges = graph.edge_index()
    torch.manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device, dtype=torch.bfloat16)

    tables = [(0.3 * normal(nodes, heads, width)).requires_grad_() for _ in range(3)]
    weight = (0.3 * normal(edge_width, heads * width)).requires_grad_()
    features = normal(edges.shape[1], edge_width)

    def side(attend: Callable[..., Any], graph: Any) -> Call:
        return from_cotangents(lambda: attend(graph, *tables, features, weight), tables, [weight])

    def with_anemoi() -> Call:
        try:  # the kernel's one file, for a machine without the rest of anemoi-models
            from anemoi_gt import graph_transformer_attention_conv as conv
        except ImportError:
            from anemoi.models.triton.gt import graph_transformer_attention_conv as conv
        src, dst = edges
        csc = src, graph.offsets.long()
        reverse = graph.transposed().offsets.long(), src.argsort(stable=True), dst

        def forward() -> list[torch.Tensor]:
            return [conv(*tables, (features @ weight).view(-1, heads, width), csc, reverse)]

        return from_cotangents(forward, tables, [weight])

    peers = {
        "anemoi": with_anemoi,
        "torch.compile": lambda: side(compiled(_attend_with_torch), edges),
    }
    # Forward reads three tables and writes one. Backward reads five, and writes three.
    table = tables[0].nbytes
    work = Work(memory=12 * table + 2 * features.nbytes, gathers=4 * len(features) * table / nodes)
    ours = side(_attend, gnnc.CscGraph.from_edges(edges, nodes))
    return Case(ours, peers, work, {"nodes": nodes, "edges": len(features)})


def cases(device: str, small: bool) -> Cases:
    for name, setting in PROCESSORS.items():
        sized = setting._replace(nodes=100, blocks=2) if small else setting
        yield name, functools.partial(_processor, sized, device)
    yield (
        "weather-attention",
        functools.partial(_weather_attention, 100 if small else 40_320, device),
    )
