"""Two lists of indices, which `jit` makes a graph of."""

import re

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close, awkward_edges, results_and_gradients, values
from test_export import assert_same, run_with_tool

NODES = 37


def propagate(x, weights, edges):
    return torch.zeros_like(x).index_add(0, edges[1], weights[:, None] * x[edges[0]])


def both_ways(x, weights, edges):
    src, dst = edges
    there = torch.zeros_like(x).index_add(0, dst, weights[:, None] * x[src])
    return torch.zeros_like(x).index_add(0, src, torch.tanh(there[dst] - x[src]))


def edge_states(x, weights, edges):
    e = weights[:, None]
    for _ in range(2):
        src, dst = edges
        e = torch.sigmoid(e + x[src] * x[dst])
        x = x.index_add(0, dst, e)
    return x, e


def largest(x, weights, edges):
    messages = (x[edges[0]] * weights[:, None].sign()).round()  # with ties
    index = edges[1, :, None].expand_as(messages)
    return (x + 0.3).scatter_reduce(0, index, messages + x[edges[0]] * 0.5, "amax")


def computed(x, weights, edges):
    src, dst = edges
    other = (3 * src + 1) % x.shape[0]
    # These indices are gathered along the first list before the graph exists.
    kinds = (x[:, 0] > 0).long()[src]
    return x.index_add(0, dst, x[other] * x[:2][kinds] * weights[:, None])


def from_the_end(x, weights, edges):
    return x.index_add(0, edges[1], x[-1 - edges[0]] * weights[:, None])


def edited_between(x, weights, edges):
    edges = edges.clone()
    first = x.detach()[edges[0]]
    edges[0] = edges[1]
    return x.index_add(0, edges[1], first * x[edges[0]] * weights[:, None])


FUNCTIONS = [propagate, both_ways, edge_states, largest, computed, from_the_end, edited_between]


def inputs(seed=0, dtype=torch.int64):
    rng = np.random.default_rng(seed)
    edges = awkward_edges(rng, hub=200 + seed).to(dtype)
    return values(rng, NODES, 5), values(rng, edges.shape[1]), edges


def in_torch(function, arguments):
    results = function(*arguments)
    results = list(results) if isinstance(results, tuple) else [results]
    rng = np.random.default_rng(0)
    seeds = [values(rng, *y.shape, dtype=y.dtype, grad=False) for y in results]
    return [y.detach() for y in results] + [*torch.autograd.grad(results, arguments[:2], seeds)]


def is_paired(function, *arguments):
    return "gnn.pairs" in gnnc.jit(function).mlir(*arguments)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_and_gradients_are_torchs(target, function):
    arguments = inputs()
    assert is_paired(function, *arguments)
    found = results_and_gradients(function, target, arguments)
    for got, wanted in zip(found, in_torch(function, arguments), strict=True):
        assert_close(got, wanted)


def test_a_gather_and_its_scatter_store_nothing_for_an_edge():
    x, weights, edges = inputs()

    def by_hand(g, x, weights):
        return g.sum(weights[:, None] * g.src(x))

    g = gnnc.CscGraph.from_edges(edges, NODES)
    kernels = gnnc.jit(by_hand).explain(g, x, weights).count("walk")
    assert gnnc.jit(propagate).explain(x, weights, edges).count("walk") == kernels > 0


def test_all_layers_share_their_lookups_and_checks():
    text = gnnc.jit(edge_states).mlir(*inputs(), stage="traced")
    assert (text.count("gnn.indices_of"), text.count("gnn.check")) == (2, 1)


def test_tables_that_turn_out_to_have_the_same_rows_share_the_graph(target):
    def function(x, weights, positions, edges):
        src, dst = edges
        messages = (positions[dst] - positions[src]) * x[src] * weights[:, None]
        return positions + torch.zeros_like(x).index_add(0, dst, messages)

    x, weights, edges = inputs()
    arguments = x, weights, x.detach().flip(0), edges
    text = gnnc.jit(function).mlir(*arguments, stage="named").split("func.func")[1]
    assert len(set(re.findall(r"gnn\.(?:gather|reduce sum) \w+ (%\w+)", text))) == 1
    found = results_and_gradients(function, target, arguments)
    for got, wanted in zip(found, in_torch(function, arguments), strict=True):
        assert_close(got, wanted)


