"""Partitions, and the programs that are split over them, against the reference interpreter."""

import copy
import pickle
import time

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
    awkward_owners,
    gat,
    gcn,
    leaf,
    on_each_rank,
    own_block,
    small_edges,
    small_graphs,
)
from gnnc.distributed import Partition, all_sum, explain, sum_gradients
from support import assert_close, values

pytestmark = pytest.mark.usefixtures("lasting_ranks")


# Partitions


@on_each_rank(FOUR, *ON_ONE_GPU)
def test_a_rank_has_the_edges_into_its_nodes(setup):
    edges, rank = small_edges().to(setup.device), dist.get_rank()
    owners = awkward_owners().to(setup.device)
    for g in (
        Partition.from_edges(edges, NODES, owners=owners),
        Partition.from_edge_blocks(own_block(edges, 1).int(), NODES, owners=owners.cpu().numpy()),
    ):
        assert (g.num_nodes, g.num_edges) == (NODES, edges.shape[1])
        assert_equal(g.nodes, (owners == rank).nonzero()[:, 0])
        assert_equal(g.edges, (owners[edges[1]] == rank).nonzero()[:, 0])
        sources = edges[0, g.edges].unique()
        assert_equal(g.boundary.sort().values, sources[owners[sources] != rank])


@on_each_rank(FOUR)
def test_ranges_of_nodes_have_about_as_many_edges(setup):
    rng = np.random.default_rng(0)
    edges = np.stack([rng.integers(1000, size=8000), (1000 * rng.random(8000) ** 2).astype(int)])
    g = Partition.from_edges(edges, 1000)
    assert abs(len(g.edges) - 2000) <= np.bincount(edges[1])[g.nodes[[0, -1]]].max() + 10
    assert_equal(g.nodes, g.nodes[0] + torch.arange(len(g.nodes)))
    assert_equal(Partition.from_edge_blocks(own_block(torch.tensor(edges), 1), 1000).nodes, g.nodes)

    assert len(Partition.from_edges(edges[:, :0], 8).nodes) == 2
    nothing = Partition.from_edges(edges[:, :0], 0)
    assert gcn(nothing, torch.ones(0, 8), torch.ones(8, 8)).shape == (0, 8)


@on_each_rank(FOUR, *ON_ONE_GPU)
def test_rows_go_to_their_owners_and_back(setup):
    _, g = small_graphs(setup.device)
    rng = np.random.default_rng(0)
    for scatter, gather, ids, total in [
        (g.scatter_nodes, g.gather_nodes, g.nodes, g.num_nodes),
        (g.scatter_edges, g.gather_edges, g.edges, g.num_edges),
    ]:
        table = values(rng, total, 2, 3, grad=False).to(setup.device)
        for each in (table.mT, table.bfloat16(), table[:, 0, 0] > 0, table.long(), table[:, :0]):
            block = own_block(each)
            assert_equal(scatter(block), each[ids])
            assert_equal(gather(each[ids], len(block)), block)
            assert_equal(gather(each[ids]), each[: total * (dist.get_rank() == 0)])
        block = leaf(own_block(table))
        scatter(block).square().sum().backward()
        assert_equal(block.grad, 2 * block.detach())
        assert_equal(scatter(own_block(table).cpu().numpy()), table[ids].cpu())


# Functions


def weighted_gcn(g, x, e, w):
    looped = g.add_self_loops(replace=True)
    weight = looped.edge_data(g.edge(e * e + 1), fill=2.0)
    scale = looped.in_degree(weight) ** -0.5
    return looped.sum((looped.src(scale) * weight * looped.dst(scale))[:, None] * looped.src(x @ w))


def attention_over_three_hops(g, x, e, w):
    alpha = g.softmax((g.src(x @ w) * g.dst(x)).sum(-1) / 8 + e)
    h = x
    for _ in range(3):
        h = gnnc.tanh(g.sum(alpha[:, None] * g.src(h))) + x
    return h, alpha


def every_reduction(g, x, e, w):
    m, mask = g.src(x) @ w * e[:, None], g.src(x[:, 0] > 0)
    extremes = [g.max(m), g.min(m, ties="share"), g.mean(m, where=mask), g.var(m)]
    return gnnc.concat(extremes, 1) + x[: g.num_dst_nodes, :1]


def out_degrees(g, x, e, w):
    return g.sum(g.src(x @ w / g.out_degree(e * e + 1)[:, None].clip(1))), g.out_degree()


def both_ways(g, x, e, w):
    back = g.reverse().add_self_loops()
    fill = x[:, 0]
    return back.sum(back.edge_data(e, fill)[:, None] * back.src(g.sum(g.src(x @ w))) * back.dst(x))


