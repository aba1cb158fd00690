"""Scans over snapshots, against a loop over the graphs in float64."""

import functools
import gc
import pickle
import weakref
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from cell_support import (
    INPUTS,
    NODES,
    assert_agree,
    assert_all_close,
    data_set,
    dense_loop,
    graph_of,
    make_cell,
    random_array,
    random_edges,
    random_weights,
    recurrence,
)
from eager import normal
from eager_scan import TORCH, TorchGraph, TorchSnapshots, assert_matches_loop
from gnnc import dag
from gnnc.nn import GNNRecurrence
from support import assert_close, awkward_edges, device_of, sorted_graph

EDGES = [random_edges(t)[:, :count] for t, count in enumerate((50, 0, 17, 41))]
WEIGHTS = [random_weights(edges.shape[1], seed=t) for t, edges in enumerate(EDGES)]
XS = random_array(len(EDGES), NODES, INPUTS)


def snapshots_of(edges, nodes=NODES):
    return gnnc.Snapshots(graph_of(edges, nodes))


def problem(edges=EDGES):
    """Snapshots, their weights, inputs, a state and a matrix."""
    snapshots = snapshots_of(edges)
    weight = random_weights(snapshots.num_edges).requires_grad_()
    return snapshots, weight, normal(len(edges), NODES, 4), normal(NODES, 4), normal(4, 4)


def diffusion(lib, snapshots, weight, xs, h, u, reverse=False):
    def step(h, now):
        (g, w), x = now
        along = g.sum(w[:, None] * g.src(h)) / (g.sum(w) + 1)[:, None]
        against = g.reverse().mean(w[:, None] * g.dst(h + x))
        h = lib.tanh(x + (along + against) @ u / (g.in_degree() + 1)[:, None])
        return h, (h, w * (g.src(h) * g.dst(x)).sum(-1))

    return lib.scan(step, h, (snapshots.with_edges(weight), xs), reverse=reverse)


def expected_of(function, snapshots, *arrays):
    graphs = [TorchGraph(torch.as_tensor(g.edge_index).long().cpu(), NODES) for g in snapshots]
    return function(TORCH, TorchSnapshots(graphs), *(torch.as_tensor(x).cpu() for x in arrays))


def test_results_and_gradients_for_any_counts_with_one_compilation(target):
    assert_matches_loop(diffusion, target, *problem())

    compilations = gnnc.stats().compilations
    rng = np.random.default_rng(0)
    hubs = [awkward_edges(rng, NODES, NODES, 30, hub) for hub in (0, 2500, 0, 5000, 70)]
    for edges in (hubs, [EDGES[1], EDGES[2][:, :2]]):
        assert_matches_loop(diffusion, target, *problem(edges))
    assert gnnc.stats().compilations == compilations
    assert len(snapshots_of(hubs)._oriented_part(gnnc._runtime.programs.Part.SPLITS, False)) > 0


def test_the_reference_runs_in_reverse_to_second_order():
    backwards = functools.partial(diffusion, reverse=True)
    assert_matches_loop(backwards, "reference", *problem(), order=2)


def test_attention_on_strided_arrays_and_graphs_in_any_order(target):
    def attention(lib, snapshots, features, h, a):
        def step(h, now):
            g, e = now
            alpha = g.softmax((g.src(h) * g.dst(h)).sum(-1) + (e @ a).sum(-1))
            return lib.tanh(g.sum(alpha[:, None] * g.src(h)) + g.max(e + g.src(h))), alpha

        return lib.scan(step, h, snapshots.with_edges(features), reverse=True)

    graphs = graph_of([edges.int() for edges in EDGES])
    graphs[2] = sorted_graph(EDGES[2].int(), NODES, NODES)
    snapshots = gnnc.Snapshots(graphs)
    arrays = normal(snapshots.num_edges, 4), normal(NODES, 4), normal(4, 2)
    assert_matches_loop(attention, target, snapshots, *arrays, layout="row-strided")


def test_derived_graphs_counts_lookups_and_an_inner_scan(device):
    def function(lib, snapshots, weight, kinds, table, h):
        def step(h, now):
            g, (w, kind) = now
            looped, plain = g.add_self_loops(), g.remove_self_loops()
            w = looped.edge_data(w * table[kind])

            def hop(h, _):
                return looped.mean(w[:, None] * looped.src(h)), None

            h = lib.scan(hop, h, length=2)[0] + plain.sum(plain.src(h)) / (plain.num_edges + 1)
            return h, None

        return lib.scan(step, h, snapshots.with_edges((weight, kinds)))[0]

    snapshots, weight, _, h, _ = problem()
    kinds = torch.arange(snapshots.num_edges) % 3
    assert_matches_loop(function, device, snapshots, weight, kinds, normal(3), h)


