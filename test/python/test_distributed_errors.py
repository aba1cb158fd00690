"""What goes wrong on one rank is an error on all of them."""

import datetime
import os
import signal
import time

import gnnc
import pytest
import torch
import torch.distributed as dist
from distributed_support import (
    FOUR,
    NODES,
    TWO,
    Ranks,
    Setup,
    assert_equal,
    awkward_owners,
    gcn,
    leaf,
    on_each_rank,
    small_edges,
    small_graphs,
)
from gnnc.distributed import Partition, all_sum, sum_gradients
from torch.autograd import forward_ad

pytestmark = pytest.mark.usefixtures("lasting_ranks")


@on_each_rank(TWO)
def test_the_gradients_of_two_collectives_are_not_mixed(setup):
    _, g = small_graphs()
    for collective in (all_sum, g.gather_nodes, g.scatter_nodes):
        rows = 3 if collective is all_sum else len(g.nodes)
        results = [collective(leaf(torch.ones(rows))) for _ in range(2)]
        with pytest.raises(ValueError, match="the ranks disagree"):
            results[dist.get_rank()].sum().backward()
        assert_fit_for_use(g)


@on_each_rank(TWO)
def test_parameters_that_start_unequal_are_refused(setup):
    _, g = small_graphs()
    equal, unequal = leaf(torch.ones(3)), leaf(torch.full((2, 2), float(dist.get_rank())))
    (equal.sum() + unequal.sum()).backward()
    with pytest.raises(ValueError, match="parameter 1 has different values"):
        sum_gradients([equal, unequal])
    assert_fit_for_use(g)
    sum_gradients([equal])
    assert equal.grad.tolist() == [2, 2, 2]


@on_each_rank(TWO)
def test_tangents_are_refused(setup):
    _, g = small_graphs()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(len(g.nodes)), torch.ones(len(g.nodes)))
        for collective in (lambda x: all_sum(x.sum()), g.gather_nodes, g.scatter_nodes):
            with pytest.raises(NotImplementedError, match="forward-mode"):
                collective(dual)
    assert_fit_for_use(g)


def assert_fit_for_use(g):
    assert_equal(g.src(g.nodes), small_edges()[0, g.edges])


