"""Shapes, indices, reductions and products, against the same code on tensors."""

import math

import gnnc
import numpy as np
import pytest
import torch
from eager import assert_matches_eager, normal
from support import LAYOUTS, assert_matches_reference, values

IDS = torch.tensor([3, 0, 3, 1, 4, 4, 2])
COLUMNS = torch.tensor([5, 0, 1, 1, 2, 4, 3])
RING = gnnc.CscGraph.from_edges(torch.tensor([[0, 1, 2, 3, 4, 0, 2], [1, 2, 3, 4, 0, 0, 0]]), 5)

# A function, and its arguments, where a tuple is the shape of a random array.
CASES = {
    "reshape": (
        lambda x: (
            x.reshape(-1, 2, 6),
            x.view(x.shape[0], -1),
            x.reshape((*x.shape[:-1], 2, 2)).sum(-2),
            x.flatten(1),
            x.unflatten(2, (2, -1)),
            x.transpose(1, 2).reshape(x.size(0), 6, 2).exp(),
        ),
        (5, 3, 4),
    ),
    "merge-rows": (lambda x: (x.reshape(-1, 4), x.flatten(), x.reshape(4, 15)), (5, 3, 4)),
    "axes": (
        lambda x: (
            x.unsqueeze(1).squeeze(1),
            x[:, None, :, None].squeeze(),
            x.permute(2, 0, 1),
            x.swapaxes(0, 1),
            x.mT,
            x.movedim(1, -1),
            x[:, :1].expand(2, -1, 5, -1),
            x[:, 0, :1].expand_as(x[:, 0]),
        ),
        (5, 3, 4),
    ),
    "copies": (
        lambda x: (
            x[:, None].repeat(1, 3, 2),
            x.tile((2,)),
            x.repeat_interleave(3, dim=1),
            x.flip(1),
        ),
        (5, 4),
    ),
    "pieces": (
        lambda x: (*x.chunk(3, -1), *x.split([2, 5], dim=1), *x.split(4, 1), *x[:, :2].unbind(1)),
        (5, 7),
    ),
    "uneven pieces": (lambda x: (*x.tensor_split(3, -1), *x.tensor_split([2, 5], dim=1)), (5, 7)),
    "slices": (
        lambda x: (
            x[:, ::2],
            x[:, 1::3],
            x[:, 2:9:4],
            x[:, [0, 1, 5, -1]],
            x[:, 3:3],
            x[-1, np.int64(2)],
        ),
        (5, 11),
    ),
    "elements-of-any-type": (lambda a: (a[:, 1], (a > 9)[..., -1], a[2]), IDS * COLUMNS[:, None]),
    "lookups": (
        lambda x, i, j: (x[i], x[:, j], x[i, j], x[i, 1:3, None], x[i[:, None], j[:2]], x[i, 2, 1]),
        (5, 6, 2),
        IDS,
        COLUMNS,
    ),
    "separated-lookups": (lambda x, i, j: (x[i, :, j], x[None, i, :, j]), (5, 2, 6), IDS, COLUMNS),
    "gather": (
        lambda x, j, big: (x.gather(1, j), x.index_select(1, j[0]), big.gather(1, j)),
        (7, 6),
        torch.stack([COLUMNS, IDS], 1),
        (torch.arange(42).view(7, 6) - 20) * (2**58 + 1),
    ),
    "sums": (
        lambda x: (x.sum((0, 2)), x.mean(dim=1, keepdim=True), x.mean(), x.sum(axis=-1)),
        (5, 3, 4),
    ),
    "extremes": (
        lambda x: (x.amax(0), x.amin((1, 2), keepdim=True), x.max(), *x.max(dim=1), *x.min(dim=0)),
        values(np.random.default_rng(0), 40, 9, 2, dtype=torch.float64),
    ),
    "positions": (
        lambda x: ((x * 0.1 + 0.3).argmax(1), x.argmin(0, keepdim=True), x.argmax(), x.isnan()),
        torch.tensor([[1, 3, 3], [2, math.nan, math.nan], [-math.inf] * 3]),
    ),
    "logic": (
        lambda x, n: ((x > 1).any(1), (x > -1).all(dim=0), (x > 9).any(), n.amax(0), n.argmin()),
        (6, 3),
        IDS - 9,
    ),
    "spreads": (
        lambda x: (x.var(dim=0), x.std(dim=1, correction=0), x.std(1, False, True), torch.var(x)),
        (6, 5),
    ),
    "norms": (
        lambda x: (x.norm(), x.norm(dim=1), x.norm(1, 0), x.norm(3, 1), x.norm(math.inf, dim=-1)),
        torch.tensor([[0, 0, 0], [1, -2, 0], [3, 0.5, -4]]).double().requires_grad_(),
    ),
    "softmaxes": (
        lambda x: ((x * 300).softmax(-1), x.log_softmax(dim=0), (x + 900).logsumexp(1)),
        (6, 5),
    ),
    "matmul": (
        lambda x, w, v: (x @ w, x @ v, v @ w, v @ v, x.T @ x, x @ x.T, w.T @ x.T, x[:, 0] @ x),
        (6, 4),
        (4, 3),
        (4,),
    ),
    "batched-matmul": (
        lambda a, b, w: (a @ b, a[0] @ b, a @ w, w.T @ b, a[:, None] @ b, a[:1] @ b, w[:, 0] @ b),
        (5, 2, 4),
        (5, 4, 3),
        (4, 6),
    ),
    "einsum": (
        lambda x, w, a: (
            torch.einsum("nhk,hkm->nhm", x, w),
            torch.einsum("nhk,hkm->nm", x, w),
            torch.einsum("hkm,nk->nmh", w, x[:, 0]),
            torch.einsum("nhk,nr->hkr", x, a),
            torch.einsum("nk,nh,hkm->nm", x[:, 1], a, w),
            torch.einsum("...k,...k", x, x[:, :1]),
            torch.einsum("nhk->kn", x),
            torch.einsum("nhk", x),
            torch.einsum("nh,k", a, w[0, :, 0]),
        ),
        (6, 2, 4),
        (2, 4, 3),
        (6, 2),
    ),
}


