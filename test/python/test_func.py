"""`torch.func`, forward-mode AD and vectorised Jacobians, against eager torch and PyG."""

import copy

import gnnc
import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from eager_scan import TORCH, TorchGraph
from gnnc.pyg import accelerate, explain
from support import assert_close
from torch import func
from torch.autograd import forward_ad, functional
from torch.utils import _pytree

NODES, WIDTH = 5, 3
EDGES = torch.tensor([[0, 1, 2, 3, 3, 1, 0], [1, 0, 1, 2, 0, 2, 2]])


def arrays(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [torch.tensor(rng.uniform(-1, 1, shape)) for shape in shapes]


X, W, XS, WS = arrays((NODES, WIDTH), (WIDTH, 2), (4, NODES, WIDTH), (WIDTH, 3, 2))


def assert_same(actual, expected):
    pairs = zip(_pytree.tree_leaves(actual), _pytree.tree_leaves(expected), strict=True)
    for got, wanted in pairs:
        assert_close(got.detach().cpu(), wanted.detach())


def attend(g, x, w):
    rows = g.src(x) @ w
    return g.sum(g.softmax((g.src(x) * g.dst(x)).sum(-1, keepdim=True)) * rows.tanh())


def scalar(f):
    return lambda *inputs: f(*inputs).sin().sum()


def gradient_of(f, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    return torch.autograd.grad(scalar(f)(*inputs), inputs)


def with_duals(f, x, w):
    """Also differentiates a gradient, by its inputs and by its cotangent."""
    x = x.clone().requires_grad_()
    before = f(x, w)
    with forward_ad.dual_level():
        y = f(forward_ad.make_dual(x, x.cos()), w)
        found = [y, *torch.autograd.grad(y, x, y), *torch.autograd.grad(before, x, y)]
        return [forward_ad.unpack_dual(each).tangent for each in found]


def batched_cotangents(f, x, w):
    inputs = [x.clone().requires_grad_(), w.clone().requires_grad_()]
    y = f(*inputs)
    seeds = torch.stack([y.detach(), y.detach().cos()])
    pull = lambda seed: torch.autograd.grad(y, inputs, seed, retain_graph=True)  # noqa: E731
    return func.vmap(pull)(seeds), torch.autograd.grad(y, inputs, seeds, is_grads_batched=True)


def vectorized(function, **options):
    return lambda f, *inputs: function(scalar(f), inputs, vectorize=True, **options)


def nested_vmap(f, x, w):
    inner = func.vmap(f, (None, 1))
    return lambda xs, ws: func.vmap(inner, (0, None))(xs, ws)


BOTH = (0, 1)
USES = {
    "grad": lambda f, x, w: func.grad_and_value(scalar(f), BOTH)(x, w),
    "vjp": lambda f, x, w: func.vjp(f, x, w)[1](f(x, w)),
    "jvp": lambda f, x, w: func.jvp(f, (x, w), (x.cos(), w.sin())),
    "jacrev": lambda f, x, w: func.jacrev(f, BOTH)(x, w),
    "jacfwd": lambda f, x, w: func.jacfwd(f, BOTH)(x, w),
    "hessian": lambda f, x, w: func.hessian(scalar(f), BOTH)(x, w),
    "jacrev of jacrev": lambda f, x, w: func.jacrev(func.jacrev(scalar(f), BOTH), BOTH)(x, w),
    "jacfwd of jacfwd": lambda f, x, w: func.jacfwd(func.jacfwd(scalar(f), 1), 1)(x, w),
    "vmap": lambda f, x, w: nested_vmap(f, x, w)(XS.to(x), WS.to(x)),
    "backward of vmap": lambda f, x, w: gradient_of(nested_vmap(f, x, w), XS.to(x), WS.to(x)),
    "jvp of vmap": lambda f, x, w: func.jacfwd(func.vmap(f, (0, None)), BOTH)(XS.to(x), w),
    "per sample": lambda f, x, w: func.vmap(func.grad(scalar(f), BOTH), (0, None))(XS.to(x), w),
    "duals": with_duals,
    "batched cotangents": batched_cotangents,
    "vectorized jacobian": lambda f, *inputs: functional.jacobian(f, inputs, vectorize=True),
    "forward jacobian": vectorized(functional.jacobian, strategy="forward-mode"),
    "vectorized hessian": vectorized(functional.hessian),
    "forward hessian": vectorized(functional.hessian, outer_jacobian_strategy="forward-mode"),
    "backward of jacobian": lambda f, x, w: gradient_of(
        lambda *inputs: functional.jacobian(f, inputs, vectorize=True, create_graph=True)[0], x, w
    ),
}
compiled_attend = gnnc.jit(attend)


def check_use(use, device):
    g, plain = gnnc.CscGraph.from_edges(EDGES.to(device), NODES), TorchGraph(EDGES, NODES)
    actual = USES[use](lambda x, w: compiled_attend(g, x, w), X.to(device), W.to(device))
    assert_same(actual, USES[use](lambda x, w: attend(plain, x, w), X, W))


@pytest.mark.parametrize("use", USES)
def test_a_jit_function(use):
    check_use(use, "cpu")


def test_no_samples():
    g = gnnc.CscGraph.from_edges(EDGES, NODES)
    assert func.vmap(compiled_attend, (None, 0, None))(g, XS[:0], W).shape == (0, NODES, 2)


@pytest.mark.gpu
def test_on_a_gpu():
    for use in ("per sample", "jacfwd", "batched cotangents"):
        check_use(use, "cuda")


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.weight = map(torch.nn.Parameter, arrays((4, WIDTH), (WIDTH, 2)))
        self.unused = torch.nn.Parameter(torch.ones(1))

    def forward(self, edges, kinds, labels):
        x = self.table[kinds] * torch.arange(1, 4, dtype=torch.float64)
        summed = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])
        return torch.nn.functional.cross_entropy(summed.tanh() @ self.weight, labels)


