"""Whole traced programs, on every target against the reference, and that against torch."""

import gnnc
import numpy as np
import pytest
import torch
from support import (
    LAYOUTS,
    assert_close,
    assert_matches_reference,
    awkward_edges,
    results_and_gradients,
    values,
)

NODES = 37


def gcn(g, x, weight, bias):
    g = g.add_self_loops(replace=True)
    norm = g.in_degree()[:, None] ** -0.5
    return gnnc.relu(g.sum(g.src(x @ weight * norm)) * norm + bias)


def weighted_gcn(g, x, w):
    looped = g.add_self_loops(replace=True)
    w = looped.edge_data(abs(w) + 1, fill=2.0)
    norm = gnnc.rsqrt(looped.in_degree(w))
    return looped.sum((looped.src(norm) * w * looped.dst(norm))[:, None] * looped.src(x))


def per_head(g, z, a):
    score = gnnc.relu(g.src((z * a).sum(-1)) + g.dst(z.mean(-1)))
    return g.mean(score[..., None] * g.src(z)).sum(1)


def dot_products(g, z):
    score = (g.src(z) * g.dst(z)).sum(-1, keepdims=True)
    return g.sum(score * g.src(z)), score


def variance(g, x):
    messages = g.src(x)
    return g.mean((messages - g.dst(g.mean(messages))) ** 2), g.min(messages), g.max(messages)


# Each case is a function, and its arrays' shapes, where "n" and "e" count nodes and edges.
PROGRAMS = {
    "weighted": (lambda g, x, w: g.sum(w[:, None] * g.src(x)), ("n", 24), ("e",)),
    "weighted-odd": (lambda g, x, w: g.mean(w * g.src(x)), ("n", 147), ("e", 1)),
    "weighted-max": (lambda g, x, w: g.max(w[:, None] * g.src(x) - g.dst(x)), ("n", 10), ("e",)),
    "gcn": (gcn, ("n", 13), (13, 20), (20,)),
    "weighted-gcn": (weighted_gcn, ("n", 8), ("e",)),
    "gine": (
        lambda g, x, e, eps: (1 + eps) * x + g.sum(gnnc.relu(g.src(x) + e)),
        ("n", 6),
        ("e", 6),
        (),
    ),
    "edge-parameter": (lambda g, x, scale: g.sum(g.src(x) * g.dst(x) * scale), ("n", 5), (5,)),
    "edge-linear": (
        lambda g, x, w: g.min(gnnc.concat([g.src(x), g.dst(x)], 1) @ w.T),
        ("n", 3),
        (4, 6),
    ),
    "heads": (per_head, ("n", 3, 12), (3, 12)),
    "dot-products": (dot_products, ("n", 4, 8)),
    "variance": (variance, ("n", 9)),
    "batch": (
        lambda g, x, w: g.max(g.src(x, axis=1) * w[:, None], axis=1) + x,
        (3, "n", 4),
        ("e",),
    ),
    "two-batch-axes": (lambda g, x: g.sum(g.src(x, axis=2), axis=2), (2, 3, "n")),
    "batched-linear": (lambda g, x, w: g.sum(g.src(x @ w, axis=1), axis=1), (2, "n", 3, 5), (5, 2)),
    "reversed": (lambda g, x, e: g.reverse().max(g.reverse().src(x) * e), ("n", 4), ("e", 4)),
    "degrees": (lambda g, w: (g.out_degree(w) / (g.in_degree() + 1), g.out_degree()), ("e",)),
    "slices": (lambda g, x: g.sum(g.src(x[:, 1:5]) * g.dst(x)[:, -4:]) + x[:, 0, None], ("n", 11)),
    "loss": (
        lambda g, x, y: ((g.sum(g.src(x)) - y) ** 2).mean() + g.dst(y).sum(),
        ("n", 7),
        ("n", 7),
    ),
    "wide-sum": (lambda g, x: g.sum(g.src(x.sum(1))), ("n", 4100)),
    "masks": (
        lambda g, a, b: (
            gnnc.where((a > b) & ~(b == 0), a / 2, gnnc.clip(b, -1, 1)),
            a <= b,
            gnnc.maximum(a, b),
        ),
        ("n", 5),
        (5,),
    ),
    "passed-through": (lambda g, x, unused: (x, x, x.T, x @ x.mean(0)), ("n", 3), (2,)),
}


def arguments_for(name, dtype, hub=0, seed=0, make=values):
    rng = np.random.default_rng(seed)
    edges = awkward_edges(rng, hub=hub)
    function, *shapes = PROGRAMS[name]
    counts = {"n": NODES, "e": edges.shape[1]}
    arrays = [
        make(rng, *(counts.get(size, size) for size in shape), dtype=dtype) for shape in shapes
    ]
    return function, gnnc.CscGraph.from_edges(edges.int() if hub else edges, NODES), *arrays


def smooth(rng, *shape, dtype):
    """No two of these tie, so the gradient does not hang on how a comparison was rounded."""
    return torch.tensor(rng.normal(size=shape), dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("dtype", "hub"), [(torch.float32, 1100), (torch.float64, 0)])
def test_matches_reference(target, name, dtype, hub):
    function, *arguments = arguments_for(name, dtype, hub, make=smooth)
    layout = LAYOUTS[len(name) % 4] if hub else "contiguous"
    assert_matches_reference(function, target, *arguments, layout=layout)


@pytest.mark.parametrize(
    "name", ["weighted", "weighted-max", "gine", "edge-parameter", "batched-linear"]
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types_match_reference(target, name, dtype):
    function, *arguments = arguments_for(name, dtype)
    assert_matches_reference(function, target, *arguments)


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_match_finite_differences(name):
    """The reference shares the differentiation pass, so this is that pass's independent check."""
    function, g, *arrays = arguments_for(name, torch.float64, make=smooth)
    compiled = gnnc.jit(function, target="cpu")

    def floats(*inputs):
        results = compiled(g, *inputs)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(result for result in results if result.is_floating_point())

    assert torch.autograd.gradcheck(floats, arrays, fast_mode=True)


def test_gcn_matches_the_dense_formula():
    function, g, x, weight, bias = arguments_for("gcn", torch.float64, make=smooth)
    src, dst = g.edge_index
    adjacency = (
        torch.zeros(NODES, NODES)
        .double()
        .index_put_((dst, src), torch.tensor(1.0).double(), accumulate=True)
    )
    adjacency.fill_diagonal_(1)
    norm = adjacency.sum(1) ** -0.5
    expected = (norm[:, None] * adjacency * norm @ x @ weight + bias).relu()
    assert_close(gnnc.jit(function, target="reference")(g, x, weight, bias), expected.detach())


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (0, 4, 4), (5, 0, 3), (3, 2, 0), (101, 33, 7), (2000, 70, 50), (1100, 27, 47)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_products_match_torch(device, rows, depth, columns, dtype):
    rng = np.random.default_rng(0)
    x, w = values(rng, rows, depth, dtype=dtype), values(rng, depth, columns, dtype=dtype)
    seed = values(np.random.default_rng(0), rows, columns, dtype=torch.float64, grad=False)
    wide_x, wide_w = x.detach().double(), w.detach().double()
    expected = (wide_x @ wide_w, seed @ wide_w.T, wide_x.T @ seed)
    actual = results_and_gradients(lambda x, w: x @ w, device, (x, w))
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)
