"""`table[ids]`, edge data of derived graphs, and pooling."""

import gc
import pickle

import gnnc
import numpy as np
import pytest
import torch
from gnnc._graph import lookups
from support import assert_close, awkward_edges, device_of, results_and_gradients, values
from torch.utils import _pytree

TAKE = gnnc.jit(lambda table, ids: table[ids])


@pytest.fixture(params=["cpu", "simt", "reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_target(request):
    return request.param


@pytest.fixture(params=["contents", "versions"])
def _either_test_of_edits(request, monkeypatch):
    if request.param == "versions":  # as on a GPU
        monkeypatch.setattr(lookups, "CPU", None)


def assert_as_in_torch(function, target, *arguments, plain=None):
    actual = results_and_gradients(function, target, arguments)
    y = (plain or function)(*arguments)
    inputs = [x for x in arguments if getattr(x, "requires_grad", False)]
    seed = values(np.random.default_rng(0), *y.shape, dtype=y.dtype, grad=False)
    for got, wanted in zip(actual, [y, *torch.autograd.grad(y, inputs, seed)], strict=True):
        assert_close(got, wanted.detach())


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda t, i: t[i], (40,)),
        (lambda t, i: t[i], (0,)),
        (lambda t, i: t[i], ()),
        (lambda t, i: t[i], (9, 2)),
        (lambda t, i: t[i], (2, 9)),
        (lambda t, i: t[:, i], (11,)),
        (lambda t, i: t[-1 - i] * t[i], (40,)),
        (lambda t, i: (t[i[0]] * t[i[1]]).sum(-1), (2, 40)),
        (lambda t, i: t[i[i]] + t, (6,)),
        (lambda t, i: (t @ t.T)[i], (5,)),
    ],
)
def test_lookups_match_torch(any_target, function, shape):
    rng = np.random.default_rng(0)
    ids = torch.tensor(rng.integers(-6, 6, shape))
    assert_as_in_torch(function, any_target, values(rng, 6, 7), ids)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_indices_along_nodes_and_edges(any_target, dtype):
    rng = np.random.default_rng(0)
    edges = awkward_edges(rng, hub=100)
    g = gnnc.CscGraph.from_edges(edges, 37)
    kinds, relations = (torch.tensor(rng.integers(0, 5, n), dtype=dtype) for n in (37, 350))

    def layer(g, table, kinds, relations):
        return g.sum(table[g.src(kinds)] * table[relations]) + table[kinds]

    def plain(g, table, kinds, relations):
        return table[kinds].index_add(0, edges[1], table[kinds[edges[0]]] * table[relations])

    assert_as_in_torch(layer, any_target, g, values(rng, 5, 3), kinds, relations, plain=plain)


def test_numbers_and_numpy_arrays_as_indices():
    table = np.arange(12).reshape(4, 3)
    assert [TAKE(table, at).tolist() for at in (1, -1)] == [[3, 4, 5], [9, 10, 11]]
    assert TAKE(table > 4, np.int32([3, 0, 1, 0])[::2]).tolist() == (table[[3, 1]] > 4).tolist()
    with pytest.raises(IndexError, match="index 4"):
        TAKE(table, 4)


def test_new_counts_compile_nothing():
    TAKE(torch.ones(5, 3), torch.tensor([1, 2]))
    compilations = gnnc.stats().compilations
    assert TAKE(torch.ones(9, 3), torch.tensor([8, 2, 0])).shape == (3, 3)
    assert gnnc.stats().compilations == compilations


@pytest.mark.parametrize("error", [IndexError, ValueError])
@pytest.mark.parametrize(
    ("rows", "ids", "message"),
    [
        (3, [0, 3, 7], "index 3, at position 1, is out of bounds for an axis of size 3"),
        (3, [-3, 0, -4], "index -4, at position 2"),
        (3, [-(2**63)], "index -9223372036854775808, at position 0"),
        (0, [0], "out of bounds for an axis of size 0"),
    ],
)
def test_a_wrong_index_is_named(device, error, rows, ids, message):
    with pytest.raises(error, match=message):
        TAKE(torch.ones(rows, 2, device=device), torch.tensor(ids, device=device))


@pytest.mark.usefixtures("_either_test_of_edits")
def test_edits_of_the_indices_are_seen(device):
    table = torch.arange(8.0, device=device).requires_grad_()
    ids = torch.tensor([0, 1], device=device)
    for f, shift in ((TAKE, 0), (gnnc.jit(lambda table, ids: table[ids + 1]), 1)):
        before = f(table, ids.fill_(2))
        ids[1] = 5
        assert f(table, ids).tolist() == [2 + shift, 5 + shift]
        assert torch.autograd.grad(before.sum(), table)[0][2 + shift] == 2
    with pytest.raises(IndexError):
        TAKE(table[:5], ids)
    with torch.inference_mode():
        ids = ids.clone()
        TAKE(table, ids)
        assert TAKE(table, ids.add_(1)).tolist() == [3, 6]


def test_an_edit_that_torch_does_not_count_is_seen_on_the_host():
    table, memory = torch.arange(4.0), np.array([0, 1])
    ids = torch.from_numpy(memory)
    TAKE(table, ids)
    memory[0] = 3
    assert TAKE(table, ids).tolist() == [3, 1]


