"""Warm calls run from native plans, which must notice all that a first call would."""

import collections
import gc
import weakref

import gnnc
import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_close, in_layout, tf32_allowed
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def unplanned(monkeypatch):
    """Has an entry for each call that went through Python."""
    gnnc.relu(torch.ones(1))  # native code learns of torch from the first call with a tensor
    calls, call = [], gnnc.JitFunction._call
    monkeypatch.setattr(gnnc.JitFunction, "_call", lambda *a: calls.append(1) or call(*a))
    return calls


def ring(nodes, device="cpu"):
    ids = torch.arange(nodes, device=device)
    return gnnc.CscGraph.from_edges(torch.stack([ids, (ids + 1) % nodes]), nodes)


@pytest.fixture
def warm_add():
    add = gnnc.jit(lambda a, b: a + b)
    for _ in range(2):
        add(torch.ones(3, 4), torch.ones(3, 4))
        add(np.ones((3, 4), np.float32), np.ones((3, 4), np.float32))
    return add


def test_new_graphs_sizes_and_numbers_use_one_plan(device, unplanned):
    @gnnc.jit
    def f(g, x, *, scale):
        looped = g.add_self_loops().reverse()
        return looped.sum(looped.src(x)) * scale / g.num_edges

    for nodes in (5, 9, 2, 9):
        g, x = ring(nodes, device), torch.randn(nodes, 4, device=device)
        for scale in (0.5, 3.0):
            assert_close(f(g, x, scale=scale), (x + x.roll(-1, 0)) * scale / nodes)
    assert len(unplanned) == 1


@pytest.mark.parametrize("array", [np.asarray, torch.tensor])
def test_results_keep_their_structure_and_library(array, unplanned):
    f = gnnc.jit(lambda p: {"a": [p["x"].first > 1, None], "b": Pair(p["x"].second + 1, (p["y"],))})
    given = {"x": Pair(array(np.float16([1, 2])), array(np.int32(7))), "y": array(np.ones((0, 2)))}
    assert repr(f(given)) == repr(f(given))
    assert len(unplanned) == 1
    assert f(given)["b"].first == 8


def test_a_module_trains_from_a_plan(device, unplanned):
    linear = torch.nn.Linear(4, 2, device=device)
    f = gnnc.jit(lambda g, x: g.sum(g.src(linear(x))))
    g, x = ring(6, device), torch.randn(6, 4, device=device)
    for learns_weight, learns_bias in [(True, True), (True, False), (False, False), (False, True)]:
        linear.weight = torch.nn.Parameter(torch.randn_like(linear.weight), learns_weight)
        linear.bias.requires_grad_(learns_bias)
        y, expected = f(g, x), linear(x).roll(1, 0)
        assert_close(y, expected)
        assert y.requires_grad == expected.requires_grad
        for parameter in (p for p in linear.parameters() if p.requires_grad):
            got, wanted = (
                torch.autograd.grad(each.square().sum(), parameter, retain_graph=True)[0]
                for each in (y, expected)
            )
            assert_close(got, wanted)
    assert len(unplanned) == 1