def test_inner_scans_that_may_be_one_kernel(target):
    """Their temporaries are sized for the largest snapshot."""

    def function(lib, snapshots, features, h, u):
        def step(h, now):
            g, e = now
            e = lib.scan(lambda e, _: (lib.tanh(e @ u), None), e, length=2)[0]
            return lib.scan(lambda h, _: (g.mean(e * g.src(h)) @ u, None), h, length=2)[0], None

        return lib.scan(step, h, snapshots.with_edges(features))[0]

    snapshots, _, _, h, u = problem()
    arrays = normal(snapshots.num_edges, 4), h, u
    assert_matches_loop(function, target, snapshots, *(x.detach() for x in arrays), order=0)


def test_two_sequences_and_edge_data_from_an_earlier_scan(device):
    def function(lib, first, second, xs, h):
        def score(_, now):
            g, x = now
            return None, (g.src(x) * g.dst(x)).sum(-1)

        def step(h, now):
            (g, w), other = now
            return lib.tanh(g.mean(w[:, None] * g.src(h)) + other.mean(other.src(h))), None

        scores = lib.scan(score, None, (first, xs))[1]
        return lib.scan(step, h, (first.with_edges(scores), second))[0]

    snapshots, _, xs, h, _ = problem()
    assert_matches_loop(function, device, snapshots, snapshots_of(EDGES[::-1]), xs, h)


def test_zero_steps_give_the_state_back(target):
    snapshots, weight, xs, h, u = problem()
    arrays = [x.detach().to(device_of(target)).requires_grad_() for x in (weight[:0], xs[:0], h, u)]
    function = gnnc.jit(functools.partial(diffusion, gnnc), target=target)
    last, (hs, scores) = function(snapshots[:0].to(device_of(target)), *arrays)
    assert (hs.shape, scores.shape) == ((0, NODES, 4), (0,))
    assert torch.equal(last.cpu(), h)
    (last.sum() + hs.sum() + scores.sum()).backward()
    assert (arrays[2].grad == 1).all()
    assert not arrays[3].grad.any()


def _averaging(h, now):
    g, w = now
    return g.mean(w[:, None] * g.src(h)) + h, None


def averaged(lib, snapshots, weight, h):
    return lib.scan(_averaging, h, snapshots.with_edges(weight))[0]


def test_numpy_outside_jit_and_gnnc_grad():
    snapshots = snapshots_of([edges.numpy() for edges in EDGES])
    _, weight, _, h, _ = problem()
    arrays = weight.detach().numpy(), h.detach().numpy()
    expected = expected_of(averaged, snapshots, weight, h)
    assert_close(torch.tensor(averaged(gnnc, snapshots, *arrays)), expected.detach())

    # Here the snapshots are captured.
    gradients = gnnc.grad(lambda w, h: (averaged(gnnc, snapshots, w, h) ** 2).sum(), (0, 1))(
        *arrays
    )
    wanted = torch.autograd.grad(expected.square().sum(), (weight, h))
    assert_all_close(list(map(torch.tensor, gradients)), wanted)


@torch.no_grad()
def test_calls_that_differ_only_in_where_the_snapshots_end(device, monkeypatch):
    """They follow one native plan, and on a GPU have the same sizes."""
    joined, h = EDGES[0][:, :45].to(device), normal(NODES, 4).to(device)
    weight = random_weights(45).to(device)
    cuts = [snapshots_of(list(joined.split(counts, 1))) for counts in ([20, 10, 15], [10, 15, 20])]
    function = gnnc.jit(functools.partial(averaged, gnnc))
    function(cuts[0], weight, h)
    monkeypatch.setattr(gnnc.JitFunction, "_call", None)
    monkeypatch.setattr(gnnc._runtime.backend.Backend, "run", None)
    for snapshots in cuts * 3:
        expected = expected_of(averaged, snapshots, weight, h)
        assert_close(function(snapshots, weight, h).cpu(), expected)


@torch.no_grad()
def test_in_a_dag_and_under_torch_compile(device):
    snapshots, weight, _, h, _ = (each.to(device) for each in problem())
    expected = expected_of(averaged, snapshots, weight, h)
    function = gnnc.jit(functools.partial(averaged, gnnc))

    graph = dag.Dag(device)
    graph.add(call := dag.Call(function, snapshots, weight, h))
    graph.instantiate().launch()
    assert_close(call.result.cpu(), expected)

    captures = gnnc.jit(lambda weight, h: averaged(gnnc, snapshots, weight, h))
    compiled = torch.compile(
        lambda h: function(snapshots, weight, h) + captures(weight, h), backend="eager"
    )
    assert_close(compiled(h).cpu(), 2 * expected)


