"""Arrays, graphs and modules that a jit function finds by itself are live at every call."""

import copy
import gc
import pickle
import weakref
from collections import ChainMap, UserDict, deque
from dataclasses import astuple, dataclass
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import gnnc
import numpy as np
import pytest
import torch
from gnnc import JitFunction
from support import awkward_edges, device_of
from torch import nn
from torch.testing import assert_close

EDGES = awkward_edges(np.random.default_rng(0), 9, 9, 30)
G = gnnc.CscGraph.from_edges(EDGES, 9)
SCALE = torch.ones(4)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch._dynamo.reset()


@pytest.fixture
def traces(monkeypatch):
    """Grows by one for each trace."""
    made, trace = [], JitFunction._trace
    monkeypatch.setattr(JitFunction, "_trace", lambda *a: made.append(1) or trace(*a))
    return made


class Dense:
    """What a graph does, in plain torch."""

    def __init__(self, edges=EDGES, nodes=9):
        self.edges, self.nodes = edges, nodes

    def src(self, x):
        return x[self.edges[0]]

    def sum(self, messages):
        return messages.new_zeros(self.nodes, messages.shape[1]).index_add(
            0, self.edges[1], messages
        )


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.weight = nn.Parameter(torch.randn(2, 8))
        self.register_buffer("shift", torch.randn(4))
        self.gain, self.calls = 2.0, 0

    def plain(self, g, x):
        # All of these are torch's own calls on real tensors.
        matrix = (self.weight * self.gain).view(4, 4).T
        bias = self.weight[0, :4] + self.shift * torch.arange(self.weight.shape[1] // 2).to(
            x.device
        )
        y = g.sum(self.inner(g.src(x))) @ matrix + bias
        return y if self.training else -y

    forward = gnnc.jit(plain)


def with_gradients(y, module):
    learned = [p for p in module.parameters() if p.requires_grad]
    return y, *torch.autograd.grad(y.square().sum(), learned)


def assert_as_in_torch(call, layer, x):
    expected = layer.plain(Dense(EDGES.to(x.device)), x)
    assert_close(
        with_gradients(call(G.to(x.device), x), layer),
        with_gradients(expected, layer),
        rtol=1e-4,
        atol=1e-3,
    )


