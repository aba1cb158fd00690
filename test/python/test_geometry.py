"""The operations of geometric models: angles, products of elements, diagonals and triplets."""

import itertools
import math
import re

import gnnc
import numpy as np
import pytest
import torch
from eager import assert_matches_eager, normal
from support import assert_close, awkward_edges, device_of

SPECIAL = [0.0, -0.0, 1.0, -1.0, 1e-30, -3e38, math.inf, -math.inf, math.nan]


def with_zeros(x):
    """Its rows have none, one, two and more."""
    return x * (torch.arange(4)[:, None, None] <= torch.arange(9).view(3, 3)).to(x.device)


def in_torch(x, y):
    """Of two arrays of shape [4, 3, 3]."""
    return (
        torch.atan2(x, y[:, :1]) + x.tanh().acos() + torch.sinc(2 * y),
        with_zeros(x).flatten(1).prod(1) + torch.prod(with_zeros(y), 2, keepdim=True).sum((1, 2)),
        x.diagonal(dim1=1, dim2=2) * torch.einsum("eii->ei", y) + torch.linalg.diagonal(x * y),
        torch.diagonal(x[:, :2], 1, 1, 2) * y.diagonal(-1, -1, -2),
        torch.einsum("eii,ejk,ekj->e", x, y, x),
        torch.tensordot(x, y[0], ([1], [1])) + torch.tensordot(x, y[1])[:, None, None],
        torch.cross(x, y, dim=2) * x.cross(y[:, [2, 0, 1]], 1),
        *torch.broadcast_tensors(x[:, :1], y[0, 0]),
    )