def test_each_sample_may_have_its_own_edges_indices_and_labels():
    class Compiled(Classifier):
        forward = gnnc.jit(Classifier.forward)

    generator = torch.Generator().manual_seed(0)
    shapes = {NODES: (3, 2, 7), 4: (3, NODES), 2: (3, NODES)}
    samples = [torch.randint(high, shape, generator=generator) for high, shape in shapes.items()]

    def gradients(model):
        loss = lambda state, *sample: func.functional_call(model, state, sample)  # noqa: E731
        return func.vmap(func.grad(loss), (None, 0, 0, 0))(dict(model.named_parameters()), *samples)

    assert_same(gradients(Compiled()), gradients(Classifier()))
    samples[1][2, 0] = 4
    with pytest.raises(IndexError):
        gradients(Compiled())


def test_a_graph_may_be_made_inside_but_not_for_each_sample():
    def total(x, edges):
        g = gnnc.CscGraph.from_edges(edges.flip(0), NODES).add_self_loops()
        pool = gnnc.CscGraph.from_batch(edges[0, :NODES], 4)
        return pool.sum(pool.src(g.sum(g.src(x)))).square().sum()

    x = X.clone().requires_grad_()
    assert_same(func.grad(total)(X, EDGES), torch.autograd.grad(total(x, EDGES), x))
    with pytest.raises(ValueError, match="vmap maps over"):
        func.vmap(total, (None, 0))(X, EDGES.expand(2, -1, -1))


def test_dropout_follows_vmap_and_its_derivatives_keep_its_mask():
    drop, ones = gnnc.jit(lambda x: torch.nn.functional.dropout(x, 0.5)), torch.ones(2, 64)
    same, different = (func.vmap(drop, randomness=each)(ones) for each in ("same", "different"))
    assert torch.equal(*same)
    assert not torch.equal(*different)
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(drop)(ones)
    y, pull = func.vjp(drop, ones)
    assert torch.equal(pull(ones)[0], y)
    assert torch.equal(*func.jvp(drop, (ones,), (ones,)))


def test_edits_in_place():
    def step(x, w):
        x += w.sum()
        return x.square().sum(0)

    def use(f):
        def model(x, w):
            h = x * 2
            return f(h, w) + h

        return func.jacrev(model, BOTH)(X, W), gradient_of(func.vmap(model, (0, None)), XS, W)

    assert_same(use(gnnc.jit(step)), use(step))


def test_a_scan_and_a_maximum():
    def recur(lib, g, x, w):
        step = lambda h, row: ((g.max(g.src(h)) * row + h).tanh(), None)  # noqa: E731
        return lib.scan(step, x, w.T)[0]

    g = gnnc.CscGraph.from_edges(EDGES, NODES)
    compiled = gnnc.jit(lambda x, w: recur(gnnc, g, x, w))
    plain = lambda x, w: recur(TORCH, TorchGraph(EDGES, NODES), x, w)  # noqa: E731
    assert_same(*(USES["jvp"](f, X, W) for f in (compiled, plain)))


@pytest.mark.parametrize("use", ["per sample", "hessian", "vectorized hessian", "jvp"])
def test_an_accelerated_model(use):
    torch.manual_seed(0)
    plain = pyg.GINConv(torch.nn.Linear(WIDTH, 2)).double()
    fast = accelerate(copy.deepcopy(plain), strict=True)

    def use_with(conv):
        def model(x, w):
            h = x * 2
            h[:, :2] += func.functional_call(conv, {"nn.weight": w.T}, (h, EDGES))
            return h.tanh()

        return USES[use](model, X, W)

    assert_same(use_with(fast), use_with(plain))
    assert "PyG" not in explain(fast)
