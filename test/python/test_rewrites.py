"""Programs at whose extremes a rewrite or a fusion could change the result."""

import itertools

import gnnc
import numpy as np
import pytest
import torch
from support import (
    assert_close,
    assert_matches_reference,
    awkward_edges,
    device_of,
    results_and_gradients,
    tf32_allowed,
    values,
)

NODES, EDGES = 37, 150


def graph(hub=0):
    return gnnc.CscGraph.from_edges(awkward_edges(np.random.default_rng(0), hub=hub), NODES)


def normal(*shape, dtype=torch.float32):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape), dtype=dtype)


def own_softmax(g, s, v):
    peak = gnnc.maximum(g.max(s), float(np.finfo("float32").min))
    return g.sum((gnnc.exp(s - g.dst(peak)) * v).sum(-1))


def many_hops(g, x, w):
    for _ in range(12):
        x = g.mean(g.src(x))
    return x @ w


def masked_normaliser(g, w):
    kept = w > 0.5
    return g.sum(gnnc.where(kept, w * g.dst(g.sum(w, where=kept)) ** -0.5, 0))


PROGRAMS = {
    "huge-scores": (lambda g, s: g.softmax(s * 1e10), (EDGES,)),
    "huge-dense-scores": (lambda g, x: gnnc.softmax(x * 1e10, axis=0), (NODES, 8)),
    "less-the-maximum": (lambda g, a, b: a * b - g.dst(g.max(a * b)) == 0, (EDGES, 4), (4,)),
    "own-softmax": (own_softmax, (EDGES, 8), (8,)),
    "many-hops": (many_hops, (NODES, 64), (64, 8)),
    "masked-normaliser": (masked_normaliser, (EDGES,)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_reference(target, name):
    function, *shapes = PROGRAMS[name]
    assert_matches_reference(function, target, graph(), *(normal(*shape) for shape in shapes))


def additive_attention(g, z, near):
    z = z.tanh()
    scores = gnnc.leaky_relu(g.src(z[..., 0]) + g.dst(near), 0.2)
    return g.sum(g.softmax(scores)[..., None] * g.src(z))


def gated_sum(g, x, near):
    return g.sum(gnnc.sigmoid(g.dst(near) + g.src(x)) * g.src(x))


def scaled_mean(g, x, near):
    return g.mean(g.dst(near[:, None]) * g.src(x.exp()))


def backward_walks(function, *arguments):
    backward = gnnc.jit(function).explain(*arguments).partition("backward, on")[2]
    return {end for end in ("src", "dst") if f"walk by {end}" in backward}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("function", "row", "near"),
    [(additive_attention, (3, 8), (3,)), (gated_sum, (6,), (6,)), (scaled_mean, (5,), ())],
)
def test_forward_takes_the_sums_of_a_backward_walk(target, function, row, near, dtype):
    rng = np.random.default_rng(0)
    arguments = graph(hub=300), *(values(rng, NODES, *s, dtype=dtype) for s in (row, near))
    assert_matches_reference(function, target, *arguments)
    assert backward_walks(function, *arguments) == {"src"}
    assert gnnc.jit(function).explain(*arguments).count("walk by") == 2


def test_each_layer_of_a_model_is_spared_its_walk():
    def twice(g, z, near):
        return additive_attention(g, additive_attention(g, z, near), near.sin())

    rng = np.random.default_rng(0)
    arguments = graph(), values(rng, NODES, 2, 8), values(rng, NODES, 2)
    assert_matches_reference(twice, "cpu", *arguments)
    assert backward_walks(twice, *arguments) == {"src"}


@pytest.mark.parametrize("nodes", [3, 4, 30])
def test_attention_on_sparse_and_dense_graphs(target, nodes):
    rng = np.random.default_rng(0)
    g = gnnc.CscGraph.from_edges(torch.tensor(rng.integers(nodes, size=(2, 100))), nodes)
    arguments = g, values(rng, nodes, 5, 32), values(rng, nodes, 5)
    assert_matches_reference(additive_attention, target, *arguments)


@pytest.mark.parametrize("is_masked", [False, True])
def test_an_infinite_cotangent_that_no_edge_reads_gives_no_gradient(target, is_masked):
    def root(g, x, near):
        messages = g.dst(near[:, None]) * g.src(x)
        return (
            g.sum(gnnc.where(g.dst(near[:, None]) > 1.5, messages, 0) if is_masked else messages)
            ** 0.5
        )

    near = (1 + torch.arange(NODES) / NODES).requires_grad_()
    arguments = graph(), 1 + normal(NODES, 4).abs(), near
    assert results_and_gradients(root, target, arguments)[1].isfinite().all()
    assert_matches_reference(root, target, *arguments)


def test_backward_from_one_of_two_results_finds_what_it_reads(device):
    @gnnc.jit
    def both(g, x, w, near):
        y = scaled_mean(g, x @ w, near)
        return y, y.square()

    g, x = graph().to(device), normal(NODES, 4).to(device) / 4
    near = normal(NODES).to(device).requires_grad_()
    (gradient,) = torch.autograd.grad(both(g, x, x[:4], near)[0].sum(), near)
    assert_close(gradient, g.mean(g.src((x @ x[:4]).exp())).sum(1))


def test_a_loop_has_no_length(target):
    def lengths(g, x):
        positions = x * 1.7
        return gnnc.norm(g.src(positions) - g.dst(positions), axis=-1)

    loops = gnnc.CscGraph.from_edges(torch.arange(NODES).repeat(2, 1), NODES)
    arguments = loops, normal(NODES, 3).requires_grad_()
    assert not any(array.any() for array in results_and_gradients(lengths, target, arguments))


def test_stored_narrow_scores_are_normalised(target):
    def attend(g, x):
        scores = (g.src(x) * g.dst(x)).sum(-1)
        return scores, g.softmax(scores)

    g, x = graph(), normal(NODES, 64, dtype=torch.bfloat16) * 4
    scores, alpha = results_and_gradients(attend, target, (g, x))
    assert_close(alpha, g.softmax(scores.double()))


def test_argmax_of_a_stored_narrow_mean(target):
    def largest(g, x):
        mean = g.mean(g.src(x))
        return mean, mean.argmax(1)

    x = normal(NODES, 8, dtype=torch.bfloat16)
    mean, position = results_and_gradients(largest, target, (graph(), x))
    assert position.equal(mean.argmax(1))


def test_float16_rows_are_not_summed_before_they_are_scaled_down(target):
    x, w = torch.full((NODES, 8), 64.0).half(), torch.full((8, 16), 2.0**-10).half()
    assert_matches_reference(lambda g, x, w: g.sum(g.src(x @ w)), target, graph(hub=1200), x, w)


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_a_computed_maximum_keeps_its_gradient(on):
    bias = normal(8).requires_grad_()
    gnnc.jit(lambda x, b: (x * x + b).max(), target=on)(normal(NODES, 8), bias).backward()
    assert bias.grad.sum() == 1


@pytest.mark.parametrize("on", ["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("widths", "kernel"),
    [
        ((128, 128), "tensor-core product"),
        ((50, 128, 100), "products: 2, weight gradients: 0, reductions: 2"),
        ((33, 7, 19), "tensor-core product"),
    ],
)
def test_inference_fuses_a_whole_edge_network(on, widths, kernel):
    """Every value is a small multiple of 1/8, and so is exact in TF32."""

    def layer(g, x, *weights):
        hidden = gnnc.relu(g.src(x) - g.dst(x))
        for weight in weights:
            hidden = gnnc.clip(hidden @ weight, -4, 4)
        return g.max(hidden), g.sum(hidden)

    rng = np.random.default_rng(0)
    x = values(rng, NODES, widths[0], grad=False)
    weights = [values(rng, *shape, grad=False).round() for shape in itertools.pairwise(widths)]
    arguments = graph(hub=200), x, *weights
    with tf32_allowed():
        assert_matches_reference(layer, on, *arguments)
        text = gnnc.jit(layer, target=on).explain(*(each.to(device_of(on)) for each in arguments))
    assert kernel in text
    assert "no per-edge tensor is stored" in text


@pytest.mark.parametrize("keeps_all", [False, True])
def test_rows_that_are_cut_off_are_not_multiplied(target, keeps_all):
    def layer(g, x, w, scale, like):
        hidden = gnnc.dropout(gnnc.relu(g.mean(g.src(x)) @ w + x @ (w * w) + w[0]), 0.3, key=1)
        y = gnnc.exp(hidden * scale / 16)
        return y[: like.shape[0]], *[y] * keeps_all

    rng = np.random.default_rng(0)
    arrays = values(rng, NODES, 6), values(rng, 6, 9), values(rng, NODES, 1), torch.zeros(11)
    assert_matches_reference(layer, target, graph(), *arrays)
    fused = gnnc.jit(layer).mlir(graph(), *(x.detach() for x in arrays))
    rows = {line.rsplit('"', 2)[1] for line in fused.splitlines() if "gnn.linear" in line}
    assert (rows == {"n0"}) == keeps_all
