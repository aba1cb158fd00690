"""Whole training steps of three-layer PyG models, with and without `gnnc.pyg.accelerate`."""

import copy
import functools
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import floors
import gnnc
import torch
import workloads
from timing import Call, once_ms, steady_ms
from torch import nn
from torch.nn import functional

from .base import Case, Cases, cached_graph, compiled

FEATURES, HIDDEN, CLASSES, LAYERS = 128, 256, 40, 3
# A loader's sizes never recur. So a GPU gets more batches than gnnc keeps CUDA graphs or plans for.
BATCHES = {"cuda": 160, "cpu": 16}
_WIDTHS = list(itertools.pairwise([FEATURES, *[HIDDEN] * (LAYERS - 1), CLASSES]))


class Batch(NamedTuple):
    inputs: tuple[Any, ...]
    labels: torch.Tensor  # for the first rows of the result
    options: dict[str, Any]


class _Next:
    """Each pass takes the next `count` of `batches`."""

    def __init__(self, batches: Iterator[Batch], count: int) -> None:
        self._batches, self._count = batches, count

    def __iter__(self) -> Iterator[Batch]:
        return itertools.islice(self._batches, self._count)


def _training(model: Any, batches: Iterable[Batch], is_fresh: bool = False) -> Call:
    """A step for each batch: forward, the loss, backward and Adam.

    The rate is 0, which saves no work, so that all sides still agree after any number of steps.
    """
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, lr=0.0, fused=True)

    def call() -> dict[str, Sequence[torch.Tensor]]:
        for (x, edges, *rest), labels, options in batches:
            optimizer.zero_grad()
            # A copy, so that nothing made from the last call's edges can be used again.
            scores = model(x, edges.clone() if is_fresh else edges, *rest, **options)
            functional.cross_entropy(scores[: len(labels)], labels).backward()
            optimizer.step()
        return {"result": [scores.detach()], "gradients": [p.grad for p in parameters]}

    return call


def _accelerated(model: nn.Module) -> nn.Module:
    return gnnc.pyg.accelerate(copy.deepcopy(model), strict=True)


def _custom_model() -> nn.Module:
    from torch_geometric.nn import MessagePassing

    class GatedDifference(MessagePassing):
        """The mean of neighbours' differences from a node, each channel gated by both ends."""

        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__(aggr="mean")
            self.value, self.gate = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)

        def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
            value = self.value(x)
            return value + self.propagate(edge_index, value=value, gate=self.gate(x))

        def message(self, value_i: Any, value_j: Any, gate_i: Any) -> Any:
            return torch.sigmoid(gate_i * value_j) * (value_j - value_i)

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.convs = nn.ModuleList(itertools.starmap(GatedDifference, _WIDTHS))

        def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
            for conv in self.convs[:-1]:
                x = conv(x, edge_index).relu()
            return self.convs[-1](x, edge_index)

    return Model()


def _node_model(name: str) -> nn.Module:
    from torch_geometric import nn as pyg

    torch.manual_seed(0)
    sizes = FEATURES, HIDDEN, LAYERS, CLASSES
    return {
        "gcn": lambda: pyg.GCN(*sizes, cached=True),
        "sage": lambda: pyg.GraphSAGE(*sizes),
        "gat": lambda: pyg.GAT(*sizes, heads=4),
        "custom": _custom_model,
    }[name]()


def _adjacency(edges: torch.Tensor, nodes: int) -> torch.Tensor:
    ones = torch.ones(edges.shape[1], device=edges.device)
    return torch.sparse_coo_tensor(edges.flip(0), ones, (nodes, nodes)).coalesce().to_sparse_csr()


