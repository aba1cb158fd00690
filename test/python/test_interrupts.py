"""Ctrl-C, and other signals, during long native work."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
import time

import gnnc
import numpy as np
import pytest
import torch
from gnnc import _native
from gnnc._base.nvidia import add_nvidia_folders
from gnnc._runtime import programs

# Each piece of work here would take many times as long, so this is no test of speed.
PATIENCE = 5


@contextlib.contextmanager
def signalled(handler, after=0.3):
    before = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, before)


def assert_stopped(work, after=0.3):
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler, after):
        work()
    assert time.monotonic() - start < after + PATIENCE


@pytest.fixture(params=[1, 3])
def threads(request):
    before = gnnc.get_num_threads()
    gnnc.set_num_threads(request.param)
    yield
    gnnc.set_num_threads(before)


def points(count):
    return np.random.default_rng(0).random((count, 64), dtype="float32")


def assert_nearest(graph, x):
    distances = torch.cdist(*[torch.as_tensor(x).double()] * 2).fill_diagonal_(torch.inf)
    assert graph.indices.tolist() == distances.argmin(1).tolist()


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_one_long_kernel_stops(threads, convert):
    small, large = convert(points(50)), convert(points(400_000))
    gnnc.knn_graph(small, 1)
    assert_stopped(lambda: gnnc.knn_graph(large, 1))
    assert_nearest(gnnc.knn_graph(small, 1), small)


@pytest.mark.parametrize("target", ["cpu", "simt", "reference"])
def test_a_long_scan_stops(target):
    @gnnc.jit(target=target)
    def turn(steps, x, w):
        return gnnc.scan(lambda h, _: (gnnc.tanh(h @ w), None), x, steps)[0]

    x, w = points(256), points(64) / 64
    turn(np.zeros((2, 1), "float32"), x, w)
    assert_stopped(lambda: turn(np.zeros((5_000_000, 1), "float32"), x, w))
    result = turn(np.zeros((2, 1), "float32"), x, w)
    np.testing.assert_allclose(result, np.tanh(np.tanh(x @ w) @ w), rtol=1e-4)


@pytest.mark.parametrize("target", ["simt", "reference"])
def test_one_long_operation_stops_in_the_slow_targets(target):
    total = gnnc.jit(lambda g, x: g.sum(g.src(x) * g.dst(x)).sum(), target=target)
    small = gnnc.CscGraph.from_edges(np.array([[0, 1], [1, 0]]), 2)
    large = gnnc.CscGraph.from_edges(np.zeros((2, 100_000), "int64"), 2)
    x = np.ones((2, 256 if target == "reference" else 4096), "float32")
    total(small, x)
    assert_stopped(lambda: total(large, x))
    assert total(small, x) == x.size


def test_graph_preparation_stops(threads):
    lists = np.random.default_rng(0).integers(10_000, size=(10_000, 1024), dtype="int32")
    assert_stopped(lambda: gnnc._search.knn.by_detours(lists, len(lists)))


def deep_program(layers):
    def network(ws, g, x):
        return functools.reduce(lambda x, w: x + gnnc.relu(g.mean(g.src(x @ w))), ws, x).sum()

    g = gnnc.CscGraph.from_edges(np.array([[0, 1], [1, 0]]), 2)
    ws = [np.ones((32, 32), "float32") for _ in range(layers)]
    return gnnc.jit(gnnc.grad(network)).mlir(ws, g, np.ones((2, 32), "float32"), stage="traced")


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_compilation_stops_and_the_process_ends_cleanly(target):
    script = f"""
import os, signal, sys, threading, time, gnnc, numpy as np
request = gnnc._runtime.programs._request(sys.stdin.read(), "{target}")
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
start = time.monotonic()
try:
    request.compile()
except KeyboardInterrupt:
    print(time.monotonic() - start < {PATIENCE}, gnnc.sqrt(np.array([4.0, 9.0])).tolist())
"""
    said = subprocess.check_output(
        [sys.executable, "-c", script], input=deep_program(400), text=True, timeout=300
    )
    assert said == "True [2.0, 3.0]\n"


def test_linking_stops(tmp_path, monkeypatch):
    monkeypatch.setenv("GNNC_CACHE_DIR", str(tmp_path))
    add_nvidia_folders()
    artifact = _native.Artifact(programs._request(deep_program(12), "sm_90").compile())
    assert_stopped(lambda: artifact.link(90), after=0.02)
    linked_so_far = gnnc.stats().links
    assert artifact.link(90).startswith(b"\x7fELF")
    assert gnnc.stats().links > linked_so_far


@pytest.mark.parametrize("target", ["cpu", "simt"])
def test_a_handler_that_returns_stops_nothing_and_may_call_gnnc(target):
    @gnnc.jit(target=target)
    def count(steps, x):
        return gnnc.scan(lambda h, step: (h + step, None), x, steps)[0]

    x, seen = np.zeros((64, 1), "float32"), []
    count(np.ones((2, 1), "float32"), x)

    def handler(*_):
        seen.append(count(np.ones((3, 1), "float32"), x).max())

    # Ever longer calls, until the signal has fallen into one.
    with signalled(handler, after=0.5):
        steps = 1000
        while not seen:
            assert (count(np.ones((steps, 1), "float32"), x) == steps).all()
            steps = min(2 * steps, 2**23)
    assert seen == [3]


def test_a_handlers_own_exception_arrives():
    def handler(*_):
        raise TimeoutError("too long")

    small, large = points(50), points(400_000)
    gnnc.knn_graph(small, 1)
    with pytest.raises(TimeoutError, match="too long"), signalled(handler):
        gnnc.knn_graph(large, 1)