def test_lists_that_would_not_repay_their_sort_stay_lookups():
    x, weights, edges = inputs()
    assert not is_paired(lambda x, edges: x[edges[0]] * x[edges[1]], x, edges)
    assert not is_paired(propagate, x, weights[:5], edges[:, :5])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_other_and_edited_edges_get_their_own_graph(device, dtype):
    compiled = gnnc.jit(propagate)
    for seed, count in (0, None), (1, None), (2, 3), (3, 0):
        x, weights, edges = (each.detach().to(device) for each in inputs(seed, dtype))
        weights, edges = weights[:count], edges[:, :count]
        for row in 0, 0, 1:
            assert_close(compiled(x, weights, edges), propagate(x, weights, edges))
            edges[row] = edges[row].flip(0)


@pytest.mark.parametrize("row", [0, 1])
def test_an_index_out_of_bounds_is_named(device, row):
    x, weights, edges = (each.to(device) for each in inputs())
    edges[row, 7] = NODES
    with pytest.raises(IndexError, match=f"index {NODES}, at position 7"):
        gnnc.jit(propagate)(x, weights, edges)


def test_a_second_derivative(device):
    def curvature(function):
        x, weights, edges = (each.detach().to(device) for each in inputs())
        y = function(x.requires_grad_(), weights.requires_grad_(), edges)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weights)[0]

    assert_close(curvature(gnnc.jit(both_ways)), curvature(both_ways))


