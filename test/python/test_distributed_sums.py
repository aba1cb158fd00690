"""Reductions over a partition's nodes and edges inside `jit`, against eager torch."""

import math

import gnnc
import numpy as np
import pytest
import torch
import torch.distributed as dist
from distributed_support import (
    FOUR,
    NODES,
    ON_ONE_GPU,
    TWO,
    assert_equal,
    assert_same_on_all_ranks,
    leaf,
    on_each_rank,
    small_edges,
    small_graphs,
)
from gnnc.distributed import Partition, all_sum, explain, sum_gradients
from support import assert_close, values
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("lasting_ranks")


class EagerGraph:
    def __init__(self):
        self.sources, self.destinations = small_edges()

    def src(self, x):
        return x[self.sources]

    def sum(self, messages):
        return messages.new_zeros(NODES, *messages.shape[1:]).index_add(
            0, self.destinations, messages
        )


def hop(g, x):
    return g.sum(g.src(x)) / 4


def sums_and_means(g, x, w):
    h = hop(g, x @ w)
    return h - x.mean(0), h.sum(0) @ w / 8, (g.src(h) ** 2).mean(), (h > 0).sum(0)


def batch_norms(g, x, w):
    for _ in range(2):
        x = functional.batch_norm(hop(g, x @ w), None, None, w[0], w[1], training=True).tanh()
    return x, x.var(0, correction=1), x.std(correction=0)


def products_over_nodes(g, x, w):
    moments = hop(g, x).T @ x / 8
    return x @ (moments * w), moments


def attention_pooling(g, x, w):
    h = hop(g, x)
    return (torch.softmax(h @ w, 0) * h).sum(0), h.logsumexp(0)


def extremes_with_ties(g, x, w):
    # Several nodes, on several ranks, reach each bound.
    h = hop(g, x * x @ (w * w)) + 1 + x * x
    tied = torch.where(h > 3, 3 + (h - h.detach()), h)
    return tied.amax(0), (-h).amax(0), h.amin(), h.argmax(0), (h > 30).any(0)


def a_checkpointed_block(g, x, w):
    def block(x):
        h = hop(g, x @ w).tanh()
        return hop(g, h - h.mean(0)).sin()

    return (checkpoint(block, x, use_reentrant=False),)


FUNCTIONS = [
    sums_and_means,
    batch_norms,
    products_over_nodes,
    attention_pooling,
    extremes_with_ties,
    a_checkpointed_block,
]


def derivatives(function, g, x, w, order, ranks=1, total=lambda x: x):
    """Each rank takes its share of the loss from a result that all of them have."""
    results = list(function(g, x, w))
    has_rows = [y.ndim == 2 and y.shape[0] == len(x) and y.shape != w.shape for y in results]
    loss = sum(
        (y / 2).sin().sum() / (1 if rows else ranks)
        for y, rows in zip(results, has_rows, strict=True)
        if y.is_floating_point()
    )
    for remaining in reversed(range(order)):
        of_x, of_w = torch.autograd.grad(loss, [x, w], create_graph=remaining > 0)
        results += [of_x, total(of_w)]
        loss = of_x.square().sum()
    return results


def assert_matches_eager_torch(function, setup, target, order):
    _, g = small_graphs(setup.device)
    rng = np.random.default_rng(0)
    x, w = (values(rng, *shape, dtype=torch.float64) for shape in [(NODES, 4), (4, 4)])
    expected = derivatives(function, EagerGraph(), x, w, order)

    own = leaf(x[g.nodes.cpu()].to(setup.device)), leaf(w.to(setup.device))
    actual = derivatives(gnnc.jit(function, target=target), g, *own, order, setup.size, all_sum)
    for y, wanted in zip(actual, expected, strict=True):
        if wanted.shape[:1] == (NODES,):
            wanted = wanted[g.nodes.cpu()]
        else:
            assert_same_on_all_ranks(y)
        assert_close(y.detach().cpu(), wanted.detach(), 1e-10)


@pytest.mark.parametrize("function", FUNCTIONS)
@on_each_rank(FOUR)
def test_reductions_have_the_first_two_derivatives_of_one_process(setup, function):
    assert_matches_eager_torch(function, setup, "reference", order=2)


@pytest.mark.parametrize("function", [batch_norms, extremes_with_ties, a_checkpointed_block])
@on_each_rank(FOUR, ON_ONE_GPU[2])
def test_compiled_reductions(setup, function):
    assert_matches_eager_torch(function, setup, setup.device, order=1)


@on_each_rank(FOUR)
def test_pooling_gives_each_rank_all_the_groups(setup):
    _, g = small_graphs()
    x = values(np.random.default_rng(0), NODES, 3, dtype=torch.float64)
    batch = torch.arange(NODES) % 5  # and a sixth group is empty

    @gnnc.jit(target="reference")
    def pooled(g, pool, x):
        h = hop(g, x)
        return pool.sum(pool.src(h)), h - pool.dst(pool.mean(pool.src(h)))

    h = hop(EagerGraph(), x)
    sums = h.new_zeros(6, 3).index_add(0, batch, h)
    centred = h - (sums[:5] / batch.bincount()[:, None])[batch]
    (sums.sin().sum() + centred.sin().sum()).backward()

    own = leaf(x[g.nodes])
    actual = pooled(g, gnnc.CscGraph.from_batch(batch[g.nodes], 6), own)
    (actual[0].sin().sum() / setup.size + actual[1].sin().sum()).backward()
    wanted = sums, centred[g.nodes], x.grad[g.nodes]
    for y, expected in zip([*actual, own.grad], wanted, strict=True):
        assert_close(y.detach(), expected.detach(), 1e-10)


