"""GNNRecurrence, against dense loops in float64."""

import functools

import dense_cells
import gnnc
import pytest
import torch
from cell_support import (
    BATCH,
    INPUTS,
    NODES,
    STEPS,
    WIDTH,
    assert_agree,
    assert_all_close,
    data_set,
    dense_loop,
    graph_of,
    make_cell,
    random_array,
    random_edges,
    random_state,
    random_weights,
    randomized,
    recurrence,
)
from gnnc.nn import GNNRecurrence
from torch.utils._pytree import tree_leaves

CELLS = ("DCGRU", "GConvGRU", "GConvLSTM", "TGCN", "EvolveGCNO")
EDGES = random_edges()
G, WEIGHT, WEIGHTS = graph_of(EDGES), random_weights(50), random_weights(STEPS, 50)
XS, BATCHED = random_array(STEPS, NODES, INPUTS), random_array(BATCH, STEPS, NODES, INPUTS)
SNAPSHOTS = [random_edges(t, count=40 + t) for t in range(STEPS)]
SNAPSHOT_WEIGHTS = [random_weights(40 + t, seed=t) for t in range(STEPS)]

checkpointed = functools.partial(recurrence, checkpoint=True)


@pytest.mark.parametrize("name", CELLS)
def test_each_cell_matches_its_formula(name, device):
    cell = make_cell(name)
    state = random_state(cell, BATCHED[:, 0])
    assert_agree(recurrence, dense_loop, cell, EDGES, BATCHED, state, WEIGHT, device=device)

    # Other counts of steps, samples, nodes and edges compile nothing.
    compilations = gnnc.stats().compilations
    for steps, count in ((1, 30), (9, 0)):
        xs, edges = random_array(3, steps, 11, INPUTS), random_edges(1, 11)[:, :count]
        arguments = edges, xs, random_state(cell, xs[:, 0]), random_weights(count)
        assert_agree(recurrence, dense_loop, cell, *arguments, device=device)
    assert gnnc.stats().compilations == compilations


@pytest.mark.gpu
@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("xs", [XS, BATCHED], ids=["single", "batched"])
def test_each_cell_in_float32(name, xs):
    cell = make_cell(name)
    assert_agree(recurrence, dense_loop, cell, EDGES, xs, device="cuda", dtype=torch.float32)


@pytest.mark.parametrize("name", ["DCGRU", "GConvGRU"])
def test_weights_that_change_at_each_step(name, device):
    cell = make_cell(name, K=2)
    for weights in (WEIGHTS, list(WEIGHTS)):
        assert_agree(recurrence, dense_loop, cell, EDGES, XS, None, weights, device=device)


def test_one_term_makes_no_hop():
    assert_agree(recurrence, dense_loop, make_cell("GConvGRU", K=1), EDGES, XS, dtype=torch.float32)


@pytest.mark.parametrize("g", [G, []], ids=["one graph", "snapshots"])
def test_zero_steps_give_the_state_back(g):
    cell = make_cell("GConvLSTM")
    state = [part.requires_grad_() for part in random_state(cell, BATCHED[:, 0])]
    ys, last = GNNRecurrence(cell)(g, BATCHED[:, :0].clone().requires_grad_(), state)
    assert ys.shape == (BATCH, 0, NODES, WIDTH)
    assert_all_close(last, state)
    (ys.sum() + last[0].sum() + 2 * last[1].sum()).backward()
    assert [part.grad.unique().tolist() for part in state] == [[1], [2]]
    assert not any(parameter.grad.any() for parameter in cell.parameters())


def test_checkpoints_change_no_result(device):
    cell = make_cell("DCGRU", K=2)
    assert_agree(checkpointed, dense_loop, cell, EDGES, XS, None, WEIGHT, device=device)
    assert_agree(
        checkpointed, dense_loop, cell, SNAPSHOTS, XS, None, SNAPSHOT_WEIGHTS, device=device
    )