def dropouts(g, x, e, w):
    looped = g.add_self_loops(replace=True)
    messages = gnnc.dropout(looped.src(gnnc.dropout(x @ w, 0.3, key=1)), 0.3, key=2)
    return looped.sum(messages), gnnc.dropout(g.edge(e), 0.5, key=3)


def numbers_and_counts(g, x, e, w):
    ends = g.edge_index
    mean_degree = g.num_edges / g.num_dst_nodes
    return g.sum((ends[0] - 2 * ends[1]) * e)[:, None] * (x @ w) / mean_degree


def nodes_on_another_axis(g, x, e, w):
    pair = gnnc.stack([x, x @ w])
    return g.sum(g.src(pair, axis=1) * e[:, None], axis=1).sum(0)


def a_scan_between_exchanges(g, x, e, w):
    h, _ = gnnc.scan(lambda h, _: (gnnc.tanh(h @ w), None), g.mean(g.src(x)), length=3)
    return g.sum(g.src(h) * e[:, None]), x


FUNCTIONS = [
    weighted_gcn,
    attention_over_three_hops,
    every_reduction,
    out_degrees,
    both_ways,
    dropouts,
    numbers_and_counts,
    nodes_on_another_axis,
    a_scan_between_exchanges,
]


def derivatives(function, g, inputs, order, total=lambda x: x):
    """The results, and the gradients of a loss and then of the size of its gradient."""
    results = function(g, *inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    loss = sum((y / 2).sin().sum() for y in results if y.is_floating_point())
    for remaining in reversed(range(order)):
        *own, shared = torch.autograd.grad(loss, inputs, create_graph=remaining > 0)
        results += [*own, total(shared)]
        loss = sum(each.square().sum() for each in own)
    return results


def assert_matches_one_process(function, device, target, order):
    whole, g = small_graphs(device)
    rng = np.random.default_rng(0)
    shapes = [(NODES, 4), (whole.num_edges,), (4, 4)]
    x, e, w = (values(rng, *shape, dtype=torch.float64) for shape in shapes)
    reference = gnnc.jit(function, target="reference")
    expected = derivatives(reference, whole.to("cpu"), [x, e, w], order)

    x, e, w = (each.to(device) for each in (x, e, w))
    inputs = [leaf(x[g.nodes]), leaf(e[g.edges]), leaf(w)]
    actual = derivatives(gnnc.jit(function, target=target), g, inputs, order, all_sum)
    for own, wanted in zip(actual, expected, strict=True):
        rows = {NODES: g.nodes.cpu(), g.num_edges: g.edges.cpu()}.get(len(wanted), slice(None))
        assert_close(own.detach().cpu(), wanted.detach()[rows], 1e-11)


@pytest.mark.parametrize("function", FUNCTIONS)
@on_each_rank(FOUR)
def test_a_split_program_has_the_first_two_derivatives_of_the_whole(setup, function):
    assert_matches_one_process(function, "cpu", "reference", order=2)


@pytest.mark.parametrize("function", FUNCTIONS)
@on_each_rank(ON_ONE_GPU[0], ON_ONE_GPU[2])
def test_split_programs_on_a_gpu(setup, function):
    assert_matches_one_process(function, "cuda", "cuda", order=2 if function is weighted_gcn else 1)


@on_each_rank(FOUR)
def test_compiled_second_derivatives_with_an_empty_rank(setup):
    assert_matches_one_process(weighted_gcn, "cpu", "cpu", order=2)


@on_each_rank(TWO)
def test_the_twenty_layers_run_unchanged(setup):
    from layer_cases import LAYERS, in_jit, inputs_of, module_of

    edges = small_edges()
    g = Partition.from_edges(edges, NODES, owners=awkward_owners())
    for config in LAYERS.values():
        module = module_of(config).double().eval()
        (x,), data = inputs_of(config, NODES, NODES, g.num_edges)
        x, data = leaf(x.double()), [e.double() if e.is_floating_point() else e for e in data]
        expected = module(x, edges, *data)
        of_x, *wanted = torch.autograd.grad(expected.sin().sum(), [x, *module.parameters()])

        own = leaf(x[g.nodes])
        actual = in_jit(module, g, own, *(e[g.edges] for e in data), target="reference")
        actual.sin().sum().backward()
        sum_gradients(module.parameters())
        assert_close(actual.detach(), expected.detach()[g.nodes], 1e-10)
        assert_close(own.grad, of_x[g.nodes], 1e-10)
        for parameter, gradient in zip(module.parameters(), wanted, strict=True):
            assert_close(parameter.grad, gradient, 1e-10)


@on_each_rank(TWO)
def test_attention_exchanges_once_and_stores_nothing_on_edges(setup):
    _, g = small_graphs()
    weights = [torch.ones(shape, requires_grad=True) for shape in [(8, 8), (2, 4), (2, 4)]]
    text = explain(gat, g, torch.ones(len(g.nodes), 8, requires_grad=True), *weights)
    assert [line.partition(",")[0] for line in text.splitlines() if line[0] != " "] == [
        *["gat_stage0"] * 2,
        *["exchange float32[nodes"] * 2,
        *["gat_stage1"] * 2,
    ]
    assert "exchange float32[nodes, 2, 4]" in text
    assert text.count("no per-edge tensor is stored") == 4


@on_each_rank(FOUR)
def test_methods_and_derived_graphs_outside_jit(setup):
    whole, g = small_graphs()
    x = values(np.random.default_rng(0), NODES, 3, grad=False)
    assert_equal(g.src(x[g.nodes]), x[small_edges()[0, g.edges]])
    assert_equal(g.out_degree(), small_edges()[0].bincount(minlength=NODES)[g.nodes])
    summed = gnnc.agg_simple(g, node_features=x[g.nodes].numpy())
    np.testing.assert_equal(summed, gnnc.agg_simple(whole, node_features=x)[g.nodes].numpy())

    ends = gnnc.jit(lambda g: g.edge_index, target="reference")
    carried = gnnc.jit(lambda g, e: g.edge_data(e, -1), target="reference")
    e = torch.arange(g.num_edges)
    for derive in (
        lambda g: g.remove_self_loops(),
        lambda g: g.add_self_loops(replace=True),
        lambda g: g.reverse().add_self_loops(),
    ):
        part, full = derive(g), derive(whole)
        assert part.num_edges == full.num_edges
        assert_equal(ends(part), full.edge_index[:, part.edges])
        assert_equal(part.edge_index, ends(part))
        assert_equal(carried(part, e[g.edges]), carried(full, e)[part.edges])
    part, full = (each.add_self_loops().add_self_loops(replace=True) for each in (g, whole))
    assert_equal(
        part.gather_edges(ends(part).T),
        full.edge_index.T[: full.num_edges * (dist.get_rank() == 0)],
    )
    assert copy.deepcopy(g) is g
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(g)


def mixed(g, half, brain, double, kinds, table):
    rows = table[kinds]
    return (
        g.sum(g.src(half)),
        g.sum(g.src(brain)),
        g.sum(g.src(double * rows) * g.src(kinds > 0)[:, None]),
    )


@on_each_rank(TWO, *ON_ONE_GPU)
def test_types_mix_in_one_call(setup):
    _, g = small_graphs(setup.device)
    rng = np.random.default_rng(0)
    x, table = values(rng, NODES, 2, grad=False), values(rng, 3, 2, grad=False)
    kinds, (sources, destinations) = torch.tensor(rng.integers(3, size=NODES)), small_edges()
    own = g.nodes.cpu()
    types = torch.float16, torch.bfloat16, torch.float64
    inputs = [leaf(x[own].to(setup.device, dtype)) for dtype in types]
    results = gnnc.jit(mixed)(g, *inputs, kinds[own].to(setup.device), table.to(setup.device))
    sum(y.sum() for y in results).backward()

    degrees = sources.bincount(minlength=NODES)[:, None]
    factors = torch.ones_like(x), torch.ones_like(x), table[kinds] * (kinds > 0)[:, None]
    for y, given, factor in zip(results, inputs, factors, strict=True):
        expected = torch.zeros_like(x).index_add(0, destinations, (x * factor)[sources])
        assert_equal(y.detach().cpu(), expected[own].to(given.dtype))
        assert_equal(given.grad.cpu(), (degrees * factor)[own].to(given.dtype))


@on_each_rank(FOUR)
def test_returned_gradients_are_added_in_the_order_of_the_ranks(setup):
    g = Partition.from_edges(torch.tensor([[0, 0, 0], [3, 2, 1]]), 4, owners=torch.arange(4))
    term = torch.tensor([0, 1, 1e8, 8 - 1e8])[g.nodes]
    x = torch.zeros(1, requires_grad=True)
    time.sleep(0.1 * (dist.get_rank() == 1))
    g.sum(g.src(x)).backward(term)
    # Had the last two met first, the 1 would have survived.
    assert (x.grad.item(), all_sum(term).item()) == (8 * (dist.get_rank() == 0), 8)
