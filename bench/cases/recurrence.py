"""A recurrent cell over a whole sequence, forward and backward to the weights."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import floors
import gnnc
import torch
from timing import Call, steady_ms
from torch import Tensor, nn

from . import recurrent_peers as by_hand
from .base import Case, Cases, cached_graph, captured, compiled

Peers = dict[str, Callable[[], Call]]
_WAYS = {"scatter": by_hand.by_scatter, "dense": by_hand.by_dense_matrix}
_MOST_DENSE_NODES = 2000


class Size(NamedTuple):
    nodes: int
    edges: int
    batch: int
    steps: int
    inputs: int
    width: int
    terms: int


SIZES = {
    "metr-la": Size(207, 1_722, 64, 12, 2, 64, 3),
    "pubmed": Size(19_717, 88_648, 1, 12, 2, 64, 3),
    "chickenpox": Size(20, 102, 1, 52, 8, 32, 2),
    "wikimaths": Size(1_068, 27_079, 1, 32, 8, 32, 2),
}


class Problem(NamedTuple):
    size: Size
    edges: Tensor
    weight: Tensor
    xs: Tensor  # as GNNRecurrence takes it


def _problem(name: str, device: str) -> Problem:
    torch.manual_seed(0)
    size = SIZES[name]
    if name == "pubmed":
        edges = cached_graph(name, device).edge_index()
    else:
        edges = torch.randint(size.nodes, (2, size.edges), device=device)
    xs = torch.randn(size.batch, size.steps, size.nodes, size.inputs, device=device)
    return Problem(size, edges, torch.rand(size.edges, device=device) + 0.1, xs.squeeze(0))


def _training(
    forward: Callable[[], Tensor], parameters: Sequence[Tensor], arranged: Any = tuple
) -> Call:
    def call() -> dict[str, Sequence[Tensor]]:
        ys = forward()
        gradients = torch.autograd.grad(ys.square().mean(), parameters)
        return {"result": [ys.detach()], "weight gradients": arranged(gradients)}

    return call


class _InOurOrder(Sequence[Tensor]):
    """A module's gradients, rearranged only when they are read, so that it is not timed."""

    def __init__(self, module: nn.Module, gradients: Sequence[Tensor]) -> None:
        self._module, self._gradients = module, gradients

    @functools.cached_property
    def _arranged(self) -> list[Tensor]:
        holder = copy.deepcopy(self._module)
        for parameter, gradient in zip(holder.parameters(), self._gradients, strict=True):
            parameter.data = gradient
        return list(gnnc.nn.GConvGRU.from_pyg_temporal(holder).parameters())

    def __len__(self) -> int:
        return len(self._arranged)

    def __getitem__(self, index: Any) -> Any:
        return self._arranged[index]


def _ours(cell: nn.Module, problem: Problem) -> Call:
    g = gnnc.CscGraph.from_edges(problem.edges, problem.size.nodes).prepare()
    layer = gnnc.nn.GNNRecurrence(cell)
    return _training(lambda: layer(g, problem.xs, None, problem.weight)[0], list(cell.parameters()))


def _hand_optimised(peer: by_hand.HandOptimised, problem: Problem, compiles: bool) -> Call:
    step = compiled(peer.step) if compiles else peer.step
    inputs = torch.compile(peer.inputs, dynamic=False) if compiles else peer.inputs
    xs = problem.xs if problem.xs.ndim == 4 else problem.xs[None]
    xs = xs.transpose(0, 2).contiguous()

    def forward() -> Tensor:
        constants, state, ys = peer.constants(), peer.start(xs[:, 0]), []
        for x in inputs(xs).unbind(1):
            y, state = step(constants, x, state)
            ys.append(y)
        return torch.stack(ys).movedim(2, 0).squeeze(0)

    return _training(forward, list(peer.cell.parameters()))


def _variants(name: str, make: Callable[[bool], Call], device: str) -> Peers:
    """`make` is told whether to compile."""
    peers: Peers = {name: lambda: make(False)}
    if device == "cuda":
        peers[f"{name}+graph"] = lambda: captured(make(False))
        peers[f"{name}+compile+graph"] = lambda: captured(make(True))
    return peers


def _ways(size: Size) -> dict[str, Any]:
    return _WAYS if size.nodes <= _MOST_DENSE_NODES else {"scatter": _WAYS["scatter"]}