def test_inside_a_scan(target):
    def repeated(x, weights, edges):
        def step(h, _):
            return torch.tanh(propagate(h, weights, edges)), None

        return gnnc.scan(step, x, length=3)[0]

    def unrolled(x, weights, edges):
        for _ in range(3):
            x = torch.tanh(propagate(x, weights, edges))
        return x

    arguments = inputs()
    assert is_paired(repeated, *arguments)
    found = results_and_gradients(repeated, target, arguments)
    for got, wanted in zip(found, in_torch(unrolled, arguments), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("is_masked", [False, True])
def test_warm_calls_of_a_scan_over_a_graph_that_the_call_makes(device, is_masked):
    def steps(x, weights, edges):
        return gnnc.scan(lambda h, _: (propagate(h, weights, edges).tanh(), None), x, length=2)[0]

    def masked(g, x, weights):
        return steps(x, weights[weights > 0], g.edge_index[:, weights > 0])

    x, weights, edges = (each.detach().to(device) for each in inputs())
    kept = weights > (0 if is_masked else -100)
    once = propagate(x, weights[kept], edges[:, kept]).tanh()
    expected = propagate(once, weights[kept], edges[:, kept]).tanh()
    compiled, g = gnnc.jit(masked if is_masked else steps), gnnc.CscGraph.from_edges(edges, NODES)
    for _ in range(4):
        assert_close(compiled(*(g, x, weights) if is_masked else (x, weights, edges)), expected)


def test_two_kinds_of_nodes(target):
    def pool(x, weights, centres, members, groups):
        return centres.index_add(0, groups, (x[members] - centres[groups]) * weights[:, None])

    x, weights, edges = inputs()
    arguments = x, weights, x[:9].detach().clone(), edges[0].clone(), edges[1] % 9
    assert is_paired(pool, *arguments)
    found = results_and_gradients(pool, target, arguments)
    for got, wanted in zip(found, in_torch(pool, arguments), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("function", [both_ways, computed])
def test_an_artifact_makes_the_graph(device, function, tmp_path):
    compiled, path = gnnc.jit(function), tmp_path / "f.gnnc"
    first, other = ([each.detach().to(device) for each in inputs(seed)] for seed in (0, 1))
    compiled.export(path, *first, targets=["cpu", "sm_80"])
    expected = compiled(*other)
    assert_same(gnnc.load(path)(*other), expected)
    assert_same(run_with_tool(path, other, 1, device), [expected])


def test_under_torch_compile(device):
    compiled = gnnc.jit(both_ways)
    outer = torch.compile(lambda *given: compiled(*given) + 1, backend="aot_eager", fullgraph=True)
    for seed in range(3):
        arguments = [each.to(device) for each in inputs(seed)]
        assert_close(outer(*arguments).detach(), both_ways(*arguments).detach() + 1)


@pytest.mark.gpu
def test_a_replay_sorts_the_edges_that_it_finds():
    compiled = gnnc.jit(both_ways)
    x, weights, edges = (each.detach().cuda() for each in inputs())
    compiled(x, weights, edges)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = compiled(x, weights, edges)
    edges.copy_(edges.flip(0))
    graph.replay()
    assert_close(y, both_ways(x, weights, edges))
    edges[0, 3] = NODES
    graph.replay()
    assert y.isnan().all()
    with pytest.raises(IndexError, match="out of bounds"):
        gnnc.check()


@pytest.mark.gpu
def test_an_edit_that_torch_does_not_count_is_found():
    compiled = gnnc.jit(propagate)
    x, weights, edges = (each.detach().cuda() for each in inputs())
    compiled(x, weights, edges)
    edges.data[0, 3] = (edges[0, 3] + 1) % NODES
    assert compiled(x, weights, edges).isnan().all()
    with pytest.raises(IndexError, match="increment_version"):
        gnnc.check()


def test_an_argument_that_is_edited_is_looked_up_again():
    def function(x, edges):
        first = x[edges[0]]
        edges[0] = edges[1]
        return x.index_add(0, edges[1], first * x[edges[0]])

    x, _, edges = inputs()
    assert_close(gnnc.jit(function)(x.detach(), edges.clone()), function(x.detach(), edges))


@pytest.mark.parametrize("function", [both_ways, computed])
@pytest.mark.parametrize("traces_edges", [False, True])
def test_under_jax(device, function, traces_edges, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    arguments = inputs(dtype=torch.int32)
    compiled, (expected, slope, _) = gnnc.jit(function), in_torch(function, arguments)
    seed = values(np.random.default_rng(0), *expected.shape, grad=False).numpy()
    with jax.default_device(jax.devices(device)[0]):
        x, weights, edges = (jax.numpy.asarray(each.detach().numpy()) for each in arguments)

        @jax.jit
        def step(x, traced):
            y, back = jax.vjp(lambda x: compiled(x, weights, traced if traces_edges else edges), x)
            return y, *back(seed)

        for got, wanted in zip(step(x, edges), (expected, slope), strict=True):
            assert_close(torch.tensor(np.asarray(got)), wanted)


CHANGED_LISTS = [
    lambda ids: ids.astype(bool).astype(np.int64),
    lambda ids: ids.astype(np.int32),
    lambda ids: ids.astype(bool).astype(np.int32)[:, None][:, 0],
    lambda ids: ids[::-1],
    lambda ids: np.flip(ids),
    lambda ids: ids[:, None][::-1][:, 0],
]


@pytest.mark.parametrize("change", CHANGED_LISTS)
def test_a_changed_list_is_not_taken_for_the_first(change):
    def function(x, edges):
        return x[edges[0]] - 2 * x[change(edges[0])]

    x, _, edges = (each.detach().numpy() for each in inputs())
    np.testing.assert_array_equal(gnnc.jit(function)(x, edges[:, :40]), function(x, edges[:, :40]))


def test_a_narrowed_end_of_a_graph_is_no_end():
    x, _, edges = inputs()
    found = gnnc.jit(lambda g, x: x[g.edge_index[0].bool().long()])
    assert_close(found(gnnc.CscGraph.from_edges(edges, NODES), x), x[edges[0].bool().long()])