def run(name, target):
    function, *given = CASES[name]
    arguments = [normal(*x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(given)]
    assert_matches_eager(function, target, *arguments)


@pytest.mark.parametrize("name", CASES)
def test_matches_torch(target, name):
    run(name, target)


@pytest.mark.parametrize("name", CASES)
def test_the_reference_matches_torch(name):
    run(name, "reference")


def test_what_only_numpy_has():
    def function(x, keep):
        return (
            x[:, ::-1],
            x[::-2, 4:0:-3],
            x.transpose(),
            x.repeat(2, axis=1),
            x.max(0),
            x.sum(1, where=keep),
            x.mean(1, where=keep),
            x.std(1, where=keep),
        )

    x = normal(4, 5).detach().numpy()
    keep = np.array([True, False, True, True, False])
    for actual, expected in zip(gnnc.jit(function)(x, keep), function(x, keep), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, strict=True)


def test_a_fully_masked_axis_gives_zero(target):
    def function(x, keep):
        reduced = x.mean(1, where=keep), x.max(axis=1, where=keep), x.std(1, where=keep)
        return *reduced, gnnc.softmax(x, where=keep)

    def eager(x, keep):
        kept, zero = x[1, 1:], x.new_zeros(1)
        reduced = kept.mean(), kept.max(), kept.std(correction=0)
        weights = torch.cat([zero.expand(4), kept.softmax(0)]).view(2, 3)
        return *(torch.cat([zero, each[None]]) for each in reduced), weights

    x = torch.tensor([[math.nan, 1, 2], [math.inf, -3, -5]], requires_grad=True)
    keep = torch.tensor([[False] * 3, [False, True, True]])
    assert_matches_eager(function, target, x, keep, eager=eager)


def test_a_matrix_for_each_edge(target):
    def function(g, x, e, weights, kind):
        matrices = weights[kind]
        return (
            e @ matrices,
            g.sum(g.src(x) @ matrices),
            (g.src(x)[:, None, :] @ matrices)[:, 0],
            weights[0].T @ matrices,
        )

    def eager(g, x, e, weights, kind):
        src, dst = g.edge_index
        messages = torch.einsum("ek,ekm->em", x[src], weights[kind])
        return (
            torch.einsum("ek,ekm->em", e, weights[kind]),
            messages.new_zeros(5, 3).index_add(0, dst, messages),
            messages,
            weights[0].T @ weights[kind],
        )

    arrays = normal(5, 4), normal(7, 4), normal(6, 4, 3)
    assert_matches_eager(function, target, RING, *arrays, COLUMNS, eager=eager)


def test_products_become_the_matching_operations():
    def traced(function):
        return gnnc.jit(function).mlir(RING, normal(5, 4), normal(4, 2, 3), stage="traced")

    assert "gnn.linear" in traced(lambda g, x, w: g.src(gnnc.einsum("khc,nk->nhc", w, x)))
    assert "gnn.linear" in traced(lambda g, x, w: g.src(gnnc.one_hot(x.argmax(1), 4) @ w[:, 0]))
    assert "gnn.outer_sum" in traced(lambda g, x, w: g.src(x @ (x.T @ x)))


def test_reshapes_leave_the_number_of_nodes_open(target):
    def function(g, x, d):
        heads = g.src(x.view(-1, 2, 3)) * d.view(-1, 1, 1)
        return g.sum(heads.reshape(heads.shape[0], -1)).view(g.num_dst_nodes, 3, 2).flatten(1)

    compiled, device = gnnc.jit(function, target=target), "cuda" if target == "cuda" else "cpu"
    for first, (nodes, edges) in zip([1, 0, 0], [(1, 0), (6, 6), (2, 1)], strict=True):
        g = gnnc.CscGraph.from_edges(torch.zeros(2, edges, dtype=torch.int64), nodes).to(device)
        before = gnnc.stats().compilations
        y = compiled(g, torch.ones(nodes, 6, device=device), torch.ones(edges, device=device))
        assert gnnc.stats().compilations - before == first
        assert y.tolist() == [[edges] * 6] + [[0] * 6] * (nodes - 1)


def block(sources, destinations):
    edges = torch.stack([torch.arange(sources), torch.arange(sources) % destinations])
    return gnnc.CscGraph.from_edges(edges, (sources, destinations))


def test_a_sampled_blocks_destinations_come_first(target):
    def function(g, x):
        y = x[: g.num_dst_nodes] * g.sum(g.src(x))
        return y, y[:2], y[1], x[1:4:2]

    def eager(g, x):
        y = x[:3] * (x[:3] + x[3:])
        return y, y[:2], y[1], x[1:4:2]

    assert_matches_eager(function, target, block(6, 3), normal(6, 4), eager=eager)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_product_reads_a_prefix_where_it_lies(target, layout):
    def function(g, x, w):
        return (x[: g.num_dst_nodes] @ w).tanh()

    rng = np.random.default_rng(0)
    arguments = block(6, 3), values(rng, 6, 5), values(rng, 5, 7)
    assert_matches_reference(function, target, *arguments, layout=layout)
    assert '"n1", 5]: copy' not in gnnc.jit(function).explain(*arguments)


def test_a_prefix_is_checked_at_every_call():
    compiled = gnnc.jit(lambda g, x: x[: g.num_dst_nodes] + g.sum(g.src(x)))
    compiled(block(6, 3), torch.ones(6, 2))
    before = gnnc.stats().compilations
    assert compiled(block(4, 4), torch.ones(4, 2)).tolist() == [[2, 2]] * 4
    assert gnnc.stats().compilations == before
    with pytest.raises(ValueError, match="number of destination nodes of g to be at most"):
        compiled(block(3, 5), torch.ones(3, 2))


@pytest.mark.parametrize("index", [lambda x, i: x[i], lambda x, i: x[i * 0, i]])
def test_indices_are_checked(index):
    with pytest.raises((IndexError, ValueError), match="9"):
        gnnc.jit(index)(torch.ones(5, 4), torch.tensor([0, 9]))


def test_a_spelling_with_two_meanings_follows_the_arrays():
    def function(x):
        return x.max(1)[0], x.min(axis=0)[1], x.repeat(2, 1), x[0].repeat(2), x.transpose(0, 1)

    compiled, tensor = gnnc.jit(function), normal(5, 4).detach()
    for x in (tensor, tensor.numpy(), tensor):
        for actual, expected in zip(compiled(x), function(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_maximum_of_tensors_acts_as_their_pair():
    def function(x):
        return *x.max(1), x.min(-1, True).values, x.max(0).indices, x.std(False)

    assert_matches_eager(function, "cpu", values(np.random.default_rng(0), 9, 30))


def test_sums_of_integers_are_integers(target):
    assert_matches_eager(lambda ids: (ids.sum(), (ids > 2).sum(0), ids.int().sum()), target, IDS)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda g, x: g.src(x).reshape(g.num_edges * 2, 2), TypeError, "only as it is"),
        (lambda g, x: x.reshape(-1, 3), ValueError, r"cannot reshape \(5, 4\) to \(-1, 3\)"),
        (lambda g, x: x.reshape(-1, -1), ValueError, "more than one -1"),
        (lambda g, x: x.permute(0, 0), ValueError, "each of 2 axes once"),
        (lambda g, x: x.expand(5, 8), ValueError, "needs equal sizes"),
        (lambda g, x: x.split([1, 1], 1), ValueError, r"split has the sizes \[1, 1\]"),
        (lambda g, x: gnnc.split(x, 3, 1), ValueError, "cannot make 3 equal pieces"),
        (lambda g, x: gnnc.take(x, x > 0), TypeError, "not a mask"),
        (lambda g, x: x[x[:, 0]], TypeError, "needs integer indices"),
        (lambda g, x: x[:, 4], IndexError, "the index is 4"),
        (lambda g, x: g.src(x)[-1], ValueError, "needs an axis of fixed width"),
        (lambda g, x: g.src(x)[:8], ValueError, "at most"),
        (lambda g, x: x[:, None][0, :, g.in_degree()], IndexError, "index in two steps"),
        (lambda g, x: list(g.src(x)), TypeError, "only an axis of fixed width"),
        (lambda g, x: x.reshape(-1, order="F"), TypeError, r"\.reshape .* the option 'order'"),
        (lambda g, x: x.round(1), TypeError, r"\.round .* so many positional arguments"),
        (lambda g, x: np.ones(9)[g.in_degree()], TypeError, r"use gnnc.take\(table, ids\)"),
        (lambda g, x: gnnc.concat([g.src(x)] * 2), ValueError, "use an axis of features"),
        (lambda g, x: x / x.size, TypeError, r"x.numel\(\) counts"),
        (lambda g, x: x.unsqueeze_(0), TypeError, r"write x = x.unsqueeze\(...\)"),
        (lambda g, x: x[:1].expand(3, 4).add_(1), TypeError, "share memory; clone it"),
        (lambda g, x: x.long().add_(0.5), TypeError, "cannot write"),
        (lambda g, x: x.item(), TypeError, "no contents yet"),
        (lambda g, x: g.offsets, TypeError, "a traced graph has no .offsets"),
        (lambda g, x: gnnc.norm(x, -1), ValueError, "write axis="),
        (lambda g, x: x @ x, ValueError, "@ needs equal sizes"),
        (lambda g, x: gnnc.einsum("ij->ii", x), ValueError, "repeats a letter"),
        (lambda g, x: gnnc.einsum("i->i", x), ValueError, "does not fit the shape"),
        (lambda g, x: gnnc.einsum("ij->k", x), ValueError, "which no operand has"),
        (lambda g, x: gnnc.einsum("nk,nk->n", x, g.src(x)), ValueError, "mixes the nodes and"),
        (lambda g, x: np.sort(x), TypeError, "numpy.sort cannot be traced; use max"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        gnnc.jit(function)(RING, normal(5, 4))
