"""Where a norm or a standard deviation is 0, a derivative is right or NaN."""

import gnnc
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, device_of
from torch.autograd.functional import hessian, hvp

EYE = torch.eye(3, dtype=torch.float64)
ORIGIN = torch.zeros(3, dtype=torch.float64)


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request):
    return request.param


def hessian_at(point, function, on="cpu"):
    return hessian(gnnc.jit(function, target=on), point.to(device_of(on))).cpu()


def assert_right_or_nan(actual, expected):
    assert actual.isnan().any()
    assert_close(torch.where(actual.isnan(), expected, actual), expected)


SQUARES = {
    "gaussian": (lambda x: torch.exp(-(x.norm() ** 2)), -2 * EYE),
    "scaled": (lambda x: (x.norm()[None] / 2).square().sum(), EYE / 2),
    "product": (lambda x: -3 * (n := x.norm()) * n, -6 * EYE),
    "fourth-power": (lambda x: x.norm() ** 4, 0 * EYE),
    "std": (lambda x: x.std(correction=1) ** 2, EYE - 1 / 3),
    "distance": (lambda x: F.pairwise_distance(x, -x, eps=0) ** 2, 8 * EYE),
    "normalize": (lambda x: F.normalize(x, dim=0, eps=0.5).square().sum(), 8 * EYE),
    "cosine": (lambda x: F.cosine_similarity(x, x, 0, eps=0.5), 8 * EYE),
}


@pytest.mark.parametrize("name", SQUARES)
def test_smooth_functions_have_their_hessian(on, name):
    function, expected = SQUARES[name]
    assert_close(hessian_at(ORIGIN, function, on), expected)


OTHERS = {
    "cosine": (lambda x: x.norm().cos(), -EYE),
    "matern": (lambda x: (1 + x.norm()) * torch.exp(-x.norm()), -EYE),
    "after-a-sum": (lambda x: (x.norm() * gnnc.ones(2)).sum().cos(), -4 * EYE),
    "std": (lambda x: x.std(correction=1).cos(), (1 / 3 - EYE) / 2),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_smooth_functions_have_no_wrong_one(on, name):
    function, expected = OTHERS[name]
    assert_right_or_nan(hessian_at(ORIGIN, function, on), expected)


@pytest.mark.parametrize("order", [0.5, 1, 1.5, 2, 3, 4, torch.inf])
def test_a_norm_has_a_gradient_of_zero_and_no_hessian(order):
    norm, x = gnnc.jit(lambda x: gnnc.norm(x, order)), ORIGIN.clone().requires_grad_()
    for keeps in (False, True):
        assert not torch.autograd.grad(norm(x), x, create_graph=keeps)[0].any()
    assert hessian(norm, ORIGIN).diagonal().isnan().all()


@pytest.mark.parametrize("order", [1.5, 3, 4])
def test_a_norm_with_one_element_at_zero(order):
    point = torch.tensor([0, 1, -2], dtype=torch.float64)
    actual = hessian_at(point, lambda x: gnnc.norm(x, order))
    expected = hessian(lambda x: x.abs().pow(order).sum() ** (1 / order), point + 1e-30)
    if order < 2:
        assert actual[0, 0].isnan()
        expected[0, 0] = torch.nan
    assert_close(actual, expected)


def test_the_square_may_be_taken_outside_or_by_a_third_sweep():
    norm = gnnc.jit(lambda x: x.norm())
    assert_right_or_nan(hessian(lambda x: norm(x) ** 2, ORIGIN), 2 * EYE)
    assert_right_or_nan(hvp(gnnc.jit(lambda x: x.norm().cos()), ORIGIN, EYE[0])[1], -EYE[0])


def test_a_fourth_derivative():
    def function(x):
        return gnnc.exp(-(gnnc.norm(x * gnnc.ones(1)) ** 2))

    for _ in range(4):
        function = gnnc.grad(function)
    assert function(torch.zeros(())) == 12


# Nodes 0 and 1 coincide. The first edge is a loop, the second joins those two.
EDGES = torch.tensor([[2, 0, 0, 1, 3], [2, 1, 2, 3, 2]])
POINTS = torch.tensor([[0, 0, 0], [0, 0, 0], [1, 2, 0], [0, 1, 1]], dtype=torch.float64)
WEIGHT = torch.arange(40, dtype=torch.float64).view(5, 8).sin()
MASKINGS = {
    "where": lambda g, m, kept: g.sum(m, where=kept),
    "factor": lambda g, m, kept: g.sum(m * kept[:, None]),
    "nodes": lambda g, m, kept: gnnc.where(g.sum(~kept)[:, None] == 0, g.sum(m), 0),
}


def filters(distances, weight):
    return (torch.cos(distances[:, None] * weight[:, 0]) @ weight).tanh()


@pytest.mark.parametrize("masking", MASKINGS)
def test_loops_and_masked_edges_stay_finite(target, masking):
    @gnnc.jit(target=target)
    def energy(g, points, weight, kept):
        distances = gnnc.norm(g.src(points) - g.dst(points), axis=-1)
        return MASKINGS[masking](g, filters(distances, weight), kept).sum()

    def without_them(points):
        return filters((points[EDGES[0, 2:]] - points[EDGES[1, 2:]]).norm(dim=1), WEIGHT).sum()

    device = device_of(target)
    g, weight = gnnc.CscGraph.from_edges(EDGES, 4).to(device), WEIGHT.to(device)
    kept = torch.arange(5, device=device) != 1
    actual = hessian(lambda points: energy(g, points, weight, kept), POINTS.to(device))
    assert_close(actual.cpu(), hessian(without_them, POINTS))
    everything = torch.ones_like(kept)
    unmasked = hessian(lambda points: energy(g, points, weight, everything), POINTS.to(device))
    assert unmasked[0, 0, 0, 0].isnan()
    assert unmasked[2:, :, 2:].isfinite().all()


def test_the_spread_of_equal_messages(target):
    """Node 0 has two equal messages, and node 1 only one, whose spread is 0 everywhere."""
    g = gnnc.CscGraph.from_edges(torch.tensor([[0, 1, 2], [0, 0, 1]]), 3).to(device_of(target))
    expected = torch.tensor([[1, -1, 0], [-1, 1, 0], [0, 0, 0]], dtype=torch.float64) / 2
    assert_close(hessian_at(ORIGIN, lambda m: (g.std(m) ** 2).sum(), target), expected)
    actual = hessian_at(ORIGIN, lambda m: g.std(m).cos().sum(), target)
    assert_right_or_nan(actual, -expected / 2)
    assert not actual[2].any()


def test_a_step_of_a_scan():
    def function(x, scales):
        return gnnc.scan(lambda total, s: (total + (x.norm() * s).cos(), None), 0.0, scales)[0]

    compiled, scales = gnnc.jit(function), torch.ones(2, dtype=torch.float64)
    assert_right_or_nan(hessian(lambda x: compiled(x, scales), ORIGIN), -2 * EYE)
    point = torch.tensor([0, 1, 2], dtype=torch.float64)
    assert_close(
        hessian(lambda x: compiled(x, scales), point), hessian(lambda x: 2 * x.norm().cos(), point)
    )
