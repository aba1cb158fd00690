"""`torch.compile(backend="gnnc")` gives what eager torch gives."""

import copy
import random

import gnnc
import gnnc.torch
import pytest
import torch
from gnnc._dynamo import backend
from gnnc._graph import lookups
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

STRICT = {"strict": True}


@pytest.fixture(autouse=True)
def left(monkeypatch, request):
    """The graphs that are left to Inductor. Only one test waits for its C++ compiler."""
    graphs, real = [], backend.inductor_with

    def inductor_with(*settings):
        is_real = "inductor" in request.node.name or "cuda" in request.node.name
        compiler = real(*settings) if is_real else torch._dynamo.lookup_backend("aot_eager")
        return lambda module, inputs: (graphs.append(module.code), compiler(module, inputs))[1]

    monkeypatch.setattr(backend, "inductor_with", inductor_with)
    torch.compiler.reset()
    torch.manual_seed(0)
    return graphs


def compiled(function, **settings):
    return torch.compile(function, backend="gnnc", options=STRICT, **settings)


def inputs(nodes=11, edges=37, width=4, device="cpu"):
    x = torch.randn(nodes, width, dtype=torch.float64, device=device, requires_grad=True)
    return x, torch.randint(nodes, (2, edges), device=device)


def outcome(function, arguments, weights=(), order=1):
    results = function(*arguments)
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    leaves = [x for x in (*arguments, *weights) if torch.is_tensor(x) and x.requires_grad]
    for more in reversed(range(order)):
        loss = sum(y.sin().sum() for y in results if y.requires_grad)
        results += torch.autograd.grad(
            loss, leaves, create_graph=bool(more), materialize_grads=True
        )
    return results


def assert_same(ours, theirs, *arguments, order=1):
    """Each is a function or a model."""
    actual, expected = (
        [*outcome(f, arguments, [*module.parameters()], order), *module.buffers()]
        for f in (ours, theirs)
        for module in [f if isinstance(f, nn.Module) else nn.Module()]
    )
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def by_index_add(x, e):
    return x.new_zeros(x.shape).index_add(0, e[1], x[e[0]] * x[e[1]])


def by_index_put(x, e):
    src, dst = e
    return torch.zeros_like(x).index_put_((dst,), x.index_select(0, src), accumulate=True)


def by_scatter(x, e):
    spread = [each[:, None].expand(-1, x.size(1)) for each in e]
    messages = x.gather(0, spread[0])
    highest = x.cos().scatter_reduce(0, spread[1], messages, "amax", include_self=False)
    return highest, x.scatter_add(0, e[1].view(-1, 1).repeat(1, x.size(1)), messages)


def along_columns(x, e):
    return x.t().index_add(1, e[0], x.t()[..., e[1]].exp())


def with_more_edges(x, e):
    loops = torch.arange(x.size(0), device=x.device).repeat(2, 1)
    src, dst = torch.cat([e.flip(0), loops], 1)
    return x.index_add(0, dst, x[src]) / x.size(0)


@pytest.mark.parametrize(
    "function", [by_index_add, by_index_put, by_scatter, along_columns, with_more_edges]
)
def test_indexing_becomes_one_kept_graph_for_any_size(function, device, left, monkeypatch):
    made, from_edges = [], gnnc.CscGraph.from_edges
    monkeypatch.setattr(lookups, "graph_of", None)  # which makes a lookup
    run = compiled(function, dynamic=True)
    assert_same(run, function, *inputs(device=device))
    compilations = gnnc.stats().compilations
    monkeypatch.setattr(gnnc.CscGraph, "from_edges", lambda *a: made.append(a) or from_edges(*a))
    x, e = inputs(23, 60, device=device)
    for _ in range(2):
        assert_same(run, function, x, e)
    assert (len(made), gnnc.stats().compilations, left) == (1, compilations, [])
    e[0, :9] = 3
    assert_same(run, function, x, e)


