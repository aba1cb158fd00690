"""Products on edges that move to the nodes: narrow projections, and those of differences."""

import copy
import re
from types import SimpleNamespace

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close, awkward_edges, device_of, results_and_gradients, values
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter, softmax

NODES = 37
EDGES = awkward_edges(np.random.default_rng(0), hub=300)
GRAPH = gnnc.CscGraph.from_edges(EDGES, NODES)
KEPT = (torch.arange(EDGES.shape[1]) % 3 > 0) & (EDGES[1] != 3)


def eager_graph(edges):
    def total(messages, where=None):
        if where is not None:
            messages = torch.where(where.view(-1, *[1] * (messages.ndim - 1)), messages, 0)
        return scatter(messages, edges[1], 0, NODES, "sum")

    return SimpleNamespace(
        src=lambda x: x[edges[0]],
        dst=lambda x: x[edges[1]],
        sum=total,
        mean=lambda messages: scatter(messages, edges[1], 0, NODES, "mean"),
        softmax=lambda scores: softmax(scores, edges[1], num_nodes=NODES),
    )


def in_float64(function, arrays, edges=EDGES):
    """The result and gradients of eager torch, for the seeds of `results_and_gradients`."""
    arrays = [x.detach().double().requires_grad_() if x.is_floating_point() else x for x in arrays]
    result = function(eager_graph(edges), *arrays)
    seed = values(np.random.default_rng(0), *result.shape, dtype=torch.float64, grad=False)
    leaves = [x for x in arrays if x.requires_grad]
    return [result.detach(), *torch.autograd.grad(result, leaves, seed, materialize_grads=True)]


def assert_as_in_torch(function, target, arrays, edges=EDGES):
    actual = results_and_gradients(
        function, target, [gnnc.CscGraph.from_edges(edges, NODES), *arrays]
    )
    for got, wanted in zip(actual, in_float64(function, arrays, edges), strict=True):
        assert_close(got, wanted)


def attention(g, q, k, v, a, w):
    e = (a @ w).reshape(-1, *q.shape[1:])
    scores = (g.dst(q) * (g.src(k) + e)).sum(-1) / q.shape[-1] ** 0.5
    return g.sum(g.softmax(scores)[..., None] * (g.src(v) + e))


def attention_arrays(heads, width, depth, dtype=torch.float32):
    rng = np.random.default_rng(0)
    rows = (NODES, heads, width) if heads else (NODES, width)
    shapes = [rows] * 3 + [(EDGES.shape[1], depth), (depth, max(heads, 1) * width)]
    return [(values(rng, *shape, dtype=dtype) / 4).detach().requires_grad_() for shape in shapes]


def multiplies_on_edges(function, target, arrays):
    arguments = [x.to(device_of(target)) for x in (GRAPH, *arrays)]
    text = gnnc.jit(function, target=target).mlir(*arguments, stage="simplified")
    return any("gnn.linear" in line and '["e' in line for line in text.splitlines())


@pytest.mark.parametrize(
    ("heads", "width", "depth", "dtype"),
    [
        (16, 64, 11, torch.bfloat16),
        (3, 20, 5, torch.float32),
        (8, 8, 2, torch.float32),
        (6, 32, 6, torch.float64),
        (1, 48, 7, torch.float32),
        (0, 48, 7, torch.float32),
    ],
)
def test_attention_with_edge_features(target, heads, width, depth, dtype):
    arrays = attention_arrays(heads, width, depth, dtype)
    assert not multiplies_on_edges(attention, target, arrays)
    assert_as_in_torch(attention, target, arrays)


@pytest.mark.parametrize("shape", [(16, 64, 11), (4, 32, 16), (8, 32, 8)])
def test_edge_features_cost_attention_no_walk_and_no_wide_edges(shape):
    arrays = attention_arrays(*shape, torch.bfloat16)
    arrays[3].requires_grad_(False)
    plan = gnnc.jit(attention, target="simt").explain(GRAPH, *arrays)
    assert plan.count("walk by") == 3
    # Features that are not whole loads are copied once, with padding.
    is_padded = shape[2] % 8 != 0
    assert plan.count("no per-edge tensor is stored") == 2 - is_padded
    stored = re.findall(r'bf16\["e0", (.*?)\].*: (.*)', plan)
    assert stored == [("16", "it is padded, for wider loads")] * is_padded


def heads_of(rows):
    return rows.reshape(-1, 3, 24)


