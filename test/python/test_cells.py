"""gnnc.nn's cells, one step at a time."""

import pickle

import dense_cells
import gnnc
import pytest
import torch
from cell_support import (
    BATCH,
    INPUTS,
    NODES,
    WIDTH,
    assert_agree,
    graph_of,
    make_cell,
    one_step,
    random_array,
    random_edges,
    random_state,
    random_weights,
)
from gnnc import nn
from gnnc._torch import spectrum
from support import assert_close

EDGES = random_edges()
G, X, WEIGHT = graph_of(EDGES), random_array(NODES, INPUTS), random_weights(EDGES.shape[1])


def test_the_parameters_are_as_many_as_julias():
    cells = [kind(2, 3, 2) for kind in (nn.DCGRU, nn.GConvGRU, nn.GConvLSTM)]
    cells += [nn.TGCN(2, 3), nn.EvolveGCNO(2, 3)]
    counts = [sum(parameter.numel() for parameter in cell.parameters()) for cell in cells]
    assert counts == [189, 108, 168, 126, 321]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "DCGRU",
            {"operator": "rw_transposed", "polynomial": "chebyshev", "K": 4}
            | {"loops": "add", "blend": "candidate", "bias": False},
        ),
        ("GConvGRU", {"operator": "unnormalized", "polynomial": "power", "loops": "missing"}),
        ("GConvGRU", {"operator": "unnormalized", "lambda_max": "bound", "loops": "add"}),
        ("GConvLSTM", {"operator": "rw", "lambda_max": 1.7, "candidate_peephole": False}),
        ("TGCN", {"loops": "missing", "loop_weight": 2, "blend": "state", "layers": 1}),
        ("EvolveGCNO", {"evolution": "gru", "operator": "unnormalized", "loops": "remove"}),
    ],
)
def test_options(name, options, device):
    cell, x = make_cell(name, **options), random_array(BATCH, NODES, INPUTS)
    arguments = EDGES, x, random_state(cell, x), WEIGHT
    assert_agree(one_step, dense_cells.step, cell, *arguments, device=device)


def test_a_state_is_repeated_along_the_axes_that_it_lacks():
    state = random_array(WIDTH), random_array(NODES, WIDTH)
    x = random_array(BATCH, NODES, INPUTS)
    assert_agree(one_step, dense_cells.step, make_cell("GConvLSTM", K=1), EDGES, x, state)


@pytest.mark.parametrize("nodes", [1, NODES])
def test_a_graph_of_nothing_but_loops_has_no_eigenvalue_to_divide_by(nodes):
    cell, loops = make_cell("GConvGRU"), torch.arange(nodes).expand(2, -1)
    weight = WEIGHT[:nodes].clone().requires_grad_()
    y, _ = cell(graph_of(loops, nodes), X[:nodes], None, weight)
    assert torch.autograd.grad(y.sum(), weight)[0].isfinite().all()
    cell.lambda_max = 2.0
    assert_close(y, dense_cells.step(cell, loops, X[:nodes], None, weight)[0])


def _path(nodes):
    forward = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
    return torch.cat([forward, forward.flip(0)], 1)


@pytest.mark.parametrize(
    ("edges", "nodes"),
    [(EDGES, NODES), (random_edges(0, 300, 1500), 300), (_path(300), 300), (EDGES[:, :0], 300)],
    ids=["dense", "lanczos", "close eigenvalues", "no edges"],
)
def test_the_largest_eigenvalue(edges, nodes, device):
    cell, weight = make_cell("GConvGRU"), random_weights(edges.shape[1])
    expected = dense_cells.largest_eigenvalue(
        dense_cells.adjacency(cell, edges, weight, nodes), "sym"
    )
    generator = torch.get_rng_state()
    first, second = (
        cell.largest_eigenvalue(graph_of(edges.to(device), nodes), weight.to(device))
        for _ in range(2)
    )
    assert_close(first.cpu(), expected, 1e-9)
    assert first == second
    assert torch.equal(generator, torch.get_rng_state())


@pytest.fixture
def solved(monkeypatch):
    calls, solve = [], spectrum._solve
    monkeypatch.setattr(spectrum, "_solve", lambda *given: calls.append(0) or solve(*given))
    return calls


