import sys

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close, awkward_edges, tf32_allowed
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


@gnnc.jit
def layer(g, x, weight, scale=1.0):
    g = g.add_self_loops()
    return gnnc.relu(g.max(g.src(x @ weight)) * scale) / g.in_degree()[:, None]


def problem(device, nodes=37, num_edges=150, seed=0):
    torch.manual_seed(seed)
    edges = awkward_edges(np.random.default_rng(seed), nodes, nodes, num_edges).to(device)
    x, weight = (torch.randn(rows, 8, device=device, requires_grad=True) for rows in (nodes, 8))
    return edges, x, weight


def with_gradients(function, *arguments):
    y = function(*arguments)
    inputs = [x for x in arguments if getattr(x, "requires_grad", False)]
    return y.detach(), *torch.autograd.grad(y.square().sum(), inputs)


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(got, wanted)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


def test_two_forwards_before_one_backward(device):
    edges, x, weight = problem(device)
    other_edges, other_x, _ = problem(device, 50, 90, seed=1)
    g, other = gnnc.CscGraph.from_edges(edges, 37), gnnc.CscGraph.from_edges(other_edges, 50)
    _, dx, first = with_gradients(layer, g, x, weight)
    _, other_dx, second = with_gradients(layer, other, other_x, weight)

    (layer(g, x, weight).square().sum() + layer(other, other_x, weight).square().sum()).backward()
    assert_same((x.grad, other_x.grad, weight.grad), (dx, other_dx, first + second))


def test_editing_a_saved_input_is_noticed():
    edges, x, weight = problem("cpu")
    features = x * 1
    y = layer(gnnc.CscGraph.from_edges(edges, 37), features, weight)
    features.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_unused_result_does_not_reach_the_gradient(device):
    x = torch.tensor([0.0, 4.0], device=device, requires_grad=True)
    doubled, mask, root = gnnc.jit(lambda x: (x * 2, x > 0, gnnc.sqrt(x)))(x)
    assert not mask.requires_grad
    assert torch.autograd.grad(doubled.sum(), x, retain_graph=True)[0].tolist() == [2, 2]
    assert torch.autograd.grad(root.sum(), x)[0].tolist() == [float("inf"), 0.25]


def test_editing_a_numpy_argument_does_not_reach_backward():
    x, w = torch.ones(2, requires_grad=True), np.float32([1, 2])
    y = gnnc.jit(lambda x, w: x * w)(x, w)
    w *= 5
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 2]


def test_a_sum_saves_no_tensor():
    edges, x, _ = problem("cpu")
    y = gnnc.agg_simple(gnnc.CscGraph.from_edges(edges, 37), node_features=x)
    assert y.grad_fn.saved_tensors == ()


def test_tf32_selects_a_variant():
    edges, x, weight = problem("cpu")
    arguments = gnnc.CscGraph.from_edges(edges, 37), x, weight
    emulated = gnnc.jit(layer, target="simt")

    def allows(f, *arguments):
        return "gnn.tf32" in f.mlir(*arguments, stage="traced")

    assert not allows(emulated, *arguments)
    with tf32_allowed():
        assert allows(emulated, *arguments)
        assert not allows(layer, *arguments)
        assert not allows(gnnc.jit(gnnc.relu, target="simt"), x)
        y = emulated(*arguments)
    assert not allows(emulated, *arguments)
    compilations = gnnc.stats().compilations
    y.sum().backward()
    assert gnnc.stats().compilations == compilations


def test_explain_names_the_per_edge_tensors():
    edges, x, _ = problem("cpu")
    g = gnnc.CscGraph.from_edges(edges, 37)
    fused = gnnc.jit(lambda g, x: g.sum(g.src(x))).explain(g, x)
    assert fused.count("no per-edge tensor is stored") == 2
    stored = gnnc.jit(lambda g, x: g.src(x)).explain(g, x.detach())
    assert "no per-edge tensor is stored" not in stored
    assert len(stored.splitlines()) == 3


