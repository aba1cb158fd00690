"""gnnc's elementwise functions: accuracy, special values, and gradients at kinks."""

import math

import gnnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eager import assert_matches_eager, normal
from support import device_of

INF, NAN = math.inf, math.nan
SPECIAL = [0.0, -0.0, 1.0, -1.0, INF, -INF, NAN]


def spread_out(largest, smallest=1e-30):
    """Every magnitude, with both signs, and ordinary numbers more densely."""
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(smallest), np.log(largest), 1500))
    sizes = np.concatenate([sizes, rng.uniform(0, min(largest, 12), 1500)])
    return np.concatenate([sizes * rng.choice([-1, 1], len(sizes)), SPECIAL])


# The function, its value in float64, the largest argument for each type, and the error in ulp.
TRANSCENDENTALS = {
    "exp": (gnnc.exp, torch.exp, (80, 700), 3),
    "expm1": (gnnc.expm1, torch.expm1, (80, 700), 4),
    "log": (gnnc.log, torch.log, (1e38, 1e300), 4),
    "log2": (lambda x: x.log2(), torch.log2, (1e38, 1e300), 4),
    "log10": (lambda x: x.log10(), torch.log10, (1e38, 1e300), 4),
    "log1p": (gnnc.log1p, torch.log1p, (1e38, 1e300), 4),
    "sqrt": (gnnc.sqrt, torch.sqrt, (1e38, 1e300), 1),
    "rsqrt": (gnnc.rsqrt, torch.rsqrt, (1e38, 1e300), 3),
    "sin": (gnnc.sin, torch.sin, (1e38, 1e308), 4),
    "cos": (gnnc.cos, torch.cos, (1e38, 1e308), 4),
    "acos": (lambda x: gnnc.acos(x / 8), lambda x: torch.acos(x / 8), (9, 9), 4),
    "atan2": (
        lambda x: gnnc.atan2(x, -2.5),
        lambda x: x.atan2(x.new_tensor(-2.5)),
        (1e38, 1e300),
        4,
    ),
    "atan": (lambda x: gnnc.atan2(x, 3), lambda x: x.atan2(x.new_tensor(3)), (1e38, 1e300), 4),
    "tanh": (gnnc.tanh, torch.tanh, (1e38, 1e300), 4),
    "erf": (gnnc.erf, torch.erf, (1e38, 1e300), 4),
    "sigmoid": (gnnc.sigmoid, torch.sigmoid, (80, 700), 5),
    "softplus": (gnnc.softplus, lambda x: torch.logaddexp(x, x.new_zeros(())), (80, 700), 6),
}
# On a GPU, float32's exp(x) is 2 ** (x * log2(e)), so the product's rounding grows with x.
MADE_OF_EXP = ("exp", "expm1", "sigmoid", "softplus")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_accuracy(target, dtype):
    inputs = {
        name: torch.tensor(spread_out(largest[dtype == torch.float64]), dtype=dtype)
        for name, (_, _, largest, _) in TRANSCENDENTALS.items()
    }
    results = gnnc.jit(
        lambda xs: {name: TRANSCENDENTALS[name][0](x) for name, x in xs.items()}, target=target
    )({name: x.to(device_of(target)) for name, x in inputs.items()})

    failures = {}
    for name, (_, exact, _, ulps) in TRANSCENDENTALS.items():
        x, actual = inputs[name].double(), results[name].cpu().double()
        expected = exact(x)
        is_fast_exp = name in MADE_OF_EXP and dtype == torch.float32 and target != "cpu"
        allowed = (ulps + x.abs().nan_to_num(0, 0) * is_fast_exp) * torch.finfo(dtype).eps
        is_close = ((actual - expected).abs() <= allowed * expected.abs()) & expected.isfinite()
        is_right = is_close | (actual == expected) | (actual.isnan() & expected.isnan())
        if not is_right.all():
            failures[name] = [t[~is_right][:3].tolist() for t in (x, actual, expected)]
    assert not failures


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_powers_of_their_base_are_whole(target, dtype):
    """Otherwise `floor` would put a power of two, such as a degree, in the wrong bucket."""
    twos, tens = range(-126, 128), range(-37, 39)
    powers = [2.0**n for n in twos], [float(f"1e{n}") for n in tens]
    x, y = (torch.tensor(each, dtype=dtype, device=device_of(target)) for each in powers)
    results = gnnc.jit(lambda x, y: (x.log2(), y.log10()), target=target)(x, y)
    assert [result.tolist() for result in results] == [list(twos), list(tens)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_powers_are_accurate_and_whole_ones_exact(target, dtype):
    def power(*operands):
        placed = (torch.as_tensor(t, dtype=dtype, device=device_of(target)) for t in operands)
        return gnnc.jit(lambda x, y: x**y, target=target)(*placed).cpu()

    eps, rng = torch.finfo(dtype).eps, np.random.default_rng(0)
    whole = [(x, y) for x in range(-99, 100) for y in range(54) if abs(x) ** y <= 2 / eps]
    whole += [(2, y) for y in range(-126, 128)] + [(x * x, 0.5) for x in range(99)]
    assert power(*zip(*whole, strict=True)).tolist() == [float(x**y) for x, y in whole]

    edges = np.meshgrid([*SPECIAL, -2.5, 0.5, 1e-30], [*SPECIAL, 3, -2, 0.5, 1e30, -1e30])
    x = np.concatenate([edges[0].ravel(), np.exp(rng.uniform(-2, 2, 2000))])
    y = np.concatenate([edges[1].ravel(), rng.uniform(-40, 40, 2000)])
    x, y = torch.tensor(x, dtype=dtype), torch.tensor(y, dtype=dtype)
    torch.testing.assert_close(power(x, y), x**y, rtol=2 * eps, atol=0, equal_nan=True)


def test_exponentials_saturate(target):
    x = torch.tensor([-1e30, -1000, -110, 89, 1000, 1e30], device=device_of(target))
    functions = gnnc.exp, gnnc.expm1, gnnc.sigmoid, gnnc.softplus
    results = gnnc.jit(lambda x: [f(x) for f in functions], target=target)(x)
    assert [result.tolist() for result in results] == [
        [0, 0, 0, INF, INF, INF],
        [-1, -1, -1, INF, INF, INF],
        [0, 0, 0, 1, 1, 1],
        [0, 0, 0, *x[3:].tolist()],
    ]


ACTIVATIONS = [
    (gnnc.relu, F.relu),
    (lambda x: gnnc.leaky_relu(x, 0.2), lambda x: F.leaky_relu(x, 0.2)),
    (lambda x: gnnc.elu(x, 1.5), lambda x: F.elu(x, 1.5)),
    (gnnc.gelu, F.gelu),
    (lambda x: gnnc.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    (gnnc.silu, F.silu),
    (lambda x: gnnc.softplus(x, 2), lambda x: F.softplus(x, 2, threshold=50)),
    (gnnc.log_sigmoid, F.logsigmoid),
    (gnnc.sigmoid, torch.sigmoid),
    (gnnc.tanh, torch.tanh),
    (gnnc.erf, torch.erf),
    (gnnc.sin, torch.sin),
    (gnnc.cos, torch.cos),
    (gnnc.abs, torch.abs),
    (gnnc.sign, torch.sign),
    (gnnc.floor, torch.floor),
    (gnnc.ceil, torch.ceil),
    (gnnc.round, torch.round),
    # Versions of torch differ on the gradient of clamp at a limit.
    (lambda x: gnnc.clip(x, -1, 2.5), lambda x: x.where(x >= -1, -1).where(x <= 2.5, 2.5)),
    (lambda x: gnnc.stop_gradient(x) * x, lambda x: x.detach() * x),
    (lambda x: gnnc.norm(x[:, None], axis=1), lambda x: x[:, None].norm(dim=1)),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_activations_at_kinks_and_far_out(target, dtype):
    points = [0, 1, -1, 0.5, -0.5, 1.5, 2.5, -3, 7.25, 100, -100, 1000, -1000]
    inputs = [torch.tensor(points, dtype=dtype, requires_grad=True) for _ in ACTIVATIONS]
    placed = [x.detach().to(device_of(target)).requires_grad_() for x in inputs]
    results = gnnc.jit(
        lambda xs: [ours(x) for (ours, _), x in zip(ACTIVATIONS, xs, strict=True)], target=target
    )(placed)
    expected = [theirs(x) for (_, theirs), x in zip(ACTIVATIONS, inputs, strict=True)]
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        [results, torch.autograd.grad(sum(results).sum(), placed)],
        [expected, torch.autograd.grad(sum(expected).sum(), inputs)],
        rtol=tolerance,
        atol=tolerance,
        check_device=False,
    )


def test_powers_and_logarithms(target):
    def function(x, y, p):
        size = abs(x) + 0.5
        return size**0.3, size**y, 2**y, size**p, size.log(), size.log1p(), y.exp(), y.expm1()

    assert_matches_eager(function, target, normal(7, 3), normal(3), 1.7)


def test_powers_of_negative_numbers_and_zero(target):
    base = torch.tensor([-2, -0.5, 0, 1, 3, INF, NAN], dtype=torch.float64)[:, None]
    exponent = torch.tensor([-3, -2, -0.5, 0, 1, 2, 2.5, 3], dtype=torch.float64)
    assert_matches_eager(lambda a, b: a**b, target, base, exponent)


def test_second_derivatives_of_smooth_functions():
    functions = gnnc.exp, gnnc.sin, gnnc.tanh, gnnc.gelu, gnnc.silu, gnnc.softplus, gnnc.elu

    def function(x):
        return sum(f(x) for f in functions) * gnnc.norm(x, axis=-1, keepdims=True)

    assert torch.autograd.gradgradcheck(gnnc.jit(function), normal(2, 3), fast_mode=True)


def test_conversion_to_integers_saturates(target):
    x = torch.tensor([-1.9, 2.9, NAN, -INF, INF], device=device_of(target))
    narrow, wide = gnnc.jit(lambda x: (x.int(), x.double().long()), target=target)(x)
    assert narrow.tolist() == [-1, 2, 0, -(2**31), 2**31 - 128]
    assert wide.tolist() == [-1, 2, 0, -(2**63), 2**63 - 1024]


def test_integers(target):
    def function(a, b):
        return a & b, a | 3, a ^ b, ~a, a**5, abs(a), a.sign(), a.floor(), a.clamp(-1, 2), -b

    assert_matches_eager(function, target, torch.arange(-4, 5), torch.arange(9).int() * 3)


def test_new_arrays_follow_the_graphs_size(target):
    def function(g, x):
        zeros = gnnc.zeros((g.num_dst_nodes, 2))
        ids = gnnc.arange(g.num_edges)
        return (
            zeros + x + gnnc.ones_like(x),
            g.sum(gnnc.full(g.num_edges, 0.5)),
            gnnc.one_hot(ids, 3),
            g.edge_index,
        )

    compiled = gnnc.jit(function, target=target)
    for nodes, count in [(4, 5), (6, 2), (1, 1), (3, 0)]:
        generator = torch.Generator().manual_seed(count)
        edges = torch.randint(nodes, (2, count), generator=generator).to(device_of(target))
        x = torch.ones(nodes, 2, dtype=torch.float16, device=edges.device)
        before = gnnc.stats().compilations
        twos, halves, hot, listed = compiled(gnnc.CscGraph.from_edges(edges, nodes), x)
        assert gnnc.stats().compilations - before == (count == 5)
        assert (twos.dtype, twos.tolist()) == (torch.float16, [[2, 2]] * nodes)
        assert halves.equal(edges[1].bincount(minlength=nodes) / 2)
        assert hot.cpu().equal(torch.eye(count, 3))
        assert listed.equal(edges)


def test_functions_work_outside_jit():
    x = np.float32([[1, -2, 3], [4, 5, -6]])
    pairs = [
        (gnnc.leaky_relu(x, 0.5), np.where(x > 0, x, x / 2)),
        (gnnc.norm(x, axis=1), np.linalg.norm(x, axis=1)),
        (gnnc.softmax(x, 0), np.exp(x) / np.exp(x).sum(0)),
        (gnnc.einsum("ij,kj->ik", x, x), x @ x.T),
        (gnnc.stack([x, -x], 1), np.stack([x, -x], 1)),
        (gnnc.split(x, [1], 1)[1], x[:, 1:]),
        (gnnc.reshape(x, (3, 2)), x.reshape(3, 2)),
        (gnnc.take(x, np.array([2, 0]), 1), x[:, [2, 0]]),
        (gnnc.argmin(x, 1), x.argmin(1)),
        (gnnc.zeros((2, 3), np.int32), np.zeros((2, 3), np.int32)),
        (gnnc.full(2, 7), np.full(2, 7)),
        (gnnc.arange(9, 1, -3), np.arange(9, 1, -3)),
        (gnnc.one_hot(np.array([1, 5]), 2), np.float64([[0, 1], [0, 0]])),
        (gnnc.log(np.array([1, 2])), np.log([1, 2])),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


def test_numpy_calls():
    def function(x, w):
        y = np.tanh(np.float32(2) * x) @ w + np.maximum(x, 0).sum(axis=1, keepdims=True)
        z = np.concatenate([np.exp(y), np.where(np.float64(0.5) < x, x, -x)], axis=1)
        return z, np.mean(z, 0), np.linalg.norm(z, axis=1), z.std(1), z.var(0, ddof=1), z.max(1)

    x, w = normal(5, 3).detach().numpy(), normal(3, 2).detach().numpy()
    for actual, expected in zip(gnnc.jit(function)(x, w), function(x, w), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, strict=True)
    np.testing.assert_allclose(gnnc.jit(lambda y: x * y)(x), x * x)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_is_exact(target, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    numbers = rng.integers(limits.min, limits.max, 60, dtype) >> rng.integers(0, 31, 60, dtype)
    numbers = np.array([*numbers, *range(-3, 8), limits.min + 1, limits.max, limits.max - 1], dtype)
    assert_divides_as_numpy(target, numbers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_division_is_exact(target, dtype):
    numbers = [*SPECIAL, 0.1, -0.1, 0.3, 6, -7.5, 1000, math.pi, -math.tau]
    assert_divides_as_numpy(target, np.array(numbers, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_division_is_exact_for_any_quotient(target, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    exponents = np.append(
        rng.uniform(limits.minexp - 20, limits.maxexp, 40), rng.uniform(0, 70, 40)
    )
    numbers = np.exp2(exponents) * rng.choice([-1, 1], 80)
    assert_divides_as_numpy(target, np.array([*numbers, 3, limits.smallest_subnormal], dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_compared_as_a_short_float(target, dtype):
    compare = gnnc.jit(lambda x, number: (x == number, x > number, x <= 0.1), target=target)
    numbers = [
        0.1,
        -0.3,
        257,
        259,
        2049,
        2051,
        65519,
        65520,
        3e-7,
        1e-9,
        3.4e38,
        math.inf,
        math.nan,
    ]
    x = torch.tensor(numbers).to(device_of(target), dtype)
    for number, rounded in zip(numbers, x, strict=True):
        for got, wanted in zip(
            compare(x, number), (x == rounded, x > rounded, x <= x[0]), strict=True
        ):
            assert got.equal(wanted), number


def test_large_angles_and_quotients_need_no_fused_multiply_add(tmp_path):
    x = np.exp2(np.random.default_rng(0).uniform(0, 80, 500))
    gnnc.jit(lambda x: (gnnc.sin(x), x % 0.1)).export(tmp_path / "f.gnnc", x, targets="x86-64-v2")
    sines, rests = gnnc.load(tmp_path / "f.gnnc")(x)
    np.testing.assert_allclose(sines, np.sin(x), rtol=4 * np.finfo(x.dtype).eps)
    np.testing.assert_array_equal(rests, x % 0.1)


def assert_divides_as_numpy(target, numbers):
    a, b = np.meshgrid(numbers, numbers)
    placed = [torch.tensor(x, device=device_of(target)) for x in (a, b)]
    actual = gnnc.jit(lambda a, b: (a // b, a % b), target=target)(*placed)
    with np.errstate(all="ignore"):
        for got, wanted in zip(actual, (a // b, a % b), strict=True):
            np.testing.assert_array_equal(got.cpu().numpy(), wanted, strict=True)


def test_gradients_of_remainders(target):
    def function(x, y):
        return x % y, torch.remainder(x, -0.7), x * torch.div(x, y, rounding_mode="floor")

    assert_matches_eager(function, target, normal(40), normal(40, seed=1))


def test_a_quotient_of_ints_is_an_index():
    assert gnnc.jit(lambda x, step: x[step // 2 % 3])(np.arange(3.0), 11) == 2
