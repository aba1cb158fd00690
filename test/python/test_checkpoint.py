"""`gnnc.checkpoint`, and torch's inside `jit`: the same gradients, from less memory."""

import functools

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_reference, awkward_edges, values
from torch import nn
from torch.utils import checkpoint as torchs

NODES, WIDTH = 37, 8
EDGES = awkward_edges(np.random.default_rng(0), hub=40)
G = gnnc.CscGraph.from_edges(EDGES, NODES)


def by_torch(block):
    return functools.partial(torchs.checkpoint, block, use_reentrant=False)


def plainly(block):
    return block


def inputs():
    rng = np.random.default_rng(1)
    w = (values(rng, WIDTH, WIDTH, grad=False) / 4).requires_grad_()
    return values(rng, NODES, WIDTH), values(rng, G.num_edges, WIDTH), w


def block(g, x, e, w):
    e = e + gnnc.tanh((e + g.src(x) * g.dst(x)) @ w) @ w.T
    return gnnc.tanh(g.mean(e) @ w) + x, e


def chain(g, x, e, w):
    for _ in range(2):
        x, e = gnnc.checkpoint(block)(g, x, e, w=w)
    return x, e


def nested(g, x, e, w):
    return block(g, *gnnc.checkpoint(chain)(g, x, e, w), w)


def captures_and_leaks(g, x, e, w):
    h, leaked = gnnc.tanh(x @ w), []

    @gnnc.checkpoint
    def attend():
        scores = g.softmax((g.src(h) * e).sum(-1, keepdims=True))
        leaked.append(scores)
        return {"y": g.sum(scores * g.src(h)), "best": h.argmax(-1), "same": h, "ends": g.dst(h)}

    out = attend()
    return *out.values(), g.max(leaked[0] * e), out["ends"]


def views_and_extremes(g, x, e, w):
    def inner(x, messages):
        top = g.max(messages * e)
        return top.reshape(-1, 2, 4), top[:, :3], x.T, gnnc.exp(x).max(-1), gnnc.sqrt(abs(x))

    return gnnc.checkpoint(inner)(x, g.src(x) @ w)[:-1]  # the last has infinite slopes


def with_dropout(g, x, e, w):
    def inner(x):
        return g.sum(gnnc.dropout(gnnc.tanh(g.src(x) @ w + e), 0.5, key=7))

    return gnnc.checkpoint(inner)(gnnc.checkpoint(inner)(x))


def inside_a_scan(g, x, e, w, checkpoint=False):
    def step(state, scale):
        h, unread = state
        h = block(g, h * scale, e, w)[0]
        return (h, gnnc.sqrt(unread * 0)), h

    (h, _), ys = gnnc.scan(gnnc.checkpoint(step), (x, x), w[:5], checkpoint=checkpoint)
    return h, ys


def inside_a_scan_in_runs(g, x, e, w):
    return inside_a_scan(g, x, e, w, checkpoint=True)


def around_a_scan(g, x, e, w):
    return gnnc.checkpoint(inside_a_scan)(g, gnnc.tanh(x @ w), e, w)


def inside_grad(g, x, e, w):
    return gnnc.grad(lambda x: gnnc.checkpoint(block)(g, x, e, w)[0].sum())(x)


def around_grad(g, x, e, w):
    return gnnc.checkpoint(gnnc.grad(lambda x: block(g, x, e, w)[0].sum()))(x)


@pytest.mark.parametrize(
    "function",
    [
        chain,
        nested,
        captures_and_leaks,
        views_and_extremes,
        with_dropout,
        inside_a_scan,
        inside_a_scan_in_runs,
        around_a_scan,
        inside_grad,
        around_grad,
    ],
)
def test_gradients_are_those_without_checkpoints(function, target):
    """The reference takes no notice of checkpoints."""
    assert_matches_reference(function, target, G, *inputs())


def test_second_derivatives_match_torchs(device):
    src, dst = EDGES.to(device)
    x, e, w = leaves = [a.detach().double().to(device).requires_grad_() for a in inputs()]

    def ours(g, x, e, w):
        inner = gnnc.checkpoint(lambda x: g.sum(gnnc.tanh(g.src(x) @ w * e)))
        return inner(inner(x))

    def eager(x):
        return torch.zeros_like(x).index_add(0, dst, torch.tanh(x[src] @ w * e))

    def derivatives(y):
        [first] = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), leaves)

    found = derivatives(gnnc.jit(ours)(G.to(device), x, e, w))
    for actual, expected in zip(found, derivatives(eager(eager(x))), strict=True):
        assert_close(actual, expected, 1e-10)