def test_an_error_points_at_the_users_line():
    linear = torch.nn.Linear(3, 3)

    def wrong_width(x):
        return linear(x)

    with pytest.raises(ValueError, match="equal sizes") as caught:
        gnnc.jit(wrong_width)(torch.ones(2, 4))
    line = wrong_width.__code__.co_firstlineno + 1
    assert caught.value.__notes__ == [f"at {__file__}:{line}: return linear(x)"]


def test_a_diagnostic_points_at_the_users_line():
    def malformed(x):
        node = x.tracer.operation("gnn.reshape {0} : {t0} -> {r}", [x.node], [], "float32")
        return type(x)(node)

    with pytest.raises(ValueError, match=r"error: 'gnn\.reshape'") as caught:
        gnnc.jit(malformed)(torch.ones(2, 4))
    (note,) = caught.value.__notes__
    assert note.startswith(f"at {__file__}:{malformed.__code__.co_firstlineno + 1}: node = ")


def test_modes_and_checkpointing(device):
    edges, x, weight = problem(device)
    g = gnnc.CscGraph.from_edges(edges, 37)
    with torch.inference_mode():
        inferred = layer(g, x, weight)
    expected = with_gradients(layer, g, x, weight)
    assert not inferred.requires_grad
    assert inferred.equal(expected[0])
    assert_same(
        with_gradients(lambda *a: checkpoint(layer, *a, use_reentrant=False), g, x, weight),
        expected,
    )


def test_a_lazily_negated_tensor():
    x = torch.complex(torch.zeros(1), torch.ones(1)).conj().imag
    assert x.is_neg()
    assert gnnc.relu(x).item() == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(device, dtype):
    edges, x, weight = problem(device)
    g = gnnc.CscGraph.from_edges(edges, 37)
    smooth = gnnc.jit(lambda g, x, weight: g.mean(g.src(x @ weight)))
    with torch.autocast(device, dtype):
        y, *gradients = with_gradients(smooth, g, x, weight)
        mixed = gnnc.agg_simple(g, node_features=x @ weight, concat_features=x)
        assert gnnc.agg_simple(g, node_features=x).dtype == torch.float32
    assert (y.dtype, mixed.dtype, gradients[0].dtype) == (dtype, torch.float32, torch.float32)
    for got, wanted in zip((y, *gradients), with_gradients(smooth, g, x, weight), strict=True):
        assert_close(got, wanted, tolerance=2 * torch.finfo(dtype).eps)


def test_fake_and_meta_tensors(device):
    with FakeTensorMode():
        edges = torch.empty(2, 90, dtype=torch.int32, device=device)
        x, weight = (
            torch.empty(*shape, device=device, requires_grad=True) for shape in ((20, 8), (8, 3))
        )
        results = with_gradients(layer, gnnc.CscGraph.from_edges(edges, 20), x, weight)
    assert [tuple(r.shape) for r in results] == [(20, 3), (20, 8), (8, 3)]
    assert {r.device.type for r in results} == {device}

    g = gnnc.CscGraph.from_edges(torch.empty(2, 9, dtype=torch.int64, device="meta"), (4, 5))
    assert gnnc.agg_simple(g, node_features=torch.empty(4, 2, device="meta")).shape == (5, 2)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "gnnc":
            self.calls.append((operator, _pytree.tree_map_only(torch.Tensor, torch.detach, args)))
        return operator(*args, **(kwargs or {}))


def test_opcheck_of_every_operator_call(device):
    edges, x, weight = problem(device)
    with Recorder() as recorder:
        with_gradients(layer, gnnc.CscGraph.from_edges(edges, 37).remove_self_loops(), x, weight)
    assert {str(operator) for operator, _ in recorder.calls} == {
        "gnnc.run.default",
        "gnnc.derive.default",
    }
    for operator, args in recorder.calls:
        torch.library.opcheck(operator, args)


