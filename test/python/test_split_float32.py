"""Strict float32 products on tensor cores, with each factor split in two."""

import gnnc
import numpy as np
import pytest
import torch
from support import (
    assert_matches_reference,
    awkward_edges,
    block_summaries,
    device_of,
    results_and_gradients,
)


@pytest.fixture(params=["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


def product(x, weight):
    return x @ weight


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def errors_beside_torch(target, x, weight, seed):
    """Of the product and both gradients: ours and torch's in float32, against float64."""

    def run(function, dtype):
        inputs = [each.to(device_of(target), dtype).requires_grad_() for each in (x, weight)]
        result = function(*inputs)
        return result, *torch.autograd.grad(result, inputs, seed.to(result))

    exact = run(product, torch.float64)
    return [
        [
            ((got - wanted).norm() / wanted.norm()).item()
            for got, wanted in zip(side, exact, strict=True)
        ]
        for side in (
            run(each, torch.float32) for each in (gnnc.jit(product, target=target), product)
        )
    ]


@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (128, 128), (100, 256), (256, 70)])
@pytest.mark.parametrize("is_positive", [False, True])
def test_the_error_is_within_twice_that_of_float32(target, depth, columns, is_positive):
    rows = 60_000 if target == "cuda" else 130
    arrays = normal(0, rows, depth), normal(1, depth, columns), normal(2, rows, columns)
    x, weight, seed = (each.abs() if is_positive else each for each in arrays)
    kernels = block_summaries(product, x.clone().requires_grad_(), weight.clone().requires_grad_())
    assert len(kernels) >= 2
    assert all("split float32" in kernel for kernel in kernels)
    for ours, theirs in zip(*errors_beside_torch(target, x, weight, seed), strict=True):
        assert ours <= 2 * theirs


def test_infinities_nan_and_the_largest_numbers(target):
    x, weight = normal(0, 140, 64), normal(1, 64, 64).clamp(-0.9, 0.9)
    x[1, 3], x[2, 3], x[3, 3], x[3, 4] = torch.inf, torch.nan, torch.inf, -torch.inf
    x[4, 5], x[5, 9] = torch.finfo(torch.float32).max, 0
    x[6, 6] = torch.tensor(0x7F800001, dtype=torch.int32).view(torch.float32)
    weight[3, :3], weight[9, 7] = torch.tensor([0, 0.5, -0.25]), -torch.inf
    (result,) = results_and_gradients(product, target, (x, weight))
    expected = (x.double()[:, :, None] * weight.double()).sum(1).float()
    torch.testing.assert_close(result, expected, rtol=1e-6, atol=1e-5, equal_nan=True)


# Which of the rows, the weight and the seed are the factors in each of the three products.
FACTORS = [(0, 1), (2, 1), (0, 2)]


def ours_and_exact(target, number, *arrays):
    """The product, the rows' gradient or the weight's gradient."""
    x, weight, seed = (each.to(device_of(target), copy=True) for each in arrays)
    inputs = [x.requires_grad_(number == 1), weight.requires_grad_(number == 2)]
    result = gnnc.jit(product, target=target)(*inputs)
    if number > 0:
        (result,) = torch.autograd.grad(result, inputs[number - 1], seed)
    x, weight, seed = (each.double() for each in arrays)
    return result.cpu(), [x @ weight, seed @ weight.T, x.T @ seed][number]


@pytest.mark.parametrize(
    ("scale", "large"),
    [
        *((scale, 1e25) for scale in (1e-30, 1e-34, 1e-36, 1e-37, 1e-38, 1e-40, 1e-43)),
        (1e-43, 1e36),
    ],
)
def test_tiny_numbers_keep_their_bits(target, scale, large):
    for number, (left, right) in enumerate(FACTORS):
        for tiny, other in [(left, right), (right, left)]:
            arrays = [
                normal(seed, *shape) for seed, shape in enumerate([(32, 64), (64, 64), (32, 64)])
            ]
            arrays[tiny] *= scale
            arrays[other] *= large
            result, exact = ours_and_exact(target, number, *arrays)
            assert (result - exact).norm() <= 4e-7 * exact.norm()