WAYS = {
    "argument": lambda layer, jit: partial(jit(Layer.plain), layer),
    "in a list": lambda layer, jit: partial(jit(lambda m, g, x: m[0](g, x)), [layer]),
    "closure": lambda layer, jit: jit(lambda g, x: layer(g, x)),
    "bound method": lambda layer, jit: jit(layer.plain),
    "module": lambda layer, jit: jit(layer),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_optimiser_step_is_seen(target, way, traces):
    layer, x = Layer().to(device_of(target)), torch.randn(9, 4, device=device_of(target))
    call = WAYS[way](layer, gnnc.jit(target=target))
    optimiser = torch.optim.SGD(layer.parameters(), lr=1e-4)
    for _ in range(3):
        assert_as_in_torch(call, layer, x)
        call(G.to(x.device), x).square().sum().backward()
        optimiser.step()
        layer.shift.data.mul_(2)
        layer.calls += 1
    assert len(traces) == 1


def freeze(layer):
    layer.weight.requires_grad_(False)


def tie(layer):
    layer.shift = layer.inner[0].bias


@pytest.mark.parametrize(
    ("change", "retraces"),
    [
        (lambda m: setattr(m, "weight", nn.Parameter(torch.randn(2, 8))), 0),
        (lambda m: setattr(m, "shift", torch.randn(4)), 0),
        (lambda m: m.load_state_dict(Layer().state_dict(), assign=True), 0),
        (freeze, 0),
        (tie, 1),
        (nn.Module.double, 1),
        (nn.Module.eval, 1),
        (lambda m: setattr(m, "gain", 3.0), 1),
        (lambda m: setattr(m.inner[0], "bias", None), 1),
        (lambda m: m.inner.append(nn.ReLU()), 1),
        (lambda m: m.inner.__setitem__(1, nn.Sigmoid()), 1),
        (lambda m: setattr(m.inner[1], "forward", torch.sin), 1),
        (lambda m: m.inner.register_forward_hook(lambda _, x, y: y * 3), 1),
    ],
)
def test_a_change_of_a_module_is_seen(change, retraces, traces):
    layer, x = Layer(), torch.randn(9, 4)
    assert_as_in_torch(layer, layer, x)
    change(layer)
    for _ in range(2):
        assert_as_in_torch(layer, layer, x.to(layer.weight.dtype))
    assert len(traces) == 1 + retraces


def test_modes_keep_their_traces(traces):
    layer, x = Layer(), torch.randn(9, 4)
    for _ in range(2):
        with torch.inference_mode():
            inferred = layer.eval()(G, x)
        assert not inferred.requires_grad
        assert_as_in_torch(layer, layer, x)
        assert_as_in_torch(layer, layer.train(), x)
    assert len(traces) == 2


def test_traces_for_many_sizes_are_not_all_kept(traces):
    function = gnnc.jit(lambda x: x * (len(x) > 0))
    for size in [*range(2, 200), 199, 2]:
        assert function(np.ones(size)).sum() == size
    assert len(traces) == 199


def test_no_grad_and_data_stop_gradients():
    w = torch.tensor([2.0, 3.0], requires_grad=True)

    @gnnc.jit
    def f():
        with torch.no_grad():
            frozen = w * w
        return frozen * w + w.data * w

    with torch.no_grad():
        f()
    assert torch.autograd.grad(f().sum(), w)[0].tolist() == [6, 12]


def test_functional_call(traces):
    layer, x = Layer(), torch.randn(9, 4)
    for _ in range(2):
        other = Layer()
        state = {name: p * 1 for name, p in other.state_dict(keep_vars=True).items()}
        assert_as_in_torch(lambda *a, s=state: torch.func.functional_call(layer, s, a), other, x)
    assert_as_in_torch(layer, layer, x)
    assert len(traces) == 1


def test_untying_is_seen():
    state = SimpleNamespace(a=torch.ones(2))
    state.b = state.a
    f = gnnc.jit(lambda: state.a + 2 * state.b)
    assert f().tolist() == [3, 3]
    state.b = torch.zeros(2)
    assert f().tolist() == [1, 1]


def scaled(x):
    return x * SCALE


class Settings:
    power = 1

    @property
    def factor(self):
        return SCALE**self.power


def test_rebinding_is_seen(monkeypatch):
    table, activation, settings = {"bias": [torch.zeros(4)]}, torch.relu, Settings()
    f = gnnc.jit(lambda x: activation(scaled(x) + table["bias"][0]) * settings.factor)
    x = torch.randn(3, 4)

    def check():
        assert_close(f(x), f.__wrapped__(x))

    check()
    monkeypatch.setitem(globals(), "SCALE", torch.randn(4))
    check()
    table["bias"][0] = torch.randn(4)
    check()
    table = {"bias": [torch.randn(3, 1)]}
    check()
    activation = torch.tanh
    check()
    monkeypatch.setattr(Settings, "power", 2)
    check()


def test_new_attributes_and_items_are_seen():
    module, history = nn.Module(), deque([torch.ones(2)], maxlen=1)
    f = gnnc.jit(lambda: history[-1] * module.gain if hasattr(module, "gain") else history[-1] + 0)
    assert f().tolist() == [1, 1]
    history.append(torch.full((2,), 2.0))
    assert f().tolist() == [2, 2]
    module.register_buffer("gain", torch.tensor(3.0))
    assert f().tolist() == [6, 6]


@dataclass
class Options:
    scale1: float


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (Options, lambda options: getattr(options, f"scale{len(SCALE) - 3}")),
        (Options, lambda options: sum(vars(options).values())),
        (Options, lambda options: astuple(options)[0]),
        (UserDict, lambda options: options["scale1"]),
        (lambda **items: ChainMap(items), lambda options: options["scale1"]),
    ],
)
def test_a_number_that_the_code_does_not_name_is_seen(make, read):
    options = make(scale1=2.0)
    function = gnnc.jit(lambda x: x * read(options))
    assert_close(function(SCALE), SCALE * 2)
    (vars(options) if make is Options else options).update(scale1=3.0)
    assert_close(function(SCALE), SCALE * 3)