@pytest.mark.usefixtures("_either_test_of_edits")
def test_lookups_are_kept_as_long_as_their_indices(device, monkeypatch):
    checks, checked = [], lookups.graph_of
    monkeypatch.setattr(lookups, "graph_of", lambda *a: checks.append(1) or checked(*a))
    table, pairs = torch.ones(4, device=device), torch.tensor([[0, 1], [2, 3]], device=device)
    staged = gnnc.jit(lambda table, pairs: table[pairs[1] - 1])
    gc.collect()
    kept = len(lookups._kept)
    for _ in range(3):
        TAKE(table, pairs[0])
        staged(table, pairs)
    assert len(checks) == 2
    del pairs
    gc.collect()
    assert len(lookups._kept) == kept


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_under_torch_compile(device, backend):
    def decode(z, pairs):
        return (z[pairs[0]] * z[pairs[1]]).sum(-1)

    torch._dynamo.reset()
    f = gnnc.jit(decode)
    compiled = torch.compile(lambda *a: f(*a), fullgraph=True, dynamic=True, backend=backend)
    rng = np.random.default_rng(0)
    for rows, count in ((9, 20), (13, 31)):
        z = values(rng, rows, 4).to(device)
        pairs = torch.tensor(rng.integers(-rows, rows, (2, count)), device=device)
        actual, expected = compiled(z, pairs), decode(z, pairs)
        assert actual.equal(expected)
        assert_close(*(torch.autograd.grad(y.sum(), z)[0] for y in (actual, expected)))
    pairs[1, 2] = 99
    if device == "cpu":
        with pytest.raises(IndexError, match="index 99"):
            compiled(z, pairs)
    else:
        assert compiled(z, pairs).isnan().all()
        with pytest.raises(IndexError, match="index 99"):
            gnnc.check()


@pytest.mark.parametrize("fill_shape", [(), (3,), (1, 3), (7, 3), (7, 1)])
@pytest.mark.parametrize("sources", [7, 5, 9])
def test_fills_of_edge_data(any_target, sources, fill_shape):
    rng = np.random.default_rng(0)
    edges = awkward_edges(rng, sources, 7, 30)
    g, loops = gnnc.CscGraph.from_edges(edges, (sources, 7)), min(sources, 7)

    def plain(g, e, fill):
        return torch.cat([e[edges[0] != edges[1]], fill.expand(7, 3)[:loops]])

    def carried(g, e, fill):
        return g.add_self_loops(replace=True).edge_data(e, fill)

    arguments = g, values(rng, 30, 3), values(rng, *fill_shape)
    assert_as_in_torch(carried, any_target, *arguments, plain=plain)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.bool, torch.bfloat16])
def test_edge_data_keeps_its_dtype(device, dtype):
    g = gnnc.CscGraph.from_edges(torch.tensor([[0, 1, 1], [1, 1, 0]], device=device), 2)
    e = torch.tensor([0, 5, 2**40 + 1 if dtype == torch.int64 else 7], device=device).to(dtype)
    looped = g.add_self_loops(replace=True).add_self_loops()
    expected = torch.cat([e[[0, 2]], e.new_ones(4)])
    for carried in (looped.edge_data(e), looped.edge_data(e, 1)):
        assert carried.dtype == dtype
        assert carried.equal(expected)


def test_a_fill_that_does_not_fit_is_refused():
    looped = gnnc.CscGraph.from_edges(np.array([[0], [1]]), 3).add_self_loops()
    assert looped.edge_data(np.ones(1), np.arange(3.0)).tolist() == [1, 0, 1, 2]
    with pytest.raises(ValueError, match="one row for each of the 3 new loops"):
        looped.edge_data(np.ones(1), np.ones(2))
    with pytest.raises(ValueError, match="more axes than the edge data"):
        looped.edge_data(np.ones(1), np.ones((3, 2)))
    with pytest.raises(TypeError, match="fill must be an integer"):
        looped.edge_data(np.array([4]), 0.5)


def test_pooling(target):
    rng = np.random.default_rng(0)
    batch = torch.tensor(rng.integers(0, 4, 30))
    pool = gnnc.CscGraph.from_batch(batch.to(device_of(target)), 5)
    assert pool.edge_index.tolist() == [list(range(30)), batch.tolist()]
    assert_as_in_torch(
        lambda pool, x: x * pool.dst(pool.sum(pool.src(x))),
        target,
        pool,
        values(rng, 30, 3),
        plain=lambda _, x: x * torch.zeros(5, 3).index_add(0, batch, x)[batch],
    )


def test_a_pooling_graph_stays_one():
    pool = gnnc.CscGraph.from_batch(np.int32([1, 0, 1]), 2)
    as_tensors = gnnc.CscGraph.from_batch(torch.tensor([1, 0, 1]), 2)
    twins = pickle.loads(pickle.dumps(pool)), _pytree.tree_map(torch.clone, as_tensors)
    assert all(g._is_pooling for g in (pool, as_tensors.to("meta"), *twins))
    assert not any(g._is_pooling for g in (pool.reverse().reverse(), pool.add_self_loops()))
    assert gnnc.CscGraph.from_batch(np.zeros(0, np.int64), 2).in_degree().tolist() == [0, 0]


def test_pooling_under_torch_compile():
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def read_out(batch, x):
        pool = gnnc.CscGraph.from_batch(batch, 2)
        return pool.sum(pool.src(x))

    assert read_out(torch.tensor([1, 0, 1]), torch.tensor([1.0, 2, 4])).tolist() == [2, 5]


@pytest.mark.parametrize(
    ("batch", "count", "error", "message"),
    [
        (np.array([0, 2]), 2, ValueError, r"batch\[1\] is 2, but there are 2 graphs"),
        (np.array([-1]), 2, ValueError, r"batch\[0\] is -1"),
        (np.array([0]), -1, ValueError, "num_graphs is -1"),
        (np.array([[0]]), 1, ValueError, "batch must have rank 1"),
        (np.array([0.0]), 1, TypeError, "batch has dtype float64"),
        (None, 1, TypeError, "batch must be an array"),
    ],
)
def test_a_wrong_batch_is_named(batch, count, error, message):
    with pytest.raises(error, match=message):
        gnnc.CscGraph.from_batch(batch, count)