class Net(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.convs, self.norm = nn.ModuleList([make(), make()]), nn.BatchNorm1d(4)

    def forward(self, x, edges):
        for conv in self.convs:
            x = self.norm(conv(x, edges)).relu_()
        return x.log_softmax(-1)


@pytest.mark.parametrize(
    ("make", "is_accelerated"),
    [
        (lambda: pyg.SAGEConv(4, 4), False),
        (lambda: pyg.TransformerConv(4, 2, heads=2), False),
        (lambda: pyg.GATConv(4, 2, heads=2), True),
        (lambda: pyg.GINConv(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))), True),
    ],
    ids=["sage", "transformer", "accelerated-gat", "accelerated-gin"],
)
def test_layers_in_a_loop_join_what_is_between_them(make, is_accelerated, device, left):
    theirs = Net(make).to(device, torch.float64)
    ours = copy.deepcopy(theirs)
    run = compiled(gnnc.pyg.accelerate(ours) if is_accelerated else ours, fullgraph=True)
    assert_same(run, theirs, *inputs(device=device))
    assert not left


def test_a_recorded_layer_follows_its_attributes_and_breaks_the_graph_if_it_must():
    theirs = nn.ModuleList([pyg.GCNConv(4, 4), pyg.SAGEConv(4, 4, aggr="mul")]).double()
    ours = gnnc.pyg.accelerate(copy.deepcopy(theirs))

    def through(layers):
        return lambda x, e: layers[1](layers[0](x, e).tanh(), e)

    run = torch.compile(through(ours), backend="gnnc")
    for normalize in True, False:
        ours[0].normalize = theirs[0].normalize = normalize
        assert_same(run, through(theirs), *inputs())
    first, second = gnnc.pyg.explain(ours).splitlines()
    assert first.endswith("compiled")
    assert "runs in PyG" in second


def mixed(x, e):
    y = by_index_add(x, e).t()
    y = torch.erfinv(y.tanh() / 2).cumprod(1).sinh().t()
    return by_index_add(y, e).t()


def test_second_derivatives_pass_through_inductor(device, left):
    run, (x, e) = compiled(mixed), inputs(device=device)
    for order in 1, 2:
        assert_same(run, mixed, x, e, order=order)
    assert run(x, e).stride() == mixed(x, e).stride()
    assert len(left) == 1
    assert "erfinv" in left[0]
    assert "index_add" not in left[0]


def test_a_second_derivative_refuses_random_numbers_that_it_cannot_repeat():
    run = compiled(lambda x, e: by_index_add(torch.erfinv(x.tanh() * torch.rand_like(x)), e))
    with pytest.raises(NotImplementedError, match="random numbers"):
        outcome(run, inputs(), order=2)


def test_forces_inside_the_graph(device, monkeypatch):
    def forces(x, e):
        return -torch.autograd.grad(by_index_add(x.t().sin().t(), e).sum(), x, create_graph=True)[0]

    monkeypatch.setattr(torch._dynamo.config, "trace_autograd_ops", True)
    assert_same(compiled(forces, fullgraph=True), forces, *inputs(device=device))


def test_a_model_without_a_graph_goes_to_inductor_whole(left, monkeypatch):
    monkeypatch.setattr(backend, "inductor_with", lambda *_: lambda m, _: left.append(m) or m)
    table, ids = nn.Parameter(torch.randn(9, 4)), torch.tensor([1, 5, 1])
    assert compiled(lambda: table[ids].softmax(0))().shape == (3, 4)
    assert [node.name for node in left[0].graph.nodes][-3:] == ["getitem", "softmax", "output"]


def test_a_histogram_is_no_graph(left):
    def histogram(ids):
        return ids.new_zeros(6).index_add(0, ids, torch.ones_like(ids))

    assert compiled(histogram)(torch.tensor([1, 5, 1])).tolist() == [0, 2, 0, 0, 0, 1]
    assert "index_add" in left[0]


def test_explain_names_the_lines_and_the_reasons():
    def attending(x, e):
        x = by_index_add(x, e).view(2, 32, 32)
        scores = x @ x.mT
        return scores.softmax(-1)

    lines = gnnc.torch.explain(attending, *inputs(64, 99, 32)).splitlines()
    assert lines[0] == "Graph 1:"
    assert lines[1].split()[0] == "gnnc"
    assert "index_add(0, e[1]" in lines[1]
    assert lines[2].split()[0] == "Inductor"
    assert lines[2].endswith("scores = x @ x.mT")
    assert lines[3].strip() == "takes matmul, since it multiplies two large activations"


