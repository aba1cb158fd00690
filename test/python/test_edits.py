"""Edits in place reach arguments and buffers, and scatters are reductions."""

import copy
import types

import gnnc
import numpy as np
import pytest
import torch
from eager import assert_matches_eager, normal
from support import device_of
from torch import nn
from torch.testing import assert_close

EDGES = torch.tensor([[0, 1, 2, 0, 4, 4], [1, 2, 0, 2, 2, 1]])


def test_a_step_updates_its_weights():
    @gnnc.jit
    def step(p, x):
        p["w"] -= 0.5 * gnnc.grad(lambda w: (w * w * x).sum())(p["w"])

    p = {"w": np.ones(3, "f4")}
    for expected in 0.5, 0.25, 0.125:
        assert step(p, np.full(3, 0.5, "f4")) is None
        assert p["w"].tolist() == [expected] * 3


def test_parameters_are_updated_without_history(device):
    layer, x = nn.Linear(4, 2).to(device), torch.randn(5, 4, device=device)
    twin = copy.deepcopy(layer)

    def step(model, x):
        with torch.no_grad():
            model.weight -= 0.1 * model(x).T @ x
        model.bias.data.mul_(0.5)
        return model(x).square().sum()

    compiled = gnnc.jit(step)
    for _ in range(3):
        compiled(layer, x).backward(), step(twin, x).backward()
    for ours, theirs in zip(layer.parameters(), twin.parameters(), strict=True):
        assert ours.is_leaf
        assert_close((ours, ours.grad), (theirs, theirs.grad))


def test_a_gradient_reads_an_argument_as_it_was_before_its_edit(device):
    g, w = gnnc.CscGraph.from_edges(EDGES.to(device), 5), normal(4, 4).to(device)

    def residual(x):
        x += g.sum(g.src(x) @ w).sin()

    found = []
    for function in residual, gnnc.jit(residual):
        leaf = normal(5, 4)
        function(x := leaf.to(device) * 1)
        found.append([x, *torch.autograd.grad(x.square().sum(), [leaf, w])])
    assert_close(*found)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_batch_norm_trains(device, backend):
    plain = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).double().to(device)
    fast, forward = copy.deepcopy(plain), gnnc.jit(lambda model, x: model(x))
    run = torch.compile(forward, backend=backend, fullgraph=True) if backend else forward
    for rows in 7, 7, 12:
        x = normal(rows, 4).to(device)
        assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (run(fast, x), plain(x))))
    assert_close(fast.state_dict(), plain.state_dict())
    assert_close(run(fast.eval(), x), plain.eval()(x))


def test_a_buffer_is_edited_at_each_replay_of_a_cuda_graph(device):
    total, x = torch.zeros((), device=device), torch.ones(3, device=device)
    add = gnnc.jit(lambda x: total.add_(x.sum()) * 2)
    assert add(x).item() == 6
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            add(x)
    for _ in range(2):
        graph.replay() if device == "cuda" else add(x)
    assert total.item() == 9


@pytest.mark.parametrize("array", [np.arange(6.0), torch.arange(6.0)])
def test_an_edit_of_memory_that_two_inputs_share_is_refused(array):
    @gnnc.jit
    def double(a, b):
        a *= 2
        return a + b

    assert double(array[:3], array[3:]).tolist() == [3, 6, 9]
    for a, b in (array[:3], array[2:5]), (array[:3],) * 2:
        with pytest.raises(ValueError, match="shares memory"):
            double(a, b)
    assert array.tolist() == [0, 2, 4, 3, 4, 5]


def test_other_ways_for_inputs_to_share_memory():
    add, x, w = gnnc.jit(lambda a, b: a.add_(1) + b), torch.ones(2, 4), np.ones(4)
    assert add(x[:, :2], x[:, 2:]).sum() == 12
    held = types.SimpleNamespace(a=torch.ones(4), b=torch.ones(4))
    captured = gnnc.jit(lambda: held.a.add_(1) * held.b)
    captured()
    held.b = held.a.view(4)
    for call in (
        captured,
        lambda: add(x, torch.from_numpy(x.numpy())),
        lambda: gnnc.jit(lambda a: np.add(a, 1, out=a) + w * 2)(w),
        lambda: torch.compile(add, backend="aot_eager", fullgraph=True)(x, x.view(2, 4)),
    ):
        with pytest.raises(Exception, match="shares memory"):
            call()


def test_edits_that_torch_does_not_count_leave_an_earlier_backward_alone():
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)), torch.randn(5, 4)
    earlier = model(x).sum()
    gnnc.jit(lambda x: model[1].weight.data.mul_(1).sum() + model(x))(x)
    earlier.backward()
    assert model[0].num_batches_tracked == 2


@pytest.mark.parametrize("position", [1, -1, torch.tensor(2)])
def test_a_row_at_a_position_that_is_passed_is_a_view(position):
    def f(x, at):
        row = x[at]
        x[:, 0] *= 2
        row += x[:, at].sum()
        return row

    ours, theirs = (normal(3, 4).detach() for _ in range(2))
    assert_close((gnnc.jit(f)(ours, position), ours), (f(theirs, position), theirs))


def test_a_reshape_is_a_view_only_of_a_contiguous_argument():
    @gnnc.jit
    def clear(x):
        x.reshape(-1)[0] = 0

    clear(x := torch.ones(3, 3))
    assert x.sum() == 8
    with pytest.raises(TypeError, match="depends on a layout"):
        clear(torch.ones(3, 3).T)


def test_a_reshape_that_copies_does_so_only_for_contiguous_arguments(tmp_path):
    f, x = gnnc.jit(lambda x: x.T.contiguous().add_(1)), torch.ones(3, 3)
    assert (f(x).sum(), x.sum()) == (18, 9)
    with pytest.raises(TypeError, match="depends on a layout"):
        f(x.T)
    f.export(tmp_path / "f.gnnc", x)
    assert gnnc.load(tmp_path / "f.gnnc")(x).sum() == 18