@on_each_rank(FOUR)
def test_a_masked_loss_checks_its_labels_on_every_rank(setup):
    _, g = small_graphs()
    x = values(np.random.default_rng(0), NODES, 4, dtype=torch.float64)
    labels = torch.where(torch.arange(NODES) % 3 == 0, -100, torch.arange(NODES) % 4)

    def loss(g, x, labels):
        return functional.cross_entropy(hop(g, x), labels)

    expected, compiled = loss(EagerGraph(), x, labels), gnnc.jit(loss, target="reference")
    own = leaf(x[g.nodes])
    actual = compiled(g, own, labels[g.nodes])
    (expected + actual / setup.size).backward()
    assert_close(actual.detach(), expected.detach(), 1e-10)
    assert_close(own.grad, x.grad[g.nodes], 1e-10)
    labels[5] = 4
    with pytest.raises(ValueError, match="a label is not from 0 to 3"):
        compiled(g, own, labels[g.nodes])


@on_each_rank(FOUR)
def test_extremes_of_infinities_nan_and_nothing(setup):
    _, g = small_graphs()
    extremes = gnnc.jit(lambda g, x: (g.dst(x).amax(0), g.dst(x).amin(0)))
    x = torch.tensor([-math.inf, math.inf, -2, 2]).repeat(NODES, 1)
    x[small_edges()[1, 0], 2] = math.nan
    for actual in extremes(g, x[g.nodes]):
        np.testing.assert_array_equal(actual, [-math.inf, math.inf, math.nan, 2])
    no_edges = Partition.from_edges(small_edges()[:, :0], NODES)
    for actual in extremes(no_edges, x[no_edges.nodes]):
        assert_equal(actual, torch.zeros(4))


@on_each_rank(TWO)
def test_shares_of_a_half_precision_sum_are_not_rounded(setup):
    _, g = small_graphs()
    x = torch.full((len(g.nodes), 1), 6e4 if dist.get_rank() else -6e4, dtype=torch.float16)
    x[5:] = dist.get_rank()
    total = gnnc.jit(lambda g, x: x[: g.num_dst_nodes].sum() + 0 * g.src(x).amax())
    assert total(g, x) == all_sum(x.double().sum())


@on_each_rank(TWO)
def test_sums_that_do_not_depend_on_each_other_share_a_cut(setup):
    _, g = small_graphs()

    @gnnc.jit
    def centred(g, x):
        return hop(g, x) - x.mean(0) + x.square().sum()

    lines = explain(centred, g, torch.ones(len(g.nodes), 4)).splitlines()
    assert [line.partition(", forward")[0] for line in lines if line[0] != " "] == [
        "centred_stage0",
        "exchange float32[nodes, 4]",
        "sum float32[4]",
        "sum float32[]",
        "centred_stage1",
    ]


class NormalisedLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(4, 4, dtype=torch.float64)
        self.before, self.after = (torch.nn.BatchNorm1d(4, dtype=torch.float64) for _ in range(2))

    def forward(self, g, x):
        return self.after(hop(g, self.linear(self.before(x)).tanh()))


@on_each_rank(FOUR)
def test_batch_norms_train_with_the_statistics_of_all_nodes(setup):
    _, g = small_graphs()
    eager, model = NormalisedLayers(), NormalisedLayers()
    compiled = gnnc.jit(lambda g, x: model(g, x), target="reference")
    rng = np.random.default_rng(0)
    for _ in range(2):
        x = values(rng, NODES, 4, dtype=torch.float64, grad=False)
        expected, actual = eager(EagerGraph(), x), compiled(g, x[g.nodes])
        (expected.sin().sum() + actual.sin().sum()).backward()
        assert_close(actual.detach(), expected.detach()[g.nodes], 1e-10)
    sum_gradients(model.parameters())
    for own, wanted in zip(model.parameters(), eager.parameters(), strict=True):
        assert_close(own.grad, wanted.grad, 1e-10)
    for own, wanted in zip(model.buffers(), eager.buffers(), strict=True):
        assert_close(own, wanted, 1e-10)


@on_each_rank(FOUR)
def test_index_add_sums_the_rows_of_all_ranks(setup):
    _, g = small_graphs()
    x = values(np.random.default_rng(0), NODES, 3, dtype=torch.float64, grad=False)
    batch = torch.arange(NODES) % 5

    def pooled(g, x, batch):
        return x.new_ones(6, 3).index_add(0, batch, hop(g, x))

    actual = gnnc.jit(pooled, target="reference")(g, x[g.nodes], batch[g.nodes])
    assert_close(actual, pooled(EagerGraph(), x, batch), 1e-10)
