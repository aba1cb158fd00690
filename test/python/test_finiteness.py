"""A NaN or an infinity that the program never reads reaches no result, whatever is rewritten."""

import copy
from types import SimpleNamespace

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close, awkward_edges, device_of, results_and_gradients, values
from torch_geometric import nn as pyg
from torch_geometric.utils import softmax

NODES = 37
EDGES = awkward_edges(np.random.default_rng(0))
# Of the last three nodes, the first is only a source and the others have no edges.
UNREAD = slice(-2, None)


def eager_graph(edges):
    def total(messages, where=None):
        kept = messages if where is None else torch.where(where[:, None], messages, 0)
        return kept.new_zeros(NODES, kept.shape[1]).index_add(0, edges[1], kept)

    return SimpleNamespace(src=lambda x: x[edges[0]], dst=lambda x: x[edges[1]], sum=total)


def derivatives(function, arrays, order):
    """The result and the gradients of each order. Nodes without edges get NaN for a cotangent."""
    found = [function(*arrays)]
    outputs, rng = found[:], np.random.default_rng(0)
    for _ in range(order):
        seeds = [values(rng, *y.shape, grad=False).to(y) for y in outputs]
        for seed in seeds:
            if len(seed) == NODES:
                seed[UNREAD] = torch.nan
        gradients = torch.autograd.grad(outputs, arrays, seeds, create_graph=order > 1)
        found += gradients
        outputs = [each for each in gradients if each.requires_grad]
    return found


def assert_finite_as_in_torch(function, target, arrays, order, mask=None):
    def placed(device, dtype):
        return [x.detach().to(device, dtype).requires_grad_() for x in arrays]

    device, compiled = device_of(target), gnnc.jit(function, target=target)
    g = gnnc.CscGraph.from_edges(EDGES, NODES).to(device)
    masks = [] if mask is None else [mask]
    actual = derivatives(
        lambda *xs: compiled(g, *xs, *(m.to(device) for m in masks)),
        placed(device, arrays[0].dtype),
        order,
    )
    expected = derivatives(
        lambda *xs: function(eager_graph(EDGES), *xs, *masks), placed("cpu", torch.float64), order
    )
    for got, wanted in zip(actual, expected, strict=True):
        assert wanted.isfinite().all()
        assert_close(got.detach().cpu(), wanted.detach())


# Each has the shapes of its weights. The features are 8 wide.
PROGRAMS = {
    "moved": (lambda g, x, w: (g.src(x) @ w).sin(), (8, 8)),
    "split": (
        lambda g, x, w: g.sum((torch.cat([g.dst(x), g.src(x) - g.dst(x)], 1) @ w).sin()),
        (16, 4),
    ),
    "joined": (lambda g, x, v, w: (g.src(x) @ v) * (g.dst(x) @ w), (8, 4), (8, 4)),
    "network": (lambda g, x, v, b, w: ((g.dst(x) @ v + b).tanh() @ w).sin(), (8, 8), (8,), (8, 5)),
    "scores": (lambda g, x, a: (g.src(x) * a).sum(1).sin(), (8,)),
    "projected-first": (lambda g, x, w: (g.sum(g.src(x)) @ w)[:30].sin(), (8, 3)),
    "summed-first": (lambda g, x, w, b: g.sum(g.src(x).sin() @ w + b.sin()), (8, 16), (16,)),
    "summed-on-edges": (
        lambda g, x, w, b: g.sum((g.src(x) * g.dst(x)) @ w + b.sin()),
        (8, 6),
        (6,),
    ),
}


def arrays_for(shapes, dtype=torch.float32):
    rng = np.random.default_rng(0)
    x = values(rng, NODES, 8, dtype=dtype, grad=False) / 4
    x[UNREAD] = torch.tensor([[torch.nan], [torch.inf]])
    return [x, *(values(rng, *shape, dtype=dtype) / 4 for shape in shapes)]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_nodes_without_edges(target, name, order):
    function, *shapes = PROGRAMS[name]
    assert_finite_as_in_torch(function, target, arrays_for(shapes), order)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(target, dtype):
    assert_finite_as_in_torch(lambda g, x, w: g.src(x) @ w, target, arrays_for([(8, 6)], dtype), 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x, w, kept: (torch.where(kept[:, None], g.src(x), 0) @ w).sin(),
        lambda g, x, w, kept: (g.sum(g.src(x), where=kept) @ w)[:30],
    ],
)
def test_a_node_whose_edges_are_all_masked(target, function):
    arrays = arrays_for([(8, 5)])
    arrays[0][3] = torch.nan
    assert_finite_as_in_torch(function, target, arrays, 1, EDGES[0] != 3)


