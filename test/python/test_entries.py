"""One interpreter follows the entries of traces and artifacts, over one cache for each graph."""

import gc
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor

import gnnc
import numpy as np
import pytest
import torch
from gnnc import _native
from gnnc._load.artifact import LoadedFunction
from gnnc._runtime import entry as entries
from gnnc._runtime.entry import Origin
from gnnc._runtime.programs import Part
from support import assert_close, awkward_edges, sorted_graph
from test_export import run_with_tool
from torch.utils._python_dispatch import TorchDispatchMode


class Recording(TorchDispatchMode):
    """gnnc takes the path for fake tensors under it, but the tensors have contents."""

    def __init__(self):
        super().__init__()
        self.derivations = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.gnnc.derive.default:
            self.derivations.append(args[0])
        return operator(*args, **kwargs or {})


def edges_of(nodes, device="cpu", seed=0):
    return awkward_edges(np.random.default_rng(seed), nodes, nodes, 4 * nodes, 3000).to(device)


def summed(edges, x):
    return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])


def all_that_derives(g):
    h = g.add_self_loops(replace=True).add_self_loops()
    graphs = [g, g.reverse(), g.reverse().reverse(), h, h.reverse()]
    graphs.append(h._derived_graph(Origin.KEPT_EDGES, 2))
    for origin in (Origin.LOOP_ROWS, Origin.LOOP_DESTINATIONS):
        graphs += [h._derived_graph(origin, age) for age in (0, 1)]
    graphs.append(g._derived_graph(Origin.RENUMBERED, 0))
    parts = sorted({*Part} - {Part.DATA, Part.SCALAR, Part.RESULT, Part.TABLE})
    return [(tuple(each._counts()), [each._part(part) for part in parts]) for each in graphs]


@pytest.mark.parametrize("make", [gnnc.CscGraph.from_edges, lambda e, n: sorted_graph(e, *n)])
@pytest.mark.parametrize("counts", [(30, 30), (12, 30)])
def test_recorded_and_real_graphs_derive_the_same(make, counts, device):
    edges = awkward_edges(np.random.default_rng(0), *counts, 100, 3000)
    first, second = (make(edges, counts).to(device) for _ in range(2))
    with Recording() as mode:
        recorded = all_that_derives(first)
    assert "cyclic_lookup" in mode.derivations
    for (a, a_parts), (b, b_parts) in zip(recorded, all_that_derives(second), strict=True):
        assert a == b
        assert all(map(torch.equal, a_parts, b_parts))


def test_a_tracer_finds_what_an_eager_call_derived(device):
    @gnnc.jit
    def f(g, x, w):
        h = g.add_self_loops(replace=True)
        return h.mean(h.src(x) * h.edge_data(w)[:, None])

    g = gnnc.CscGraph.from_edges(edges_of(20, device), 20)
    x, w = (torch.randn(s, device=device, requires_grad=True) for s in [(20, 4), g.num_edges])
    expected = torch.autograd.grad(f(g, x, w).square().sum(), (x, w))
    with Recording() as mode:
        found = torch.autograd.grad(f(g, x, w).square().sum(), (x, w))
    assert mode.derivations == []
    assert all(map(torch.equal, found, expected))


def test_a_graph_is_freed_at_once_with_all_that_it_derived(device):
    f = gnnc.jit(lambda g, x: g.add_self_loops().reverse().mean(g.add_self_loops().dst(x)))
    x = torch.ones(9, 2, device=device, requires_grad=True)
    f(gnnc.CscGraph.from_edges(edges_of(9, device), 9), x)
    g = gnnc.CscGraph.from_edges(edges_of(9, device), 9)
    f(g, x)
    back = g.add_self_loops().reverse()
    held = list(map(weakref.ref, (g, g.offsets, back, back.indices, back._part(Part.ITEMS))))
    gc.disable()
    try:
        del g, back
        assert [each() for each in held] == [None] * len(held)
    finally:
        gc.enable()


def test_threads_meet_a_new_graph_together(device):
    f, x = gnnc.jit(lambda g, x: g.reverse().sum(g.dst(x))), torch.ones(3000, 2, device=device)
    with ThreadPoolExecutor(4) as pool:
        for seed in range(20):
            edges = edges_of(3000, device, seed)
            graphs = [gnnc.CscGraph.from_edges(edges, 3000)] * 4
            assert all(y.equal(summed(edges.flip(0), x)) for y in pool.map(f, graphs, [x] * 4))


@pytest.fixture
def unplanned(monkeypatch):
    calls, call = [], LoadedFunction._call
    monkeypatch.setattr(LoadedFunction, "_call", lambda *a: calls.append(1) or call(*a))
    return calls