def test_where_eager_code_has_no_edit_an_operator_makes_a_new_array():
    @gnnc.jit
    def f(x, n, ids):
        row, total = x[0], 0
        n += 1
        row += x
        ids += 0.5
        total += row
        return total * n + ids

    x, ids = np.ones((3, 2), "f4"), np.arange(2)
    assert f(x, 1, ids).tolist() == [[4.5, 5.5]] * 3
    assert (x.sum(), ids.tolist()) == (6, [0, 1])


def test_rows_of_nodes_are_edited_for_any_count():
    def f(g, x):
        h = g.sum(g.src(x))
        h[:2] = 0
        h[3] += 1
        h[:, 1:3].mul_(x[:, :1])
        return h

    compiled = gnnc.jit(f)
    for number, nodes in enumerate((5, 9)):
        g, x = gnnc.CscGraph.from_edges(EDGES, nodes), normal(nodes, 4).detach()
        expected, before = f(g, x), gnnc.stats().compilations
        assert_close(compiled(g, x), expected)
        assert gnnc.stats().compilations - before == 1 - number


def test_a_step_edits_its_own_arrays_and_no_others():
    def step(h, x):
        h += x
        h[0] = 0
        return h, None

    xs = torch.ones(4, 3)
    assert gnnc.scan(step, xs[0], xs)[0].tolist() == [0, 5, 5]
    with pytest.raises(TypeError, match="from outside it"):
        gnnc.jit(lambda xs, t: gnnc.scan(lambda h, x: (h, t.add_(x)), 0, xs))(xs, xs[0].clone())


def test_an_export_refuses_an_edit_of_an_argument(tmp_path):
    with pytest.raises((TypeError, ValueError), match="return"):
        gnnc.jit(lambda x: x.add_(1)).export(tmp_path / "f.gnnc", torch.ones(3))


def _spread(ids, like):
    return ids.view(-1, 1).expand_as(like)


def _assigned(base, ids, m):
    base = base.clone()
    base[ids[:3]] = m[:3]
    base[:, 0][ids[:3] - 5] *= 2
    return base


SCATTERS = {
    "index_add": lambda base, ids, m: base.index_add(0, ids, m, alpha=2),
    "into zeros": lambda base, ids, m: m.new_zeros(base.size(0), 4).index_add_(
        0, ids, m * base[ids]
    ),
    "along columns": lambda base, ids, m: base.T.index_add(1, ids, m.T),
    "scatter_add": lambda base, ids, m: base.scatter_add(0, _spread(ids, m), m),
    "one axis": lambda base, ids, m: torch.scatter_add(base[:, 0], 0, ids, m[:, 1]),
    "each element": lambda base, ids, m: base.scatter_add(0, (ids[:, None] + (m > 0)) % 5, m),
    "features": lambda base, ids, m: m.scatter_reduce(1, (m > 0).long(), m.sin(), "mean"),
    "one hot": lambda base, ids, m: m.scatter(1, ids[:, None], 2.0),
    "index_put": lambda base, ids, m: base.index_put((ids,), m, accumulate=True),
    "index_copy": lambda base, ids, m: base.index_copy(0, ids[:3], m[:3]),
    "assignment": _assigned,
    **{
        f"{name} {keeps}": lambda base, ids, m, name=name, keeps=keeps: base.scatter_reduce(
            0, _spread(ids, m), m, name, include_self=keeps
        )
        for name in ("sum", "mean", "amax", "amin")
        for keeps in (True, False)
    },
}


@pytest.mark.parametrize("name", SCATTERS)
def test_scatters(target, name):
    assert_matches_eager(SCATTERS[name], target, normal(5, 4), EDGES[1], normal(6, 4))


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("across", [False, True])
def test_a_base_that_ties_gets_the_share_of_one_message(target, reduce, across):
    def f(base, ids, m):
        if across:
            return base.T.scatter_reduce(1, ids.T, m.T, reduce)
        return base.scatter_reduce(0, _spread(ids[:, 0], m), m, reduce)

    generator, levels = torch.Generator().manual_seed(0), torch.tensor([-torch.inf, 0.1, torch.inf])
    base, m = (levels[torch.randint(3, (n, 16), generator=generator)].double() for n in (5, 9))
    ids = torch.randint(4, (9, 16), generator=generator)
    assert_matches_eager(f, target, base.requires_grad_(), ids, m.requires_grad_())


def test_a_scatter_of_other_sizes_compiles_nothing_and_checks_its_indices(target):
    f, device = gnnc.jit(SCATTERS["scatter_add"], target=target), device_of(target)
    for number, (rows, count) in enumerate([(5, 6), (40, 300)]):
        given = [torch.randn(rows, 4), torch.randint(rows, (count,)), torch.randn(count, 4)]
        before = gnnc.stats().compilations
        assert_close(f(*(x.to(device) for x in given)).cpu(), f.__wrapped__(*given))
        assert number == 0 or gnnc.stats().compilations == before
    for wrong in -1, rows:
        given[1][7] = wrong
        with pytest.raises(ValueError, match=r"negative index|out of bounds"):
            f(*(x.to(device) for x in given))


def test_a_scatter_whose_indices_change_with_the_step():
    def step(h, x):
        return h.index_add(0, x[0], x[1]), None

    ids, rows = torch.randint(5, (3, 6)), normal(3, 6, 4).detach()
    last, _ = gnnc.scan(step, torch.zeros(5, 4).double(), (ids, rows))
    assert_close(last, torch.zeros(5, 4).double().index_add(0, ids.flatten(), rows.flatten(0, 1)))