def test_strict_refuses_a_scatter_that_is_left():
    def product(x, e):
        return x.index_reduce(0, e[1], x[e[0]], "prod")

    with pytest.raises(Exception, match=r"index_reduce at .*test_backend.py:\d+, since .*'prod'"):
        compiled(product)(*inputs())
    assert_same(torch.compile(product, backend="gnnc"), product, *inputs())


def test_indices_keep_the_rules_of_their_calls(device):
    run, (x, e) = compiled(by_index_put), inputs(device=device)
    e[1, 3] = -2
    assert_same(run, by_index_put, x, e)
    e[0, 5] = 11
    with pytest.raises(IndexError, match="index 11, at position 5") as raised:
        run(x, e)
    assert "index_select(0, src)" in raised.value.__notes__[0]


def test_edges_that_the_model_edits_are_read_at_each_use():
    def function(x, e):
        e = e.clone()
        y = by_index_add(x, e)
        e[0] = e[1].flip(0)
        return by_index_add(y, e)

    x, e = inputs()
    torch.testing.assert_close(compiled(function)(x.detach(), e), function(x.detach(), e))


def test_a_checkpoint_is_entered_and_an_autograd_function_is_not(left):
    class Scatter(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, e: by_index_add(x, e))
        backward = staticmethod(lambda ctx, cotangent: (cotangent, None))

    def function(x, e):
        return checkpoint(by_index_add, x.sin(), e, use_reentrant=False).cos()

    assert_same(compiled(function, fullgraph=True), function, *inputs())
    assert not left
    with pytest.raises(Exception, match="gnnc cannot look into autograd_function_apply"):
        compiled(lambda x, e: Scatter.apply(x, e))(*inputs())


def test_modes_hold_for_their_lines(device):
    layer = nn.Linear(4, 4, device=device)

    def function(x, e):
        with torch.no_grad():
            fixed = by_index_add(x, e)
        with torch.autocast(device, torch.bfloat16):
            narrow = layer(by_index_add(x, e))
        return fixed, narrow, by_index_add(x + fixed, e)

    x, e = inputs(device=device)
    actual, expected = (outcome(f, (x.float(), e)) for f in (compiled(function), function))
    assert [y.requires_grad for y in actual] == [y.requires_grad for y in expected]
    torch.testing.assert_close(actual[:3], expected[:3], rtol=0.02, atol=0.02)


_STEPS = (
    "{new} = {a} * 0.5 + {b}",
    "{new} = {a}.tanh()",
    "{new} = {a}.view(-1, 2, 2).view(-1, 4)",
    "{new} = {a}.t().contiguous().t()",
    "{new} = {a}.contiguous()",
    "{new} = torch.erfinv({a}.tanh() / 2)",
    "{new} = {a}.index_add(0, e[1], {b}[e[0]])",
    "{new} = {a}.index_add(0, e[0], {b}[e[1]])",
    "{a}.index_add_(0, e[1], {b}[e[0]])",
    "{a} += {b}.cos()",
    "{a}[:, 1:3] *= 0.5",
    "{a}[:, 0] = {b}[:, 2] + 1",
    "{a}[2:].atan_()",
    "F.leaky_relu({a}, 0.25, True)",
)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_views_and_edits(seed):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    for step in (*rng.choices(_STEPS, k=4), _STEPS[6], *rng.choices(_STEPS, k=6)):
        new = f"v{len(names)}"
        lines.append(step.format(new=new, a=rng.choice(names), b=rng.choice(names)))
        names += [new] * ("{new}" in step)
    scope = {"torch": torch, "F": F}
    exec("\n    ".join(["def f(x, y, e):", *lines, f"return {', '.join(names)}"]), scope)
    (x, e), (y, _) = inputs(), inputs()

    def run(function):
        with torch.no_grad():
            results = function(x.clone(), y.clone(), e)
            results[-1].neg_()  # which its aliases must see
        try:
            return results, outcome(lambda x, y: function(x.clone(), y.clone(), e), (x, y))
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)  # noqa: PT017
            return results, None

    expected = run(scope["f"])
    actual = run(torch.compile(scope["f"], backend="gnnc"))
    kept = 1 + (expected[1] is not None)
    torch.testing.assert_close(actual[:kept], expected[:kept], msg=lambda m: "\n".join([m, *lines]))