@pytest.mark.parametrize("is_inside_jit", [False, True])
@torch.no_grad()
def test_the_eigenvalue_is_found_once_for_each_graph_and_weights(is_inside_jit, device, solved):
    reference, cell = make_cell("GConvGRU"), make_cell("GConvGRU").to(device)
    call = gnnc.jit(lambda *given: cell(*given)) if is_inside_jit else cell
    g, x, weight = graph_of(EDGES.to(device)), X.to(device), WEIGHT.to(device, copy=True)

    def solutions_after(g, edges, weight):
        expected = dense_cells.step(reference, edges, X, None, weight.cpu())[0]
        assert_close(call(g, x, None, weight)[0].cpu(), expected)
        return len(solved)

    assert [solutions_after(g, EDGES, w) for w in (weight, weight, weight.clone())] == [1, 1, 1]
    assert solutions_after(g, EDGES, weight.pow_(2)) == 2
    assert solutions_after(g.reverse(), EDGES.flip(0), weight) == 3


@torch.no_grad()
def test_weights_that_are_written_without_a_new_version(device):
    reference, cell = make_cell("GConvGRU"), make_cell("GConvGRU").to(device)
    g, x, weight = graph_of(EDGES.to(device)), X.to(device), WEIGHT.to(device, copy=True)

    def check():
        expected = dense_cells.step(reference, EDGES, X, None, weight.cpu())[0]
        assert_close(cell(g, x, None, weight)[0].cpu(), expected)

    def fail():
        """The cell's own program raises the fault, if the GPU has posted it by then."""
        assert cell(g, x, None, weight)[0].isnan().all()
        gnnc.check()

    check(), check()
    weight.data[::2] *= 3
    if device == "cuda":
        with pytest.raises(ValueError, match="increment_version"):
            fail()
    check()


@pytest.mark.parametrize("operator", ["sym", "rw", "unnormalized"])
@torch.no_grad()
def test_the_numbering_of_a_directed_graphs_nodes_does_not_matter(operator, device):
    cell = make_cell("GConvGRU", operator=operator).to(device)
    new = torch.randperm(NODES, generator=torch.Generator().manual_seed(0))
    given = [(EDGES, X), (new[EDGES], X[new.argsort()])]
    y, renumbered = (
        one_step(cell, edges.to(device), x.to(device), None, WEIGHT.to(device))[0].cpu()
        for edges, x in given
    )
    assert_close(renumbered[new], y, 1e-10)


def test_an_undirected_graph_has_its_laplacians_own_eigenvalue():
    # A path is bipartite.
    assert make_cell("GConvGRU").largest_eigenvalue(graph_of(_path(6), 6)) == pytest.approx(2)


def _over_steps(cell):
    layer = nn.GNNRecurrence(cell)
    return lambda g, x, state, w: layer(g, torch.stack([x, x]), state, torch.stack([w, 2 * w]))


@pytest.mark.parametrize(
    "make",
    [
        lambda cell: cell,
        lambda cell: gnnc.jit(lambda *given: cell(*given)),
        _over_steps,
        lambda cell: lambda g, x, state, w: [cell.largest_eigenvalue(g, w)],
    ],
    ids=["a step", "inside jit", "a scan", "the eigenvalue"],
)
def test_a_second_derivative_by_the_weights_is_refused(make):
    call = make(make_cell("GConvGRU", K=2, operator="unnormalized"))
    weight = WEIGHT.clone().requires_grad_()
    (slope,) = torch.autograd.grad(call(G, X, None, weight)[0].sum(), weight, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative by the edge weights"):
        slope.square().sum().backward()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_mixed_derivative_takes_the_weights_only_once(order):
    def mixed(step):
        inputs = X.clone().requires_grad_(), WEIGHT.clone().requires_grad_()
        y, _ = step(make_cell("GConvGRU", K=2), EDGES, inputs[0], None, inputs[1])
        (slope,) = torch.autograd.grad(y.sum(), inputs[order[0]], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), inputs[order[1]])[0]

    assert_close(mixed(one_step), mixed(dense_cells.step), 1e-9)


