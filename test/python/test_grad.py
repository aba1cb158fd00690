"""`gnnc.grad`, and torch's `create_graph=True`."""

import gc
import weakref

import gnnc
import numpy as np
import pytest
import torch
from gnnc import JitFunction
from support import awkward_edges, device_of
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

EDGES = awkward_edges(np.random.default_rng(0), 6, 6, 14)
G = gnnc.CscGraph.from_edges(EDGES, 6)


@pytest.fixture(params=["cpu", "simt", "reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_target(request):
    return request.param


def random(*shapes, device="cpu"):
    torch.manual_seed(0)
    return [torch.randn(s, dtype=torch.float64).to(device).requires_grad_() for s in shapes]


def energy(parameters, g, x):
    messages = gnnc.tanh(g.src(x @ parameters["w"]) - g.dst(x)) * parameters["scales"][0]
    return (g.sum(messages) ** 2).sum()


def plain_energy(parameters, x):
    src, dst = EDGES.to(x.device)
    messages = ((x @ parameters["w"])[src] - x[dst]).tanh() * parameters["scales"][0]
    return torch.zeros_like(x).index_add(0, dst, messages).square().sum()


def test_gradients_of_nested_numpy_arrays():
    w, scale, x = random((3, 3), (3,), (6, 3))
    expected = plain_energy({"w": w, "scales": [scale]}, x)
    dw, dscale, dx = torch.autograd.grad(expected, (w, scale, x))
    w, scale, x = (t.detach().numpy() for t in (w, scale, x))
    parameters = {"w": w, "scales": [scale, np.ones(2), None]}
    for target in ("cpu", "simt", "reference"):
        f = gnnc.jit(gnnc.value_and_grad(energy, argnums=(0, -1)), target=target)
        value, gradients = f(parameters, G, x)
        assert isinstance(value, np.ndarray)
        assert_close(value, expected.detach().numpy())
        nested = {"w": dw.numpy(), "scales": [dscale.numpy(), np.zeros(2), None]}
        assert_close(gradients, (nested, dx.numpy()))


def test_aux_and_static_arguments():
    @gnnc.jit(static_argnames="power")
    def f(x, power):
        return sum([x] * power).sum(), {"twice": x * 2}

    x = np.float32([1, 2])
    gradient, aux = gnnc.grad(f, has_aux=True)(x, power=3)
    assert (gradient.tolist(), aux["twice"].tolist()) == ([3, 3], [2, 4])
    (value, aux), gradient = gnnc.value_and_grad(f, has_aux=True)(x, 2)
    assert (value, aux["twice"].tolist(), gradient.tolist()) == (6, [2, 4], [2, 2])


def test_any_order():
    f = gnnc.sin
    for expected in (np.cos(0.5), -np.sin(0.5), -np.cos(0.5), np.sin(0.5)):
        f = gnnc.grad(f)
        assert f(np.array(0.5)) == pytest.approx(expected, abs=1e-14)
    assert gnnc.grad(lambda x: x**3)(2.0) == 12


def test_nested_gradients_keep_their_variables_apart():
    x = np.array(3.0)
    assert gnnc.grad(lambda x: x * gnnc.grad(lambda y: x + y)(x))(x) == 1
    assert gnnc.grad(lambda x: x * gnnc.grad(lambda y: x * y)(x))(x) == 6
    assert gnnc.jit(lambda x: gnnc.grad(lambda a, b: a * b * b, (0, 1))(x, x))(x) == (9, 18)


def test_forces_inside_jit_train_through_torch(any_target):
    device = device_of(any_target)
    w, scale, x = random((3, 3), (3,), (6, 3), device=device)
    parameters, g = {"w": w, "scales": [scale]}, G.to(device)
    forces = gnnc.jit(lambda x: -gnnc.grad(energy, 2)(parameters, g, x), target=any_target)(x)
    (expected,) = torch.autograd.grad(-plain_energy(parameters, x), x, create_graph=True)
    assert_close(forces, expected)
    assert_close(
        *(torch.autograd.grad(y.square().sum(), (w, scale, x)) for y in (forces, expected))
    )


def test_grad_in_a_loop_traces_once(monkeypatch):
    class Model:
        def loss(self, x):
            return (x * self.w).sum()

    traces, trace = [], JitFunction._trace
    monkeypatch.setattr(JitFunction, "_trace", lambda *a: traces.append(1) or trace(*a))
    model = Model()
    for step in range(3):
        model.w = np.full(2, step, np.float32)
        assert gnnc.grad(model.loss)(np.ones(2, np.float32)).tolist() == [step] * 2
    assert len(traces) == 1
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_gradient_can_be_inspected():
    arguments = {"w": np.ones((3, 3)), "scales": [np.ones(3)]}, G, np.ones((6, 3))
    assert "gnn.gradient" in gnnc.grad(energy).mlir(*arguments, stage="traced")
    assert "walk by src" in gnnc.grad(energy).explain(*arguments)


@pytest.mark.parametrize(
    ("f", "options", "argument", "error", "message"),
    [
        (lambda x: x, {}, np.ones(2), TypeError, r"returns a scalar.*shape \(2,\)"),
        (lambda x: (x, x), {}, 1.0, TypeError, "has_aux=True"),
        (lambda x: x, {"has_aux": True}, 1.0, TypeError, "must return a pair"),
        (lambda x: x > 0, {}, 1.0, TypeError, "returns a float, not bool"),
        (lambda x: x[0], {}, [np.array(1)], TypeError, r"argument 0\[0\] is int64"),
        (lambda x: x * 1.0, {}, 1, TypeError, "argument 0 is int"),
        (lambda g: 1.0, {}, G, TypeError, "differentiates by arrays and floats"),
        (lambda x: x, {"argnums": 1}, 1.0, ValueError, "there are 1 positional arguments"),
        (lambda x: x, {"argnums": (0, -1)}, 1.0, ValueError, "repeats an argument"),
        (lambda x: x, {"argnums": "x"}, 1.0, TypeError, "argnums must be an int"),
        (None, {}, 1.0, TypeError, "needs a function"),
    ],
)
def test_mistakes_are_explained(f, options, argument, error, message):
    with pytest.raises(error, match=message):
        gnnc.grad(f, **options)(argument)


def attention(g, x, w, ids):
    z = x @ w
    alpha = g.softmax((g.src(z) * g.dst(z)).sum(-1))
    return g.sum(alpha[:, None] * g.src(z)) + g.max(g.src(x)) * w[ids], g.in_degree() / 2


def test_gradgradcheck(any_target):
    device = device_of(any_target)
    f, g = gnnc.jit(attention, target=any_target), G.to(device)
    inputs, ids = random((6, 2), (2, 2), device=device), torch.arange(6, device=device) % 2
    assert gradcheck(lambda x, w: f(g, x, w, ids), inputs, fast_mode=True)
    assert gradgradcheck(lambda x, w: f(g, x, w, ids)[0], inputs, fast_mode=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, w, c: torch.tanh(x * w),
        lambda x, w, c: x * c + w * w * w,
        lambda x, w, c: (x * x * x / c).sum(0) + torch.where(c > 0, x, -x) + w,
        lambda x, w, c: c / (x * x + 1) + torch.exp(w) * x.detach(),
    ],
)
def test_third_derivatives_match_torch(any_target, formula):
    x, w, c = random((4, 3), (3,), (4, 3), device=device_of(any_target))

    def derivatives(f):
        y, found = f(x, w, c.detach()), []
        for _ in range(3):
            found += torch.autograd.grad(y.sin().sum(), (x, w), create_graph=True)
            y = found[-2] + found[-1]
        return found

    assert_close(derivatives(gnnc.jit(formula, target=any_target)), derivatives(formula))


def test_only_the_wanted_gradients_are_computed(monkeypatch):
    from gnnc._jit.compilation import Compilation

    asked, pullback = [], Compilation.pullback
    monkeypatch.setattr(Compilation, "pullback", lambda *a: asked.append(a[2]) or pullback(*a))
    x, w = random((3,), (3,))
    y = gnnc.jit(lambda x, w: x * x * w)(x, w).sum()
    assert_close(torch.autograd.grad(y, x, create_graph=True)[0], 2 * x * w)
    assert asked == [(0,)]
    with pytest.warns(UserWarning, match="reference cycle"):
        y.backward(create_graph=True)
    assert_close(torch.autograd.grad(w.grad.sum(), x)[0], 2 * x)


def test_a_linear_function_keeps_no_input():
    (x,) = random((6, 3))
    y = gnnc.jit(lambda g, x: g.sum(g.src(x / (1 + g.out_degree()[:, None]))) * 2)(G, x)
    assert all(saved.shape != x.shape for saved in y.grad_fn.saved_tensors)


def test_a_result_that_no_gradient_reaches_does_not_require_one():
    x, c = torch.ones(2, requires_grad=True), torch.ones(2)
    results = gnnc.jit(lambda x, c: (c * 2, x * c, gnnc.stop_gradient(x), (x > 0) * c))(x, c)
    assert [y.requires_grad for y in results] == [False, True, False, False]
    assert torch.autograd.grad(sum(results).sum(), x)[0].tolist() == [1, 1]
    assert not gnnc.jit(lambda x, c: c + 1)(x, c).requires_grad


@gnnc.jit
def dropped_cube(x):
    return gnnc.dropout(x * x * x, 0.5)


def test_dropout_follows_torchs_generator(device):
    x = torch.ones(200, device=device, requires_grad=True)
    fresh = gnnc.jit(dropped_cube)
    torch.manual_seed(1)
    first, second = fresh(x), fresh(x)
    torch.manual_seed(1)
    assert not first.equal(second)
    assert fresh(x).equal(first)
    assert fresh(x).equal(second)

    (slope,) = torch.autograd.grad(first.sum(), x, create_graph=True)
    assert slope.equal(3 * first)
    assert torch.autograd.grad(slope.sum(), x)[0].equal(6 * first)
    y = checkpoint(dropped_cube, x, use_reentrant=False)
    assert torch.autograd.grad(y.sum(), x)[0].equal(3 * y)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_dropout_under_torch_compile(device, backend):
    torch._dynamo.reset()
    twice = torch.compile(
        lambda x: (dropped_cube(x), dropped_cube(x)), fullgraph=True, backend=backend
    )
    x = torch.ones(200, device=device, requires_grad=True)
    twice(x)
    torch.manual_seed(1)
    (a, b), (c, _) = twice(x), twice(x)
    assert not a.equal(b)
    assert not a.equal(c)
    assert torch.autograd.grad((a + b).sum(), x)[0].equal(3 * (a + b))
    torch.manual_seed(1)
    assert twice(x)[0].equal(a)


def test_dropout_of_numpy_arrays_needs_a_key():
    dropped_cube(torch.ones(3))
    with pytest.raises(ValueError, match="pass key="):
        dropped_cube(np.ones(3, np.float32))