def _hand_peers(kind: Any, matrices: Any, cell: nn.Module, problem: Problem, device: str) -> Peers:
    peers: Peers = {}
    for name, way in _ways(problem.size).items():
        peer = kind(cell, matrices(way, problem.edges, problem.weight, problem.size.nodes))
        peers |= _variants(name, functools.partial(_hand_optimised, peer, problem), device)
    return peers


def _work(cell: nn.Module, size: Size) -> floors.Work:
    """Each weight meets each node in each step, and the state takes one hop. EvolveGCN's own
    matrices meet a weight rather than the nodes, and it has no state on them."""
    nodes, edges = size.nodes * size.batch, size.edges * size.batch
    if isinstance(cell, gnnc.nn.EvolveGCNO):
        return floors.layer(nodes, edges, size.inputs, size.width).times(size.steps)
    weights = sum(parameter.numel() for parameter in cell.parameters()) / size.width**2
    return floors.layer(nodes, edges, size.width, size.width, weights).times(size.steps)


def _case(cell: nn.Module, problem: Problem, peers: Peers) -> Case:
    work, notes = _work(cell, problem.size), problem.size._asdict()
    return Case(_ours(cell, problem), peers, work, notes, tf32=True, timer=steady_ms)


def _against_hand_optimised(kind: str, name: str, device: str) -> Case:
    problem = _problem(name, device)
    *_, inputs, width, terms = problem.size
    as_in_pyg = {"lambda_max": 2.0, "loops": "remove"}
    cell, peer, matrices = {
        "dcgru": lambda: (gnnc.nn.DCGRU(inputs, width, terms), by_hand.GRU, by_hand.diffusions),
        "gconvgru-by-hand": lambda: (
            gnnc.nn.GConvGRU(inputs, width, terms, **as_in_pyg),
            by_hand.GRU,
            by_hand.chebyshev,
        ),
        "gconvlstm": lambda: (
            gnnc.nn.GConvLSTM(inputs, width, terms, **as_in_pyg),
            by_hand.LSTM,
            by_hand.chebyshev,
        ),
        "tgcn": lambda: (gnnc.nn.TGCN(inputs, width), by_hand.TGCN, by_hand.gcn),
        "evolvegcno": lambda: (
            gnnc.nn.EvolveGCNO(inputs, width, evolution="gru"),
            by_hand.EvolveGCNO,
            by_hand.gcn,
        ),
    }[kind]()
    return _case(cell.to(device), problem, _hand_peers(peer, matrices, cell, problem, device))


def _against_chebconv(is_graphed: bool, name: str, device: str) -> Case:
    problem = _problem(name, device)
    size, edges, weight, xs = problem
    module = by_hand.GConvGRU(size.inputs, size.width, size.terms).to(device)

    def loop(convolve: Any, compiles: bool) -> Call:
        step = compiled(module) if compiles else module

        def forward() -> Tensor:
            hs = [xs.new_zeros(size.nodes, size.width)]
            for x in xs:
                hs.append(step(convolve, x, hs[-1]))
            return torch.stack(hs[1:])

        return _training(forward, list(module.parameters()), functools.partial(_InOurOrder, module))

    peers: Peers = {"pyg": lambda: loop(lambda conv, x: conv(x, edges, weight), False)}
    if is_graphed:
        peers = {}
        for label, way in _ways(size).items():
            convolve = by_hand.with_cached_norm(*by_hand.chebyshev(way, edges, weight, size.nodes))
            peers |= _variants(label, functools.partial(loop, convolve), device)

    return _case(gnnc.nn.GConvGRU.from_pyg_temporal(module), problem, peers)


def cases(device: str) -> Cases:
    small = ("chickenpox", "wikimaths")
    for name in ("metr-la", "pubmed"):
        yield f"dcgru/{name}", functools.partial(_against_hand_optimised, "dcgru", name, device)
    for kind, is_graphed in (("gconvgru", False), ("gconvgru-graphed", True)):
        for name in small:
            yield f"{kind}/{name}", functools.partial(_against_chebconv, is_graphed, name, device)
    others = [("gconvgru-by-hand", name) for name in small]
    others += [("gconvlstm", "wikimaths"), ("tgcn", "metr-la"), ("evolvegcno", "wikimaths")]
    for kind, name in others:
        yield f"{kind}/{name}", functools.partial(_against_hand_optimised, kind, name, device)
