"""Calls work in the caller's CUDA context. Each case has a process of its own, since it changes
what torch takes for the current context."""

import gc
import subprocess
import sys
import time

import gnnc
import numpy as np
import pytest
import torch
from gnnc import dag
from support import assert_close

pytestmark = pytest.mark.gpu

MARK_MULTIPROCESSOR = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry mark(.param .u64 used) {
  .reg .u64 address;
  .reg .u32 place;
  ld.param.u64 address, [used];
  mov.u32 place, %smid;
  mad.wide.u32 address, place, 4, address;
  st.u32 [address], 1;
  ret;
}
"""


def green_context(multiprocessors=8):
    from torch.cuda.green_contexts import GreenContext

    return GreenContext.create(num_sms=multiprocessors, device_id=0)


@gnnc.jit
def layer(g, x, w):
    return g.sum(g.src(gnnc.relu(x @ w))) @ w * 2


def dense_layer(edges, x, w):
    x, w = x.double(), w.double()
    return torch.zeros_like(x).index_add(0, edges[1], (x @ w).relu()[edges[0]]) @ w * 2


def results_follow_a_green_default_stream():
    edges = torch.randint(3000, (2, 20_000), device="cuda")
    x, w = torch.zeros(3000, 64, device="cuda"), torch.randn(64, 64, device="cuda")
    double = gnnc.jit(lambda x: x * 2)
    g = gnnc.CscGraph.from_edges(edges, 3000)
    for _ in range(4):
        layer(g, x, w), double(x)
    torch.cuda.synchronize()
    context = green_context()
    context.set_context()
    for turn in range(1, 7):
        torch.cuda._sleep(20_000_000)
        doubled, y = double(x.fill_(turn)), layer(g, x, w)
        fresh = layer(gnnc.CscGraph.from_edges(edges, 3000), x, w)
        torch.cuda.synchronize(), time.sleep(0.02)
        assert (doubled == 2 * turn).all()
        assert_close(y, dense_layer(edges, x, w))
        assert fresh.equal(y)
    context.pop_context()
    del context
    gc.collect()
    for _ in range(3):
        assert_close(layer(g, x, w), dense_layer(edges, x, w))


def a_dag_keeps_to_its_streams_multiprocessors():
    used = torch.zeros(1024, dtype=torch.int32, device="cuda")
    work = dag.Dag("cuda")
    work.add(dag.Launch(dag.Kernel.load(MARK_MULTIPROCESSOR, "mark"), used, grid=50_000, block=256))
    dag.set_launch_mode("graph")
    executable = work.instantiate()

    def multiprocessors(stream):
        used.zero_(), torch.cuda.synchronize()
        executable.launch(stream)
        stream.synchronize()
        return used.sum().item()

    context, whole = green_context(), torch.cuda.get_device_properties(0).multi_processor_count
    green, ordinary = context.Stream(), torch.cuda.Stream()
    assert [multiprocessors(s) for s in (ordinary, green, green, ordinary)] == [whole, 8, 8, whole]


def a_cached_graph_keeps_to_its_streams_multiprocessors():
    source = """extern "C" __device__ float place(float x) {
      unsigned id;
      asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
      return id + x;
    }"""
    place = gnnc.cuda_function(source, "place")
    f, x = gnnc.jit(lambda x: place(x)), torch.zeros(1 << 24, device="cuda")
    dag.set_launch_mode("graph")
    assert len(f(x).unique()) > 8
    torch.cuda.synchronize()
    context = green_context()
    with torch.cuda.stream(context.Stream()):
        for _ in range(4):
            assert len(f(x).unique()) <= 8


def a_scan_runs_on_few_multiprocessors():
    torch.manual_seed(0)
    g = gnnc.CscGraph.from_edges(torch.randint(200, (2, 900), device="cuda"), 200)
    recurrence = gnnc.nn.GNNRecurrence(gnnc.nn.DCGRU(2, 32, K=2)).cuda()
    xs = torch.randn(12, 200, 2, device="cuda")
    with torch.no_grad():
        expected = recurrence(g, xs)[0]
        torch.cuda.synchronize()
        context = green_context()
        with torch.cuda.stream(context.Stream()):
            for _ in range(3):
                assert_close(recurrence(g, xs)[0], expected)


def checked(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) == 2 else result[1:]


def small_clusters_leave_a_scan_to_its_loop():
    from cuda.bindings import driver

    torch.manual_seed(0)
    g = gnnc.CscGraph.from_edges(torch.randint(20, (2, 90), device="cuda"), 20)
    recurrence = gnnc.nn.GNNRecurrence(gnnc.nn.DCGRU(2, 32, K=2)).cuda()
    xs = torch.randn(12, 20, 2, device="cuda")
    whole = checked(driver.cuDeviceGetDevResource(0, driver.CUdevResourceType(1)))
    anywhere = 1  # CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING
    parts = checked(driver.cuDevSmResourceSplitByCount(1, whole, anywhere, 4))[0]
    described = checked(driver.cuDevResourceGenerateDesc(parts[:1], 1))
    green = checked(driver.cuGreenCtxCreate(described, 0, 1))
    stream = checked(driver.cuGreenCtxStreamCreate(green, 1, 0))
    with torch.no_grad():
        expected = recurrence(g, xs)[0]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.ExternalStream(int(stream))):
            for _ in range(3):
                assert_close(recurrence(g, xs)[0], expected)


def contexts_of_the_callers_own_come_and_go():
    """torch and CuPy return to the primary context, so this lends memory as a C program would."""
    from cuda.bindings import driver

    example = torch.ones(64, 64, device="cuda")
    program = gnnc.jit(lambda x: x @ x + 1)._compilation((example,), {})[1].forward
    sizes = [64] * len(program.size_names)
    workspace = program.native.workspace(sizes)
    dag.set_launch_mode("graph")
    for turn in range(1, 4):
        context = checked(driver.cuCtxCreate(None, 0, 0))
        x, y, scratch = (int(checked(driver.cuMemAlloc(n))) for n in (1 << 14, 1 << 14, workspace))
        host = np.full((64, 64), turn, np.float32)
        checked(driver.cuMemcpyHtoD(x, host, host.nbytes))
        inputs, outputs = ([(address, 2, (64, 64), (64, 1))] for address in (x, y))
        for _ in range(3):
            program.native.call(sizes, inputs, outputs, (0, 0, scratch, workspace, False))
        assert int(checked(driver.cuCtxGetCurrent())) == int(context)
        checked(driver.cuMemcpyDtoH(host, y, host.nbytes))
        assert (host == 64 * turn**2 + 1).all()
        checked(driver.cuCtxDestroy(context))


@pytest.mark.parametrize(
    "case",
    [
        results_follow_a_green_default_stream,
        a_dag_keeps_to_its_streams_multiprocessors,
        a_cached_graph_keeps_to_its_streams_multiprocessors,
        a_scan_runs_on_few_multiprocessors,
        small_clusters_leave_a_scan_to_its_loop,
        contexts_of_the_callers_own_come_and_go,
    ],
)
def test_in_a_process_of_its_own(case):
    done = subprocess.run([sys.executable, __file__, case.__name__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