@pytest.mark.parametrize("size", [4, 4000])
def test_a_numpy_scalar_from_a_captured_array_is_seen(size):
    weights, x = np.ones(size), np.ones(size)
    function = gnnc.jit(lambda x: x * weights / weights.mean())
    function(x)
    weights *= 4
    np.testing.assert_array_equal(function(x), x)


def test_numpy_arrays_stay_live():
    w, coefficients, x = np.ones((2, 2)), np.ones(2), np.array([[1.0, 2.0]])
    formulas = lambda x: x @ w, lambda x: x @ w.T, lambda x: x @ (w * 2) * coefficients[1]
    for formula in formulas:
        f = gnnc.jit(formula)
        for step in range(4):
            np.testing.assert_allclose(f(x), formula(x))
            if step == 0:
                w[0, 1] += 1
            elif step == 1:
                w = w + np.eye(2)
            else:
                coefficients[1] += 1


def test_a_captured_graph(traces):
    g, x = G, torch.randn(9, 2)

    @gnnc.jit
    def f(x):
        looped = g.add_self_loops()
        return looped.sum(looped.src(x)) / g.num_edges

    for edges in (EDGES, EDGES[:, :7].flip(0)):
        g, dense = gnnc.CscGraph.from_edges(edges, 9), Dense(edges)
        assert_close(f(x), (dense.sum(dense.src(x)) + x) / edges.shape[1])
    assert len(traces) == 1


def test_captured_arrays_choose_the_backend(device):
    w = torch.ones(2, 2, device=device, requires_grad=True)
    f = gnnc.jit(lambda scale: w @ w * scale + np.float32([1, 2]))
    assert f(2.0).equal(torch.tensor([[5.0, 6.0]] * 2, device=device))
    assert f(2.0).requires_grad
    with torch.autocast(device, torch.bfloat16):
        assert gnnc.jit(lambda: w @ w)().dtype == torch.bfloat16
    with pytest.raises(ValueError, match=f"w is on {w.device}, but x is on meta"):
        gnnc.jit(lambda x: x * w)(torch.ones(2, device="meta"))


def test_a_module_is_freed():
    layer, x = Layer(), torch.randn(9, 4)
    by_closure = gnnc.jit(lambda g, x: layer(g, x))
    gc.collect()
    routes = len(Layer.forward._traces.routes)
    layer(G, x)
    by_closure(G, x)
    references = [weakref.ref(layer), weakref.ref(layer.weight)]
    layer = None
    assert [reference() for reference in references] == [None, None]
    assert len(Layer.forward._traces.routes) == routes


def test_a_copy_of_a_module_has_its_own_parameters():
    layer, x = Layer(), torch.randn(9, 4)
    layer(G, x)
    twin = copy.deepcopy(layer)
    nn.init.normal_(twin.weight)
    compilations = gnnc.stats().compilations
    assert_as_in_torch(twin, twin, x)
    assert gnnc.stats().compilations == compilations


