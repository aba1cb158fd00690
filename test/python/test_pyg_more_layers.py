"""PyG's layers that select by masks, regroup their edges, or have other than one graph."""

import gnnc
import pytest
import torch
from layer_cases import mlp
from pyg_support import WIDTH, features, small_graph, traces, twins
from torch_geometric import nn as pyg

KINDS = [("a", "to", "b"), ("b", "to", "a")]


def _plain(x, edges):
    return x, edges


def _types(count):
    return torch.arange(count) * 5 % 3


def _hypergraph(x, _edges):
    return x, small_graph(len(x), 15, 3 * len(x)), None, features(14, WIDTH)


def _two_kinds(x, _edges):
    edges = small_graph(len(x), 5, 2 * len(x))
    return {"a": x, "b": x[:5]}, dict(zip(KINDS, (edges, edges.flip(0)), strict=True))


# How to make each layer, and its arguments from features and edges.
LAYERS = {
    "film": (lambda: pyg.FiLMConv(WIDTH, 4, 4), lambda x, e: (x, e, _types(e.shape[1]))),
    "cluster": (lambda: pyg.ClusterGCNConv(WIDTH, 4, diag_lambda=0.5), _plain),
    "mf": (lambda: pyg.MFConv(WIDTH, 4, max_degree=4), _plain),
    "dna": (lambda: pyg.DNAConv(WIDTH, 2, 2), lambda x, e: (features(len(x), 3, WIDTH), e)),
    "mesh": (lambda: pyg.MeshCNNConv(WIDTH, 4), _plain),
    "hypergraph": (lambda: pyg.HypergraphConv(WIDTH, 4, use_attention=True, heads=2), _hypergraph),
    "han": (lambda: pyg.HANConv(WIDTH, 4, (["a", "b"], KINDS), heads=2), _two_kinds),
    "signed": (lambda: pyg.SignedConv(3, 4, False), lambda x, e: (x, e, e.flip(0)[:, 5:])),
    "supergat": (lambda: pyg.SuperGATConv(WIDTH, 4, heads=2).eval(), _plain),
    "heat": (
        lambda: pyg.HEATConv(WIDTH, 4, 3, 3, 2, 3, 2, heads=2),
        lambda x, e: (x, e, _types(len(x)), _types(e.shape[1]), features(e.shape[1], 3)),
    ),
    # With normals below 0, each term of a self loop's dot product is -0.
    "ppf": (
        lambda: pyg.PPFConv(mlp(WIDTH + 4, 5, 4)),
        lambda x, e: (x, features(len(x), 3), -features(len(x), 3, seed=1).abs(), e),
    ),
}


@pytest.fixture
def in_float64():
    """MeshCNNConv makes its messages in the default type."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("in_float64")
@pytest.mark.parametrize("name", LAYERS)
def test_each_compiles_whole_and_once_for_all_graphs(device, name):
    make, arguments = LAYERS[name]
    both, counts = twins(make, device), set()
    for nodes in 9, 12:
        both.agree(*arguments(features(nodes, WIDTH), small_graph(nodes, count=4 * nodes)))
        counts.add((traces(both.fast), gnnc.stats().compilations))
    assert len(counts) == 1


def test_a_hypergraph_with_another_number_of_edges():
    both, x = twins(lambda: pyg.HypergraphConv(WIDTH, 4)), features(9, WIDTH)
    for hyperedges in 5, 10, 14:
        both.agree(x, small_graph(9, hyperedges))


def test_a_bias_and_a_source_whose_gradients_have_the_same_terms(device):
    """At these widths one unrolled kernel sums both."""
    both = twins(lambda: pyg.HEATConv(WIDTH, 16, 3, 3, 5, 3, 6, heads=2), device, torch.float32)
    both.agree(*LAYERS["heat"][1](features(9, WIDTH), small_graph(9)))


def test_strict_refuses_a_model_with_nothing_to_compile():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    assert gnnc.pyg.accelerate(model) is model
    with pytest.raises(NotImplementedError, match="nothing to compile in this Sequential"):
        gnnc.pyg.accelerate(model, strict=True)