def test_attention_gives_0_where_the_sum_masks_every_edge(target):
    @gnnc.jit(target=target)
    def attend(g, x, kept):
        return g.sum(g.softmax(g.dst(x)[:, :1] * g.src(x)[:, :1]) * g.src(x), where=kept)

    (x,) = arrays_for([])
    x[3], edges = torch.nan, EDGES[:, EDGES[0] != 3]
    kept = edges[1] != 3
    scores = x[edges[0], 0] * x[edges[1], 0]
    messages = softmax(scores, edges[1], num_nodes=NODES)[:, None] * x[edges[0]]
    g = gnnc.CscGraph.from_edges(edges, NODES)
    arguments = [each.to(device_of(target)) for each in (g, x, kept)]
    assert not kept.all()
    assert_close(attend(*arguments).cpu(), eager_graph(edges).sum(messages, kept))
    assert attend.explain(*arguments).count("walk by") == 1


def test_a_step_of_a_scan(target):
    def function(g, x, w):
        def step(h, _):
            return g.sum((g.src(h) @ w + g.dst(x) @ w).sin()), None

        if isinstance(g, SimpleNamespace):
            return step(step(x, None)[0], None)[0]
        return gnnc.scan(step, x, length=2)[0]

    assert_finite_as_in_torch(function, target, arrays_for([(8, 8)]), 1)


@pytest.mark.parametrize("node", [3, -1])
@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.EdgeConv(torch.nn.Linear(16, 4), aggr="sum"),
        lambda: pyg.SAGEConv(8, 4),
        lambda: pyg.CGConv(8),
    ],
)
def test_a_layer_has_its_nans_where_pyg_does(device, make, node):
    torch.manual_seed(0)
    layer, x, edges = make().to(device), torch.randn(NODES, 8).to(device), EDGES.to(device)
    x[node, 2] = torch.nan
    fast = gnnc.pyg.accelerate(copy.deepcopy(layer), strict=True)
    for each in (layer, fast):
        each(x, edges)[:30].sum().backward()
    for got, wanted in zip(fast.parameters(), layer.parameters(), strict=True):
        assert_close(got.grad, wanted.grad)


def test_a_long_sum_is_mended_accurately(target):
    rng, nodes = np.random.default_rng(0), 3000
    g = gnnc.CscGraph.from_edges(torch.arange(1, nodes).repeat(2, 1), nodes).to(device_of(target))
    x, w = torch.tensor(rng.random((nodes, 5)), dtype=torch.float32), torch.ones(5, 3)
    x[0], w = torch.nan, w.to(g.device).requires_grad_()
    gnnc.jit(lambda g, x, w: g.src(x) @ w, target=target)(g, x.to(g.device), w).sum().backward()
    assert_close(w.grad.cpu(), x[1:].double().sum(0)[:, None].expand(5, 3))


def test_only_a_weight_that_is_trained_and_moved_costs_a_kernel():
    g, (x, w) = gnnc.CscGraph.from_edges(EDGES, NODES), arrays_for([(8, 8)])
    moved, written = gnnc.jit(lambda g, x, w: g.src(x) @ w), gnnc.jit(lambda g, x, w: g.src(x @ w))
    assert "_blanks" in moved.explain(g, x, w)
    assert "_blanks" not in written.explain(g, x, w)
    assert "_blanks" not in moved.explain(g, x.requires_grad_(), w.detach())


