"""A compiled function among threads, streams, captures and processes, and over a long life."""

import ctypes
import gc
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gnnc
import pytest
import torch
from support import assert_close


def network(g, x, weight):
    """Enough kernels to run as a CUDA graph, with a library call and two branches."""
    h = x @ weight
    for _ in range(2):
        h = gnnc.tanh(g.mean(g.src(h)) + g.reverse().sum(g.reverse().src(h)) / 4)
    return h


def in_torch(edges, x, weight):
    adjacency = x.new_zeros(len(x), len(x)).index_put_(tuple(edges), x.new_ones(()), True)
    mean = adjacency.T / adjacency.sum(0).clamp(min=1)[:, None]
    h = x @ weight
    for _ in range(2):
        h = torch.tanh(mean @ h + adjacency @ h / 4)
    return h


def step(function, graph, x, weight):
    y = function(graph, x, weight)
    return y.detach(), *torch.autograd.grad(y.square().sum(), (x, weight))


class Problem:
    def __init__(self, nodes, device):
        self.edges = torch.randint(nodes, (2, 3 * nodes), device=device)
        self.g = gnnc.CscGraph.from_edges(self.edges, nodes)
        self.x = torch.randn(nodes, 8, device=device, requires_grad=True)
        self.weight = (torch.randn(8, 8, device=device) / 4).requires_grad_()

    def run(self, function):
        return step(function, self.g, self.x, self.weight)

    def check(self, results):
        expected = step(in_torch, self.edges, self.x, self.weight)
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted)


@pytest.fixture
def f():
    torch.manual_seed(0)
    return gnnc.jit(network)


def test_from_a_new_thread(f, device):
    problem = Problem(50, device)
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            problem.check(pool.submit(problem.run, f).result())


@pytest.mark.parametrize("shares_graph", [True, False])
def test_from_eight_threads_at_once(f, device, shares_graph):
    problems = [Problem(50 + 7 * index * (not shares_graph), device) for index in range(8)]
    for problem in problems if shares_graph else ():
        problem.edges, problem.g = problems[0].edges, problems[0].g
    barrier = threading.Barrier(8)

    def work(index):
        # Half of them share the default stream.
        stream = torch.cuda.Stream() if device == "cuda" and index % 2 else None
        barrier.wait()
        with torch.cuda.stream(stream):
            return [problems[index].run(f) for _ in range(30)]

    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    synchronize()
    try:
        with ThreadPoolExecutor(8) as pool:
            runs = list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    synchronize()
    for problem, (first, *others) in zip(problems, runs, strict=True):
        problem.check(first)
        assert all(a.equal(b) for other in others for a, b in zip(first, other, strict=True))