def test_a_loaded_function_has_one_plan_for_all_sizes(device, unplanned, tmp_path):
    @gnnc.jit(static_argnames="power")
    def f(g, x, ids, *, shift, power):
        h = g.add_self_loops()
        return {"y": h.sum(h.src(x * np.float32([1, 2])))[ids] ** power + shift, "no": None}

    for nodes in (9, 5, 30):
        edges, x = edges_of(nodes, device), torch.randint(2, (nodes, 2), device=device).float()
        g, ids = gnnc.CscGraph.from_edges(edges, nodes), torch.tensor([nodes - 1, 0], device=device)
        if nodes == 9:
            f.export(tmp_path / "f", g, x, ids, shift=0, power=2)
            loaded = gnnc.load(tmp_path / "f")
        result = loaded(g, x, ids, power=2, shift=nodes)
        x[:, 1] *= 2
        assert_close(result["y"], (x + summed(edges, x))[ids] ** 2 + nodes)
        assert result["no"] is None
    assert len(unplanned) == 1
    with pytest.raises(ValueError, match="exported for 2"):
        loaded(g, x, ids, power=3, shift=1)
    with pytest.raises(ValueError, match="axis 0 of x is 29, but the number of sources of g is 30"):
        loaded(g, x[1:], ids, power=2, shift=1)


def test_a_loaded_function_takes_a_dict_in_any_order(tmp_path):
    a, b = np.ones(2), np.zeros(2)
    gnnc.jit(lambda d: d["a"] - d["b"]).export(tmp_path / "f", {"a": a, "b": b})
    loaded = gnnc.load(tmp_path / "f")
    assert loaded({"b": a, "a": a}).tolist() == [0, 0]
    for given in [{"b": b, "a": a}, {"a": a, "b": b}] * 2:
        assert loaded(given).tolist() == [1, 1]


def test_any_graph_whose_edges_leave_the_nodes_in_turn_pools(device, tmp_path):
    path, batch = tmp_path / "f.gnnc", torch.tensor([1, 0, 1], device=device)
    x = torch.arange(6.0, device=device).reshape(3, 2)
    f = gnnc.jit(lambda pool, x: pool.sum(pool.src(x)))
    f.export(path, gnnc.CscGraph.from_batch(batch, 2), x)
    loaded, nodes = gnnc.load(path), torch.arange(3, device=device)
    in_turn, shuffled = (
        gnnc.CscGraph.from_edges(torch.stack([sources, batch]), (3, 2))
        for sources in (nodes, nodes.flip(0))
    )
    assert loaded(in_turn, x).tolist() == [[2, 3], [4, 6]]
    assert run_with_tool(path, [in_turn, x], 1, device)[0].tolist() == [[2, 3], [4, 6]]
    with pytest.raises(ValueError, match="edge k must leave node k"):
        loaded(shuffled, x)


def with_entry_edited(path, edit):
    """The artifact's code for the CPU, with another entry and no names for its parameters."""
    native = _native.Artifact(path.read_bytes())
    entry = entries.Entry(*native.entries(0)[0])
    entry = edit(entry._replace(values=[entries.Value(*value) for value in entry.values]))
    path.write_bytes(_native.join_artifacts([(native.part(0), entry)], [], ""))
    return gnnc.load(path)


def test_an_entry_makes_a_graph_of_a_list_of_edges(tmp_path):
    @gnnc.jit
    def f(edges, x, g):
        h = g.add_self_loops()
        return h.sum(h.src(x)) + x, g.edge(edges[0])

    def edit(entry):
        entry.values[2] = entry.values[2]._replace(origin=Origin.FROM_EDGES, source=0)
        return entry

    path, edges = tmp_path / "f.gnnc", edges_of(9)
    f.export(path, edges, torch.ones(9, 2), gnnc.CscGraph.from_edges(edges, 9))
    loaded, edges, x = (
        with_entry_edited(path, edit),
        edges_of(20),
        torch.randint(9, (20, 2)).float(),
    )
    for _ in range(2):
        assert_close(loaded(edges, x)[0], summed(edges, x) + 2 * x)
        edges.numpy()[0] //= 2  # an edit that torch does not count
    assert_close(torch.tensor(run_with_tool(path, [edges, x], 2)[0]), summed(edges, x) + 2 * x)
    edges[1, 3] = 20
    with pytest.raises(IndexError, match=r"edge_index\[1, 3\] is 20"):
        loaded(edges, x)
    assert "position 3 is 20" in run_with_tool(path, [edges, x], 2)


@pytest.mark.parametrize(
    ("test", "compare"),
    [
        (entries.Test.BELOW, operator.lt),
        (entries.Test.NOT_BELOW, operator.ge),
        (entries.Test.EQUAL, operator.eq),
        (entries.Test.UNEQUAL, operator.ne),
    ],
)
def test_an_entry_compares_sizes(test, compare, tmp_path):
    gnnc.jit(lambda x: x + 1).export(tmp_path / "f", np.ones(7))
    loaded = with_entry_edited(tmp_path / "f", lambda e: e._replace(conditions=[(test, -1, 3)]))
    for length in (2, 3, 4, 3, 2):
        if compare(length, 3):
            assert loaded(np.ones(length)).tolist() == [2] * length
        else:
            with pytest.raises(ValueError, match="compares two sizes"):
                loaded(np.ones(length))
