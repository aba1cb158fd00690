"""Runs a test's body on each of a few processes, which last from test to test, and gives them a
small graph to share."""

import contextlib
import datetime
import functools
import importlib
import multiprocessing
import os
import tempfile
import traceback
from multiprocessing.connection import wait
from typing import NamedTuple

import gnnc
import numpy as np
import pytest
import torch
import torch.distributed as dist
from gnnc import cagra
from gnnc.distributed import Partition
from support import awkward_edges

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
NODES = 37
SMALL_INDEX = cagra.IndexParams(graph_degree=16, intermediate_graph_degree=32, traversal="exact")
_PATIENCE = 150


class Setup(NamedTuple):
    size: int
    backend: str = "gloo"
    device: str = "cpu"

    def __str__(self):
        return f"{self.size}-{self.backend.replace(':', '-').replace(',', '-')}-{self.device}"


TWO, FOUR = Setup(2), Setup(4)
ON_ONE_GPU = (
    Setup(1, "nccl", "cuda"),
    Setup(1, "cpu:gloo,cuda:nccl", "cuda"),
    Setup(2, "gloo", "cuda"),
)


def _serve(pipe, rank, setup, store, cache):
    os.environ.update(LOOPBACK, GNNC_CACHE_DIR=cache, GNNC_NUM_THREADS="1")
    torch.set_num_threads(1)
    dist.init_process_group(
        setup.backend,
        f"file://{store}",
        datetime.timedelta(seconds=_PATIENCE),
        world_size=setup.size,
        rank=rank,
    )
    with contextlib.suppress(EOFError):
        while True:
            module, name, arguments = pipe.recv()
            try:
                function = getattr(importlib.import_module(module), name)
                pipe.send((getattr(function, "__wrapped__", function)(**arguments), None))
            except BaseException:
                pipe.send((None, traceback.format_exc()))


class Ranks:
    def __init__(self, setup):
        # Imports take seconds, so one process makes them and forks. CUDA may not survive that.
        multiprocessing.set_forkserver_preload(["pytest", "gnnc.distributed", "torch_geometric"])
        context = multiprocessing.get_context("forkserver" if setup.device == "cpu" else "spawn")
        self._folder = tempfile.TemporaryDirectory()
        self.pipes, self.processes = [], []
        for rank in range(setup.size):
            ours, theirs = context.Pipe()
            arguments = rank, setup, f"{self._folder.name}/store", os.environ["GNNC_CACHE_DIR"]
            process = context.Process(target=_serve, args=(theirs, *arguments), daemon=True)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def start(self, function, /, **arguments):
        for pipe in self.pipes:
            pipe.send((function.__module__, function.__name__, arguments))

    def results(self, ranks=None):
        """Fails at the first rank that does, since the others may be waiting for it."""
        waiting = {self.pipes[rank]: rank for rank in ranks or range(len(self.pipes))}
        results = {}
        while waiting:
            ready = wait(waiting, _PATIENCE)
            assert ready, f"ranks {sorted(waiting.values())} hang"
            rank = waiting.pop(ready[0])
            results[rank], failure = ready[0].recv()
            assert failure is None, f"on rank {rank}:\n{failure}"
        return [results[rank] for rank in sorted(results)]

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
        self._folder.cleanup()


_running = {}


def run_on(setup, function, /, **arguments):
    """Each rank's result."""
    if setup not in _running:
        _running[setup] = Ranks(setup)
    try:
        _running[setup].start(function, **arguments)
        return _running[setup].results()
    except BaseException:
        _running.pop(setup).close()
        raise


def close_all():
    while _running:
        _running.popitem()[1].close()


def for_each(*setups):
    marked = [pytest.param(s, marks=[pytest.mark.gpu] * (s.device == "cuda")) for s in setups]
    return pytest.mark.parametrize("setup", marked, ids=map(str, setups))


def on_each_rank(*setups):
    """For a test whose first parameter is `setup`."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            run_on(arguments["setup"], body, **arguments)

        return for_each(*setups)(test)

    return decorate


def small_edges():
    return awkward_edges(np.random.default_rng(0), NODES, NODES, 150, hub=20)


def awkward_owners():
    """Of four ranks, one has no node and one a single node."""
    owners = torch.tensor(np.random.default_rng(1).integers(2, size=NODES)) * 3
    owners[5] = 2
    return owners % dist.get_world_size()


def small_graphs(device="cpu"):
    edges = small_edges().to(device)
    whole = gnnc.CscGraph.from_edges(edges, NODES)
    return whole, Partition.from_edges(edges, NODES, owners=awkward_owners())


def own_block(table, axis=0):
    """Blocks of unequal sizes, of which the second is empty."""
    size, length = dist.get_world_size(), table.shape[axis]
    cuts = [length // 3, length // 3, length - 1][: size - 1]
    return table.tensor_split(cuts, axis)[dist.get_rank()]


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_same_on_all_ranks(tensor):
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, tensor.detach().cpu())
    for other in everyones:
        assert_equal(other, everyones[0])


@gnnc.jit
def gcn(g, x, weight):
    g = g.add_self_loops(replace=True)
    norm = g.in_degree()[:, None] ** -0.5
    return norm * g.sum(g.src(norm * (x @ weight.T)))


@gnnc.jit
def gat(g, x, weight, a_src, a_dst):
    g, z = g.add_self_loops(replace=True), (x @ weight.T).reshape(-1, 2, 4)
    score = g.src((z * a_src).sum(-1)) + g.dst((z * a_dst).sum(-1))
    alpha = g.softmax(gnnc.leaky_relu(score, 0.2))
    return g.sum(alpha[..., None] * g.src(z)).reshape(-1, 8)
