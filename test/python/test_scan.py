"""`gnnc.scan`, against a loop in torch."""

import collections
import copy
import functools

import gnnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eager import normal
from eager_scan import TORCH, TorchGraph, assert_matches_loop
from support import LAYOUTS, assert_close, awkward_edges, device_of
from test_export import run_with_tool
from torch._dynamo.testing import CompileCounterWithBackend

NODES = 13
Pair = collections.namedtuple("Pair", "h c")
every_target = pytest.mark.parametrize(
    "target", ["reference", "cpu", "simt", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def sample(steps=5, dtype=torch.float64, nodes=NODES):
    """A graph, its weights, inputs, a state, and a matrix for each of those two."""
    edges = awkward_edges(np.random.default_rng(0), nodes, nodes, 3 * nodes)
    shapes = [(edges.shape[1],), (steps, nodes, 3), (nodes, 4), (3, 4), (4, 4)]
    arrays = [(normal(*shape, dtype=dtype).detach() / 2).requires_grad_() for shape in shapes]
    return gnnc.CscGraph.from_edges(edges, nodes), *arrays


def on(device, arguments):
    return [each.to(device) for each in arguments]


def hop(g, e, x, axis=0):
    return g.sum(e[:, None] * g.src(x, axis), axis)


def recurrent(ops, g, e, xs, h0, w, u, **options):
    def step(h, x):
        h = ops.tanh(hop(g, e, x) @ w + hop(g, e, h) @ u)
        return h, h

    return ops.scan(step, h0, xs, **options)


def gated(ops, g, e, xs, h0, w, u):
    def step(h, x):
        r = ops.sigmoid(hop(g, e, ops.concat([x, h], 1)) @ ops.concat([w, u], 0))
        c = ops.tanh(hop(g.reverse(), e, ops.concat([x, r * h], 1)) @ ops.concat([w, u.T], 0))
        h = r * h + (1 - r) * c
        return h, h

    return ops.scan(step, h0, xs, checkpoint=True)


def trees(ops, g, e, xs, h0, w, u):
    def step(state, x):
        h, c = state["pair"]
        c = ops.sigmoid(h) * c + x[0] @ w * x[2]["gain"]
        after = {"pair": Pair(ops.tanh(hop(g, e, c) @ u), c), "unused": None}
        return after, [None, {"before": h, "mean": c.mean()}]

    init = {"pair": Pair(h0, ops.zeros(h0.shape)), "unused": None}
    return ops.scan(step, init, (xs, None, {"gain": xs.sum((1, 2))}), reverse=True)


def passed_through(ops, g, e, xs, h0, w, u):
    """States that swap places or are overwritten, and outputs that are computed by nothing."""

    def step(state, x):
        a, b, same, previous = state
        return (b, a + previous @ w, same, x), (a, a, x, u)

    return ops.scan(step, (h0, h0 @ u, e, xs[0]), xs)


def stacked_layers(ops, g, e, xs, h0, w, u):
    last, ys = recurrent(ops, g, e, xs, h0, w, u)
    return recurrent(ops, g.reverse(), e, ys, last, u, u.T, reverse=True)[1][-1]


def decoder(ops, g, e, xs, h0, w, u):
    def step(state, _):
        h, y = state
        h = ops.tanh(y @ w + hop(g, e, h) @ u)
        return (h, h @ w.T), h @ w.T

    return ops.scan(step, (recurrent(ops, g, e, xs, h0, w, u)[0], xs[-1]), length=3)[1]


def nested(ops, g, e, xs, h0, w, u):
    def step(h, x):
        def diffuse(z, _):
            z = ops.tanh(hop(g, e, z) + x @ w)
            return z, z.sum(0)

        return ops.scan(diffuse, h @ u, length=3, checkpoint=True)

    return ops.scan(step, h0, xs, checkpoint=True)


def batched(ops, g, e, xs, h0, w, u):
    def step(h, x):
        h = ops.tanh(x @ w + hop(g, e, h, axis=1) @ u)
        return h, h

    batch = ops.stack([xs, xs * xs])
    zeros = ops.zeros((batch.shape[0], batch.shape[2], 4))
    return ops.scan(step, zeros, batch.swapaxes(0, 1))[1].swapaxes(0, 1)


def attention(ops, g, e, xs, h0, w, u):
    def step(state, x):
        h, scores = state
        looped = g.add_self_loops()
        scores = g.softmax(scores + (g.src(h) * g.dst(x @ w)).sum(1))
        messages = looped.edge_data(scores)[:, None] * looped.src(h @ u + x @ w)
        return (ops.tanh(looped.max(messages, ties="share")), scores), scores

    return ops.scan(step, (h0, e), xs)


def evolving_weights(ops, g, e, xs, h0, w, u):
    def step(w, x):
        w = ops.tanh(w @ u)
        return w, hop(g, e, x) @ w

    return ops.scan(step, w, xs)


def no_state(ops, g, e, xs, h0, w, u):
    return ops.scan(lambda _, x: (None, hop(g, e, x) @ w), None, xs)


def gradient_inside(ops, g, e, xs, h0, w, u):
    def step(state, x):
        def energy(h, u):
            return ops.sin(hop(g, e, h) @ u + x @ w).sum()

        by_state, by_closure = ops.grad(energy, argnums=(0, 1))(state, u)
        return state - by_state / 8, by_closure

    return ops.scan(step, h0, xs)


def gradient_around(ops, g, e, xs, h0, w, u):
    def loss(xs, u):
        return ops.sin(recurrent(ops, g, e, xs, h0, w, u, checkpoint=True)[1]).sum()

    return ops.grad(loss, argnums=(0, 1))(xs, u)


def lookups(ops, g, e, xs, h0, w, u):
    def step(h, x):
        fixed = h[g.in_degree() % 5 - 2]
        changing = u[h.argmax(1) - 4] + w[x.sum(0).argmax(0)]
        return ops.tanh(fixed + changing), fixed

    return ops.scan(step, h0, xs)


CELLS = [
    *(recurrent, gated, trees, passed_through, stacked_layers, decoder, nested, batched, attention),
    *(evolving_weights, no_state, gradient_inside, gradient_around, lookups),
]


@every_target
@pytest.mark.parametrize("cell", CELLS)
def test_values_and_gradients(cell, target):
    assert_matches_loop(cell, target, *sample())


@every_target
@pytest.mark.parametrize("cell", [recurrent, gated])
def test_second_derivatives(cell, target):
    assert_matches_loop(cell, target, *sample(), order=2)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_and_cotangents_may_be_strided(layout, target):
    assert_matches_loop(recurrent, target, *sample(dtype=torch.float32), layout=layout)


def test_inputs_may_be_windows_of_one_series(device):
    g, e, series, h0, w, u = on(device, sample(9))
    f = gnnc.jit(functools.partial(recurrent, gnnc))
    node_major = series.transpose(0, 1).contiguous().transpose(0, 1)
    for xs in (series[2:7], series[::2], series[:1].expand(5, -1, -1), node_major):
        for got, wanted in zip(
            f(g, e, xs, h0, w, u), f(g, e, xs.contiguous(), h0, w, u), strict=True
        ):
            assert torch.equal(got, wanted)


@every_target
@pytest.mark.parametrize("cell", [recurrent, gated])
def test_every_length_with_one_compilation(cell, target):
    assert_matches_loop(cell, target, *sample())
    before = gnnc.stats().compilations
    for steps, nodes in [(0, 13), (1, 13), (2, 9), (3, 13), (4, 13), (9, 20), (10, 13), (17, 13)]:
        assert_matches_loop(cell, target, *sample(steps, nodes=nodes))
    assert gnnc.stats().compilations == before


def powers(x, length):
    return gnnc.scan(lambda p, _: (p * x, p), gnnc.ones_like(x), length=length, checkpoint=True)


LENGTHS = {
    "argument": (gnnc.jit(powers), lambda n: n),
    "static": (gnnc.jit(powers, static_argnames="length"), lambda n: n),
    "size": (gnnc.jit(lambda x, like: powers(x, like.shape[0])), lambda n: np.zeros(n, "f")),
    "outside jit": (powers, lambda n: n),
}


@pytest.mark.parametrize("way", LENGTHS)
def test_a_new_length_compiles_nothing(way):
    (function, as_length), counts = LENGTHS[way], set()
    x = torch.tensor([1.5, -0.5], dtype=torch.float64, requires_grad=True)
    for n in (3, 3, 7, 1, 0, 20, 7):
        last, ys = function(x, as_length(n))
        assert_close(ys, x ** torch.arange(n)[:, None])
        assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (last, x**n)))
        counts.add(gnnc.stats().compilations)
    assert len(counts) == 1