@pytest.mark.gpu
@torch.no_grad()
def test_a_replay_with_other_weights_gives_nan():
    cell = make_cell("GConvGRU").cuda()
    g, x, weight = G.to("cuda"), X.cuda(), WEIGHT.cuda()
    expected, _ = cell(g, x, None, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y, _ = cell(g, x, None, weight)
    graph.replay()
    assert_close(y.cpu(), expected.cpu())
    weight[::2] *= 3
    graph.replay()
    assert y.isnan().all()
    with pytest.raises(ValueError, match="increment_version"):
        gnnc.check()


def test_the_eigenvalue_is_refused_where_it_cannot_be_found(tmp_path):
    cell = make_cell("GConvGRU")
    with pytest.raises(ValueError, match="cannot follow edge weights that the function computes"):
        gnnc.jit(lambda g, x, w: cell(g, x, None, w.exp()))(G, X, WEIGHT)
    with pytest.raises(ValueError, match="lambda_max to a number"):
        gnnc.jit(lambda g, x: cell(g, x)).export(tmp_path / "cell.gnnc", G, X)
    with pytest.raises(ValueError, match="no degree negative"):
        cell(G, X, None, -WEIGHT)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((G, X, torch.ones(7, WIDTH)), ValueError, r"state has shape \(7, 4\).*\(13, 4\)"),
        ((G, X, torch.ones(NODES, 1)), ValueError, r"state has shape \(13, 1\).*\(13, 4\)"),
        ((G, X, torch.ones(2, NODES, WIDTH)), ValueError, r"\(2, 13, 4\).*\(13, 4\)"),
        ((G, X, (X, X)), TypeError, "state must be a tensor, not tuple"),
        ((G, X[:7]), ValueError, "x has 7 nodes, but the graph has 13"),
        ((G, X[:, :2]), ValueError, "x has 2 channels, but the cell takes 3"),
        ((G, X[0]), ValueError, r"x must be \[N, F\] or \[B, N, F\], but has shape \(3,\)"),
        ((G, X.numpy()), TypeError, "x must be a tensor, not ndarray"),
        ((G, X, None, WEIGHT[:9]), ValueError, "9 weights, but the graph has 50 edges"),
        ((EDGES, X), TypeError, "g must be a CscGraph, not Tensor"),
        ((graph_of(EDGES, (20, NODES)), X), ValueError, "20 sources and 13 destinations"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        make_cell("GConvGRU")(*arguments)


def test_bad_states_of_several_parts():
    h = torch.ones(NODES, WIDTH)
    with pytest.raises(TypeError, match=r"state must be \(h, c\), not Tensor"):
        make_cell("GConvLSTM")(G, X, h)
    with pytest.raises(ValueError, match=r"state's c has shape \(7, 4\).*\(13, 4\)"):
        make_cell("GConvLSTM")(G, X, (h, h[:7]))
    with pytest.raises(ValueError, match="state has 2 parts, but must have 3"):
        make_cell("EvolveGCNO")(G, X, (h, h))
    with pytest.raises(ValueError, match=r"state's weight has shape \(13, 4\).*\(3, 4\)"):
        make_cell("EvolveGCNO")(G, X, (h, h, h))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DCGRU", {"K": 0}, "K is 0, but must be at least 1"),
        ("DCGRU", {"operator": "sym"}, "operator is 'sym'; use 'rw' or 'rw_transposed'"),
        ("GConvGRU", {"lambda_max": 0}, "lambda_max is 0, but must be positive"),
        ("TGCN", {"loops": True}, "loops is True; use 'keep' or"),
        ("EvolveGCNO", {"inputs": 10_000}, "would have 12800000000 weights"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        make_cell(name, **options)


@torch.no_grad()
def test_a_cell_pickles_with_its_options():
    cell = make_cell("GConvGRU")
    copy = pickle.loads(pickle.dumps(cell))
    assert torch.equal(copy(G, X, None, WEIGHT)[0], cell(G, X, None, WEIGHT)[0])
    assert "in_channels=3, out_channels=4, K=3, operator='sym'" in repr(copy)