@pytest.mark.gpu
@pytest.mark.parametrize("is_packed", [True, False], ids=["packed before", "packed in capture"])
@torch.no_grad()
def test_in_a_cuda_graph(is_packed):
    hub = awkward_edges(np.random.default_rng(0), NODES, NODES, 30, 2500)
    snapshots, weight, _, h, _ = (each.to("cuda") for each in problem([*EDGES, hub]))
    function, given = gnnc.jit(functools.partial(averaged, gnnc)), torch.zeros_like(h)
    function(snapshots if is_packed else snapshots_of([*EDGES, hub]).to("cuda"), weight, h)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(snapshots, weight, given)
    expected = expected_of(averaged, snapshots, weight, h)
    assert_close(function(snapshots, weight, h).cpu(), expected)
    given.copy_(h)
    graph.replay()
    assert_close(result.cpu(), expected)


@pytest.mark.gpu
@torch.no_grad()
def test_a_list_that_was_seen_before_does_not_synchronise_and_can_be_captured():
    layer = GNNRecurrence(make_cell("GConvGRU", K=2).cuda())
    graphs, weights = graph_of([edges.cuda() for edges in EDGES]), [w.cuda() for w in WEIGHTS]
    xs = torch.zeros_like(XS).cuda()
    layer(graphs, xs, None, weights)
    torch.cuda.set_sync_debug_mode("error")
    try:
        layer(graphs, xs, None, weights)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = layer(graphs, xs, None, weights)
    xs.copy_(XS)
    graph.replay()
    expected = dense_loop(make_cell("GConvGRU", K=2), EDGES, XS, None, WEIGHTS)
    assert_all_close([y.cpu() for y in results], expected)


def _packed_recurrence(cell, edges, xs, state, weights):
    snapshots = snapshots_of(edges, xs.shape[-2])
    return GNNRecurrence(cell)(snapshots, xs, state, torch.cat(weights))


def test_a_cell_trains_on_england_covid(device):
    covid = data_set("england_covid")
    sizes = covid["edge_ptr"].diff().tolist()
    days = list(covid["edge_index"].long().split(sizes, 1))
    flows = list(covid["edge_weight"].double().split(sizes))
    cases, cell = covid["cases"][:, :, None].double().log1p(), make_cell("DCGRU", inputs=1, K=2)
    assert_agree(_packed_recurrence, dense_loop, cell, days, cases, None, flows, device=device)

    compilations = gnnc.stats().compilations
    assert_agree(recurrence, dense_loop, cell, days[:3], cases[:3], None, flows[:3], device=device)
    assert gnnc.stats().compilations == compilations


def test_each_snapshot_has_its_own_largest_eigenvalue(device):
    edges, weights = EDGES[::3], WEIGHTS[::3]
    cell, xs = make_cell("GConvGRU", K=2), random_array(3, 2, NODES, INPUTS)
    assert_agree(recurrence, dense_loop, cell, edges, xs, None, weights, device=device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["DCGRU", "GConvGRU", "GConvLSTM", "TGCN", "EvolveGCNO"])
def test_each_cell_in_float32(name):
    arguments = EDGES[::3], XS[:2], None, WEIGHTS[::3]
    assert_agree(
        recurrence, dense_loop, make_cell(name), *arguments, device="cuda", dtype=torch.float32
    )


@torch.no_grad()
def test_a_users_cell_may_call_ours_and_so_may_a_jit_function():
    cell = make_cell("GConvGRU", K=2)
    expected = dense_loop(cell, EDGES, XS, None, WEIGHTS)
    wrapped = GNNRecurrence(lambda g, x, state, weight: cell(g, x, state, weight))
    assert_all_close(wrapped(graph_of(EDGES), XS, None, WEIGHTS), expected)
    inside = gnnc.jit(lambda *arguments: GNNRecurrence(cell)(*arguments))
    assert_all_close(inside(snapshots_of(EDGES), XS, None, torch.cat(WEIGHTS)), expected)


@torch.no_grad()
def test_a_list_is_packed_once_and_forgotten_with_its_graphs():
    layer, graphs = GNNRecurrence(make_cell("TGCN", layers=1)), graph_of(EDGES)
    ys, last = layer(graphs, list(XS))
    assert_all_close([torch.stack(ys), last], dense_loop(layer.cell, EDGES, XS))

    packing = weakref.ref(gnnc.nn._packing.packed(list(graphs)))
    assert packing()._derived
    gc.disable()
    try:
        del graphs[1]
        assert packing() is None
    finally:
        gc.enable()


