"""Work so small that the host's time to launch it is what a user waits for."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import floors
import gnnc
import torch
from timing import Call, host_ms, steady_ms
from torch import nn
from torch.nn.functional import cross_entropy

from .base import Case, Cases, cached_graph, captured

FEATURES, HIDDEN, CLASSES = 1433, 16, 7
Results = dict[str, Sequence[torch.Tensor]]


@gnnc.jit
def _gcn_layer(g: Any, x: Any, weight: Any, bias: Any) -> Any:
    g = g.add_self_loops(replace=True)
    norm = g.in_degree()[:, None] ** -0.5
    return norm * g.sum(g.src(norm * (x @ weight.T))) + bias


def _gcn(parameters: Any, g: Any, x: Any) -> Any:
    first, second = parameters
    return _gcn_layer(g, gnnc.relu(_gcn_layer(g, x, *first)), *second)


class _PygGCN(nn.Module):
    def __init__(self, cached: bool) -> None:
        from torch_geometric.nn import GCNConv

        super().__init__()
        self.first = GCNConv(FEATURES, HIDDEN, cached=cached)
        self.second = GCNConv(HIDDEN, CLASSES, cached=cached)

    def forward(self, edges: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x, edges).relu(), edges)

    def layers(self) -> list[list[torch.Tensor]]:
        return [[conv.lin.weight, conv.bias] for conv in (self.first, self.second)]


class _GCN(nn.Module):
    def __init__(self, like: _PygGCN) -> None:
        super().__init__()
        first, second = copy.deepcopy(like.layers())
        (self.weight1, self.bias1), (self.weight2, self.bias2) = first, second

    @gnnc.jit
    def forward(self, g: Any, x: Any) -> Any:
        return _gcn([(self.weight1, self.bias1), (self.weight2, self.bias2)], g, x)

    @gnnc.jit
    def loss(self, g: Any, x: Any, labels: Any) -> Any:
        return cross_entropy(self(g, x), labels)

    def layers(self) -> list[list[torch.Tensor]]:
        return [[self.weight1, self.bias1], [self.weight2, self.bias2]]


def _trainer(
    model: _GCN | _PygGCN, loss_of: Callable[..., Any] | None = None
) -> Callable[..., Results]:
    parameters = [parameter for layer in model.layers() for parameter in layer]

    def step(graph: Any, x: torch.Tensor, labels: torch.Tensor) -> Results:
        for parameter in parameters:
            parameter.grad = None
        loss = loss_of(graph, x, labels) if loss_of else cross_entropy(model(graph, x), labels)
        loss.backward()
        return {"loss": [loss.detach()], "gradients": [parameter.grad for parameter in parameters]}

    return step


def _gcn_work(edges: torch.Tensor, x: torch.Tensor) -> floors.Work:
    widths = (FEATURES, HIDDEN), (HIDDEN, CLASSES)
    return floors.total(floors.layer(len(x), edges.shape[1], *each) for each in widths)


def _gcn_step(compiled: Literal["model", "loss", "step"], device: str) -> Case:
    """Two layers, the loss and backward. What is not compiled is left to torch and its autograd."""
    torch.manual_seed(0)
    graph = cached_graph("cora", device)
    edges, nodes = graph.edge_index(), graph.num_dst
    x = torch.rand(nodes, FEATURES, device=device)
    labels = torch.randint(CLASSES, (nodes,), device=device)
    g, model = gnnc.CscGraph.from_edges(edges, nodes), _PygGCN(cached=True).to(device)

    def pyg() -> Call:
        return functools.partial(_trainer(copy.deepcopy(model)), edges, x, labels)

    peers, work = {"pyg": pyg}, _gcn_work(edges, x)
    if compiled != "step":
        ours = _GCN(model)
        train = _trainer(ours, ours.loss if compiled == "loss" else None)
        return Case(
            functools.partial(train, g, x, labels), peers, work, {"steps": 1}, timer=steady_ms
        )

    parameters = [[parameter.detach() for parameter in layer] for layer in model.layers()]
    step = gnnc.value_and_grad(lambda p, g, x, labels: cross_entropy(_gcn(p, g, x), labels))

    def whole() -> Results:
        loss, (first, second) = step(parameters, g, x, labels)
        return {"loss": [loss], "gradients": first + second}

    if device == "cuda":
        peers["pyg captured"] = lambda: captured(pyg())
    return Case(whole, peers, work, {}, timer=steady_ms)


def _gcn_epoch(batch_count: int, device: str) -> Case:
    """Each step has a graph of its own, with other counts of nodes and edges."""
    torch.manual_seed(0)
    batches = []
    for nodes in (1000 + 16 * torch.randperm(batch_count)).tolist():
        edges = torch.randint(nodes, (2, 5 * nodes), device=device)
        x = torch.rand(nodes, FEATURES, device=device)
        batches.append((edges, x, torch.randint(CLASSES, (nodes,), device=device)))
    model = _PygGCN(cached=False).to(device)

    def epoch(step: Callable[..., Results], graph_of: Callable[..., Any]) -> Results:
        steps = [step(graph_of(edges, len(x)), x, labels) for edges, x, labels in batches]
        return {name: [array for each in steps for array in each[name]] for name in steps[0]}

    ours = functools.partial(epoch, _trainer(_GCN(model)), gnnc.CscGraph.from_edges)
    pyg = functools.partial(epoch, _trainer(model), lambda edges, _nodes: edges)
    work = floors.total(_gcn_work(edges, x) for edges, x, _ in batches)
    return Case(ours, {"pyg": lambda: pyg}, work, {"steps": batch_count}, timer=steady_ms)


@gnnc.jit(static_argnames="hops")
def _smooth(g: Any, x: Any, hops: int) -> Any:
    for _ in range(hops):
        x = g.mean(g.src(x))
    return x


def _many_kernels(count: int, device: str) -> Case:
    """The host's time alone, beside that of one small torch operation."""
    from torch_geometric.nn import SimpleConv

    torch.manual_seed(0)
    graph = cached_graph("cora", device)
    edges, x = graph.edge_index(), torch.rand(graph.num_dst, HIDDEN, device=device)
    g, conv = gnnc.CscGraph.from_edges(edges, len(x)), SimpleConv("mean")
    # All lines but the first and the last are kernels.
    hops = -(-count // (len(_smooth.explain(g, x, 1).splitlines()) - 2))
    kernels = len(_smooth.explain(g, x, hops).splitlines()) - 2

    def pyg() -> torch.Tensor:
        return functools.reduce(lambda h, _: conv(h, edges), range(hops), x)

    return Case(
        lambda: _smooth(g, x, hops),
        {"pyg": lambda: pyg},
        floors.Work(2 * x.nbytes, gathers=hops * edges.shape[1] * x[0].nbytes),
        {"launches": kernels},
        timer=host_ms,
        yardstick=("a + b", lambda: x + x),
    )


def cases(device: str) -> Cases:
    yield "call/50-kernels", functools.partial(_many_kernels, 50, device)
    yield "gcn-step/cora", functools.partial(_gcn_step, "model", device)
    yield "gcn-step-with-loss/cora", functools.partial(_gcn_step, "loss", device)
    yield "gcn-step-whole/cora", functools.partial(_gcn_step, "step", device)
    yield "gcn-epoch/mini-batches", functools.partial(_gcn_epoch, 64, device)
