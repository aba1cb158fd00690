"""Products with a matrix for each row's type, or for each head."""

import gnnc
import numpy as np
import pytest
import torch
from eager import assert_matches_eager
from support import (
    LAYOUTS,
    assert_close,
    assert_matches_reference,
    awkward_edges,
    block_summaries,
    device_of,
    results_and_gradients,
    tf32_allowed,
    values,
)

NODES = 37
KINDS = {
    "bf16": (torch.bfloat16, True),
    "f16": (torch.float16, True),
    "tf32": (torch.float32, True),
    "f32": (torch.float32, False),
}


@pytest.fixture(params=["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture(params=KINDS)
def dtype(request):
    dtype, allows_tf32 = KINDS[request.param]
    with tf32_allowed(allows_tf32):
        yield dtype


def signs(rng, *shape, dtype):
    """Few enough that tensor cores round nothing."""
    entries = rng.choice([-1, 0, 1], shape, p=[0.02, 0.96, 0.02])
    return torch.tensor(entries, dtype=dtype, requires_grad=True)


def by_type(g, x, weight, bias, types):
    return g.sum((g.src(x) @ weight[types] + bias[types]).relu())


def typed_inputs(dtype, depth, columns, counts):
    rng = np.random.default_rng(0)
    types = torch.tensor(rng.permutation(np.repeat(np.arange(len(counts)), counts)))
    g = gnnc.CscGraph.from_edges(torch.tensor(rng.integers(0, NODES, (2, len(types)))), NODES)
    weight = signs(rng, len(counts), depth, columns, dtype=dtype)
    x, bias = values(rng, NODES, depth, dtype=dtype), values(rng, len(counts), columns, dtype=dtype)
    return g, x, weight, bias, types


@pytest.mark.parametrize("widths", [(32, 64), (19, 37)], ids=str)
def test_a_matrix_for_each_type(target, dtype, widths):
    arguments = typed_inputs(dtype, *widths, counts=[0, 300, 1, 0, 0, 128, 40, 0])
    kernels = block_summaries(by_type, *arguments)
    assert len(kernels) >= 2
    assert all("by type" in kernel for kernel in kernels)
    assert_matches_reference(by_type, target, *arguments)


@pytest.mark.parametrize("counts", [[0, 0], [1], [700], [2] * 40], ids=len)
def test_any_number_of_rows_for_each_type(target, counts):
    assert_matches_reference(by_type, target, *typed_inputs(torch.float16, 16, 16, counts))


def test_sizes_that_change_at_every_call(target, dtype):
    compiled = gnnc.jit(by_type, target=target)
    for counts in [[3, 200, 0], [129, 0, 1], [0, 0, 0], [1, 1, 390], [3, 200, 0]]:
        g, *arrays = typed_inputs(dtype, 19, 37, counts)
        expected = results_and_gradients(by_type, "reference", (g, *arrays), torch.float64)
        arrays = [each.to(device_of(target)) for each in arrays]
        result = compiled(g.to(device_of(target)), *arrays)
        seed = values(np.random.default_rng(0), *result.shape, dtype=dtype, grad=False)
        actual = result, *torch.autograd.grad(result, arrays[:3], seed.to(result.device))
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got.detach().cpu(), wanted)


def test_a_matrix_that_does_not_fit_is_cut(target):
    arguments = typed_inputs(torch.float32, 136, 200, [30, 20])
    with tf32_allowed(False):
        assert len(block_summaries(by_type, *arguments)) > 4
        assert_matches_reference(by_type, target, *arguments)


def test_a_type_that_is_not_finite_spoils_only_its_rows(target):
    def messages(g, x, weight, bias, types):
        return g.src(x) @ weight[types]

    *others, weight, bias, types = typed_inputs(torch.bfloat16, 24, 24, [50, 70, 0, 9])
    weight = weight.detach().clone()
    weight[1], weight[2] = torch.nan, torch.inf
    result, _, gradient, *_ = results_and_gradients(
        messages, target, (*others, weight.requires_grad_(), bias, types)
    )
    assert torch.equal(result.isfinite().all(1).cpu(), types != 1)
    assert gradient.isfinite().all()
    assert not gradient[2].any()


def test_under_autocast(target):
    arguments = typed_inputs(torch.float32, 32, 32, [90, 50, 60])
    expected = results_and_gradients(by_type, "reference", arguments)
    with torch.autocast(device_of(target), torch.bfloat16):
        assert sum("by type" in kernel for kernel in block_summaries(by_type, *arguments)) >= 2
        actual = results_and_gradients(by_type, target, arguments)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got.bfloat16(), wanted)


