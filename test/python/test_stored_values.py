"""Choices of what is stored, and where a sum is taken, which must change no result."""

import gnnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    assert_close,
    assert_matches_reference,
    awkward_edges,
    block_summaries,
    device_of,
    results_and_gradients,
    sorted_graph,
    tf32_allowed,
    values,
)
from torch.utils.checkpoint import checkpoint

NODES = 37


def assert_matches_torch(function, target, arguments, tolerance=None):
    actual = results_and_gradients(function, target, arguments)
    wide = [x.detach().double().requires_grad_() if x.requires_grad else x for x in arguments]
    results = function(*wide)
    results = list(results) if isinstance(results, tuple) else [results]
    rng = np.random.default_rng(0)
    seeds = [values(rng, *y.shape, dtype=y.dtype, grad=False) for y in results]
    results += torch.autograd.grad(results, [x for x in wide if x.requires_grad], seeds)
    for got, wanted in zip(actual, results, strict=True):
        assert_close(got, wanted.detach(), tolerance)


def norm(x, scale):
    return F.batch_norm(x, None, None, scale, scale, training=True)


def two_norms(x, scale):
    return norm(torch.tanh(norm(x, scale)) + x, scale)


def two_results(x, scale):
    y = norm(x, scale)
    return y, norm(y * x, scale)


def checkpointed(x, scale):
    return checkpoint(two_norms, x, scale, use_reentrant=False) * x


@pytest.mark.parametrize("shape", [(300, 12), (50, 12, 5)])
@pytest.mark.parametrize("function", [norm, two_norms, two_results, checkpointed])
def test_gradients_of_batch_norms(target, function, shape):
    rng = np.random.default_rng(0)
    x = (values(rng, *shape, grad=False) + 10).requires_grad_()
    assert_matches_torch(function, target, [x, values(rng, 12)])


def test_a_batch_norms_backward_takes_two_passes():
    rng = np.random.default_rng(0)
    text = gnnc.jit(norm).mlir(values(rng, 30, 12), values(rng, 12), stage="fused")
    assert text.partition("_backward")[2].count('gnn.aggregate space ["') == 2


def test_the_gradient_of_one_of_two_normalised_results(target):
    rng = np.random.default_rng(0)
    x, scale = values(rng, 40, 12), values(rng, 12)
    placed = [each.to(device_of(target)) for each in (x, scale)]
    for index in 0, 1:
        got = gnnc.jit(two_results, target=target)(*placed)[index].sin().sum()
        wanted = two_results(x.double(), scale.double())[index].sin().sum()
        assert_close(torch.autograd.grad(got, x)[0], torch.autograd.grad(wanted, x)[0], 1e-4)


def test_the_second_derivative_of_batch_norms(target):
    rng = np.random.default_rng(0)
    x, scale = values(rng, 40, 12), values(rng, 12)

    def curvature(function, *arguments):
        (slope,) = torch.autograd.grad(function(*arguments).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    placed = [each.to(device_of(target)) for each in (x, scale)]
    got = curvature(gnnc.jit(two_norms, target=target), *placed)
    assert_close(got, curvature(two_norms, x.double(), scale.double()), 1e-4)


def test_weights_get_no_gradient_from_normalising_no_rows(target):
    def function(x, scale):
        centred = x * scale - (x * scale).mean(0)
        return centred / centred.square().mean(0).sqrt()

    rng = np.random.default_rng(0)
    gradient = results_and_gradients(function, target, [values(rng, 0, 12), values(rng, 12)])[-1]
    assert gradient.tolist() == [0] * 12


def gated_layers(h, e, weight, scale, edges):
    src, dst = edges
    for _ in range(3):
        scores = h[dst] + torch.tanh(h)[src] + e @ weight / 8
        gates = torch.sigmoid(scores)
        total = torch.zeros_like(h).index_add(0, dst, gates * h[src])
        total = total / (torch.zeros_like(h).index_add(0, dst, gates) + 1)
        h, e = h + torch.tanh(norm(total + h, scale)), e + torch.tanh(norm(scores, scale))
    return h, e


def gated_arguments(width):
    rng = np.random.default_rng(0)
    edges = torch.as_tensor(awkward_edges(rng, num_edges=400))
    shapes = (NODES, width), (400, width), (width, width), (width,)
    return [*(values(rng, *shape) for shape in shapes), edges]


@pytest.mark.parametrize(("width", "tf32"), [(44, False), (108, True)])
def test_gated_layers_with_normalised_edges(target, width, tf32):
    with tf32_allowed(tf32):
        assert_matches_torch(gated_layers, target, gated_arguments(width), 1e-2 if tf32 else 1e-4)


def test_a_stored_cotangent_lets_one_block_take_both_gradients():
    with tf32_allowed():
        blocks = block_summaries(gated_layers, *gated_arguments(64))
    assert sum("products: 1, weight gradients: 1" in block for block in blocks) == 3


def test_inference_gives_each_layer_of_edge_states_a_block(target):
    def nodes(*arguments):
        return gated_layers(*arguments)[0]

    arguments = [x.detach() for x in gated_arguments(108)]
    with tf32_allowed():
        assert len(block_summaries(nodes, *arguments)) == 3
        (got,) = results_and_gradients(nodes, target, arguments)
    assert_close(got, nodes(*(x.double() for x in arguments[:-1]), arguments[-1]), 1e-2)


def hops(g, x, weights):
    shares = weights / g.dst(g.sum(weights.abs()) + 1) * g.src(x[:, 0])
    for _ in range(4):
        x = gnnc.tanh(g.sum(g.src(x) * shares[:, None]))
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_edge_weights_that_many_hops_share(target, dtype):
    rng = np.random.default_rng(0)
    g = sorted_graph(awkward_edges(rng, hub=300), NODES, NODES)
    arguments = g, values(rng, NODES, 8, dtype=dtype), values(rng, g.num_edges, dtype=dtype)
    assert "gnn.stored" in gnnc.jit(hops).mlir(*arguments, stage="simplified")
    assert_matches_reference(hops, target, *arguments)


def joined_product(x, h, first, second):
    rows = torch.cat([x, torch.tanh(h)], -1)
    return rows @ first, F.linear(rows, second)


@pytest.mark.parametrize("rows", [(70,), (35, 2)])
@pytest.mark.parametrize("inputs", [1, 2, 7])
def test_a_concatenation_of_an_odd_width_is_padded(target, rows, inputs):
    rng = np.random.default_rng(0)
    depth = inputs + 320
    shapes = (*rows, inputs), (*rows, 320), (depth, 256), (256, depth)
    arguments = [values(rng, *shape) for shape in shapes]
    with tf32_allowed():
        text = gnnc.jit(joined_product, target="simt").mlir(*arguments, stage="simplified")
        assert f"x{depth + -depth % 4}xf32" in text
        assert_matches_torch(joined_product, target, arguments, 2e-3)