def test_each_instance_has_a_plan(unplanned):
    class Scale(torch.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = torch.tensor(float(factor))

        @gnnc.jit
        def forward(self, x):
            return x * self.factor

    layers = [Scale(factor) for factor in range(12)]
    for _ in range(2):
        assert [layer(torch.ones(1)).item() for layer in layers] == list(range(12))
    assert len(unplanned) == 12


def test_a_plan_draws_once_for_each_call(unplanned):
    f, x = gnnc.jit(lambda x, p: gnnc.dropout(x, p)), torch.ones(4, 50).T
    torch.manual_seed(0)
    first, second = f(x, 0.5), f(x, 0.5)
    torch.manual_seed(0)
    assert f(x, 0.5).equal(first)
    assert f(x, 0.5).equal(second)
    assert not first.equal(second)
    with pytest.raises(ValueError, match=r"probability is 1\.5"):
        f(x, 1.5)
    assert len(unplanned) == 1


def test_a_plan_follows_tf32():
    f = gnnc.jit(lambda g, x, w: g.max(gnnc.relu((g.src(x) * g.dst(x)) @ w)), target="simt")
    arguments = ring(8), torch.randn(8, 16), torch.randn(16, 16)
    exact = f(*arguments)
    with tf32_allowed():
        assert not f(*arguments).equal(exact)
    assert f(*arguments).equal(exact)


def test_gradients_for_two_targets_share_traces_but_not_plans():
    def loss(x):
        return (x * x).sum()

    x = np.ones(3)
    on_cpu, on_gpu = (gnnc.grad(gnnc.jit(loss, target=each)) for each in ("cpu", "cuda"))
    assert on_cpu(x).tolist() == on_cpu(x).tolist() == [2, 2, 2]
    for _ in range(2):
        with pytest.raises(ValueError, match="has target='cuda'"):
            on_gpu(x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_after_a_warm_call(warm_add, layout):
    a, b = torch.randn(3, 4), torch.randn(3, 4)
    placed = in_layout(a, layout)
    assert warm_add(placed, b).equal(a + b)
    assert (warm_add(placed.numpy()[::-1], b.numpy()) == (a.flip(0) + b).numpy()).all()


def test_memory_that_does_not_hold_the_values(warm_add):
    a, b = torch.randn(3, 4), torch.randn(3, 4)
    assert warm_add(torch._neg_view(a), b).equal(b - a)
    assert warm_add(torch._efficientzerotensor((3, 4)), b).equal(b)
    packed = np.zeros((3, 4), [("flag", "u1"), ("value", "f4")])["value"]
    assert (warm_add(packed, b.numpy()) == b.numpy()).all()


@pytest.mark.filterwarnings("ignore:.*(nested|Sparse|sparse)")
@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: torch.ones(2, 4), "axis 0"),
        (lambda: torch.ones(3, 5), "axis 1"),
        (lambda: torch.ones(3, 4).to_sparse(), "must be a dense tensor"),
        (lambda: torch.ones(3, 4).to_sparse_csr(), "must be a dense tensor"),
        (lambda: torch.nested.nested_tensor([torch.ones(4)] * 3), "must be a dense tensor"),
        (lambda: torch.ones(3, 4, device="meta"), "is on meta"),
        (lambda: torch.ones(3, 4, dtype=torch.int16), "has dtype"),
        (lambda: np.ones((3, 4), ">f4"), "has dtype >f4"),
        (lambda: np.ma.ones((3, 4), np.float32), "masked array"),
    ],
)
def test_bad_arguments_after_a_warm_call(warm_add, make, error):
    value = make()
    other = torch.ones(3, 4) if torch.is_tensor(value) else np.ones((3, 4), np.float32)
    with pytest.raises((ValueError, TypeError), match=error):
        warm_add(value, other)


def test_a_large_int_after_a_small_one(warm_add):
    x = np.zeros(1, np.int64)
    assert warm_add(x, 1) == warm_add(x, 1) == 1
    assert warm_add(x, -(2**53)) == -(2**53)
    for large in (2**53 + 1, -(2**80)):
        with pytest.raises(ValueError, match=r"beyond 2\^53"):
            warm_add(x, large)


def test_torchs_modes_after_a_warm_call(warm_add):
    x, seen = torch.ones(3, 4), []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **kwargs or {})

    with Recording():
        warm_add(x, x)
    assert "gnnc.run.default" in seen
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(warm_add(forward_ad.make_dual(x, x), x)).tangent.equal(x)
    assert torch.func.vmap(warm_add, (0, None))(torch.stack([x, -x]), x)[1].equal(0 * x)
    with torch.inference_mode():
        assert warm_add(x, x).is_inference()

    product = gnnc.jit(lambda x: x.T @ x)
    for dtype in (torch.float32, torch.bfloat16, torch.float16) * 2:
        with torch.autocast("cpu", torch.half if dtype == torch.half else None, dtype.itemsize < 4):
            assert product(x).dtype == dtype


def test_a_result_is_an_ordinary_array(warm_add):
    x = torch.ones(3, 4)
    assert warm_add(x, x).resize_(100)[:12].equal(torch.full((12,), 2.0))
    flags = warm_add(x.numpy(), x.numpy()).flags
    assert flags.owndata
    assert flags.writeable


def test_a_class_whose_plans_lead_back_to_it_is_freed():
    class Layer(torch.nn.Module):
        def double(self, x):
            return x * 2 if __class__ else x

        @gnnc.jit
        def forward(self, x):
            return self.double(x)

    Layer.kept = Layer()
    assert Layer.kept(torch.ones(1)) == Layer.kept(torch.ones(1)) == 2
    function = weakref.ref(Layer.forward)
    del Layer
    gc.collect()
    assert function() is None
