"""A graph's reductions and softmax, against a loop over each destination's edges."""

import math

import gnnc
import numpy as np
import pytest
import torch
from eager import assert_matches_eager, normal
from support import awkward_edges, device_of, values

NODES = 37
EDGES = awkward_edges(np.random.default_rng(0), hub=300)
COUNT = EDGES.shape[1]
G = gnnc.CscGraph.from_edges(EDGES, NODES)

ROWWISE = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.amax(0),
    "min": lambda rows: rows.amin(0),
    "var": lambda rows: rows.var(0, correction=0),
    "std": lambda rows: rows.std(0, correction=0),
}


def reduced(name, messages, keep=True):
    groups = [messages[(EDGES[1] == node) & keep] for node in range(NODES)]
    return torch.stack([ROWWISE[name](rows) if len(rows) else rows.sum(0) for rows in groups])


def softmax(scores, keep=True):
    result = torch.zeros_like(scores)
    for node in range(NODES):
        chosen = (EDGES[1] == node) & keep
        result[chosen] = scores[chosen].softmax(0)
    return result


def some_edges():
    """A mask that also leaves some destinations with no edge, and some with one."""
    keep = torch.tensor(np.random.default_rng(1).random(COUNT) < 0.6)
    return keep & (EDGES[1] % 7 != 3)


def check_all(target, messages, keep):
    def function(g, m, keep):
        return [getattr(g, name)(m, where=keep) for name in (*ROWWISE, "softmax")]

    def eager(g, m, keep):
        keep = True if keep is None else keep
        return [*(reduced(name, m, keep) for name in ROWWISE), softmax(m, keep)]

    assert_matches_eager(function, target, G, messages, keep, eager=eager)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_reductions(target, dtype):
    check_all(target, normal(COUNT, 2, 3, dtype=dtype), None)


def poisoned(keep):
    messages = normal(COUNT, 2, 3).detach()
    messages[~keep] = torch.tensor([math.nan, math.inf, -math.inf], dtype=torch.float64)
    return messages.requires_grad_()


def test_masked_edges_leave_no_trace(target):
    check_all(target, poisoned(some_edges()), some_edges())


def test_the_reference():
    check_all("reference", normal(COUNT, 3), None)
    check_all("reference", poisoned(some_edges()), some_edges())


def test_masks_line_up_at_the_edge_axis(target):
    def function(g, m, by_edge, by_head):
        return (
            g.mean(m, where=by_head),
            g.max(m.transpose(0, 1), axis=1, where=by_edge),
            g.mean(m.transpose(0, 1), axis=1, where=by_head.T),
            g.mean(m, where=False),
        )

    def eager(g, m, by_edge, by_head):
        means = torch.stack([reduced("mean", m[:, h], by_head[:, h]) for h in range(2)])
        largest = reduced("max", m, by_edge)
        return means.transpose(0, 1), largest.transpose(0, 1), means, largest * 0

    keep = some_edges()
    by_head = torch.stack([keep, ~keep], 1)
    assert_matches_eager(function, target, G, normal(COUNT, 2, 3), keep, by_head, eager=eager)


def test_ties_may_share_the_gradient(target):
    def function(g, m, keep):
        return g.max(m, ties="share"), g.min(m, where=keep, ties="share")

    def eager(g, m, keep):
        return reduced("max", m), reduced("min", m, keep)

    messages = values(np.random.default_rng(0), COUNT, 4)
    assert_matches_eager(function, target, G, messages, some_edges(), eager=eager)


def test_a_small_spread_about_a_large_mean(target):
    messages = (normal(COUNT, 3).detach() * 0.05 + 10_000).float()
    messages[:, 0] = 1234.567
    placed = messages.to(device_of(target)).requires_grad_()
    actual = gnnc.jit(lambda g, m: g.std(m), target=target)(G.to(placed.device), placed)
    exact = messages.double().requires_grad_()
    expected = reduced("std", exact)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=1e-5, atol=0)
    (gradient,) = torch.autograd.grad(actual.sum(), placed)
    (wanted,) = torch.autograd.grad(expected[:, 1:].sum(), exact)
    torch.testing.assert_close(gradient.cpu().double(), wanted, rtol=0, atol=1e-5)


def test_second_derivatives():
    g = gnnc.CscGraph.from_edges(torch.tensor([[0, 1, 2, 0, 1, 2], [0, 0, 0, 1, 1, 0]]), 3)
    keep = torch.tensor([True, True, True, True, True, False])
    function = gnnc.jit(lambda g, m: g.std(m, where=keep) * g.sum(g.softmax(m) * m) + g.var(m))
    assert torch.autograd.gradgradcheck(lambda m: function(g, m), normal(6, 2), fast_mode=True)


def test_extreme_scores(target):
    g = gnnc.CscGraph.from_edges(torch.tensor([[0] * 6, [0, 0, 1, 1, 2, 2]]), 3)
    scores = torch.tensor([1e4, 1e4, -math.inf, -math.inf, -math.inf, -1e30])
    device = device_of(target)
    weights = gnnc.jit(lambda g, s: g.softmax(s), target=target)(g.to(device), scores.to(device))
    assert weights.tolist() == [0.5, 0.5, 0, 0, 0, 1]


def test_pooling(target):
    batch = torch.arange(NODES) // 10

    def function(g, pool, x):
        centred = x - pool.dst(pool.mean(pool.src(x)))
        return pool.max(g.sum(g.src(centred))), pool.sum(pool.softmax(x) * x)

    def eager(g, pool, x):
        centred = torch.cat([rows - rows.mean(0) for rows in x.split(10)])
        sums = reduced("sum", centred[EDGES[0]])
        return (
            torch.stack([rows.amax(0) for rows in sums.split(10)]),
            torch.stack([(rows.softmax(0) * rows).sum(0) for rows in x.split(10)]),
        )

    pool = gnnc.CscGraph.from_batch(batch, 4)
    assert_matches_eager(function, target, G, pool, normal(NODES, 3), eager=eager)
    with pytest.raises(ValueError, match="mixes what pool pools with its groups"):
        gnnc.jit(lambda pool, x: x + pool.sum(x))(pool, normal(NODES, 3))


def test_they_work_outside_jit():
    messages, keep = normal(COUNT, 2), some_edges()
    torch.testing.assert_close(G.softmax(messages, where=keep), softmax(messages, keep))
    torch.testing.assert_close(G.min(messages, ties="share"), reduced("min", messages))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda g, m: g.max(m, ties="last"), ValueError, "use 'first' or 'share'"),
        (lambda g, m: g.sum(m, where=m), TypeError, "where= needs a bool array"),
        (lambda g, m: g.sum(m, where=g.in_degree() > 0), ValueError, "mixes the nodes and"),
        (lambda g, m: g.sum(m[:, 0], where=m > 0), ValueError, "does not fit"),
        (lambda g, m: g.softmax(m > 0), TypeError, "needs floating-point values"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        gnnc.jit(function)(G, normal(COUNT, 2))


@pytest.mark.parametrize("width", [5000, 4099])
def test_rows_that_are_too_long_for_registers(target, width):
    """The second has no equal pieces."""

    def function(x):
        return (x * x).sum(-1), x.amax(-1), x.softmax(-1)

    assert_matches_eager(function, target, normal(3, width))
