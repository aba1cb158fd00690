"""The gradient of a maximum on a dense graph, which a GPU scatters from the winners."""

import math

import gnnc
import pytest
import torch
from support import device_of

SOURCES, DESTINATIONS, DEGREE = 23, 50, 150


def dense_graph(device, is_mapped, dtype=torch.int32, degree=DEGREE):
    """The last source and the first destination have no edges."""
    generator = torch.Generator().manual_seed(0)
    count = degree * DESTINATIONS
    sources = torch.randint(SOURCES - 1, (count,), generator=generator)
    edges = torch.stack([sources, 1 + torch.arange(count) * (DESTINATIONS - 1) // count])
    if is_mapped:
        edges = edges[:, torch.randperm(count, generator=generator)]
    g = gnnc.CscGraph.from_edges(edges.to(device, dtype), (SOURCES, DESTINATIONS))
    return g if is_mapped else gnnc.CscGraph(g.offsets, g.indices, SOURCES), edges


def routed(edges, x, cotangent):
    """In float64, for features without ties."""
    is_joined = torch.zeros(DESTINATIONS, SOURCES, dtype=torch.bool)
    is_joined[edges[1], edges[0]] = True
    flat, terms = (each.detach().cpu().reshape(len(each), -1).double() for each in (x, cotangent))
    winners = flat.where(is_joined[..., None], -math.inf).argmax(1)
    return torch.zeros_like(flat).scatter_add(0, winners[1:], terms[1:]).view(x.shape)


def distinct(*shape):
    torch.manual_seed(0)
    return torch.rand(SOURCES, *shape).argsort(0).float()


def gradient(target, function, g, x, cotangent):
    x = x.to(device_of(target)).requires_grad_()
    compiled = gnnc.jit(function, target=target)
    y = compiled(g, x)
    assert ("on a dense graph" in compiled.explain(g, x)) == (target != "cpu")
    return torch.autograd.grad(y, x, cotangent.to(y))[0].cpu()


def highest(g, x):
    return g.max(g.src(x))


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "index"),
    [
        ((), torch.float32, torch.int32),
        ((37,), torch.float32, torch.int64),
        ((3, 8), torch.bfloat16, torch.int32),
    ],
)
def test_one_program_serves_dense_and_sparse_graphs(target, is_mapped, shape, dtype, index):
    x = distinct(*shape).to(dtype)
    cotangent = torch.randn(DESTINATIONS, *shape).to(dtype)
    for degree in (DEGREE, 3, DEGREE + 1):
        g, edges = dense_graph(device_of(target), is_mapped, index, degree)
        actual = gradient(target, highest, g, x, cotangent)
        torch.testing.assert_close(actual, routed(edges, x, cotangent).to(dtype))


def test_the_rest_of_the_kernel_follows_the_sum(target):
    (g, edges), x = dense_graph(device_of(target), True), distinct(6) / SOURCES
    cotangent = torch.randn(DESTINATIONS, 6)
    actual = gradient(target, lambda g, x: g.min(g.src((-x).exp())), g, x, cotangent)
    torch.testing.assert_close(actual, -(-x).exp() * routed(edges, x, cotangent).float())


def test_each_sum_has_its_own_scale_and_keeps_infinities(target):
    (g, edges), x = dense_graph(device_of(target), False), distinct(10)
    scales = torch.tensor([1e-42, 1e-30, 1e30, 3e37, 1, 1, 1, 1, 0, 1])
    cotangent = (0.5 + torch.rand(DESTINATIONS, 10)) * scales
    cotangent[7, 4:8] = torch.tensor([math.inf, -math.inf, math.inf, math.nan])
    cotangent[8, 4:8] = torch.tensor([math.inf, 1, -math.inf, math.inf])
    cotangent[0, 9] = math.nan
    actual, expected = gradient(target, highest, g, x, cotangent), routed(edges, x, cotangent)
    assert expected[:, 6].isnan().any()
    torch.testing.assert_close(actual, expected.float(), rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_ids_that_name_another_nodes_edge_or_none_send_nothing(target, is_mapped):
    def pulled(g, x, chosen):
        return g.sum(gnnc.where(g.dst(chosen) == gnnc.arange(g.num_edges)[:, None], g.src(x), 0.0))

    device = device_of(target)
    g, edges = dense_graph(device, is_mapped, torch.int64)
    torch.manual_seed(0)
    chosen = torch.randint(-2000, g.num_edges + 2000, (DESTINATIONS, 64))
    cotangent = torch.randint(9, chosen.shape).float()
    on_device = chosen.to(device)
    actual = gradient(target, lambda g, x: pulled(g, x, on_device), g, distinct(64), cotangent)
    is_chosen = chosen[edges[1]] == torch.arange(g.num_edges)[:, None]
    expected = torch.zeros(SOURCES, 64).index_add(0, edges[0], is_chosen * cotangent[edges[1]])
    assert expected.any()
    assert torch.equal(actual, expected)