FORMS = {
    "score": lambda g, q, k, a, w, kept: (heads_of(a @ w) * g.src(q)).sum(-1),
    "fixed-query": lambda g, q, k, a, w, kept: (heads_of(a @ w) * q[0]).sum(-1),
    "scaled-query": lambda g, q, k, a, w, kept: (2 * g.dst(q) * (g.src(k) - heads_of(a @ w))).sum(
        -1
    ),
    "scaled-first": lambda g, q, k, a, w, kept: g.mean(heads_of(a[:, :1] * (a @ w)) - g.src(k)),
    "bias": lambda g, q, k, a, w, kept: g.sum(g.src(q)[..., :1] * heads_of(a @ w + w[0])),
    "masked": lambda g, q, k, a, w, kept: g.sum(g.src(k) + heads_of(a @ w), where=kept),
    "two": lambda g, q, k, a, w, kept: g.sum(heads_of(a @ w) - heads_of(a.sin() @ w.cos())),
    "transposed": lambda g, q, k, a, w, kept: (g.dst(q) * heads_of(a @ w.reshape(72, 5).T)).sum(-1),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_scores_and_sums(target, name):
    q, k, _, a, w = attention_arrays(3, 24, 5)
    arrays = [q, k, a, w, KEPT]
    assert not multiplies_on_edges(FORMS[name], target, arrays)
    assert_as_in_torch(FORMS[name], target, arrays)


def test_nodes_without_edges_stay_out_of_the_projections_gradient(target):
    arrays = attention_arrays(3, 20, 5)
    for each in arrays[:3]:
        each.data[-1] = torch.nan
    assert all(each.isfinite().all() for each in in_float64(attention, arrays))
    assert_as_in_torch(attention, target, arrays)


@pytest.mark.parametrize("poisoned", [0, 1, 2], ids=["query", "key", "value"])
def test_a_nan_stays_in_its_head(target, poisoned):
    arrays = attention_arrays(3, 20, 5)
    arrays[poisoned].data[2, 1] = torch.nan
    assert not multiplies_on_edges(attention, target, arrays)
    assert in_float64(attention, arrays)[0][:, ::2].isfinite().all()
    assert_as_in_torch(attention, target, arrays)


@pytest.mark.parametrize("make", [pyg.TransformerConv, pyg.GATConv])
def test_layers_of_pyg(device, make):
    torch.manual_seed(0)
    layer = make(8, 32, heads=4, edge_dim=6).to(device)
    fast = gnnc.pyg.accelerate(copy.deepcopy(layer), strict=True)
    inputs = [x.to(device) for x in (torch.randn(NODES, 8), EDGES, torch.randn(EDGES.shape[1], 6))]
    found = []
    for each in (fast, layer):
        result = each(*inputs)
        found.append([result, *torch.autograd.grad(result.sin().sum(), each.parameters())])
    for got, wanted in zip(*found, strict=True):
        assert_close(got.detach(), wanted.detach())


DIFFERENCES = {
    "plain": lambda g, x, w: (g.src(x) - g.dst(x)) @ w[:8],
    "opposite": lambda g, x, w: (g.src(x) + g.dst(-x)) @ w[:8],
    "scaled": lambda g, x, w: ((g.src(x) - g.dst(x)) * g.src(x)[:, -1:]) @ w[:8],
    "scaled-terms": lambda g, x, w: (2 * g.src(x) - g.dst(x) - g.dst(x)) @ w[:8],
    "summed": lambda g, x, w: g.sum((g.src(x) - g.dst(x)) @ w[:8] + w[8]),
    "joined": lambda g, x, w: torch.cat([g.dst(x.clamp(-1, 1)), g.src(x) - g.dst(x)], 1) @ w,
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_differences_within_distant_clusters_keep_their_digits(target, name):
    # Edges join nodes of one parity. Those are two places on a map, in metres.
    rng = np.random.default_rng(0)
    places = np.array([[5e5, 5.4e6, 100, 0, 0, 0, 0, 0], [-7e6, 3e5, 0, 2e8, 0, 0, 0, 0]])
    x = places[np.arange(NODES) % 2] + 3 * rng.normal(size=(NODES, 8))
    arrays = [
        torch.tensor(each).float().requires_grad_() for each in (x, rng.normal(size=(16, 12)))
    ]
    assert_as_in_torch(DIFFERENCES[name], target, arrays, EDGES[:, EDGES[0] % 2 == EDGES[1] % 2])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_difference_in_other_precisions(target, dtype):
    rng = np.random.default_rng(0)
    arrays = [values(rng, *shape, dtype=dtype) for shape in [(NODES, 8), (16, 12)]]
    assert_as_in_torch(DIFFERENCES["joined"], target, arrays)
