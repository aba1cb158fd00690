import pickle

import gnnc
import numpy as np
import pytest
import torch
from gnnc._runtime.programs import Part
from support import awkward_edges, device_of, results_and_gradients, values


def attention(g, x, w):
    g = g.add_self_loops(replace=True)
    weights = g.softmax(g.src(x @ w) + g.dst(x @ w))
    return g.sum(weights * g.src(x)) + g.reverse().max(g.reverse().src(x))


def planted(rng, communities, size, degree=12):
    """Three edges in four stay inside a community, and ids say nothing of it."""
    nodes = communities * size
    dst = rng.integers(nodes, size=degree * nodes)
    inside = dst // size * size + rng.integers(size, size=len(dst))
    src = np.where(rng.random(len(dst)) < 0.75, inside, rng.integers(nodes, size=len(dst)))
    ids = rng.permutation(nodes)
    return torch.tensor(ids[np.stack([src, dst])]), np.argsort(ids) // size


def visited(g):
    rows = np.asarray(g._part(Part.ITEMS).cpu())[:, 0]
    return rows[rows >= 0]


@pytest.mark.parametrize("nodes", [37, 9000])
def test_results_keep_their_bits(target, nodes):
    rng = np.random.default_rng(0)
    edges = awkward_edges(rng, nodes, nodes, 2 * nodes, hub=1500).to(device_of(target))
    g = gnnc.CscGraph.from_edges(edges, nodes)
    x, w = (torch.randn(shape, requires_grad=True) for shape in ((nodes, 4), (4, 1)))
    plain, ordered = (
        results_and_gradients(attention, target, (each, x, w)) for each in (g, g.by_community())
    )
    assert all(map(torch.equal, plain, ordered))


def test_rows_of_a_community_are_visited_together(device):
    edges, community = planted(np.random.default_rng(0), 8, 12_000)
    g = gnnc.CscGraph.from_edges(edges.to(device), len(community))

    def commonest_share(graph):
        rows = visited(graph)
        assert np.array_equal(np.unique(rows), np.arange(len(community)))
        return np.mean([np.bincount(run).max() for run in community[rows].reshape(-1, 2000)]) / 2000

    assert commonest_share(g) < 0.2
    ordered = g.by_community()
    for graph in (
        ordered,
        ordered.reverse(),
        ordered.add_self_loops(replace=True).reverse(),
        ordered.to("cpu"),
        pickle.loads(pickle.dumps(ordered)),
    ):
        assert commonest_share(graph) > 0.7


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("counts", [(9000, 50), (50, 9000), (3, 4)])
def test_a_bipartite_graph(device, counts, dtype):
    rng = np.random.default_rng(0)
    edges = awkward_edges(rng, *counts, 10_000, hub=700).to(device, dtype)
    g = gnnc.CscGraph.from_edges(edges, counts).by_community()
    x = values(rng, counts[0], 3, grad=False).to(device)
    y = g.sum(g.src(x))
    assert y.equal(x.new_zeros(counts[1], 3).index_add_(0, edges[1], x[edges[0]]))
    assert g.edge_index.equal(edges)
    back = g.reverse().max(g.reverse().src(y))
    index = edges[0, :, None].long().expand(-1, 3)
    assert back.equal(
        0 * x + (0 * x).scatter_reduce(0, index, y[edges[1]], "amax", include_self=False)
    )


def test_the_order_is_found_once():
    g = gnnc.CscGraph.from_edges(np.array([[0, 1, 2], [1, 2, 0]]), 3)
    ordered = g.by_community()
    assert g.by_community() is ordered
    assert ordered.by_community() is ordered
    assert ordered.sum(ordered.src(np.arange(3.0))).tolist() == [2, 0, 1]
    empty = gnnc.CscGraph.from_edges(np.zeros((2, 0), "int64"), 3).by_community()
    assert empty.sum(empty.src(np.ones(3))).tolist() == [0, 0, 0]


def test_it_is_refused_inside_jit():
    g = gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2)
    with pytest.raises(TypeError, match="by community"):
        gnnc.jit(lambda x: g.by_community().sum(g.src(x)))(np.ones(2))
    with pytest.raises(TypeError, match="by_community"):
        gnnc.jit(lambda g, x: g.by_community().sum(g.src(x)))(g, np.ones(2))
