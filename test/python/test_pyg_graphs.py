"""The graphs that an accelerated model makes of what it is given."""

import itertools

import gnnc
import pytest
import torch
from gnnc._pyg import compiled, graphs
from gnnc._torch.backend import TorchBackend
from gnnc.pyg import accelerate
from pyg_support import (
    EDGES,
    NODES,
    WIDTH,
    X,
    features,
    gin,
    pair,
    sage,
    small_graph,
    states,
    traces,
    twins,
)
from torch import nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data


@pytest.fixture
def graphs_made(monkeypatch):
    made, make = [], graphs.new_graphs
    monkeypatch.setattr(graphs, "new_graphs", lambda *given: made.extend(given[1]) or make(*given))
    return made


def test_layers_share_one_graph_until_its_edges_are_edited(device, graphs_made):
    plain, fast = pair(sage, device)
    x, edges = X.to(device), EDGES.to(device, copy=True)
    for given in edges, EdgeIndex(edges.clone()):
        graphs_made.clear()
        for _ in range(2):
            fast(x, given)
        assert len(graphs_made) == 1
        given[0, 3] = (given[0, 3] + 1) % NODES
        assert_close(fast(x, given), plain(x, given))
        assert len(graphs_made) == 2
    for _ in range(2):
        assert_close(fast(x, edges[:, :20]), plain(x, edges[:, :20]))
    assert len(graphs_made) == 3


def test_an_edit_through_numpy_is_noticed():
    plain, fast = pair(sage)
    fast(X, edges := EDGES.clone())
    edges.numpy()[1, :5] = 8
    assert_close(fast(X, edges), plain(X, edges))


def test_inference_mode(device, graphs_made):
    plain, fast = pair(sage, device)
    x, ordinary = X.to(device), EDGES.to(device, copy=True)
    with torch.inference_mode():
        edges = ordinary.clone()
        assert_close(fast(x, edges), plain(x, edges))
        edges[1, :5] = 8
        assert_close(fast(x, edges), plain(x, edges))
        fast(x, ordinary)
    assert len(graphs_made) == 3
    gradients = [
        torch.autograd.grad(m(x, ordinary).sum(), list(m.parameters())) for m in (plain, fast)
    ]
    assert_close(*gradients)


@pytest.mark.parametrize("wrong", [-1, NODES, 2**32 + 1])
def test_an_edge_to_no_node_is_an_error(device, wrong):
    edges = EDGES.to(device, copy=True)
    edges[0, 4] = wrong
    with pytest.raises(IndexError, match=rf"edge_index\[0, 4\] is {wrong}, but there are 9 source"):
        accelerate(pyg.GCNConv(WIDTH, 2).to(device))(X.to(device), edges)


def test_wrong_arguments_get_pygs_error_and_are_not_held_against_the_layer():
    layer, weights = accelerate(pyg.GraphConv(WIDTH, 2)), torch.ones(EDGES.shape[1])
    with pytest.raises(RuntimeError, match="must match the size"):
        layer(X, EDGES, weights[:-1])
    with pytest.raises(ValueError, match="to be of integer type"):
        layer(X, EDGES.float())
    layer(X, EDGES, weights)
    assert states(layer) == ["compiled"]


def test_batches_of_small_graphs_compile_only_once(device):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.gin = gin()

        def forward(self, x, edge_index, batch):
            return pyg.global_add_pool(self.gin(x, edge_index), batch)

    both, counts = twins(Classifier, device), set()
    for sizes in (5, 7), (4, 9, 6), (8,):
        batch = Batch.from_data_list(
            [Data(features(n, WIDTH), small_graph(n, n, 8)) for n in sizes]
        )
        both.agree(batch.x, batch.edge_index, batch.batch)
        counts.add((gnnc.stats().compilations, traces(both.fast.gin)))
    assert len(counts) == 1


def sampled(*hops):
    """The features, the edges and the counts of a batch whose hops have these numbers of nodes."""
    starts = [0, *itertools.accumulate(hops)]
    edges = [
        small_graph(starts[hop + 2], hops[hop], 3 * hops[hop]) + torch.tensor([[0], [starts[hop]]])
        for hop in range(len(hops) - 1)
    ]
    counts = {
        "num_sampled_nodes_per_hop": list(hops),
        "num_sampled_edges_per_hop": [each.shape[1] for each in edges],
    }
    return features(sum(hops), WIDTH), torch.cat(edges, 1), counts


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("kind", [pyg.GraphSAGE, pyg.GCN])
def test_sampled_batches_compile_only_once(device, kind, is_whole):
    both, seen = twins(lambda: kind(WIDTH, WIDTH, 3), device), set()
    if not is_whole:
        both.fast.act.register_forward_hook(lambda *_: None)
    for hops in (2, 5, 9, 11), (3, 4, 12, 20), (4, 7, 8, 6):
        x, edges, counts = sampled(*hops)
        weights = [features(edges.shape[1]).abs()] * (kind is pyg.GCN)
        both.agree(x, edges, *weights, **counts)
        seen.add((gnnc.stats().compilations, traces(both.fast if is_whole else both.fast.convs[1])))
    assert len(seen) == 1
    assert (both.fast.convs[0] not in compiled._histories) == is_whole


def test_one_wait_serves_all_layers_graphs(device, monkeypatch, graphs_made):
    model = accelerate(pyg.GraphSAGE(WIDTH, WIDTH, 3).to(device))
    x, edges, counts = sampled(2, 5, 9, 11)
    made_by_each_wait, wait = [], TorchBackend.to_numpy
    monkeypatch.setattr(
        TorchBackend,
        "to_numpy",
        lambda *of: made_by_each_wait.append(len(graphs_made)) or wait(*of),
    )
    model(x.to(device), edges.to(device), **counts)
    assert made_by_each_wait == [3]


def test_a_warm_call_follows_a_native_plan(monkeypatch):
    model, (x, edges, counts) = accelerate(sage()), sampled(2, 5, 9)
    expected = [model(x, edges, **counts) for _ in range(2)][-1]
    monkeypatch.delattr(gnnc.JitFunction, "_call")
    assert model(x, edges.clone(), **counts).equal(expected)


def test_hops_that_cut_off_a_needed_node_are_an_error():
    x, edges, counts = sampled(2, 5, 9)
    counts["num_sampled_nodes_per_hop"][-1] = 14
    with pytest.raises(IndexError, match="but there are 2 source nodes"):
        accelerate(sage())(x, edges, **counts)


@pytest.mark.parametrize("accelerates_first", [False, True])
def test_heterogeneous_models(device, accelerates_first):
    x = {"author": X, "paper": features(5, WIDTH)}
    edges = {
        ("author", "writes", "paper"): small_graph(NODES, 5),
        ("paper", "by", "author"): small_graph(5, NODES),
        ("paper", "cites", "paper"): EDGES[:, :0],
    }
    both = twins(lambda: pyg.to_hetero(sage(), (list(x), list(edges))), device)
    if accelerates_first:
        both.fast = pyg.to_hetero(accelerate(sage()), (list(x), list(edges))).double().to(device)
        both.fast.load_state_dict(both.plain.state_dict())
    assert len(states(both.agree(x, edges).fast)) == 6