@pytest.mark.parametrize("equation", ["nhk,hkm->nhm", "nhk,mhk->nmh"])
def test_a_matrix_for_each_head(target, dtype, equation):
    def by_head(g, x, weight, bias):
        return (gnnc.einsum(equation, g.sum(g.src(x)), weight) + bias).relu()

    rng, sizes = np.random.default_rng(0), {"n": 150, "h": 3, "k": 40, "m": 11}
    rows, matrices, result = (
        [sizes[c] for c in term] for term in equation.replace("->", ",").split(",")
    )
    g = gnnc.CscGraph.from_edges(awkward_edges(rng, 150, 150, 60), 150)
    arrays = values(rng, *rows, dtype=dtype), signs(rng, *matrices, dtype=dtype)
    arguments = g, *arrays, values(rng, *result[1:], dtype=dtype)
    assert sum("by head" in kernel for kernel in block_summaries(by_head, *arguments)) >= 2
    assert_matches_reference(by_head, target, *arguments)


@pytest.mark.parametrize(("width", "matmuls"), [(16, 0), (32, 12)])
def test_a_cpu_gives_each_of_many_heads_a_matmul_if_that_is_large(width, matmuls):
    def by_head(x, weight):
        return torch.einsum("nhk,hkm->nhm", x, weight)

    rng = np.random.default_rng(0)
    arguments = values(rng, 21, 12, width), values(rng, 12, width, width)
    assert_matches_eager(by_head, "cpu", *arguments)
    with torch.no_grad():
        assert gnnc.jit(by_head).explain(*arguments).count("multiplies by") == matmuls