@pytest.mark.gpu
def test_a_warm_call_moves_to_a_side_stream(f):
    problem = Problem(50, "cuda")
    late, weight = torch.zeros_like(problem.x), problem.weight.detach()
    for _ in range(5):
        f(problem.g, late, weight)
    expected = in_torch(problem.edges, problem.x.detach(), weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # so that any other stream would read zeros
        late.copy_(problem.x.detach())
        for y in [f(problem.g, late, weight) for _ in range(5)]:
            assert_close(y, expected)


@pytest.mark.gpu
def test_a_warm_function_is_captured_while_another_is_collected(f):
    problem, doomed = Problem(50, "cuda"), gnnc.jit(lambda *given: network(*given) * 2)
    other = Problem(60, "cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        for _ in range(5):
            problem.run(f)
            other.run(doomed)
    torch.cuda.synchronize()
    other.cycle = other, doomed
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=side):
        problem.run(f)
        del other, doomed
        assert gc.collect() > 0
        results = problem.run(f)
    for _ in range(2):
        problem.x.data.normal_()
        captured.replay()
        problem.check(results)
        problem.check(problem.run(f))


@pytest.mark.gpu
def test_under_reduce_overhead(f):
    problem = Problem(50, "cuda")
    problem.run(f)
    torch._dynamo.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    compiled = torch.compile(lambda *given: f(*given), mode="reduce-overhead", fullgraph=True)
    for _ in range(5):
        problem.x.data.normal_()
        torch.compiler.cudagraph_mark_step_begin()
        problem.check(problem.run(compiled))
    assert not counters["inductor"]["cudagraph_skips"]
    assert torch._inductor.cudagraph_trees.get_manager(0, False).roots


SCRIPT = """
import atexit, sys, threading, numpy as np, gnnc
g = gnnc.CscGraph.from_edges(np.array([[0, 1], [1, 1]]), 2)
x = np.ones((2, 3), np.float32)
if sys.argv[1] == "cuda":
    import torch
    g, x = g.to("cuda"), torch.tensor(x, device="cuda")
f = gnnc.jit(lambda g, x: g.sum(g.src(g.sum(g.src(g.sum(g.src(x)) + x)))))
def work():
    for _ in range(5):
        y = f(g, x)
    print(y.tolist()[1])
"""
PRINTED = "[4.0, 4.0, 4.0]\n"


def start(script, device, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT + script, device],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    printed, complaints = process.communicate(timeout=300)
    assert (process.returncode, complaints) == (0, "")
    return printed


def test_eight_processes_share_a_cold_cache(device, tmp_path):
    script = "print('ready', flush=True); input(); work()"
    processes = [start(script, device, GNNC_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [finish(process) for process in processes] == [PRINTED] * 8
    later = start("work(); print(gnnc.stats())", device, GNNC_CACHE_DIR=str(tmp_path))
    assert finish(later) == PRINTED + "Stats(compilations=0, links=0)\n"


def test_exit_is_clean(device):
    script = """
class Last:
    def __del__(self, f=f, g=g, x=x):
        f(g, x)
last = Last()
atexit.register(work)
work()
pending = [f(g, x) for _ in range(200)]
"""
    assert finish(start(script, device)) == PRINTED * 2


def test_exit_is_clean_while_daemon_threads_call():
    script = """
work()
double, large = gnnc.jit(lambda x: x * 2), np.ones((100_000, 4))
double(large)
def forever(function, *arguments):
    while True:
        function(*arguments)
for arguments in [(f, g, x), (double, large), (gnnc.CscGraph.from_edges, g.edge_index, 2)]:
    threading.Thread(target=forever, args=arguments, daemon=True).start()
work()
"""
    assert finish(start(script, "cpu", GNNC_NUM_THREADS="2")) == PRINTED * 2


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def memory_in_use(device):
    gc.collect()
    sys._clear_type_cache()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    used = {}
    if device == "cuda":
        torch.cuda.synchronize()
        used["tensor bytes"] = torch.cuda.memory_allocated()
        # The driver counts every process's memory.
        if "PYTEST_XDIST_WORKER" not in os.environ:
            used["driver bytes"] = -torch.cuda.mem_get_info()[0] - torch.cuda.memory_reserved()
    counts = mallinfo().counts
    return used | {"heap bytes": counts[4] + counts[7], "objects": sys.getallocatedblocks()}


def assert_no_growth(call, count, device):
    """The driver's heap grows in steps, so a run that meets one goes on, to spread it thinner."""
    # Less than the smallest allocation for each call.
    limits = {"tensor bytes": 0, "driver bytes": 0, "heap bytes": 4, "objects": 1 / 50}
    for _ in range(count // 10):
        call()
    before = memory_in_use(device)
    for calls in range(count, 6 * count, count):
        for _ in range(count):
            call()
        growth = {name: used - before[name] for name, used in memory_in_use(device).items()}
        if all(growth[name] <= limits[name] * calls for name in growth):
            return
    pytest.fail(f"{calls} calls took {growth}")


def test_a_leak_of_one_pointer_a_call_counts_as_growth():
    kept = []
    with pytest.raises(pytest.fail.Exception, match="heap bytes"):
        assert_no_growth(lambda: kept.append(None), 300_000, "cpu")


@pytest.mark.parametrize("sizes_change", [False, True])
def test_100_000_calls_grow_no_memory(device, sizes_change):
    f = gnnc.jit(lambda a, b: {"both": (a - b.mean(0), b - a.mean(0))})
    rows = torch.ones(340, 2, device=device)
    views = [rows[: count if sizes_change else 2] for count in range(2, 340)]
    pairs = (pair for _ in itertools.count() for pair in itertools.product(views, views))
    assert_no_growth(lambda: f(*next(pairs)), 100_000, device)


def test_training_on_new_graphs_grows_no_memory(f, device):
    problem, counts = Problem(20, device), itertools.cycle(range(20, 60))

    def train():
        g = gnnc.CscGraph.from_edges(problem.edges[:, : next(counts)], 20)
        step(f, g, problem.x, problem.weight)

    assert_no_growth(train, 3000, device)
