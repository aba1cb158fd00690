"""What only a real GPU shows: streams, capture, threads and very large arrays."""

import gc
from concurrent.futures import ThreadPoolExecutor

import gnnc
import numpy as np
import pytest
import torch
from support import assert_matches_reference, assert_no_wait, awkward_edges, values

pytestmark = pytest.mark.gpu


@gnnc.jit
def layer(g, x, weight):
    return g.max(g.src(x @ weight))


def step(edges_or_graph, x, weight):
    g = edges_or_graph
    if isinstance(g, torch.Tensor):
        g = gnnc.CscGraph.from_edges(g, len(x))
    y = layer(g, x, weight)
    return y.detach(), *torch.autograd.grad(y.square().sum(), (x, weight))


def problem(seed, nodes=500):
    edges = awkward_edges(np.random.default_rng(seed), nodes, nodes, 4000, hub=500).cuda()
    return edges, *(
        torch.randn(rows, 16, device="cuda", requires_grad=True) for rows in (nodes, 16)
    )


def assert_equal(actual, expected):
    assert all(a.equal(b) for a, b in zip(actual, expected, strict=True))


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_a_graph_large_enough_for_a_sorted_work_list(aggr):
    rng = np.random.default_rng(0)
    g = gnnc.CscGraph.from_edges(
        awkward_edges(rng, 9000, 7000, 200_000, hub=40_000).int(), (9000, 7000)
    )
    assert_matches_reference(
        lambda g, x: getattr(g, aggr)(g.src(x)), "cuda", g, values(rng, 9000, 4)
    )


def test_more_than_2_to_the_31_elements():
    rows, width = 2**24 + 2**20, 128
    if torch.cuda.mem_get_info()[0] < 50 << 30:
        pytest.skip("needs 50 GiB of GPU memory")
    x = torch.empty(rows, width, device="cuda").random_(-100, 100).requires_grad_()
    assert x.numel() > 2**31

    # Destination i has the sources rows - 1 - i and i.
    ids = torch.arange(rows, device="cuda", dtype=torch.int32)
    offsets = torch.arange(rows + 1, device="cuda", dtype=torch.int32) * 2
    g = gnnc.CscGraph(offsets, torch.stack([ids.flip(0), ids], 1).flatten(), rows)
    y = gnnc.agg_simple(g, node_features=x)
    (dx,) = torch.autograd.grad(y, x, x.detach())
    expected = x.detach().flip(0).add_(x.detach())
    assert y.equal(expected)
    assert dx.equal(expected)


def test_a_product_that_is_too_long_for_the_library():
    if torch.cuda.mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GiB of GPU memory")
    x = torch.zeros(2**31 + 8, 2, device="cuda", dtype=torch.half)
    marked = [0, 2**29 + 1, 2**30 + 3, 2**31 - 1, 2**31 + 7]
    for number, row in enumerate(marked):
        x[row, 0], x[row, 1] = number + 1, 1
    w = torch.tensor([[1, 2], [3, 4]], device="cuda", dtype=torch.half)
    few = torch.stack([x[row] for row in marked])

    y = gnnc.jit(lambda x, w: x @ w)(x, w)
    assert torch.stack([y[row] for row in marked]).equal(few @ w)
    assert sum(part.sum().item() for part in y.split(2**29)) == (few @ w).sum().item()
    assert gnnc.jit(lambda x, y: x.T @ y)(x, y).equal(few.T @ (few @ w))


def test_runs_on_the_callers_stream():
    edges, x, weight = problem(0)
    expected = step(edges, x, weight)
    g, late = gnnc.CscGraph.from_edges(edges, len(x)), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        # Any other stream would read zeros, and the graph's derived arrays are made here too.
        torch.cuda._sleep(200_000_000)
        late.copy_(x.detach())
        y = layer(g, late, weight.detach())
    on_default = layer(g, x.detach(), weight.detach())
    side.synchronize()
    assert_equal((y, on_default), (expected[0], expected[0]))


def test_a_warm_call_does_not_synchronise():
    edges, x, weight = problem(0)
    g = gnnc.CscGraph.from_edges(edges, len(x))
    step(g, x, weight)
    with assert_no_wait():
        fresh = gnnc.CscGraph(g.offsets, g.indices, len(x), g.map_csc_to_coo, validate=False)
        step(fresh, x, weight)


