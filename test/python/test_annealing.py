"""Captured floats that change from call to call."""

import collections
import dataclasses
import math
import threading
import types
from math import cos

import gnnc
import numpy as np
import pytest
import torch
from cell_support import INPUTS, graph_of, make_cell, random_array, random_edges
from dense_cells import step as dense_step
from gnnc._jit import function as jit_function
from gnnc._pyg import compiled
from pyg_support import EDGES, WIDTH, X, twins
from torch.nn import functional
from torch.testing import assert_close
from torch_geometric import nn as pyg

SCHEDULE = [0.95 * 0.9**step for step in range(12)]
RATE = 1.0
V = torch.linspace(-1, 2, 7, dtype=torch.float64)


@pytest.fixture
def work(monkeypatch):
    """Gives the numbers of traces and of compilations so far."""
    traces, specialize = [], jit_function.specialize
    monkeypatch.setattr(
        jit_function, "specialize", lambda *given: traces.append(0) or specialize(*given)
    )
    return lambda: np.array([len(traces), gnnc.stats().compilations])


def late_work(work, put, check, schedule=SCHEDULE):
    """What all steps but the first two cost."""
    for number, value in enumerate(schedule):
        if number == 2:
            before = work()
        put(value)
        check()
    return tuple(work() - before)


def agreeing(function, *arguments):
    fast = gnnc.jit(function)
    return lambda: assert_close(fast(*arguments), function(*arguments))


def _in_a_closure():
    rate = 1.0

    def put(value):
        nonlocal rate
        rate = value

    return put, lambda x: x * rate


def _in_an_attribute(held):
    return lambda value: object.__setattr__(held, "rate", value), lambda x: x * held.rate


def _in_a_class():
    class Held:
        rate = 1.0

    held = Held()
    return lambda value: setattr(Held, "rate", value), lambda x: x * held.rate + held.__class__.rate


def _in_an_item(held, key):
    return lambda value: held.__setitem__(key, value), lambda x: x * held[key]


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    rate: float = 1.0


@pytest.mark.parametrize(
    "make",
    [
        _in_a_closure,
        lambda: (lambda value: globals().update(RATE=value), lambda x: x * RATE),
        lambda: _in_an_attribute(torch.nn.Module()),
        lambda: _in_an_attribute(Frozen()),
        _in_a_class,
        lambda: _in_an_item({}, "rate"),
        lambda: _in_an_item([1.0], 0),
    ],
)
def test_a_float_is_fetched_wherever_it_is_kept(make, work, device):
    put, function = make()
    assert late_work(work, put, agreeing(function, V.to(device))) == (0, 0)


WEIGHT = torch.nn.Parameter(V.clone())


@pytest.mark.parametrize("kind", [float, np.float64])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: (1 - t) * x + t**2 / (x + 3) - abs(-t),
        lambda x, t: x * math.exp(-t) + cos(math.pi * t) + np.sqrt(t),
        lambda x, t: functional.leaky_relu(x, t).clamp(max=t) + torch.add(x, x, alpha=t),
        lambda x, t: (WEIGHT * t + t * WEIGHT) * x / (t * x.shape[0]),
        lambda x, t: x * t if isinstance(t, float) and t != "exact" and t > 0 else x,
    ],
)
def test_arithmetic_needs_no_trace(formula, kind, work):
    held = types.SimpleNamespace()
    check = agreeing(lambda x: formula(x, held.t), V)
    assert late_work(work, lambda t: setattr(held, "t", kind(t)), check) == (0, 0)
    assert type(held.t) is kind


def _catching(x, t):
    try:
        return x * math.log(t - 0.5)
    except ValueError:
        return x


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: x * t if t > 0.5 else x - t,
        lambda x, t: x * max(t, 0.5),
        lambda x, t: x * int(2 * t) + t,
    ],
)
def test_each_branch_has_one_trace(formula, work):
    held = types.SimpleNamespace()
    check = agreeing(lambda x: formula(x, held.t), V)
    traces, _ = late_work(work, lambda t: setattr(held, "t", t), check, SCHEDULE + SCHEDULE[1:])
    assert traces == 1


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: x * float(t),
        lambda x, t: x * torch.tensor(t, dtype=torch.float64),
        lambda x, t: x * float(f"{t:.3f}"),
        lambda x, t: x * np.clip(t, 0.1, 0.9),
        lambda x, t: x * t if type(t) is float else x,
    ],
)
def test_other_uses_are_traced_again_but_compile_nothing(formula, work):
    held = types.SimpleNamespace()
    check = agreeing(lambda x: formula(x, held.t), V)
    assert late_work(work, lambda t: setattr(held, "t", t), check)[1] == 0


class Twice(dict):
    def put(self, value):
        self["rate"] = self.rate = value


def test_floats_that_no_stand_in_can_replace_compile_nothing(work):
    pair, twice = collections.namedtuple("Pair", "rate other"), Twice()
    held = types.SimpleNamespace()
    check = agreeing(lambda x: x * held.pair.rate + twice.rate * math.exp(held.step / 9), V)

    def put(t):
        held.pair, held.step = pair(t, 1.0), int(100 * t)
        twice.put(t)

    assert late_work(work, put, check)[1] == 0


