"""Makes each rank's part of a graph from edges that may be on any rank."""

from typing import Any

import torch

from .._graph.csc import CscGraph, _count, _index_array
from .._runtime.backend import backend_of
from .._search.arrays import moved
from .part import Edges, Nodes, Part
from .routes import Boundary
from .sums import ordered_sum
from .team import Team, Tensor, digest


def as_tensor(array: Any) -> Tensor:
    """An imported array as a tensor on the same device."""
    return moved(array, backend_of(torch.empty(0, device=backend_of(array).label)))


def _digest_of(tensor: Tensor) -> int:
    return digest(tensor.cpu().contiguous().numpy())


def _check_range(values: Tensor, name: str, limit: int, counted: str) -> None:
    if values.numel() and not 0 <= values.min().item() <= values.max().item() < limit:
        at = ((values < 0) | (values.long() >= limit)).nonzero()[0].tolist()
        raise ValueError(
            f"{name}{at} is {values[tuple(at)].item()}, but there are {limit} {counted}"
        )


def _checked_edges(edge_index: Any, num_nodes: int) -> Tensor:
    edges = as_tensor(_index_array(edge_index, "edge_index", 2))
    if len(edges) != 2:
        raise ValueError(f"edge_index must have shape [2, E], but has {tuple(edges.shape)}")
    if num_nodes > torch.iinfo(edges.dtype).max:
        raise ValueError(f"{num_nodes} nodes are too many for an edge_index of int32; use int64")
    _check_range(edges, "edge_index", num_nodes, "nodes")
    return edges


def _checked_owners(given: Any, num_nodes: int, team: Team) -> Tensor:
    owners = as_tensor(_index_array(given, "owners", 1))
    if len(owners) != num_nodes:
        raise ValueError(f"owners has {len(owners)} entries, but there are {num_nodes} nodes")
    _check_range(owners, "owners", team.size, "ranks")
    return owners.int()


def _owners_by_edge_count(destinations: Tensor, num_nodes: int, team: Team) -> Tensor:
    """Cuts the edges, sorted by destination, into equal runs. A node goes where its middle is."""
    degrees = destinations.bincount(minlength=num_nodes)
    degrees = ordered_sum(team, "counts in-edges, in an array", degrees)
    if not degrees.any():
        degrees += 1
    twice_middles = 2 * degrees.cumsum(0) - degrees
    return (twice_middles * team.size // (2 * degrees.sum())).clamp(max=team.size - 1).int()


def _send_to(team: Team, action: str, ranks: Tensor, *columns: Tensor) -> tuple[Any, ...]:
    """Sends row `i` of each column to `ranks[i]`, keeping their order. Returns the traffic, the
    order in which the rows were sent, and the columns that arrive."""
    order = ranks.argsort(stable=True)
    traffic = team.plan(action, ranks.bincount(minlength=team.size).tolist())
    return traffic, order, *(team.trade(action, column[order], traffic) for column in columns)


def build(team: Team, edge_index: Any, num_nodes: Any, owners: Any, is_whole: bool) -> Part:
    """`edge_index` is the whole list on every rank, or else the ranks' lists add up to it."""
    num_nodes = _count(num_nodes, "num_nodes")
    edges = _checked_edges(edge_index, num_nodes)
    action = f"partitions {num_nodes} nodes "
    if owners is None:
        action += "by edge count"
    else:
        owners = _checked_owners(owners, num_nodes, team).to(edges.device)
        action += f"by owners with digest {_digest_of(owners):x}"
    if is_whole:
        action += f", given all {edges.shape[1]} edges with digest {_digest_of(edges):x}"
        edges = edges.tensor_split(team.size, dim=1)[team.rank]
    counts = team.agree(f"{action}, in {edges.dtype}", edges.shape[1])

    sources, destinations = edges
    if owners is None:
        owners = _owners_by_edge_count(destinations, num_nodes, team)
    ids = sum(counts[: team.rank]) + torch.arange(len(sources), device=edges.device)
    loops, _ = team.concatenate("lists self loops", ids[sources == destinations])
    _, _, ids, sources, destinations = _send_to(
        team, "sends edges", owners[destinations], ids, sources, destinations
    )
    local, nodes = _renumbered(team, owners, torch.stack([sources, destinations]))
    return Part(local, nodes, Edges(sum(counts), len(loops), loops, lambda: ids))


def _renumbered(team: Team, owners: Tensor, edges: Tensor) -> tuple[CscGraph, Nodes]:
    """`edges` are those into this rank's nodes."""
    is_own = owners == team.rank
    is_read = torch.zeros_like(is_own)
    is_read[edges[0]] = True
    own, foreign = is_own.nonzero()[:, 0], (is_read & ~is_own).nonzero()[:, 0]
    asking, order, asked = _send_to(team, "asks for boundary nodes", owners[foreign], foreign)
    foreign = foreign[order]

    present = torch.cat([own, foreign])
    positions = edges.new_empty(len(owners))
    positions[present] = torch.arange(len(present), dtype=edges.dtype, device=edges.device)
    local = CscGraph.from_edges(positions[edges], (len(present), len(own)))
    boundary = Boundary(team, asking.reversed(), positions[asked].long(), len(own))
    return local, Nodes(team, len(owners), own, foreign, boundary, _digest_of(owners))
