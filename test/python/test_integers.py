"""Integers stay exact over all of int64, and the floats that are made from them stay precise."""

import gnnc
import numpy as np
import pytest
import torch
from support import awkward_edges, device_of

NODES = 37
START = 1_700_000_000_123_456_789


@pytest.fixture(params=["reference", "cpu", "simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request):
    return request.param


def integers(dtype, *shape):
    """Neighbours at both ends of the type's range, which no float tells apart, and small ones."""
    rng, limits = np.random.default_rng(shape), np.iinfo(dtype)
    starts = np.array([limits.min, 0, limits.max - 9], dtype)
    return rng.choice(starts, shape) + rng.integers(0, 10, shape, dtype)


def run(function, on, *arguments):
    placed = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
    results = gnnc.jit(function, target=on)(*(x.to(device_of(on)) for x in placed))
    return [result.cpu().numpy() for result in results]


def assert_all_equal(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("dtype", "width"), [(np.int64, 3), (np.int64, 70), (np.int32, 33), (np.int8, 8)]
)
def test_reductions_over_axes(on, dtype, width):
    def function(x):
        totals = [f(axis) for f in (x.sum, x.max, x.min) for axis in (0, 1, None)]
        return [*totals, *(f(axis) for f in (x.argmax, x.argmin) for axis in (0, 1))]

    x = integers(dtype, 700, width)
    assert_all_equal(run(function, on, x), function(x))


def test_masked_reductions_over_axes(on):
    x, mask = integers(np.int64, 40, 5), np.random.default_rng(0).random((40, 5)) < 0.3
    actual = run(
        lambda x, m: [f(x, 1, where=m) for f in (gnnc.sum, gnnc.max, gnnc.min)], on, x, mask
    )
    kept = np.ma.array(x, mask=~mask)
    assert_all_equal(actual, [f(1).filled(0) for f in (kept.sum, kept.max, kept.min)])


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8, np.bool_])
def test_reductions_over_edges(on, dtype):
    def function(g, x, mask):
        reducers = g.sum, g.max, g.min
        return [f(g.src(x), where=where) for where in (None, mask) for f in reducers]

    rng = np.random.default_rng(0)
    edges = awkward_edges(rng, hub=1200)
    x = rng.random((NODES, 6)) < 0.5 if dtype is np.bool_ else integers(dtype, NODES, 6)
    mask, (sources, destinations) = rng.random(edges.shape[1]) < 0.5, edges.numpy()
    expected = []
    for kept in (True, mask):
        messages = [x[sources[(destinations == node) & kept]] for node in range(NODES)]
        expected.append(np.stack([m.astype(np.int64).sum(0) for m in messages]))
        for f in (np.max, np.min):
            expected.append(np.stack([f(m, 0) if len(m) else np.zeros(6, dtype) for m in messages]))
    g = gnnc.CscGraph.from_edges(edges, NODES)
    assert_all_equal(run(function, on, g, x, mask), expected)


def test_the_mean_of_integer_messages_is_a_float():
    g = gnnc.CscGraph.from_edges(np.array([[0, 1], [2, 2]]), 3)
    assert g.mean(np.array([2**40, 2**40 + 1])).tolist() == [0, 0, 2**40 + 0.5]


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8])
def test_products(on, dtype):
    def function(x, w, y):
        return x @ w, x.T @ y, x @ w[:, 0], np.einsum("ni,ij,nj->n", x, w, y)

    arrays = integers(dtype, 300, 20), integers(dtype, 20, 7), integers(dtype, 300, 7)
    assert_all_equal(run(function, on, *arrays), function(*arrays))


@pytest.mark.parametrize("size", [3, 37])
def test_products_of_square_matrices(on, size):
    def function(a, b):
        return a @ a, a.T @ b, a @ b.T

    arrays = integers(np.int64, size, size), integers(np.int32, size, size)
    assert_all_equal(run(function, on, *arrays), function(*arrays))


def test_a_product_may_have_more_terms_than_a_tensor_has_elements(device):
    a = torch.tensor(np.random.default_rng(0).integers(0, 2, (1300, 1300)), dtype=torch.int32)
    assert gnnc.jit(lambda a: a @ a)(a.to(device)).cpu().equal((a.float() @ a.float()).int())


def test_products_on_edges_and_in_a_scan(on):
    def function(g, x, w):
        def step(h, _):
            return g.sum(gnnc.concat([g.src(h), g.dst(x) * g.src(x)], 1) @ w), None

        return gnnc.scan(step, x, length=2)[:1]

    edges = awkward_edges(np.random.default_rng(0))
    sources, destinations = edges.numpy()
    h = x = integers(np.int64, NODES, 3)
    w = integers(np.int64, 6, 3)
    for _ in range(2):
        messages = np.concatenate([h[sources], x[destinations] * x[sources]], 1) @ w
        np.add.at(h := np.zeros_like(x), destinations, messages)
    assert_all_equal(run(function, on, gnnc.CscGraph.from_edges(edges, NODES), x, w), [h])


def test_times_spread_through_a_scan(on):
    def function(g, times, delays):
        def step(latest, delay):
            latest = gnnc.maximum(latest, g.max(g.src(latest + delay)))
            return latest, (latest.min(), delay.sum())

        last, stacks = gnnc.scan(step, times, delays)
        return last, *stacks

    rng = np.random.default_rng(0)
    edges, times = awkward_edges(rng, hub=300), START + rng.integers(0, 50, NODES)
    delays, latest, earliest = rng.integers(0, 9, (4, NODES)), times.copy(), []
    for delay in delays:
        np.maximum.at(latest, edges[1].numpy(), (latest + delay)[edges[0].numpy()])
        earliest.append(latest.min())
    actual = run(function, on, gnnc.CscGraph.from_edges(edges, NODES), times, delays)
    assert_all_equal(actual, [latest, np.array(earliest), delays.sum(1)])


def test_arithmetic_on_int_arguments_keeps_its_digits():
    def function(times, seconds, nanoseconds):
        return times - (seconds * 10**9 + nanoseconds), times + -(seconds * seconds) // 7

    arguments = START + np.arange(3), *divmod(START, 10**9)
    assert_all_equal(gnnc.jit(function)(*arguments), function(*arguments))


def test_numpy_makes_float64_of_integers():
    def function(seconds, x):
        hours = seconds / 3600
        later = np.where(seconds % 2 == 0, hours + 0.5, seconds.sum() / 7)
        return hours, seconds * 0.1, np.sqrt(seconds), seconds.mean() / 2, later, seconds > x

    arguments = 1_700_000_000 + np.arange(-2, 3), np.full(5, 1.7e9, np.float32)
    for got, wanted in zip(gnnc.jit(function)(*arguments), function(*arguments), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-15, strict=True)


def test_floats_from_integers_yield_to_arrays_and_to_torch():
    halves = gnnc.jit(lambda n, x: (n / 2, n / 2 * x))
    assert [y.dtype for y in halves(np.arange(3), np.ones(3, "f4"))] == [np.float64, np.float32]
    assert [y.dtype for y in halves(torch.arange(3), torch.ones(3))] == [torch.float32] * 2