def test_checkpoints_save_a_number_of_states_that_grows_as_the_root_of_the_length():
    layer = GNNRecurrence(make_cell("DCGRU", K=2), checkpoint=True)

    def saved_bytes(steps):
        xs, saved = random_array(steps, NODES, INPUTS).requires_grad_(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            ys, _ = layer(G, xs, None, WEIGHT.clone().requires_grad_())
        # The caller holds these two anyway.
        return sum(x.nbytes for x in saved if x.data_ptr() not in (xs.data_ptr(), ys.data_ptr()))

    assert 0 < saved_bytes(10_000) <= 4 * saved_bytes(1_000)


@pytest.mark.parametrize("name", CELLS)
@torch.no_grad()
def test_real_graphs(name, device):
    """England's changes each day, and Montevideo's has nodes without in-edges."""
    cell = make_cell(name, inputs=1)
    covid, bus = data_set("england_covid"), data_set("montevideo_bus")
    sizes = covid["edge_ptr"].diff().tolist()[:8]
    days, flows = (covid[key][..., : sum(sizes)] for key in ("edge_index", "edge_weight"))
    days, flows = list(days.long().split(sizes, 1)), list(flows.double().split(sizes))
    cases = covid["cases"][:8, :, None].double().log1p()
    layer = GNNRecurrence(make_cell(name, inputs=1).to(device))

    graphs = graph_of([edges.to(device) for edges in days], cases.shape[1])
    state, weights = layer.cell.initial_state(cases[0].to(device)), [w.to(device) for w in flows]
    layer(graphs[:1], cases[:1].to(device), state, weights[:1])
    compilations = gnnc.stats().compilations
    actual = layer(graphs, cases.to(device), state, weights)
    assert gnnc.stats().compilations == compilations
    expected = dense_loop(cell, days, cases, None, flows)
    assert_all_close([y.cpu() for y in tree_leaves(actual)], tree_leaves(expected))

    xs, edges = bus["inflow"][:, :, None].double().log1p(), bus["edge_index"].long()
    weight = bus["edge_weight"].double()
    ys, _ = recurrence(layer.cell, edges.to(device), xs.to(device), None, weight.to(device))
    assert ys.isfinite().all()
    assert_all_close([ys[:2].cpu()], dense_loop(cell, edges, xs[:2], None, weight)[:1])


@torch.no_grad()
def test_evolvegcno_takes_other_nodes_at_each_step():
    cell, counts = make_cell("EvolveGCNO"), (9, 14, 6)
    edges, xs = [random_edges(n, n) for n in counts], [random_array(n, INPUTS) for n in counts]
    ys, last = GNNRecurrence(cell)(list(map(graph_of, edges, counts)), xs)
    state = None
    for y, *arguments in zip(ys, edges, xs, strict=True):
        expected, state = dense_cells.step(cell, *arguments, state)
        assert_all_close([y], [expected])
    assert_all_close(last, state)


class Stacked(torch.nn.Module):
    """A user's cell. It has no initial_state, and a nested state."""

    def __init__(self):
        super().__init__()
        self.first, self.second = make_cell("GConvGRU", K=2), make_cell("TGCN", WIDTH, layers=1)

    def forward(self, g, x, state=None, edge_weight=None, step=lambda cell, *rest: cell(*rest)):
        state = state or {"first": None, "second": None}
        hidden, first = step(self.first, g, x, state["first"], edge_weight)
        y, second = step(self.second, g, hidden, state["second"], edge_weight)
        return 2 * y, {"first": first, "second": second}


def test_a_users_cell_may_stack_others(device):
    loop = functools.partial(dense_cells.loop, lambda cell, *rest: cell(*rest, dense_cells.step))
    assert_agree(recurrence, loop, Stacked(), EDGES, XS, None, WEIGHT, device=device)


class Leaky(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(INPUTS, WIDTH)

    def initial_state(self, x):
        return self.linear(x).tanh()

    def forward(self, g, x, h, weight):
        h = torch.tanh(self.linear(x) + g.sum(weight[:, None] * g.src(h)))
        return h.sum(-1, keepdim=True), h


def _leaky_step(cell, edges, x, h, weight):
    h = cell.linear.bias.tanh().expand(NODES, -1) if h is None else h
    h = torch.tanh(cell.linear(x).index_add(0, edges[1], weight[:, None] * h[edges[0]]))
    return h.sum(-1, keepdim=True), h


@pytest.mark.parametrize(("edges", "weights"), [(EDGES, WEIGHTS), (SNAPSHOTS, SNAPSHOT_WEIGHTS)])
def test_a_users_cell_may_say_where_it_starts(edges, weights):
    loop = functools.partial(dense_cells.loop, _leaky_step)
    assert_agree(recurrence, loop, randomized(Leaky()), edges, XS, None, weights)


@torch.no_grad()
def test_a_function_is_a_cell():
    def total(g, x, state):
        state = x if state is None else state + x
        return g.sum(g.src(state)), state

    expected = torch.zeros_like(XS).index_add(1, EDGES[1], XS.cumsum(0)[:, EDGES[0]])
    for steps in (STEPS, 1):
        actual = GNNRecurrence(total)(G, XS[:steps])
        assert_all_close(actual, (expected[:steps], XS[:steps].sum(0)))
    ys, last = GNNRecurrence(total)(G, XS[:0])
    assert (ys.shape, last) == ((0, NODES, INPUTS), None)


@torch.no_grad()
def test_a_cells_hooks_are_kept():
    cell = make_cell("TGCN", layers=1)
    expected = dense_loop(cell, EDGES, XS)[0]
    cell.register_forward_hook(lambda _cell, _arguments, result: (-result[0], result[1]))
    assert_all_close([GNNRecurrence(cell)(G, XS)[0]], [-expected])


def test_an_encoder_and_a_decoder_in_one_function(device):
    def ours(cell, edges, xs, weight):
        @gnnc.jit
        def forecast(g, xs, weight):
            _, state = GNNRecurrence(cell)(g, xs, None, weight)
            return gnnc.scan(lambda h, _: cell(g, h, h, weight)[::-1], state, length=2)[1]

        return forecast(graph_of(edges), xs, weight)

    def reference(cell, edges, xs, weight):
        hs = [dense_loop(cell, edges, xs, None, weight)[1]]
        for _ in range(2):
            hs.append(dense_cells.step(cell, edges, hs[-1], hs[-1], weight)[0])
        return torch.stack(hs[1:])

    cell, xs = make_cell("GConvGRU", WIDTH, K=2), random_array(STEPS, NODES, WIDTH)
    assert_agree(ours, reference, cell, EDGES, xs, WEIGHT, device=device)


@torch.no_grad()
def test_under_autocast_the_state_stays_in_float32(device):
    cell = make_cell("GConvGRU", K=2, bias=False)
    expected = dense_loop(cell, EDGES, XS)[0].float()
    with torch.autocast(device, torch.bfloat16):
        ys, _ = recurrence(cell.to(device, torch.float32), EDGES.to(device), XS.to(device).float())
    torch.testing.assert_close(ys.cpu(), expected, rtol=0, atol=0.05)


@pytest.mark.parametrize("lambda_max", ["exact", 2.0])
@torch.no_grad()
def test_under_torch_compile(lambda_max):
    cell = make_cell("GConvGRU", K=2, lambda_max=lambda_max)
    layer = torch.compile(GNNRecurrence(cell), backend="aot_eager", fullgraph=lambda_max == 2)
    assert_all_close(layer(G, XS, None, WEIGHT), dense_loop(cell, EDGES, XS, None, WEIGHT))


@pytest.mark.gpu
@torch.no_grad()
def test_in_a_cuda_graph():
    layer = GNNRecurrence(make_cell("GConvGRU").cuda())
    g, xs, weight = G.to("cuda"), torch.zeros_like(XS).cuda(), WEIGHT.cuda()
    layer(g, xs, None, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = layer(g, xs, None, weight)
        with pytest.raises(ValueError, match="during CUDA graph capture"):
            layer(g, xs, None, 2 * weight)
    xs.copy_(XS)
    graph.replay()
    expected = dense_loop(make_cell("GConvGRU"), EDGES, XS, None, WEIGHT)
    assert_all_close([y.cpu() for y in results], expected)
    weight[::2] *= 3
    graph.replay()
    assert results[0].isnan().all()
    with pytest.raises(ValueError, match="increment_version"):
        gnnc.check()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([G] * 3, XS), "there are 3 graphs, but xs has 5 steps"),
        (([G] * 6, BATCHED), "there are 6 graphs, but xs has 5 steps"),
        (([G] * 3, list(XS)), "there are 3 graphs, but xs has 5 steps"),
        ((G, XS, None, WEIGHTS[:2]), "edge_weight has 2 steps, but xs has 5"),
        (([G] * 5, XS, None, [WEIGHT] * 4), "edge_weight has 4 steps, but xs has 5"),
        ((G, XS, None, WEIGHTS[:, :9]), "9 weights, but the graph has 50 edges"),
        ((G, XS, None, [WEIGHT] * 4 + [WEIGHT[:9]]), "9 weights, but the graph has 50 edges"),
        ((G, BATCHED, torch.ones(3, NODES, WIDTH)), r"\(3, 13, 4\).*\(2, 13, 4\)"),
        ((G, XS[:, :7]), "xs has 7 nodes, but the graph has 13"),
        ((G, XS[0]), r"xs must be \[T, N, F\] or \[B, T, N, F\], but has shape \(13, 3\)"),
        (([graph_of(EDGES, 20)] * 5, XS), "xs has 13 nodes, but the graph has 20"),
        (([G] * 4 + [graph_of(EDGES, 20)], XS), "13 nodes, but the graph has 20\nat step 4"),
        ((gnnc.Snapshots([G] * 3), XS), "there are 3 graphs, but xs has 5 steps"),
        ((gnnc.Snapshots([G] * 5), XS, None, WEIGHT), "50 weights, but the snapshots have 250"),
        (([G] * 5, XS, None, [WEIGHT] * 4 + [WEIGHT[:9]]), "9 weights.* 50 edges\nat step 4"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        GNNRecurrence(make_cell("DCGRU"))(*arguments)


def test_bad_cells():
    with pytest.raises(TypeError, match="cell must be a module or a function"):
        GNNRecurrence(gnnc.nn.TGCN)
    with pytest.raises(TypeError, match="must return a pair"):
        GNNRecurrence(lambda g, x, state: x)(G, XS)