@pytest.mark.parametrize("equation", ["nhk,hkm->nhm", "nhk,mhk->nmh"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_cpu_multiplies_each_head_apart(dtype, equation):
    def by_head(x, weight):
        return gnnc.einsum(equation, x, weight).relu()

    rng, shape = np.random.default_rng(0), (3, 40, 11) if "hkm" in equation else (11, 3, 40)
    arguments = values(rng, 150, 3, 40, dtype=dtype), signs(rng, *shape, dtype=dtype)
    assert gnnc.jit(by_head).explain(*arguments).count("sums outer products") == 3
    assert_matches_reference(by_head, "cpu", *arguments)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_rows_anywhere_in_memory(target, layout):
    arguments = typed_inputs(torch.bfloat16, 24, 20, [70, 140])
    assert_matches_reference(by_type, target, *arguments, layout=layout)


@pytest.mark.gpu
def test_many_types_of_skewed_sizes_repeat_and_match_the_reference(dtype):
    counts = 30_000 // np.arange(1, 301) ** 2
    _, _, *others = typed_inputs(dtype, 64, 48, counts)
    rng = np.random.default_rng(0)
    g = gnnc.CscGraph.from_edges(torch.tensor(rng.integers(0, 9000, (2, counts.sum()))), 9000)
    arguments = g, values(rng, 9000, 64, dtype=dtype), *others
    first, second = (results_and_gradients(by_type, "cuda", arguments) for _ in range(2))
    expected = results_and_gradients(by_type, "cpu", arguments, torch.float64)
    for got, again, wanted in zip(first, second, expected, strict=True):
        assert torch.equal(got, again)
        assert_close(got, wanted)


def second_derivative(g, x, h, w, ids):
    slope = gnnc.grad(lambda x: (g.src(x) @ w[ids]).tanh().sum())(x)
    return (slope * slope).sum()


def in_a_scan(g, x, h, w, ids):
    def step(state, given):
        state = (g.mean(g.src(state) @ w[ids]) + given).tanh()
        return state, state

    return gnnc.scan(step, x, gnnc.stack([x, -x]))[1]


def per_head(h, w):
    return gnnc.einsum("nhk,hkm->nhm", h, w)


FORMS = {
    "transposed": lambda g, x, h, w, ids: gnnc.einsum("ei,eoi->eo", g.src(x), w[ids]),
    "chain": lambda g, x, h, w, ids: g.sum((g.src(x) @ w[ids]).tanh() @ w[ids] + g.dst(x) @ w[0]),
    "two lookups": lambda g, x, h, w, ids: g.src(x) @ w[ids] @ w[2 - ids],
    "bilinear": lambda g, x, h, w, ids: gnnc.einsum("ei,eio,eo->e", g.src(x), w[ids], g.dst(x)),
    "maximum": lambda g, x, h, w, ids: g.max(g.src(x) @ w[ids], ties="share"),
    "masked": lambda g, x, h, w, ids: g.sum(g.src(x) @ w[ids], where=ids > 0),
    "normalised": lambda g, x, h, w, ids: (g.src(x) @ w[ids]).softmax(-1),
    "used whole too": lambda g, x, h, w, ids: g.src(x) @ w[ids] + w[ids].sum(1),
    "several rows": lambda g, x, h, w, ids: g.src(h) @ w[ids],
    "second derivative": second_derivative,
    "scan": in_a_scan,
    "checkpoint": lambda *arguments: gnnc.checkpoint(FORMS["chain"])(*arguments),
    "heads scaled": lambda g, x, h, w, ids: per_head(h, w) * h[:, :, :1] + x[:, None] * w[:, :1, 0],
    "heads chained": lambda g, x, h, w, ids: per_head(per_head(h, w).tanh() + w[:, 0], w).sum(-1),
    "heads on edges": lambda g, x, h, w, ids: g.sum(per_head(g.src(h) * g.dst(h), w).tanh()),
    "heads summed": lambda g, x, h, w, ids: gnnc.einsum("nhk,nhm->hkm", h, h.sin()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["cpu", "simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_among_other_work(target, form):
    rng = np.random.default_rng(0)
    g = gnnc.CscGraph.from_edges(awkward_edges(rng), NODES)
    arrays = [values(rng, *shape) / 4 for shape in [(NODES, 20), (NODES, 3, 20), (3, 20, 20)]]
    ids = torch.tensor(rng.integers(0, 3, 150), dtype=torch.int32)
    arguments = [g, *(each.detach().requires_grad_() for each in arrays), ids]

    def function(g, x, h, w, ids):
        return FORMS[form](g, x, h, w, ids), x.sum() + h.sum() + w.sum()

    assert_matches_reference(function, target, *arguments)


OWN_MATRICES = {
    "rotation": (lambda r, v: r @ v, (9, 9), (9, 20)),
    "frame": (lambda r, v: gnnc.einsum("nij,njc->nic", r, v), (3, 3), (3, 33)),
    "filter": (lambda x, w: gnnc.einsum("ni,nio->no", x, w), (40,), (40, 16)),
    "attention": (lambda q, k: (q @ k.transpose(1, 2)).softmax(-1) @ k, (12, 16), (12, 16)),
}


@pytest.mark.parametrize("form", OWN_MATRICES)
@pytest.mark.parametrize("target", ["cpu", "simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_matrices_of_each_edge(target, form):
    product, *shapes = OWN_MATRICES[form]

    def function(g, a, b):
        return product(a, b), g.sum(product(a, g.src(g.mean(b))))

    rng = np.random.default_rng(0)
    g = gnnc.CscGraph.from_edges(awkward_edges(rng), NODES)
    arrays = ((values(rng, g.num_edges, *shape) / 4).detach().requires_grad_() for shape in shapes)
    assert_matches_reference(function, target, g, *arrays)
