"""A bad index that cannot be waited for, or a write that torch does not count, is never silent."""

import copy

import gnnc
import pytest
import torch
from support import assert_close
from torch.nn import functional
from torch_geometric import nn as pyg


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


total = gnnc.jit(lambda g, x: g.sum(g.src(x)))
rows = gnnc.jit(lambda ids, x: x[ids] * 2)
shifted_rows = gnnc.jit(lambda ids, x: x[ids + 1])
embedded = gnnc.jit(lambda ids, x: functional.embedding(ids, x))
loss = gnnc.jit(lambda labels, x: functional.cross_entropy(x[:3], labels))
counted = gnnc.jit(lambda labels, x: functional.one_hot(labels, 5) * x[:3])


@gnnc.jit
def tokens(ids, x):
    return gnnc.scan(lambda h, at: (h + x[0][at], None), gnnc.zeros(()), ids)[0]


def from_edges(ids, x):
    return total(gnnc.CscGraph.from_edges(torch.stack([ids, ids.flip(0).clamp(0, 3)]), 4), x)


def from_csc(ids, x):
    offsets = torch.arange(4, device=ids.device)
    return total(gnnc.CscGraph(offsets, ids, 4).reverse().reverse(), x)


def from_batch(ids, x):
    return total(gnnc.CscGraph.from_batch(ids, 4), x[:3])


# Each takes three indices and a 4 x 5 table, and has a bad index with its error.
CASES = {
    "edges": (from_edges, 4, r"edge_index\[0, 1\] is 4, but there are 4 source nodes"),
    "csc": (from_csc, -1, r"indices\[1\] is -1"),
    "batch": (from_batch, 7, r"batch\[1\] is 7"),
    "lookup": (rows, -9, "index -9, at position 1, is out of bounds for an axis of size 4"),
    "computed lookup": (shifted_rows, 3, "index 4, at position 1"),
    "embedding": (embedded, -1, "an embedding got a negative index"),
    "labels": (loss, 5, "label|class"),
    "one_hot": (counted, 5, "label|class"),
    "scan": (tokens, 5, "out of bounds for an axis of size 5"),
}


def inputs(device):
    torch.manual_seed(0)
    ids = torch.tensor([2, 0, 1], device=device)
    return ids, torch.randn(4, 5, device=device, requires_grad=True)


@pytest.mark.parametrize("name", CASES)
def test_under_torch_compile(device, name):
    function, bad, message = CASES[name]
    compiled = torch.compile(lambda *args: function(*args), fullgraph=True, backend="aot_eager")
    ids, x = inputs(device)
    expected = function(ids, x)
    assert compiled(ids, x).equal(expected)

    wrong = ids.clone()
    wrong[1] = bad
    if device == "cuda":
        assert compiled(wrong, x).isnan().all()
        torch.cuda.synchronize()
    with pytest.raises(ValueError, match=message):
        compiled(ids if device == "cuda" else wrong, x)
    y = compiled(ids, x)
    assert y.equal(expected)
    assert_close(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, expected)))


@pytest.mark.parametrize("use", [lambda g: g.edge_index, lambda g: g.in_degree()])
def test_integer_results_raise_too(device, use):
    compiled = torch.compile(lambda e: use(gnnc.CscGraph.from_edges(e, 3)), backend="aot_eager")
    good = torch.tensor([[0, 2], [1, 1]], device=device)
    assert compiled(good).equal(use(gnnc.CscGraph.from_edges(good, 3)))
    with pytest.raises(IndexError, match=r"edge_index\[0, 1\] is 4"):
        compiled(good * 2), gnnc.check()


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_in_a_replay(name):
    function, bad, message = CASES[name]
    ids, x = inputs("cuda")

    def step():
        y = function(ids, x)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        expected = step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        results = step()

    ids[1] = bad
    captured.replay()
    assert results[0].isnan().all()
    assert results[1].isnan().any()
    with pytest.raises(ValueError, match=message):
        gnnc.check()
    ids[1] = 0
    captured.replay()
    assert all(map(torch.equal, results, expected))


def write_through_data(tensor, values):
    tensor.data.copy_(values)


def write_in_another_library(tensor, values):
    cupy = pytest.importorskip("cupy")
    cupy.from_dlpack(tensor)[...] = cupy.from_dlpack(values)


def write_in_a_replay(tensor, values):
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        tensor.data.copy_(values)
    captured.replay()


def assert_never_stale(call, expected):
    y = call()
    assert y.isnan().all()
    with pytest.raises(ValueError, match="increment_version"):
        call()
    assert_close(call(), expected)


WRITES = [write_through_data, write_in_another_library, write_in_a_replay]


@pytest.mark.gpu
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("function", [rows, shifted_rows, loss])
@pytest.mark.parametrize("step", [1, 2])
def test_a_kept_lookup_is_verified(write, function, step):
    _, x = inputs("cuda")
    ids = torch.tensor([2, 0, 1], device="cuda").repeat_interleave(step)[::step]
    for _ in range(3):
        function(ids, x)
    others = ids.flip(0)
    write(ids, others)
    assert_never_stale(lambda: function(ids, x), function(others, x))


@pytest.mark.gpu
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("edges", [5, 3_000_000])
def test_a_kept_graph_is_verified(write, edges):
    torch.manual_seed(0)
    plain = pyg.GCNConv(5, 3).cuda()
    fast = gnnc.pyg.accelerate(copy.deepcopy(plain), strict=True)
    x, given = torch.randn(50_000, 5, device="cuda"), torch.randint(50_000, (2, edges)).cuda()
    for _ in range(3):
        assert_close(fast(x, given), plain(x, given))
    others = given.clone()
    others[1, -2] = (others[1, -2] + 1) % len(x)
    write(given, others)
    assert_never_stale(lambda: fast(x, given), plain(x, others))


@pytest.mark.gpu
def test_stale_edges_give_no_finite_gradient_and_nobody_waits():
    layer = gnnc.pyg.accelerate(pyg.SAGEConv(5, 3).cuda(), strict=True)
    x, edges = torch.randn(9, 5, device="cuda"), torch.randint(9, (2, 30), device="cuda")
    # CUDA sometimes waits when it instantiates a graph, so these steps must have made them all.
    for _ in range(8):
        layer(x, edges).sum().backward()
        layer.zero_grad()
    edges.data.copy_(edges.flip(1))
    torch.cuda._sleep(2_000_000_000)
    (slept := torch.cuda.Event()).record()
    layer(x, edges).sum().backward()
    assert not slept.query()
    assert layer.lin_l.weight.grad.isnan().all()
    with pytest.raises(ValueError, match="increment_version"):
        gnnc.check()


def test_a_counted_write_is_simply_seen(device):
    ids, x = inputs(device)
    rows(ids, x), rows(ids, x)
    ids.data.copy_(ids.flip(0))
    torch.autograd.graph.increment_version(ids)
    assert rows(ids, x).equal(x[ids] * 2)
