"""PyG's layers, called with an `edge_index` from a jit function."""

import copy

import gnnc
import pytest
import torch
from pyg_support import EDGES, NODES, WIDTH, X, features, outcome, perturbed, small_graph
from support import assert_close
from torch_geometric import nn as pyg
from torch_geometric import utils


class Jitted(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    @gnnc.jit
    def forward(self, *args):
        return self.model(*args)


def assert_agree(plain, fast, device, *args):
    actual = outcome(fast, args, {}, device, torch.float64)
    expected = outcome(plain, args, {}, "cpu", torch.float64)
    for got, wanted in zip(actual.values(), expected.values(), strict=True):
        assert_close(got, wanted)


def both(make, device):
    plain = perturbed(make).double()
    return plain, Jitted(copy.deepcopy(plain)).to(device), device


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCN(WIDTH, 4, 2),
        lambda: pyg.GAT(WIDTH, 4, 2, heads=2),
        lambda: pyg.GIN(WIDTH, 4, 2, norm="batch_norm"),
        lambda: pyg.SAGEConv(WIDTH, 4, aggr=["mean", "std"], flow="target_to_source"),
        lambda: pyg.TransformerConv(WIDTH, 2, heads=2),
        lambda: pyg.ChebConv(WIDTH, 4, K=2),
    ],
)
def test_layers_compile_once_for_all_graphs(device, make):
    pair = both(make, device)
    assert_agree(*pair, X, EDGES)
    before = gnnc.stats().compilations
    assert_agree(*pair, features(14, WIDTH), small_graph(14, count=50))
    assert gnnc.stats().compilations == before


def test_a_bipartite_graph(device):
    pair = both(lambda: pyg.SAGEConv((WIDTH, 3), 4), device)
    assert_agree(*pair, (X, features(5, 3)), small_graph(NODES, 5))


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.GraphConv(WIDTH, 4), pyg.GATv2Conv(4, 4, add_self_loops=False)
        self.third = pyg.GCNConv(4, 4)
        self.register_buffer("held", EDGES.clone())

    def forward(self, x, edge_index, batch):
        looped, _ = utils.add_self_loops(edge_index, num_nodes=x.size(0))
        x = self.second(self.first(x, looped).relu_(), edge_index.flip(0))
        x += self.third(x * 2, self.held)
        return pyg.global_mean_pool(x, batch, 3), pyg.global_max_pool(x, batch, 3)


def test_a_model_with_edges_that_it_derives_computes_and_holds(device):
    assert_agree(*both(Classifier, device), X, EDGES, torch.arange(NODES) % 3)


def test_a_graph_gives_its_own_edges():
    layer, g = pyg.GATConv(WIDTH, 4).double(), gnnc.CscGraph.from_edges(EDGES, NODES)
    f = gnnc.jit(lambda g, x: layer(x, g.edge_index))
    assert_close(f(g, X.double()), layer(X.double(), EDGES))


def test_edited_and_wrong_edges(device):
    plain, fast, _ = both(lambda: pyg.GCNConv(WIDTH, 4), device)
    x, edges = X.double().to(device), EDGES.to(device, copy=True)
    for _ in range(2):
        assert_close(fast(x, edges).cpu(), plain(x.cpu(), edges.cpu()))
        edges[0, :5] = 3
    edges[1, 2] = NODES
    with pytest.raises(ValueError, match=f"is {NODES}, but there are {NODES}"):
        fast(x, edges)


def test_under_torch_compile(device):
    plain, fast, _ = both(lambda: pyg.GraphSAGE(WIDTH, 4, 2), device)
    compiled = torch.compile(fast, backend="aot_eager", fullgraph=True)
    assert_close(compiled(X.double().to(device), EDGES.to(device)).cpu(), plain(X.double(), EDGES))