def _whole_graph(name: str, graph_name: str, device: str) -> Case:
    graph, model = cached_graph(graph_name, device), _node_model(name).to(device)
    # A sparse matrix would treat repeated edges and self loops differently from a list.
    edges = graph.edge_index().unique_consecutive(dim=1)
    edges = edges[:, edges[0] != edges[1]]
    x = torch.randn(graph.num_src, FEATURES, device=device)
    labels = torch.randint(CLASSES, (graph.num_src,), device=device)

    def peer(prepare: Callable[[nn.Module], Any], is_sparse: bool) -> Call:
        given = _adjacency(edges, len(x)) if is_sparse else edges
        return _training(prepare(copy.deepcopy(model)), [Batch((x, given), labels, {})])

    ways = {"pyg": lambda m: m} | ({"torch.compile": compiled} if device == "cuda" else {})
    peers = {way: functools.partial(peer, prepare, False) for way, prepare in ways.items()}
    if name in ("gcn", "sage"):
        peers |= {f"{way}-sparse": functools.partial(peer, p, True) for way, p in ways.items()}
    ours = _training(_accelerated(model), [Batch((x, edges), labels, {})])
    weights = 2 if name in ("sage", "custom") else 1
    work = floors.total(floors.layer(len(x), edges.shape[1], *each, weights) for each in _WIDTHS)
    return Case(ours, peers, work, {"edges": edges.shape[1]}, tf32=True, timer=steady_ms)


def _new_graphs(model: nn.Module, batches: Sequence[Batch], work: floors.Work, device: str) -> Case:
    """A call takes a step on each batch, and its time is given for one step."""
    fast = _accelerated(model)
    torch.backends.cuda.matmul.allow_tf32 = True  # as in the later steps
    _training(fast, batches[:1], is_fresh=True)()
    ours, before = _training(fast, batches, is_fresh=True), gnnc.stats().compilations

    def timer(call: Call, device: str) -> float:
        ms = statistics.median(once_ms(call, device) for _ in range(5)) / len(batches)
        if later := gnnc.stats().compilations - before:
            raise RuntimeError(f"gnnc compiled {later} programs after the first step")
        return ms

    def peer(prepare: Callable[[nn.Module], Any]) -> Call:
        return _training(prepare(copy.deepcopy(model)), batches, is_fresh=True)

    peers: dict[str, Callable[[], Call]] = {"pyg": lambda: peer(lambda m: m)}
    if device == "cuda":
        peers["torch.compile"] = lambda: peer(functools.partial(compiled, dynamic=True))
    x, edges, *_ = batches[0].inputs
    notes = {"nodes": len(x), "edges": edges.shape[1], "steps": len(batches)}
    return Case(ours, peers, work, notes, tf32=True, timer=timer)


def _hops(nodes: list[int], edges: list[int]) -> dict[str, Any]:
    return {"num_sampled_nodes_per_hop": nodes, "num_sampled_edges_per_hop": edges}


def _trimmed_work(sample: workloads.Neighbourhood, widths: list[int]) -> floors.Work:
    return floors.total(
        floors.layer(sum(sample.nodes_per_hop[:hops]), sum(sample.edges_per_hop[:hops]), *each, 2)
        for hops, each in zip(range(LAYERS, 0, -1), itertools.pairwise(widths), strict=True)
    )


def _sampled(graph_name: str, device: str) -> Case:
    """As a NeighborLoader gives them, with the counts by which PyG trims each layer's graph."""
    graph, model = cached_graph(graph_name, device), _node_model("sage").to(device)
    features = torch.randn(graph.num_src, FEATURES, device=device)
    batches = []
    for seed in range(BATCHES[device]):
        sample = workloads.neighbourhood(graph, 1024, (15, 10, 5), seed)
        options = _hops(sample.nodes_per_hop, sample.edges_per_hop)
        labels = torch.randint(CLASSES, (sample.nodes_per_hop[0],), device=device)
        batches.append(Batch((features[: len(sample.nodes)], sample.edge_index), labels, options))
    work = _trimmed_work(sample, [FEATURES, HIDDEN, HIDDEN, CLASSES])
    return _new_graphs(model, batches, work, device)