SUMS = {
    "widened": lambda g, x, w, b, kept: g.sum(g.src(x) @ w),
    "biased": lambda g, x, w, b, kept: g.sum((g.src(x) * g.dst(x)) @ w + b),
    "masked": lambda g, x, w, b, kept: g.sum(g.src(x)[:, :1] * (g.src(x) @ w), where=kept),
    "two-hops": lambda g, x, w, b, kept: g.sum(g.src(g.sum(g.src(x) @ w, where=kept))),
    "one-term": lambda g, x, w, b, kept: g.sum(g.src(b + x[:, :1]) - (g.src(x) * g.dst(x)) @ w),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_weight_that_is_not_finite_spares_nodes_without_messages(target, name):
    x, w, b = (each.detach().abs() + 1 for each in arrays_for([(8, 64), (64,)]))
    w[2, 1], w[5, 3], x[UNREAD] = torch.nan, torch.inf, 1
    # The only source of node 4 is node 3, whose own edges are all masked.
    edges = torch.cat([EDGES[:, EDGES[1] != 4], torch.tensor([[3], [4]])], 1)
    arguments = [gnnc.CscGraph.from_edges(edges, NODES), x, w, b, edges[1] != 3]
    actual = gnnc.jit(SUMS[name], target=target)(*(a.to(device_of(target)) for a in arguments))
    assert_close(actual.cpu(), SUMS[name](eager_graph(edges), *arguments[1:]))


def test_that_mask_joins_the_next_kernel_and_costs_the_gradient_nothing():
    g, (x, w, b) = gnnc.CscGraph.from_edges(EDGES, NODES), arrays_for([(8, 16), (16,)])
    moved = gnnc.jit(lambda g, x, w, b: g.sum(g.src(x) @ w) + b)
    written = gnnc.jit(lambda g, x, w, b: g.sum(g.src(x)) @ w + b)
    assert moved.explain(g, x, w, b).count("_map:") == written.explain(g, x, w, b).count("_map:")


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("checkpoint", [False, True])
def test_work_that_leaves_a_scan_of_no_steps(target, steps, checkpoint):
    def step(h, x, u, w):
        return (h + u @ w).sin() * x @ w.exp() + u.log()

    def scanned(h, xs, u, w):
        return gnnc.scan(lambda h, x: (step(h, x, u, w), None), h, xs, checkpoint=checkpoint)[0]

    def looped(h, xs, u, w):
        for x in xs:
            h = step(h, x, u, w)
        return h + sum(each[:0].sum() for each in (xs, u, w))

    rng = np.random.default_rng(0)
    arrays = [values(rng, *shape) / 4 for shape in [(5, 4), (steps, 5, 4), (5, 4), (4, 4)]]
    arrays[2] = arrays[2] + 1
    if steps == 0:
        arrays[2][0, :2], arrays[3][1, 1] = torch.tensor([torch.nan, 0]), torch.inf
    actual = results_and_gradients(scanned, target, arrays)
    for got, wanted in zip(actual, derivatives(looped, arrays, 1), strict=True):
        assert wanted.isfinite().all()
        assert_close(got, wanted.detach())


@pytest.mark.parametrize("in_scan", [False, True])
@pytest.mark.parametrize("spoilt", ["input", "weight"])
def test_a_joined_product_that_gets_no_cotangent(target, spoilt, in_scan):
    def step(h, x, u, v, w):
        return (h + x @ u).tanh() + (x @ w).sin(), (x @ v + h.detach()).cos()

    def compiled(h, xs, *weights):
        if in_scan:
            return gnnc.scan(lambda h, x: step(h, x, *weights), h, xs)
        return step(h, xs, *weights)

    def eager(h, xs, *weights):
        for x in xs if in_scan else [xs]:
            h, _ = step(h, x, *weights)
        return (h,)

    rng = np.random.default_rng(0)
    arrays = [values(rng, *shape) / 4 for shape in [(5, 4), (2, 5, 8), (8, 4), (8, 4), (8, 4)]]
    arrays[1 if spoilt == "input" else 3].view(-1)[3] = torch.nan
    found = []
    for function, device in (gnnc.jit(compiled, target=target), device_of(target)), (eager, "cpu"):
        leaves = [x.detach().to(device).requires_grad_() for x in arrays]
        found.append(
            torch.autograd.grad(function(*leaves)[0].sum(), leaves, materialize_grads=True)
        )
    for got, wanted in zip(*found, strict=True):
        assert_close(got.cpu(), wanted)