def edit_after_use(x):
    mask = np.ones(4, np.float32)
    y = x * mask
    mask[0] = 0
    return y * mask


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + torch.randn(4), "randn would draw once"),
        (lambda x: x * SCALE[0].item(), "item"),
        (lambda x: x if SCALE.sum() > 0 else -x, "gnnc.where"),
        (lambda x: x * SCALE.grad, "reads a tensor's grad"),
        (lambda x: gnnc.CscGraph.from_edges(EDGES, 9).src(x), "cannot be made inside"),
        (edit_after_use, "edited in place"),
    ],
)
def test_what_would_go_stale_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        gnnc.jit(function)(torch.ones(9, 4))
    assert SCALE.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("way", "backend"),
    [("method", "inductor"), ("method", "eager"), *[(way, "aot_eager") for way in WAYS]],
)
def test_under_torch_compile(device, way, backend):
    layer, x = Layer().to(device), torch.randn(9, 4, device=device)
    call = layer if way == "method" else WAYS[way](layer, gnnc.jit)
    compiled = torch.compile(lambda g, x: call(g, x), fullgraph=True, backend=backend)
    assert_as_in_torch(compiled, layer, x)
    layer.weight = nn.Parameter(torch.randn(2, 8, device=device))
    layer.inner[0].weight.data.mul_(2)
    assert_as_in_torch(compiled, layer, x)
    assert_as_in_torch(compiled, layer.eval(), x)
    assert_as_in_torch(call, layer, x)


def test_compiling_a_module_that_holds_jit_functions():
    class Outer(Layer):
        def __init__(self):
            super().__init__()
            self.activation = gnnc.jit(lambda x: inner(x) * 2)

        def forward(self, g, x):
            return self.activation(Layer.forward(self, g, x))

    inner, layer, outer, x = gnnc.relu, Layer(), Outer(), torch.randn(9, 4)
    assert_as_in_torch(torch.compile(layer, fullgraph=True, backend="aot_eager"), layer, x)
    compiled = torch.compile(outer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(G, x), outer(G, x))
    inner = gnnc.tanh
    assert_close(compiled(G, x), outer.plain(Dense(), x).tanh() * 2)


def test_functional_call_under_torch_compile():
    layer, other = Layer().requires_grad_(False), Layer()
    state = other.state_dict(keep_vars=True)
    compiled = torch.compile(
        lambda *a: torch.func.functional_call(layer, state, a), fullgraph=True, backend="aot_eager"
    )
    assert_as_in_torch(compiled, other, torch.randn(9, 4))


def test_numpy_arithmetic_under_torch_compile_is_refused():
    w = np.ones(2, np.float32)
    f = gnnc.jit(lambda x: x * (w * 2))
    with pytest.raises(RuntimeError, match="may have computed with w in NumPy"):
        torch.compile(lambda x: f(x), fullgraph=True, backend="aot_eager")(torch.ones(2))


def test_a_method_can_be_inspected_and_pickled():
    layer, x = Layer(), torch.randn(9, 4)
    assert "plain, backward" in layer.forward.explain(G, x)
    assert pickle.loads(pickle.dumps(layer.forward))(G, x).equal(layer(G, x))


def test_a_captured_table_ties_the_trace_to_no_count(traces):
    table = torch.randn(5, 2)
    f = gnnc.jit(lambda ids: table[ids])
    for ids in (torch.tensor([1, 4]), torch.tensor([0, 0, 3])):
        assert f(ids).equal(table[ids])
    assert len(traces) == 1


class Affine(NamedTuple):
    weight: torch.Tensor
    inner: nn.Module

    def __call__(self, x):
        return self.inner(x * self.weight) * SCALE


def test_globals_graphs_and_named_tuples_under_torch_compile(monkeypatch):
    g, offset = G, np.float32([1, 2, 3, 4])
    f = gnnc.jit(lambda affine, x: g.reverse().sum(affine(g.dst(x)) + offset))
    compiled = torch.compile(lambda *a: f(*a), fullgraph=True, backend="aot_eager")
    arguments = Affine(torch.randn(4), nn.Linear(4, 4)), torch.randn(9, 4)
    for _ in range(2):
        assert_close(compiled(*arguments), f(*arguments))
        monkeypatch.setitem(globals(), "SCALE", torch.randn(4))
        g = gnnc.CscGraph.from_edges(EDGES.flip(0), 9)
        offset += 1