def test_opcheck_with_gradients(device):
    def aggregate(offsets, indices, x):
        return gnnc.agg_simple(
            gnnc.CscGraph(offsets, indices, x.shape[0]), node_features=x, aggr="max"
        )

    edges, x, _ = problem(device)
    g = gnnc.CscGraph.from_edges(edges, 37)
    with torch.library._scoped_library("gnnc_test", "FRAGMENT") as library:
        library.define("aggregate(Tensor offsets, Tensor indices, Tensor x) -> Tensor")
        library.impl("aggregate", aggregate, "CompositeImplicitAutograd")
        outcome = torch.library.opcheck(torch.ops.gnnc_test.aggregate, (g.offsets, g.indices, x))
    assert set(outcome.values()) == {"SUCCESS"}


def given_graph(g, x, weight):
    return gnnc.agg_simple(
        g, node_features=layer(g, x, weight, 0.5).tanh(), concat_features=x, aggr="mean"
    )


def from_edges(edges, x, weight):
    return given_graph(gnnc.CscGraph.from_edges(edges, x.shape[0]).reverse(), x, weight)


def from_offsets(csc, x, weight):
    return given_graph(gnnc.CscGraph(*csc, x.shape[0]), x, weight)


def test_dynamo_never_copies_the_table_of_modules(monkeypatch):
    """Its copy fails if another thread imports something meanwhile, as Inductor's may."""
    builder, wrapped = torch._dynamo.variables.builder.VariableBuilder, []
    wrap = builder._wrap
    monkeypatch.setattr(builder, "_wrap", lambda self, x: wrapped.append(x) or wrap(self, x))
    torch.compile(from_edges, fullgraph=True, backend="eager")(*problem("cpu"))
    assert wrapped
    assert not any(value is sys.modules for value in wrapped)


@gnnc.jit(static_argnames="hops")
def replacing_loops(g, x, weight, hops=2):
    g = g.add_self_loops(replace=True)
    for _ in range(hops):
        x = g.mean(g.src(x @ weight))
    return x / g.num_edges


@pytest.mark.parametrize(
    ("function", "make", "backend"),
    [
        (given_graph, gnnc.CscGraph.from_edges, "inductor"),
        (given_graph, lambda *a: gnnc.CscGraph.from_edges(*a).prepare(), "aot_eager"),
        (given_graph, gnnc.CscGraph.from_edges, "eager"),
        (from_edges, lambda edges, _: edges, "aot_eager"),
        (
            from_offsets,
            lambda *a: ((g := gnnc.CscGraph.from_edges(*a)).offsets, g.indices),
            "aot_eager",
        ),
        (lambda *a: replacing_loops(*a, hops=3), gnnc.CscGraph.from_edges, "inductor"),
    ],
)
@pytest.mark.parametrize("dynamic", [True, None])
def test_compile_with_changing_sizes(device, function, make, backend, dynamic):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend=counter)
    for step, (nodes, num_edges) in enumerate([(37, 330), (50, 2900), (21, 40), (300, 70_000)]):
        edges, x, weight = problem(device, nodes, num_edges, seed=step)
        actual = with_gradients(compiled, make(edges, nodes), x, weight)
        assert_same(actual, with_gradients(function, make(edges, nodes), x, weight))
        if step == 0:
            compilations = gnnc.stats().compilations
    assert counter.frame_count == (1 if dynamic else 2)
    assert gnnc.stats().compilations == compilations


def test_a_graph_is_a_pytree():
    edges, x, weight = problem("cpu")
    g = gnnc.CscGraph.from_edges(edges, 37).prepare()
    twin = _pytree.tree_map_only(torch.Tensor, torch.clone, g)
    assert twin.offsets is not g.offsets
    assert layer(twin, x, weight).equal(layer(g, x, weight))
