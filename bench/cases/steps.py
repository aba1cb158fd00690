"""Training steps that bring new edges each time, so that preparing the graph is timed too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import floors
import gnnc
import torch
import workloads
from timing import Call

from .base import Case, Cases, compiled, forward_and_backward

CUTOFF = 5.0


@gnnc.jit
def _schnet(model: Any, g: Any, pool: Any, elements: Any, positions: Any) -> Any:
    distance = gnnc.norm(g.src(positions) - g.dst(positions), axis=-1)
    basis = model.distance_expansion(distance)
    h = model.embedding(elements)
    for block in model.interactions:
        h = h + block(h, g.edge_index, distance, basis)
    return pool.sum(pool.src(model.lin2(model.act(model.lin1(h)))))


def _schnet_step(count: int, device: str) -> Case:
    """PyG's default SchNet. Both sides are given the neighbour list."""
    from torch_geometric.nn import SchNet

    elements, positions, batch, edges = workloads.molecules(count, CUTOFF, device=device)
    positions.requires_grad_()

    def neighbours(positions: torch.Tensor, _batch: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return edges, (positions[edges[0]] - positions[edges[1]]).norm(dim=-1)

    torch.manual_seed(0)
    model = SchNet(cutoff=CUTOFF, interaction_graph=neighbours).to(device)
    parameters = list(model.parameters())
    true_energy, true_forces = torch.randn(count, 1, device=device), torch.randn_like(positions)

    def step(energies: Callable[[], torch.Tensor]) -> dict[str, Sequence[torch.Tensor]]:
        energy = energies()
        (slope,) = torch.autograd.grad(energy.sum(), positions, create_graph=True)
        loss = (energy - true_energy).square().mean() + (slope + true_forces).square().mean()
        gradients = torch.autograd.grad(loss, parameters)
        return {"energy": [energy.detach()], "forces": [slope.detach()], "gradients": gradients}

    def ours() -> torch.Tensor:
        g = gnnc.CscGraph.from_edges(edges, len(elements))
        return _schnet(model, g, gnnc.CscGraph.from_batch(batch, count), elements, positions)

    # torch.compile is no peer here, since it cannot differentiate twice.
    peer = functools.partial(step, functools.partial(model, elements, positions, batch))
    notes = {"atoms": len(elements), "edges": edges.shape[1]}
    # Each block has a square matrix on its edges, and forces double the work.
    block = floors.layer(len(elements), edges.shape[1], 128, 128, edges.shape[1] / len(elements))
    work = block.times(2 * len(model.interactions))
    return Case(functools.partial(step, ours), {"pyg": lambda: peer}, work, notes, tf32=True)


@gnnc.jit
def _edge_scores(g: Any, z: Any) -> Any:
    return (g.src(z) * g.dst(z)).sum(-1)


def _pair_scores(z: Any, first: Any, second: Any) -> Any:
    return (z[first] * z[second]).sum(-1)


def _link_decoder(by_lookup: bool, count: int, device: str) -> Case:
    torch.manual_seed(0)
    nodes = workloads.SHAPES["arxiv"][0]
    z = torch.randn(nodes, 128, device=device, requires_grad=True)
    pairs = torch.randint(nodes, (2, count), device=device)

    def step(scores: Callable[..., torch.Tensor]) -> Call:
        # A copy, so that nothing made from the last call's pairs can be used again.
        return forward_and_backward(lambda: scores(z, pairs.clone()), z)

    def unpacking(scores: Callable[..., torch.Tensor]) -> Call:
        return step(lambda z, fresh: scores(z, *fresh))

    def selected(z: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return (z.index_select(0, first) * z.index_select(0, second)).sum(-1)

    peers = {"torch": lambda: unpacking(_pair_scores), "index_select": lambda: unpacking(selected)}
    if device == "cuda":
        peers["torch.compile"] = lambda: unpacking(compiled(_pair_scores))
    work = floors.Work(2 * z.nbytes + pairs.nbytes, gathers=3 * count * z[0].nbytes)
    if by_lookup:
        return Case(unpacking(gnnc.jit(_pair_scores)), peers, work, {})
    ours = step(lambda z, fresh: _edge_scores(gnnc.CscGraph.from_edges(fresh, nodes), z))
    return Case(ours, peers, work, {})


def cases(device: str) -> Cases:
    molecules, pairs = (128, 1_000_000) if device == "cuda" else (16, 100_000)
    yield "schnet-step", functools.partial(_schnet_step, molecules, device)
    yield "link-decoder/graph", functools.partial(_link_decoder, False, pairs, device)
    yield "link-decoder/lookup", functools.partial(_link_decoder, True, pairs, device)