def test_an_error_depends_on_the_value():
    held = types.SimpleNamespace()
    root, caught = (
        gnnc.jit(lambda x: x * math.sqrt(held.t)),
        agreeing(lambda x: _catching(x, held.t), V),
    )
    for held.t in SCHEDULE + SCHEDULE:
        assert_close(root(V), V * math.sqrt(held.t))
        caught()
    held.t = -1.0
    with pytest.raises(ValueError, match="math domain error"):
        root(V)
    assert type(held.t) is float
    assert isinstance(math.sqrt, types.BuiltinFunctionType)


def test_only_the_float_that_changes_leaves_the_program(tmp_path):
    held = types.SimpleNamespace(t=1.0, fixed=3.0)

    @gnnc.jit
    def f(x):
        held.last = 2 * held.t
        return x * held.t + held.fixed

    assert "by_value" not in f.mlir(V, stage="traced")
    held.t = 0.5
    assert "0x4008000000000000" in f.mlir(V, stage="traced")
    assert (type(held.last), held.last) == (float, 1.0)
    held.t, held.fixed = 0.25, 4.0
    assert_close(f(V), V / 4 + 4)
    f.export(tmp_path / "f.gnnc", V)
    assert_close(gnnc.load(tmp_path / "f.gnnc")(V), V / 4 + 4)
    call = gnnc.dag.Call(f, V)
    assert call.result.shape == V.shape


def test_another_thread_sees_a_number_during_the_trace():
    held, seen = types.SimpleNamespace(), []

    def look():
        seen.append(float(held.t * 2))

    @gnnc.jit
    def f(x):
        (thread := threading.Thread(target=look)).start()
        thread.join()
        return x * held.t

    for held.t in SCHEDULE[:3]:
        assert_close(f(V), V * held.t)
        assert seen[-1] == 2 * held.t


def test_gradients_scans_and_dropout(work, device):
    held = types.SimpleNamespace()
    f = gnnc.jit(lambda xs: gnnc.scan(lambda h, x: (h * held.t + x, None), 0 * xs[0], xs)[0])
    dropped = gnnc.jit(lambda x: functional.dropout(x, held.t))
    xs, ones = V.to(device, copy=True).requires_grad_(), torch.ones(20_000, device=device)

    def check():
        expected = held.t ** torch.arange(6, -1, -1, dtype=V.dtype)
        assert_close(torch.autograd.grad(f(xs), xs)[0].cpu(), expected)
        y = dropped(ones)
        assert (y == 0).float().mean().item() == pytest.approx(held.t, abs=0.02)
        assert y.max().item() == pytest.approx(1 / (1 - held.t))

    assert late_work(work, lambda t: setattr(held, "t", t), check) == (0, 0)
    held.t = 1.5
    with pytest.raises(ValueError, match="probability"):
        dropped(ones)


def test_under_jax_and_torch_compile():
    jnp = pytest.importorskip("jax.numpy")
    held = types.SimpleNamespace()
    f = gnnc.jit(lambda x: x * (1 - held.t))
    traced = torch.compile(lambda x: f(x), backend="aot_eager", fullgraph=True)
    for held.t in SCHEDULE[:4]:
        np.testing.assert_allclose(f(jnp.ones(3)), [1 - held.t] * 3, rtol=1e-6)
        assert_close(traced(V), V * (1 - held.t))


@torch.no_grad()
def test_a_cells_lambda_max(work):
    cell, edges, x = make_cell("GConvGRU", K=2), random_edges(), random_array(13, INPUTS)
    g = graph_of(edges)

    def check():
        assert_close(cell(g, x)[0], dense_step(cell, edges, x)[0])

    assert late_work(work, lambda t: setattr(cell, "lambda_max", 1 + t), check) == (0, 0)


class Annealed(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.lin, self.temperature = torch.nn.Linear(WIDTH, WIDTH), 1.0

    def forward(self, x, edge_index, share=0.5):
        share = max(share, 0)
        return share * self.propagate(edge_index, x=self.lin(x)) + math.sqrt(1 - share) * x

    def message(self, x_j):
        return (x_j / self.temperature).softmax(-1)


@pytest.mark.parametrize("name", ["temperature", "share", "negative_slope"])
def test_an_accelerated_layer(name, work, device):
    both = twins(Annealed if name != "negative_slope" else lambda: pyg.GAT(WIDTH, 4, 2), device)
    options = {}

    def put(value):
        if name == "share":
            options["share"] = value
        for model in both:
            for module in model.modules():
                if name in vars(module):
                    setattr(module, name, value)

    assert late_work(work, put, lambda: both.agree(X, EDGES, **options)) == (0, 0)


def test_a_layer_that_anneals_itself_stays_compiled(work, monkeypatch):
    class Cooling(Annealed):
        def forward(self, x, edge_index, share):
            self.temperature *= 0.9
            return super().forward(x, edge_index, float(share))

    monkeypatch.setattr(compiled, "_MOST_TRACES", 2)
    both, shares = twins(Cooling), []
    costs = late_work(work, shares.append, lambda: both.agree(X, EDGES, shares[-1]), SCHEDULE[:7])
    assert costs[1] == 0
    assert type(both.fast.temperature) is float
    assert both.fast.temperature == both.plain.temperature