@pytest.mark.parametrize("greatest", [20, 127])
def test_every_exponent_in_one_row(target, greatest):
    """The other factor picks single elements, so no larger neighbour hides a tiny one's error."""

    def spread(*shape):
        generator = torch.Generator().manual_seed(0)
        exponents = torch.randint(-149, greatest, shape, generator=generator)
        return ((1 + torch.rand(shape, generator=generator)) * 2.0 ** exponents.double()).float()

    rows = 3000 if target == "cuda" else 40
    shapes = [(rows, 100), (100, 70), (rows, 70)]
    kernels = block_summaries(
        product, *(normal(0, *shape).requires_grad_() for shape in shapes[:2])
    )
    assert len(kernels) == 3
    for number, (left, right) in enumerate(FACTORS):
        for wide, picking in [(left, right), (right, left)]:
            arrays = [normal(0, *shape) for shape in shapes]
            arrays[wide] = spread(*shapes[wide])
            arrays[picking] = torch.eye(*shapes[picking]) * 1234567.8
            result, exact = ours_and_exact(target, number, *arrays)
            torch.testing.assert_close(result, exact.float(), rtol=1e-6, atol=4 * 2.0**-149)


@pytest.mark.parametrize("scale", [1e11, 1e12, 1e18])
def test_large_sums_do_not_overflow_early(target, scale):
    arrays = [normal(seed, rows, 64) * scale for seed, rows in enumerate([130, 64, 130])]
    for number in range(3):
        result, exact = ours_and_exact(target, number, *arrays)
        assert (result - exact).norm() <= 4e-7 * exact.norm()


def test_infinities_and_nan_in_the_gradient_of_a_weight(target):
    x, weight, seed = normal(0, 150, 70), normal(1, 70, 50), normal(2, 150, 50)
    x[1, 3], x[140, 69], seed[1, 7], seed[149, 49] = torch.inf, torch.nan, 0, -torch.inf
    result, _ = ours_and_exact(target, 2, x, weight, seed)
    expected = (x.double()[:, :, None] * seed.double()[:, None]).sum(0).float()
    torch.testing.assert_close(result, expected, rtol=1e-6, atol=2e-5, equal_nan=True)


def test_a_row_that_is_not_finite_changes_no_bit_of_another(target):
    x, weight = normal(0, 40, 64), normal(1, 64, 64)
    (before,) = results_and_gradients(product, target, (x, weight))
    x[0, 0] = torch.nan
    (after,) = results_and_gradients(product, target, (x, weight))
    assert torch.equal(before[1:], after[1:])


def test_an_edge_network(target):
    def network(g, x, e, w1, w2):
        return g.sum(((e + g.src(x)) @ w1).tanh() @ w2 * e)

    g = gnnc.CscGraph.from_edges(awkward_edges(np.random.default_rng(0)), 37)
    shapes = [(37, 48), (150, 48), (48, 64), (64, 48)]
    arguments = g, *((normal(0, *shape) / 4).requires_grad_() for shape in shapes)
    assert "products: 2" in block_summaries(network, *arguments)[0]
    assert_matches_reference(network, target, *arguments)


def test_the_library_keeps_products_that_memory_bounds():
    assert not block_summaries(product, normal(0, 100, 512), normal(1, 512, 16))


@pytest.mark.parametrize("widths", [(330,), (128, 96, 200)])
def test_a_deep_sum_of_narrow_products_on_edges(target, widths):
    """A block takes the terms in turn, so there are fewer kernels than terms."""

    def narrowed(g, *factors):
        terms = [rows @ weight for rows, weight in zip(factors[::2], factors[1::2], strict=True)]
        total = sum(terms[1:], terms[0])
        return total, g.sum(total)

    edges = torch.randint(9, (2, 300), generator=torch.Generator().manual_seed(0))
    factors = [
        normal(seed, *shape) for seed, n in enumerate(widths) for shape in ((300, n), (n, 48))
    ]
    factors[0][5, 70], factors[-2][7, -1] = torch.inf, torch.nan
    device = device_of(target)
    given = [gnnc.CscGraph.from_edges(edges.to(device), 9), *(x.to(device) for x in factors)]
    assert 1 <= len(block_summaries(narrowed, gnnc.CscGraph.from_edges(edges, 9), *factors)) <= 2
    expected = sum(
        x.double() @ w.double() for x, w in zip(factors[::2], factors[1::2], strict=True)
    )
    result = gnnc.jit(narrowed, target=target)(*given)[0].cpu()
    torch.testing.assert_close(result, expected.float(), rtol=1e-5, atol=2e-5, equal_nan=True)