@on_each_rank(FOUR)
def test_bad_input_on_one_rank_is_an_error_on_all(setup):
    _, g = small_graphs()
    edges, owners, x, w = (
        small_edges(),
        awkward_owners(),
        torch.ones(len(g.nodes), 8),
        torch.ones(8, 8),
    )
    other = Partition.from_edges(edges.flip(0), NODES, owners=owners)
    unlike = Partition.from_edges(edges, NODES)
    look_up = gnnc.jit(lambda g, table, ids: g.sum(g.src(table[ids])), target="reference")
    ids, beyond = torch.zeros_like(g.nodes), edges.clone()
    beyond[1, 7] = NODES

    def pick(bad, good):
        return bad if dist.get_rank() == 3 else good

    for error, message, call in [
        (
            ValueError,
            r"edge_index\[1, 7\] is 37",
            lambda: Partition.from_edge_blocks(pick(beyond, edges), NODES),
        ),
        (
            TypeError,
            "use int32 or int64",
            lambda: Partition.from_edges(pick(edges.float(), edges), NODES),
        ),
        (ValueError, r"shape \[2, E\]", lambda: Partition.from_edges(pick(edges.T, edges), NODES)),
        (ValueError, "partitions 38 nodes", lambda: Partition.from_edges(edges, pick(38, NODES))),
        (
            ValueError,
            "disagree.*edges with digest",
            lambda: Partition.from_edges(pick(edges.flip(1), edges), NODES),
        ),
        (
            ValueError,
            "disagree.*int32",
            lambda: Partition.from_edge_blocks(pick(edges.int(), edges), NODES),
        ),
        (
            ValueError,
            "there are 4 ranks",
            lambda: Partition.from_edges(edges, NODES, owners=owners + pick(1, 0)),
        ),
        (
            ValueError,
            "owners has 36",
            lambda: Partition.from_edges(edges, NODES, owners=owners[pick(1, 0) :]),
        ),
        (
            ValueError,
            "disagree.*by owners",
            lambda: Partition.from_edges(edges, NODES, owners=owners // pick(2, 1)),
        ),
        (ValueError, "needs equal sizes", lambda: gcn(g, pick(x[1:], x), w)),
        (ValueError, r"disagree.*float64\[rows, 8\]", lambda: g.src(pick(x.double(), x))),
        (ValueError, r"disagree.*float32\[rows, 7\]", lambda: g.src(pick(x[:, 1:], x))),
        (ValueError, "disagree.*with a gradient", lambda: g.src(pick(leaf(x), x))),
        (ValueError, "disagree.*of partition", lambda: pick(other, g).src(x)),
        (
            ValueError,
            "same group and owners",
            lambda: gnnc.jit(lambda g, h: h.in_degree())(g, pick(unlike, g)),
        ),
        (ValueError, "disagree.*sums a tensor", lambda: pick(all_sum, g.src)(x)),
        (ValueError, "out of bounds", lambda: look_up(g, w, ids + pick(8, 0))),
        (ValueError, "blocks have", lambda: g.scatter_nodes(x[pick(1, 0) :])),
        (ValueError, "but this rank has", lambda: g.gather_nodes(x[pick(1, 0) :])),
        (TypeError, "must be an array", lambda: g.scatter_edges(pick(None, g.edges))),
        (ValueError, r"disagree.*shape \[7, 8\]", lambda: all_sum(w[pick(1, 0) :])),
        (TypeError, "not float", lambda: all_sum(pick(1.0, w))),
        (ValueError, "disagree.*2 parameters", lambda: sum_gradients([w] * pick(2, 1))),
        (TypeError, "parameter 0 is a str", lambda: sum_gradients([pick("w", w)])),
    ]:
        with pytest.raises(error, match=message):
            call()
        assert_fit_for_use(g)

    y = g.src(leaf(x))
    with pytest.raises(ValueError, match=r"disagree.*returns the gradient"):
        pick(all_sum, torch.Tensor.backward)(y.sum().detach() if pick(True, False) else y.sum())
    assert_fit_for_use(g)


@on_each_rank(TWO)
def test_what_needs_other_ranks_rows_is_refused(setup):
    _, g = small_graphs()
    x, rows = torch.ones(len(g.nodes), 4), torch.arange(len(g.nodes))
    pool, whole = gnnc.CscGraph.from_batch(rows % 2, 2), torch.ones(NODES, 4)

    def hop(g, x):
        return g.sum(g.src(x))

    across = "would see only this rank's"
    for message, function in [
        (across, lambda g, x: hop(g, x) @ x.T),
        (across, lambda g, x: hop(g, x)[:3]),
        (across, lambda g, x: hop(g, x)[rows] + x),
        (across, lambda g, x: hop(g, x) + whole[: g.num_dst_nodes]),
        (across, lambda g, x: pool.max(pool.src(hop(g, x)))),
        (across, lambda g, x: gnnc.scan(lambda h, row: (h + row, h), 0.0 * x.sum(0), hop(g, x))[1]),
        ("on this rank and for", lambda g, x: hop(g, x) * (2 if x.shape[0] == NODES else 1)),
        ("as in len", lambda g, x: hop(g, x) / len(x)),
        ("use torch's autograd", gnnc.grad(lambda g, x: hop(g, x).sum(), 1)),
        (
            "write a Python loop",
            lambda g, x: gnnc.scan(lambda h, _: (hop(g, h), None), x, length=2),
        ),
        ("in an earlier call", lambda g, x: gnnc.take(torch.ones(99), g.in_degree())),
        ("in an earlier call", lambda g, x: hop(g, x)[:, :1] * whole[(x > x.sum(0)).long()[:, 0]]),
        (
            "write a Python loop",
            lambda g, x: gnnc.scan(lambda h, _: (h - h.sum(0), None), hop(g, x), length=2),
        ),
        ("it has only sum", lambda g, x: g.reverse().max(g.dst(x))),
    ]:
        with pytest.raises(ValueError, match=message):
            gnnc.jit(function)(g, x)
    with pytest.raises(ValueError, match=across) as caught:
        gnnc.jit(lambda g, x: hop(g, x)[:3])(g, x)
    assert "hop(g, x)[:3]" in caught.value.__notes__[0]
    with pytest.raises(TypeError, match="must be an argument"):
        gnnc.jit(lambda x: hop(g, x))(x)
    with pytest.raises(TypeError, match=r"gnnc\.distributed\.explain"):
        gnnc.jit(hop).explain(g, x)
    assert_fit_for_use(g)


def lose_a_rank(how, seconds):
    """How long this rank waited for its error."""
    group = dist.new_group(timeout=datetime.timedelta(seconds=60))
    g = Partition.from_edges(small_edges(), NODES, group=group)
    x = torch.ones(len(g.nodes), 8, requires_grad=True)
    gcn(g, x, leaf(torch.ones(8, 8))).sum().backward()
    loss = gcn(g, x, leaf(torch.ones(8, 8))).sum()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=seconds), group)
    if dist.get_rank() == 1:
        os.kill(os.getpid(), how)
    start = time.monotonic()
    with pytest.raises(RuntimeError):
        loss.backward() if how == signal.SIGKILL else gcn(g, x, leaf(torch.ones(8, 8)))
    return time.monotonic() - start


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_a_lost_rank_is_an_error_within_the_time_out(how):
    ranks = Ranks(Setup(3))
    try:
        ranks.start(lose_a_rank, how=how, seconds=3)
        # A second wait, such as one to report the error, would take twice the time-out.
        assert max(ranks.results([0, 2])) < 6
    finally:
        ranks.close()


def test_a_process_group_is_needed():
    with pytest.raises(RuntimeError, match="init_process_group"):
        Partition.from_edges(small_edges(), NODES)