def test_the_ends_of_a_sequence_leave_its_length_open():
    @gnnc.jit
    def ends(xs):
        _, sums = gnnc.scan(lambda s, x: (s + x, s + x), gnnc.zeros_like(xs[0]), xs)
        return sums[-1], sums[-2] * xs[-1], sums[1], sums.mean(0)

    counts = set()
    for steps in (4, 2, 9):
        xs = normal(steps, 5, 3).detach()
        sums = xs.cumsum(0)
        for got, wanted in zip(
            ends(xs), [sums[-1], sums[-2] * xs[-1], sums[1], sums.mean(0)], strict=True
        ):
            assert_close(got, wanted)
        counts.add(gnnc.stats().compilations)
    assert len(counts) == 1
    with pytest.raises(IndexError, match="the index is -2, but axis 0 of xs is 1"):
        ends(normal(1, 5, 3))


def test_a_length_that_is_also_a_width_is_traced_for_each_value():
    f = gnnc.jit(lambda x, n: powers(x, n)[1][1:])
    for n in (3, 3, 5, 3):
        assert f(np.array([2.0]), n).tolist() == [[2.0**k] for k in range(1, n)]


def test_checkpoints_keep_about_the_root_of_the_states(device):
    def saved_bytes(steps, checkpoint):
        h0, saved = normal(50, 8).to(device), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.nbytes), id):
            gnnc.scan(lambda h, _: (gnnc.sin(h), None), h0, length=steps, checkpoint=checkpoint)
        return sum(saved)

    short, long = saved_bytes(1000, True), saved_bytes(10_000, True)
    assert short < long <= 4 * short
    assert short < saved_bytes(1000, False) / 20