def _sampled_step(graph_name: str, device: str) -> Case:
    """Sampling, fetching the features and training. The sides draw different samples, so their
    results are not compared."""
    from torch_geometric import nn as pyg
    from torch_geometric.data import Data

    graph, seeds, fan_outs, widths = cached_graph(graph_name, device), 1024, (15, 10, 5), (100, 47)
    torch.manual_seed(0)
    model = pyg.GraphSAGE(widths[0], HIDDEN, LAYERS, widths[1]).to(device)
    features = torch.randn(graph.num_src, widths[0], device=device)
    labels = torch.randint(widths[1], (graph.num_src,), device=device)
    count = BATCHES[device] // 4

    def by_loader() -> Iterator[Batch]:
        data = Data(features, graph.edge_index(), y=labels)
        loader = gnnc.pyg.NeighborLoader(data, [*fan_outs], batch_size=seeds, shuffle=True)
        while True:
            for batch in loader:
                options = _hops(batch.num_sampled_nodes, batch.num_sampled_edges)
                yield Batch((batch.x, batch.edge_index), batch.y[: batch.batch_size], options)

    def by_torch() -> Iterator[Batch]:
        for seed in itertools.count():
            nodes, edges, *hops = workloads.neighbourhood(graph, seeds, fan_outs, seed)
            yield Batch((features[nodes], edges), labels[nodes[:seeds]], _hops(*hops))

    def side(prepare: Callable[[nn.Module], Any], batches: Iterator[Batch]) -> Call:
        train = _training(prepare(copy.deepcopy(model)), _Next(batches, count))
        return lambda: train() and {}

    def timer(call: Call, device: str) -> float:
        return statistics.median(once_ms(call, device) for _ in range(5)) / count

    peers: dict[str, Callable[[], Call]] = {"pyg": lambda: side(lambda m: m, by_torch())}
    if device == "cuda":
        peers["torch.compile"] = lambda: side(functools.partial(compiled, dynamic=True), by_torch())
    sample = workloads.neighbourhood(graph, seeds, fan_outs, 0)
    work = _trimmed_work(sample, [widths[0], HIDDEN, HIDDEN, widths[1]])
    ours = side(functools.partial(gnnc.pyg.accelerate, strict=True), by_loader())
    return Case(ours, peers, work, {"steps": count}, tf32=True, timer=timer)


def _small_graphs(device: str) -> Case:
    """GIN with batch norms, on 128 molecules at a time."""
    from torch_geometric import nn as pyg

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.gin = pyg.GIN(32, 128, LAYERS, norm="batch_norm")
            self.head = nn.Linear(128, CLASSES)

        def forward(self, x: Any, edge_index: Any, batch: Any, count: int) -> Any:
            return self.head(pyg.global_add_pool(self.gin(x, edge_index), batch, count))

    torch.manual_seed(0)
    count, batches = 128, []
    for seed in range(BATCHES[device]):
        _, _, batch, edges = workloads.molecules(count, 1.8, seed, device)
        inputs = torch.randn(len(batch), 32, device=device), edges, batch, count
        batches.append(Batch(inputs, torch.randint(CLASSES, (count,), device=device), {}))
    work = floors.layer(len(batch), edges.shape[1], 128, 128, 2).times(LAYERS - 1)
    return _new_graphs(Classifier().to(device), batches, work, device)


def cases(device: str) -> Cases:
    whole, sampled = ("arxiv", "products") if device == "cuda" else ("pubmed", "pubmed")
    for name in ("gcn", "sage", "gat", "custom"):
        yield f"model/{name}/{whole}", functools.partial(_whole_graph, name, whole, device)
    yield "model/sage/sampled", functools.partial(_sampled, sampled, device)
    yield f"sampled-step/{sampled}", functools.partial(_sampled_step, sampled, device)
    yield "model/gin/small-graphs", functools.partial(_small_graphs, device)