@pytest.mark.parametrize(
    "target", ["reference", "cpu", "simt", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_two_derivatives_match_torch(target):
    inputs = [
        normal(4, 3, 3, seed=s).detach().to(device_of(target)).requires_grad_() for s in (0, 1)
    ]

    def derivatives(function):
        results = function(*inputs)
        total = sum(each.sin().sum() for each in results)
        first = torch.autograd.grad(total, inputs, create_graph=True)
        return *results, *first, *torch.autograd.grad((first[0] * first[1]).sum(), inputs)

    jitted = gnnc.jit(in_torch, target=target)
    for got, wanted in zip(derivatives(jitted), derivatives(in_torch), strict=True):
        assert_close(got, wanted)


def in_numpy(f, x, y, names=("arctan2", "arccos")):
    atan2, acos = (getattr(f, name) for name in names)
    return (
        atan2(x, y) + acos(x / 9) + f.sinc(y),
        f.prod(x, (1, 2), keepdims=True) + x.prod(axis=1)[:, None],
        f.diagonal(x, 1, 2, 1),
        f.tensordot(x, y, axes=([0, 1], [0, 2])),
        f.cross(x, y[0, 0]),
        *f.broadcast_arrays(x[:, :1], y[0]),
    )


@pytest.mark.parametrize("library", ["numpy", "gnnc", "jax"])
def test_other_libraries(library):
    inputs = [normal(4, 3, 3, seed=seed).detach().float().numpy() for seed in (0, 1)]
    if library == "numpy":
        actual = gnnc.jit(lambda x, y: in_numpy(np, x, y))(*inputs)
    else:
        jitted = gnnc.jit(lambda x, y: in_numpy(gnnc, x, y, ("atan2", "acos")))
        actual = (pytest.importorskip("jax").jit(jitted) if library == "jax" else jitted)(*inputs)
    for got, wanted in zip(actual, in_numpy(np, *inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_angles(target, dtype):
    y, x = torch.tensor(list(itertools.product(SPECIAL, SPECIAL)), dtype=dtype).T.contiguous()
    actual = gnnc.jit(torch_angles, target=target)(y.to(device_of(target)), x.to(device_of(target)))
    for got, wanted in zip(actual, torch_angles(y, x), strict=True):
        assert_close(got.cpu(), wanted)
        assert got.cpu()[~wanted.isnan()].signbit().equal(wanted[~wanted.isnan()].signbit())


def torch_angles(y, x):
    return torch.atan2(y, x), torch.acos(x)


def test_slopes_at_singular_points():
    x = torch.tensor([0.0, 1, -1], requires_grad=True)
    assert torch.autograd.grad(gnnc.atan2(x, x)[0], x)[0].tolist() == [0, 0, 0]
    assert torch.autograd.grad(gnnc.acos(x).sum(), x)[0].tolist() == [-1, -math.inf, -math.inf]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sinc_is_smooth(target, dtype):
    """It is the mean of cos(pi * t * x) for t from -1 to 1."""
    points = [0, 1e-20, -1e-6, 1e-3, 0.1, 0.318, -0.319, 1, 2.5]
    x = torch.tensor(points, dtype=dtype, device=device_of(target), requires_grad=True)
    nodes, weights = (torch.tensor(a).to(x.device) for a in np.polynomial.legendre.leggauss(30))
    actual = gnnc.jit(lambda x: x.sinc(), target=target)(x)
    expected = torch.cos(math.pi * x.double()[:, None] * nodes) @ weights / 2
    for _ in range(2):
        assert_close(actual, expected)
        actual, expected = (
            torch.autograd.grad(each.sum(), x, create_graph=True)[0] for each in (actual, expected)
        )
    assert_close(actual, expected)


def test_products_of_integers_and_of_nothing():
    x = torch.arange(1, 15, dtype=torch.int32).view(2, 7)
    assert_matches_eager(
        lambda x: (x.prod(), x.prod(1), x[:, :0].prod(1), (x > 1).prod(1)), "cpu", x
    )


def test_a_diagonal_is_a_view():
    def function(x):
        x = x.clone()
        line = x.diagonal(1)
        line *= 3
        torch.einsum("ii->i", x[:, :3]).zero_()
        x += 1
        return x, line

    assert_matches_eager(function, "reference", normal(3, 4))


@pytest.mark.parametrize("equation", ["ijk,eui,ej->euk", "kij,eui,ej->euk", "jki,eui,ej->euk"])
def test_a_table_meets_the_narrow_operand_first(equation):
    sizes = {"e": 2, "u": 16, "i": 3, "j": 5, "k": 7}
    inputs = [normal(*map(sizes.get, term)) for term in equation[:-5].split(",")]
    text = gnnc.einsum.mlir(equation, *inputs, stage="traced")
    assert re.findall(r"gnn.linear .*: tensor<(\w*\?\w*)", text) == ["?x5xf64"]
    assert_matches_eager(lambda *xs: torch.einsum(equation, *xs), "reference", *inputs)


def test_triplets(target):
    """As in DimeNet: each edge hears from those that end where it starts, by their angle."""
    edges = awkward_edges(np.random.default_rng(0), 9, 9, 30).unique(dim=1)
    edges = edges[:, edges[0] != edges[1]]
    later, earlier = ((edges[0, :, None] == edges[1]) & (edges[1, :, None] != edges[0])).nonzero().T

    def messages(vectors, m, earlier, later):
        a, b = vectors[earlier], vectors[later]
        angle = torch.atan2(torch.cross(a, b, dim=1).norm(dim=1), (a * b).sum(1))
        return torch.zeros_like(m).index_add(0, later, m[earlier] * angle[:, None])

    def ours(g, x, *rest):
        return g.sum(messages(g.src(x) - g.dst(x), *rest))

    def eager(_g, x, *rest):
        m = messages(x[edges[0]] - x[edges[1]], *rest)
        return m.new_zeros(9, 4).index_add(0, edges[1], m)

    inputs = normal(9, 3), normal(edges.shape[1], 4), earlier, later
    assert_matches_eager(ours, target, gnnc.CscGraph.from_edges(edges, 9), *inputs, eager=eager)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x: g.src(x).prod(0), "prod needs an axis of fixed width"),
        (lambda g, x: gnnc.diagonal(x, 0, 1, -1), "axis 1 twice"),
        (lambda g, x: gnnc.einsum("ii", x), "repeated letter 'i' needs equal sizes"),
        (lambda g, x: gnnc.tensordot(x, x, ([0, 0], [0, 1])), "pair each axis once"),
        (lambda g, x: gnnc.tensordot(x, x, 1), "tensordot needs equal sizes"),
        (lambda g, x: gnnc.cross(x, x), "axes of size 3"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(ValueError, match=message):
        gnnc.jit(function)(gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2), np.ones((2, 4)))