def test_checkpoints_keep_nothing_for_each_input(device):
    def saved_bytes(steps):
        arguments, saved = on(device, sample(steps)), []
        given = {x.data_ptr() for x in arguments[1:]}
        with torch.autograd.graph.saved_tensors_hooks(saved.append, id):
            gnnc.jit(lambda *args: gated(gnnc, *args)[0])(*arguments)
        return sum(x.nbytes for x in saved if x.data_ptr() not in given)

    assert saved_bytes(1000) < saved_bytes(10_000) <= 4 * saved_bytes(1000)


@every_target
def test_integer_and_bool_states(target):
    def step(state, x):
        count, total, seen, word = state
        after = count + 1, total + x, seen | (x > 2), word * 6364136223846793005 + 1
        return after, (count, seen, x * 2)

    xs = torch.tensor([1, 2, 3, 1], dtype=torch.int32, device=device_of(target))
    last, ys = gnnc.jit(lambda xs: gnnc.scan(step, (0, 0, False, 1), xs), target=target)(xs)
    word = functools.reduce(lambda word, _: word * 6364136223846793005 + 1, range(4), 1)
    assert [x.item() for x in last] == [4, 7, True, (word + 2**63) % 2**64 - 2**63]
    assert [y.tolist() for y in ys] == [[0, 1, 2, 3], [False] * 3 + [True], [2, 4, 6, 2]]
    long, short = torch.int64, torch.int32
    assert [x.dtype for x in (*last, *ys)] == [
        long,
        short,
        torch.bool,
        long,
        long,
        torch.bool,
        short,
    ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_numbers_take_the_type_of_their_next_value(dtype, device):
    def step(state, x):
        a, b, c = state
        return (a + b, b + c, c + x), None

    xs = torch.tensor([1, 2, 3], dtype=dtype, device=device)
    for f in (
        gnnc.jit(lambda xs: gnnc.scan(step, (0, 0.5, 1), xs)),
        functools.partial(gnnc.scan, step, (0, 0.5, 1)),
    ):
        last, ys = f(xs)
        assert ys is None
        assert [(x.item(), x.dtype) for x in last] == [(5.5, dtype), (7.5, dtype), (7, dtype)]


def test_zeros_serve_a_graph_of_one_node():
    g = gnnc.CscGraph.from_edges(np.zeros((2, 1), np.int64), 1)
    f = gnnc.jit(
        lambda xs: gnnc.scan(lambda h, x: (h + g.sum(g.src(x)), None), gnnc.zeros((1, 2)), xs)
    )
    assert f(np.ones((3, 1, 2), np.float32))[0].tolist() == [[3, 3]]


def test_only_results_that_depend_on_a_parameter_need_a_gradient():
    def step(state, x):
        a, b, clock = state
        return (b, b * x, clock + 1), (a, a.detach())

    (a, b, clock), (ys, detached) = gnnc.scan(step, (1.0, 1.0, 0.0), normal(3))
    assert [x.requires_grad for x in (a, b, clock, ys, detached)] == [
        True,
        True,
        False,
        True,
        False,
    ]


def test_a_state_may_come_back_in_another_order_and_a_step_may_return_nothing():
    xs = np.arange(4.0)
    last, _ = gnnc.scan(lambda s, x: ({"b": s["b"] * 2, "a": s["a"] + x}, ()), {"a": 0, "b": 1}, xs)
    assert list(last.items()) == [("a", 6), ("b", 16)]
    assert gnnc.jit(lambda xs: (gnnc.scan(lambda *_: ((), None), (), xs), xs))(xs)[0] == ((), None)


class Cell(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.gru = torch.nn.Linear(3, 4), torch.nn.GRUCell(4, 4)

    def forward(self, g, e, h, x):
        return self.gru(hop(g, e, self.mix(x)), h)


def run_module(ops, cell, g, e, xs, h0):
    return ops.scan(lambda h, x: (h := cell(g, e, h, x), h), h0, xs)[1]


def module_and_twin(dtype, device):
    torch.manual_seed(0)
    cell = Cell().to(dtype)
    return copy.deepcopy(cell).to(device), cell.double()


def loop_of_module(twin, g, e, xs, h0):
    return run_module(
        TORCH, twin, TorchGraph(g.edge_index, NODES), e.double(), xs.double(), h0.double()
    )


def test_outside_jit_a_step_sees_live_parameters(device):
    (cell, twin), arguments = module_and_twin(torch.float64, device), sample()[:4]
    counts = set()
    for _ in range(2):
        ys, wanted = (
            run_module(gnnc, cell, *on(device, arguments)),
            loop_of_module(twin, *arguments),
        )
        assert_close(ys.cpu(), wanted)
        for module, result in ((cell, ys), (twin, wanted)):
            result.sin().sum().backward()
            torch.optim.SGD(module.parameters(), 0.01).step()
        for ours, theirs in zip(cell.parameters(), twin.parameters(), strict=True):
            assert_close(ours.grad.cpu(), theirs.grad)
        counts.add(gnnc.stats().compilations)
    assert len(counts) == 1


def test_autocast_carries_the_wider_type(device):
    g, e, xs, h0, w, u = arguments = sample(dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        last, ys = gnnc.jit(functools.partial(recurrent, gnnc))(*on(device, arguments))
    assert (last.dtype, ys.dtype) == (torch.float32, torch.bfloat16)
    _, wanted = recurrent(TORCH, TorchGraph(g.edge_index, NODES), e, xs, h0, w, u)
    assert_close(ys.cpu(), wanted, 5e-2)
    assert_close(*(torch.autograd.grad(y.sum(), u)[0] for y in (ys, wanted)), 5e-2)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_torch_compile_leaves_the_length_open(backend):
    def loss(g, e, xs, h0, w, u, horizon):
        last, ys = recurrent(gnnc, g, e, xs, h0, w, u, checkpoint=True)
        _, more = gnnc.scan(lambda h, _: (gnnc.tanh(h @ u), h), last, length=horizon)
        return ys.sin().sum() + more.sum()

    torch._dynamo.reset()
    counter, traced = CompileCounterWithBackend(backend), gnnc.jit(loss)
    compiled = torch.compile(
        lambda *args: traced(*args) * 2, fullgraph=True, dynamic=True, backend=counter
    )
    for steps, horizon in [(5, 6), (7, 2), (20, 9)]:
        arguments = on("cuda" if backend == "inductor" else "cpu", sample(steps))
        got, wanted = compiled(*arguments, horizon), traced(*arguments, horizon) * 2
        assert_close(got, wanted)
        for pair in zip(
            *(torch.autograd.grad(y, arguments[1:]) for y in (got, wanted)), strict=True
        ):
            assert_close(*pair)
    assert counter.frame_count == 1


def test_torch_compile_calls_scan_directly():
    (cell, twin), arguments = module_and_twin(torch.float64, "cpu"), sample()[:4]
    torch._dynamo.reset()
    compiled = torch.compile(lambda *args: run_module(gnnc, cell, *args), backend="aot_eager")
    ys, wanted = compiled(*arguments), loop_of_module(twin, *arguments)
    assert_close(ys, wanted)
    assert_close(
        *(torch.autograd.grad(y.sum(), m.mix.weight)[0] for y, m in ((ys, cell), (wanted, twin)))
    )


@pytest.mark.parametrize("checkpoint", [False, True])
def test_dropout_draws_for_each_step_and_again_in_backward(checkpoint, target):
    def masked(h0):
        def outer(h, _):
            def inner(h, _):
                mask = gnnc.dropout(gnnc.ones_like(h), 0.5, key=3)
                return gnnc.sin(h * mask + 1), mask

            return gnnc.scan(inner, h, length=2)

        return gnnc.scan(outer, h0, length=3, checkpoint=checkpoint)

    h0 = normal(40, 8).to(device_of(target))
    last, masks = gnnc.jit(masked, target=target)(h0)
    assert torch.equal(masks.cpu(), gnnc.jit(masked, target="reference")(h0.cpu())[1])
    masks = masks.flatten(0, 1)
    agreement = (masks[:, None] == masks).double().mean((2, 3)).cpu() - torch.eye(6) / 2
    assert (agreement - 0.5).abs().max() < 0.15
    wanted = functools.reduce(lambda h, mask: torch.sin(h * mask + 1), masks, h0)
    assert_close(*(torch.autograd.grad(y.sum(), h0)[0] for y in (last, wanted)))


def test_labels_and_indices_are_checked_at_every_step(device):
    def step(total, x):
        ids, labels = x
        return total + F.cross_entropy(table[ids], labels), None

    table = normal(6, 3).to(device)
    ids, labels = (torch.tensor([[0, 1], [2, 2], [1, 0]], device=device) for _ in range(2))
    wanted = sum(F.cross_entropy(table[i], label) for i, label in zip(ids, labels, strict=True))
    assert_close(gnnc.scan(step, 0.0, (ids, labels))[0], wanted)
    with pytest.raises(
        ValueError, match="an index is out of bounds for an axis of size 6"
    ) as caught:
        gnnc.scan(step, 0.0, (ids * 3, labels))
    assert "table[ids]" in caught.value.__notes__[0]
    with pytest.raises(ValueError, match="a label is not from 0 to 2"):
        gnnc.scan(step, 0.0, (ids, labels + 1))


def test_a_counter_is_checked_as_an_index():
    table = np.arange(3.0)
    assert gnnc.scan(lambda i, _: (i + 1, gnnc.take(table, i)), 0, length=3)[1].tolist() == [
        0,
        1,
        2,
    ]
    with pytest.raises(ValueError, match="out of bounds"):
        gnnc.scan(lambda i, _: (i + 1, gnnc.take(table, i)), 0, length=4)


def test_indices_may_come_from_a_scan():
    @gnnc.jit
    def chosen(table, xs):
        ids, _ = gnnc.scan(lambda total, x: (total + x, None), xs[0] * 0, xs, checkpoint=True)
        return gnnc.scan(lambda h, _: (h[ids], None), table, length=2)[0]

    table = np.array([10.0, 20, 30])
    assert chosen(table, np.array([[1, 1, 0], [0, 1, 0]])).tolist() == [30, 10, 20]


def forecast(g, e, xs, h0, w, u, horizon):
    last, _ = recurrent(gnnc, g, e, xs, h0, w, u)
    _, ys = gnnc.scan(lambda h, _: (gnnc.tanh(h @ u), h), last, length=horizon)
    return (
        ys,
        gnnc.scan(lambda h, _: (h @ u, None), last, length=2)[0],
        *gradient_around(gnnc, g, e, xs, h0, w, u),
    )


@torch.no_grad()
def test_an_export_takes_any_length(device, tmp_path):
    f, path = gnnc.jit(forecast), tmp_path / "f.gnnc"
    f.export(path, *on(device, sample()), 3)
    loaded = gnnc.load(path)
    for steps, horizon in [(0, 0), (1, 4), (30, 7)]:
        arguments = [*on(device, sample(steps, nodes=20)), horizon]
        expected = f(*arguments)
        for got, wanted in zip(loaded(*arguments), expected, strict=True):
            assert_close(got, wanted)
    for got, wanted in zip(run_with_tool(path, arguments, 4, device), expected, strict=True):
        assert_close(torch.tensor(got), wanted.cpu())
    with pytest.raises(ValueError, match="horizon is -1, but must not be negative"):
        loaded(*arguments[:-1], -1)


def test_an_export_checks_a_length_that_it_has_fixed(tmp_path):
    gnnc.jit(lambda x, n: powers(x, n)[1][1:]).export(tmp_path / "f.gnnc", np.array([2.0]), 3)
    loaded = gnnc.load(tmp_path / "f.gnnc")
    assert loaded(np.array([3.0]), 3).tolist() == [[3], [9]]
    with pytest.raises(ValueError, match="n is 4, but the function was exported for 3"):
        loaded(np.array([3.0]), 4)


def keep(h, x):
    return h, x


def escaping(g, h, xs, n):
    kept = []
    gnnc.scan(lambda h, x: (kept.append(h + x) or h, None), h, xs)
    return kept[0] * 2


def deep(h, depth):
    return gnnc.scan(lambda h, _: (deep(h, depth - 1), None), h, length=1)[0] if depth else h + 1


# Each gets a graph, a state of [13, 4], inputs of [5, 13, 4], and the int 6.
MISTAKES = {
    r"state has shape \(13, 4\), but the step returns it with shape \(13, 2\)": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (h[:, :2], x), h, xs)
    ),
    r"state\[1\] has shape \(\), but the step returns it with shape \(13, 4\)": (
        lambda g, h, xs, n: gnnc.scan(lambda s, x: ((x, s[1] + x), x), (h, 0.0), xs)
    ),
    "needs equal sizes, but .* is 12 and .* is 13": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (h + x, x), gnnc.zeros((12, 4)), xs)
    ),
    r"the length of xs\[0\] is 5 and the length of xs\[1\] is 13": (
        lambda g, h, xs, n: gnnc.scan(keep, h, (xs, h))
    ),
    "length is 6 and the length of xs is 5": lambda g, h, xs, n: gnnc.scan(keep, h, xs, n),
    "length is 4 and the length of xs is 5": lambda g, h, xs, n: gnnc.scan(keep, h, xs, 4),
    "length is -1, but must not be negative": lambda g, h, xs, n: gnnc.scan(keep, h, None, -1),
    "length must be an int or a size": lambda g, h, xs, n: gnnc.scan(keep, h, None, n + 1),
    "length needs an int, not float": lambda g, h, xs, n: gnnc.scan(keep, h, None, 2.0),
    "needs arrays in xs, or a length": lambda g, h, xs, n: gnnc.scan(keep, h),
    "first axis of xs, but it has no axes": lambda g, h, xs, n: gnnc.scan(keep, h, h.sum()),
    r"xs\[0\] is a graph": lambda g, h, xs, n: gnnc.scan(keep, h, [g, g]),
    "state is a str": lambda g, h, xs, n: gnnc.scan(keep, "h", xs),
    "needs a function as its step": lambda g, h, xs, n: gnnc.scan(h, keep, xs),
    "checkpoint must be True or False": lambda g, h, xs, n: gnnc.scan(keep, h, xs, checkpoint=n),
    "must return a pair": lambda g, h, xs, n: gnnc.scan(lambda h, x: h + x, h, xs),
    "whose arrays are none; but it returns state": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (x, x), None, xs)
    ),
    "state is float32, but the step returns it as float64": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (h.astype("float64"), x), h, xs)
    ),
    "state is int32, but the step returns it as float64": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (h / 2, x), h.astype("int32"), xs)
    ),
    "carrying state to the next step mixes the nodes and the edges of g": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (g.src(h), x), h, xs)
    ),
    "y has 8 axes, but a scan takes at most 7": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (h, x[(None,) * 6]), h, xs)
    ),
    "indices that change with the step of a scan need an axis of fixed width": (
        lambda g, h, xs, n: gnnc.scan(lambda h, x: (g.sum(g.src(h))[x.argmax(1)], x), h, xs)
    ),
    "was kept from inside the step of a scan": escaping,
    "nested at most 8 deep": lambda g, h, xs, n: deep(h, 9),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained_at_their_line(message):
    ring = gnnc.CscGraph.from_edges(np.array([range(13), [*range(1, 13), 0]]), 13)
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        gnnc.jit(MISTAKES[message])(ring, np.ones((13, 4), "f"), np.ones((5, 13, 4), "f"), 6)
    assert __file__ in caught.value.__notes__[0]


def test_a_later_call_is_checked_too():
    f = gnnc.jit(lambda h, xs, n: gnnc.scan(lambda h, x: (h + x, None), h, xs, n)[0])
    for _ in range(3):
        assert f(np.zeros(2), np.ones((3, 2)), 3).tolist() == [3, 3]
    with pytest.raises(ValueError, match="length is 2 and the length of xs is 3"):
        f(np.zeros(2), np.ones((3, 2)), 2)
    with pytest.raises(ValueError, match=r"is 4 and .* is 2"):
        f(np.zeros(4), np.ones((3, 2)), 3)
    for n in (3, 3, 3):
        LENGTHS["argument"][0](np.ones(2), n)
    with pytest.raises(ValueError, match="length is -3"):
        LENGTHS["argument"][0](np.ones(2), -3)


def test_eight_scans_may_be_nested(target):
    h = normal(3).to(device_of(target))
    result = gnnc.jit(lambda h: deep(h * h, 8), target=target)(h)
    assert_close(result, h * h + 1)
    assert_close(torch.autograd.grad(result.sum(), h)[0], 2 * h)