def deep(wrap, blocks):
    networks = [
        nn.Sequential(*(m for _ in range(3) for m in (nn.Linear(64, 64), nn.SiLU())))
        for _ in range(blocks)
    ]

    def function(g, x):
        for network in networks:
            x = wrap(lambda x, network=network: x + g.mean(network(g.src(x) * g.dst(x))))(x)
        return x

    return function


def edge_tensors_held(function, target, x):
    """The workspace of the function's last program, in tensors of 64 floats for each edge."""
    _, compilation = gnnc.jit(function, target=target)._compilation((G, x), {})
    program = compilation.backward() if compilation.differentiable else compilation.forward
    edges = 1 << 20
    sizes = [edges if name == "e0" else 100 for name in program.size_names]
    return round(program.native.workspace(sizes) / (edges * 64 * 4))


@pytest.mark.parametrize("target", ["cpu", "simt"])
def test_a_gradient_holds_one_block_at_a_time(target):
    x = torch.randn(NODES, 64, requires_grad=True)
    one, four = (edge_tensors_held(deep(gnnc.checkpoint, n), target, x) for n in (1, 4))
    assert 0 < four == one

    def in_one_program(wrap):
        function = deep(wrap, 4)
        with torch.no_grad():
            gradient = gnnc.grad(lambda g, x: function(g, x).square().sum(), argnums=1)
            return edge_tensors_held(gradient, target, x)

    assert in_one_program(gnnc.checkpoint) <= one < in_one_program(plainly)


@pytest.mark.parametrize("wrap", [gnnc.checkpoint, by_torch])
def test_forward_saves_only_the_blocks_inputs(wrap):
    x, saved = torch.randn(NODES, 64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        gnnc.jit(deep(wrap, 3))(G, x)
    assert [len(t) for t in saved if len(t) not in (0, 64)] == [NODES] * 3


def test_inference_is_unchanged():
    programs = [
        gnnc.jit(
            lambda g, *arrays, wrap=wrap: wrap(block)(g, *wrap(block)(g, *arrays), arrays[2])
        ).mlir(G, *(a.detach() for a in inputs()))
        for wrap in (plainly, gnnc.checkpoint)
    ]
    assert programs[0] == programs[1]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    @gnnc.checkpoint
    def forward(self, x, scale=1):
        return self.linear(x).tanh() * scale


def test_a_checkpointed_method_follows_new_weights():
    layer, x = Layer(), inputs()[0]
    jitted = gnnc.jit(lambda x: layer(x, scale=2))
    for _ in range(2):
        assert_close(jitted(x), 2 * layer.linear(x).tanh())
        layer.linear = nn.Linear(WIDTH, WIDTH)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_outside_jit_it_is_torchs(is_compiled):
    x, e, w = inputs()
    jitted, saved = gnnc.jit(block), []

    def function(x):
        return gnnc.checkpoint(jitted)(G, x, e, w=w)[0]

    run = torch.compile(function, backend="aot_eager", fullgraph=True) if is_compiled else function
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = run(x)
    assert sum(t.shape == e.shape for t in saved) == 1
    expected = torch.autograd.grad(jitted(G, x, e, w)[0].sum(), x)
    assert_close(*torch.autograd.grad(y.sum(), x), *expected)


def test_with_jax_inside_and_outside_jit():
    jax = pytest.importorskip("jax")
    x, e, w = inputs()
    [expected] = torch.autograd.grad(gnnc.jit(chain)(G, x, e, w)[0].sum(), x)
    with jax.default_device(jax.devices("cpu")[0]):
        g = gnnc.CscGraph.from_edges(jax.numpy.asarray(EDGES.int().numpy()), NODES)
        x, e, w = (jax.numpy.asarray(a.detach().numpy()) for a in (x, e, w))
        for function in (gnnc.jit(chain), gnnc.checkpoint(gnnc.jit(chain))):
            found = jax.grad(lambda x, function=function: function(g, x, e, w)[0].sum())(x)
            assert_close(torch.tensor(np.array(found)), expected)


def test_an_exported_gradient(tmp_path):
    arguments = G, *(a.detach() for a in inputs())
    gradient = gnnc.jit(inside_grad)
    gradient.export(tmp_path / "gradient.gnnc", *arguments)
    expected = gnnc.jit(inside_grad, target="reference")(*arguments)
    assert_close(gnnc.load(tmp_path / "gradient.gnnc")(*arguments), expected)


def test_it_needs_a_function():
    with pytest.raises(TypeError, match="checkpoint needs a function, not int"):
        gnnc.checkpoint(3)