def test_capture_replays_with_a_new_graph():
    edges, x, weight = problem(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        step(edges, x, weight)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        g = gnnc.CscGraph.from_edges(edges, len(x))
        results = step(g, x, weight)
        gc.collect()
    edges.copy_(problem(1)[0])
    captured.replay()
    g.check()
    assert_equal(results, step(edges, x, weight))

    edges[0, 5] = 10**9
    captured.replay()
    assert all(result.isnan().all() for result in results)
    with pytest.raises(ValueError, match=r"edge_index\[0, 5\] is 1000000000"):
        g.check()


def test_what_a_capture_derives_is_not_kept():
    edges, x, _ = problem(0)
    g = gnnc.CscGraph.from_edges(edges, len(x))
    never_compiled = gnnc.jit(lambda g, x: g.min(g.src(x) * 1.25))
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        y = never_compiled(g, x.detach())
    before_replay = never_compiled(g, x.detach())
    captured.replay()
    assert y.equal(before_replay)
    assert y.any()


def test_warm_lookups_and_dropout_do_not_synchronise():
    edges, x, weight = problem(0)
    g, kinds = gnnc.CscGraph.from_edges(edges, len(x)), torch.arange(len(x), device="cuda") % 16

    @gnnc.jit
    def f(x, edges):
        return g.sum(gnnc.dropout(x[edges[0]] * weight[g.dst(kinds)], 0.5)) + weight[kinds]

    def train():
        (dx,) = torch.autograd.grad(f(x, edges).square().sum(), x, create_graph=True)
        dx.square().sum().backward()

    train()
    with assert_no_wait():
        train()


def test_a_replay_reads_new_indices_and_parameters():
    _, x, _ = problem(0)
    ids = torch.randint(len(x), (300,), device="cuda")
    f = gnnc.jit(lambda ids: x[ids] * 2)

    def step():
        y = f(ids)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        results = step()
    ids.random_(-len(x), len(x))
    x.data.add_(1)
    captured.replay()
    assert results[0].equal(x[ids] * 2)
    assert_equal(results, step())


def test_each_replay_draws_a_new_dropout_mask():
    x = torch.ones(1000, device="cuda")
    gnnc.dropout(x, 0.5)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        y = gnnc.dropout(x, 0.5)
    # torch writes the old seed on the capturing stream, which could overtake the first replay's.
    torch.cuda.synchronize()

    def replayed():
        captured.replay()
        return y.clone()

    torch.manual_seed(0)
    first, second = replayed(), replayed()
    torch.manual_seed(0)
    assert not first.equal(second)
    assert replayed().equal(first)


def test_gradients_and_lookups_of_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    scale = cupy.asarray([1.0, 2.0, 3.0])
    gradient = gnnc.grad(lambda x, ids: (x * (scale * 2))[ids].sum())
    x, ids = cupy.ones(3), cupy.asarray([2, -1, 0])
    assert gradient(x, ids).tolist() == [2, 0, 12]
    scale += 1
    assert gradient(x, ids).tolist() == [4, 0, 16]
    pool = gnnc.CscGraph.from_batch(cupy.asarray([1, 0, 1]), 2)
    assert pool.sum(scale).tolist() == [3, 6]


def test_threads_without_a_context():
    edges, x, weight = problem(0)
    g = gnnc.CscGraph.from_edges(edges, len(x))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: layer(g, x.detach(), weight.detach()), range(32)))
    assert_equal(results, [step(edges, x, weight)[0]] * 32)


def test_tf32_follows_torch():
    x = torch.full((256, 256), 1 + 2**-14, device="cuda")
    product = gnnc.jit(lambda a, b: a @ b)
    assert product(x, torch.eye(256, device="cuda")).equal(x)
    torch.set_float32_matmul_precision("high")
    try:
        assert product(x, torch.eye(256, device="cuda")).equal(torch.ones_like(x))
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("depth", "columns"), [(128, 256), (128, 16), (40, 129), (512, 512)])
@pytest.mark.parametrize("rows", [5000, 170_001])
def test_a_weights_gradient_sums_many_rows_exactly(rows, depth, columns, dtype):
    torch.manual_seed(0)
    x, seed = (torch.randint(-2, 3, (rows, n), device="cuda").to(dtype) for n in (depth, columns))
    weight = torch.ones(depth, columns, device="cuda", dtype=dtype, requires_grad=True)
    gnnc.jit(lambda x, weight: x @ weight)(x, weight).backward(seed)
    assert weight.grad.equal((x.double().T @ seed.double()).to(dtype))


def test_devices_must_agree():
    edges, x, weight = problem(0)
    g = gnnc.CscGraph.from_edges(edges, len(x))
    with pytest.raises(ValueError, match="x is on cpu, but g is on cuda:0"):
        layer(g, x.cpu(), weight)
    with pytest.raises(ValueError, match="has target='simt', but its arguments are on cuda:0"):
        gnnc.jit(layer, target="simt")(g, x, weight)


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = pytest.importorskip(library)
    g = gnnc.CscGraph.from_edges(xp.asarray([[0, 1, 2], [1, 1, 0]]), 3)
    x = xp.asarray([[1.0, 9.0], [2.0, 9.0], [4.0, 9.0]])[:, :1]
    y = gnnc.agg_simple(g, node_features=x)
    assert type(y) is type(x)
    assert y.tolist() == [[4], [3], [0]]