def test_a_version_1_pickle_opens():
    path = Path(__file__).parents[1] / "formats" / "snapshots-v1.pickle"
    edges = [g.edge_index.tolist() for g in pickle.loads(path.read_bytes())]
    assert edges == [[[2, 0], [1, 0]], [[1], [2]]]


def test_snapshots_are_a_sequence_that_pickles():
    snapshots = pickle.loads(pickle.dumps(snapshots_of(EDGES)))
    assert (len(snapshots), snapshots.num_edges, snapshots.num_dst_nodes) == (4, 108, NODES)
    assert [g.num_edges for g in snapshots[1:]] == [0, 17, 41]
    assert torch.equal(snapshots[-1].edge_index, EDGES[-1])


@pytest.mark.parametrize(
    ("graphs", "error", "message"),
    [
        ([], ValueError, r"for zero steps, take snapshots\[:0\]"),
        (graph_of(EDGES[0]), TypeError, "a list of graphs, not a CscGraph"),
        ([EDGES[0]], TypeError, "graph 0 must be a CscGraph, not Tensor"),
        ([graph_of(EDGES[0]), graph_of(EDGES[0], 20)], ValueError, "0 has 13 and graph 1 has 20"),
        (graph_of([EDGES[0], EDGES[0].int()]), ValueError, "the same index type"),
        (graph_of([EDGES[0], EDGES[0].numpy()]), ValueError, "the same array library"),
    ],
)
def test_graphs_that_cannot_be_packed(graphs, error, message):
    with pytest.raises(error, match=message):
        gnnc.Snapshots(graphs)


def _keep(h, _):
    return h, None


def _stepping(body):
    """`body` gets a graph, its weights, all the weights and the state."""
    return lambda s, w, xs, h: gnnc.scan(lambda h, now: (h, body(*now, w, h)), h, s.with_edges(w))


# Each gets 4 snapshots of 108 edges, their weights, inputs of [4, 13, 4] and a state.
MISUSES = {
    r"length of xs\[0\] is 4 and the length of xs\[1\] is 3": lambda s, w, xs, h: gnnc.scan(
        _keep, h, (s, xs[1:])
    ),
    "is 108; edge data goes in": lambda s, w, xs, h: gnnc.scan(_keep, h, (s, w)),
    "is 4 and the number of edges in all of s is 108": lambda s, w, xs, h: gnnc.scan(
        _keep, h, s.with_edges(xs)
    ),
    "cannot keep checkpoints": lambda s, w, xs, h: gnnc.scan(_keep, h, s, checkpoint=True),
    "state is a graph": lambda s, w, xs, h: gnnc.scan(_keep, s, xs),
    "cannot be indexed": lambda s, w, xs, h: s[0].sum(w),
    r"have no \.sum": lambda s, w, xs, h: s.sum(w),
    "state, whose shape must stay": lambda s, w, xs, h: gnnc.scan(
        lambda _, now: (now[1], None), w, s.with_edges(w)
    ),
    "inside a scan over the same": lambda s, w, xs, h: gnnc.scan(
        lambda h, _: gnnc.scan(_keep, h, s), h, s
    ),
    "pass edge data in the scan's xs": _stepping(lambda g, w, whole, h: g.sum(whole)),
    "Python code cannot use the number of edges": _stepping(lambda g, w, whole, h: h * len(w)),
    "the index cannot use the number of edges": _stepping(lambda g, w, whole, h: w[0]),
    "an index cannot use the number": _stepping(lambda g, w, whole, h: w[gnnc.arange(2)]),
    "length of a scan cannot use": _stepping(lambda g, w, whole, h: gnnc.scan(_keep, h, w)[0]),
    "packed along the first axis": _stepping(lambda g, w, whole, h: g.src(h).T),
    "before packing": _stepping(lambda g, w, whole, h: g.remove_self_loops().edge_data(w)),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_explained(message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        gnnc.jit(MISUSES[message])(*problem()[:4])


def test_what_cannot_take_snapshots_says_so(tmp_path):
    snapshots, weight, _, h, _ = problem()
    with pytest.raises(ValueError, match="an artifact cannot take Snapshots"):
        gnnc.jit(functools.partial(averaged, gnnc)).export(tmp_path / "f", snapshots, weight, h)
    with pytest.raises(ValueError, match="shares edge data with other snapshots"):
        gnnc.jit(lambda a, b, w: gnnc.scan(_keep, h, (a.with_edges(w), b.with_edges(w))))(
            snapshots, snapshots_of(EDGES[::-1]), weight
        )
