"""`backend="cudnn"`: on a GPU the real library, and on simt test/unit/CudnnStandIn.cpp."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from gnnc import _native
from support import (
    assert_close,
    awkward_edges,
    device_of,
    results_and_gradients,
    sorted_graph,
    values,
)

SOURCES, DESTINATIONS = 29, 37


def skip_without(routine, target):
    gnnc.is_gnn_agg_simple_available()  # which says where wheels keep their libraries
    if fault := _native.routine_fault(routine, 0 if target == "cuda" else -1):
        pytest.skip(fault.decode())


@pytest.fixture(params=["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    skip_without("cudnn.agg_simple", request.param)
    return request.param


def make_graph(hub=0, index=torch.int64, mapped=True):
    edges = awkward_edges(np.random.default_rng(0), SOURCES, DESTINATIONS, hub=hub).to(index)
    if mapped:
        return gnnc.CscGraph.from_edges(edges, (SOURCES, DESTINATIONS))
    return sorted_graph(edges, SOURCES, DESTINATIONS)


def without_edges(sources, destinations):
    return gnnc.CscGraph.from_edges(torch.zeros(2, 0, dtype=torch.int64), (sources, destinations))


def randoms(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator).to(dtype).requires_grad_() for s in shapes]


def check(function, target, *arguments, calls, layout="contiguous"):
    """Results and gradients by `calls` calls of cuDNN each way, against the reference's."""
    requested = gnnc.jit(function, backend="cudnn")
    actual = results_and_gradients(requested, target, arguments, layout=layout)
    expected = results_and_gradients(function, "reference", arguments, torch.float64)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)
    steps = gnnc.jit(requested, target="simt").mlir(*arguments, stage="simplified")
    assert steps.count("= gnn.cudnn_") == 2 * calls


def aggregate(aggr, g, x=None, e=None, c=None):
    return gnnc.agg_simple(g, node_features=x, edge_features=e, concat_features=c, aggr=aggr)


def features(g, widths=(5, 3, 2), dtype=torch.float32):
    rng, counts = np.random.default_rng(1), (g.num_src_nodes, g.num_edges, g.num_dst_nodes)
    return [
        None if width is None else values(rng, count, width, dtype=dtype)
        for count, width in zip(counts, widths, strict=True)
    ]


@pytest.mark.parametrize(
    ("aggr", "widths", "dtype", "index", "mapped", "layout"),
    [
        ("sum", (5, 3, 2), torch.float32, torch.int64, True, "unaligned"),
        ("mean", (8, None, 4), torch.float16, torch.int32, True, "row-strided"),
        ("max", (4, 3, 1), torch.float32, torch.int32, True, "transposed"),
        ("min", (None, 7, None), torch.bfloat16, torch.int64, False, "contiguous"),
        ("sum", (0, 4, 0), torch.float32, torch.int32, False, "contiguous"),
    ],
)
def test_aggregation(target, aggr, widths, dtype, index, mapped, layout):
    g = make_graph(300, index, mapped)
    function = functools.partial(aggregate, aggr)
    check(function, target, g, *features(g, widths, dtype), calls=1, layout=layout)


@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize("counts", [(3, 4), (0, 4), (3, 0)])
def test_aggregation_without_edges(target, aggr, counts):
    g = without_edges(*counts)
    check(functools.partial(aggregate, aggr), target, g, *features(g, (4, 3, 1)), calls=1)


def test_a_hub_is_summed_in_float32_both_ways(target):
    edges = torch.zeros(2, 4096, dtype=torch.int64)
    g = gnnc.CscGraph.from_edges(edges, 1).to(device_of(target))
    x = torch.ones(1, 2, dtype=torch.bfloat16, device=device_of(target), requires_grad=True)
    y = gnnc.jit(functools.partial(aggregate, "sum"), target=target, backend="cudnn")(g, x)
    y.sum().backward()
    assert y.tolist() == x.grad.tolist() == [[4096, 4096]]


@pytest.mark.parametrize(("aggr", "sign"), [("max", 1), ("min", -1)])
def test_extremes_keep_nan_and_infinities(target, aggr, sign):
    device = device_of(target)
    sources, destinations = edges = torch.tensor(
        [[0, 1, 0, 2, 3, 1, 2, 1], [0, 0, 1, 2, 3, 3, 4, 4]]
    )
    g = gnnc.CscGraph.from_edges(edges, 6).to(device)
    x = sign * torch.tensor([[torch.nan], [1], [-torch.inf], [torch.inf], [5], [6]])
    expected = torch.zeros(6, 1).scatter_reduce(
        0, destinations[:, None], x[sources], f"a{aggr}", include_self=False
    )
    function = gnnc.jit(functools.partial(aggregate, aggr), target=target, backend="cudnn")
    y = function(g, x.to(device), x[sources].to(device), x.to(device))
    torch.testing.assert_close(y.cpu(), torch.cat([expected, expected, x], 1), equal_nan=True)


def attend(g, scores, z):
    return g.sum(g.softmax(scores)[..., None] * g.src(z))


def gat(g, z, y, a, b):
    return attend(g, gnnc.leaky_relu(g.src((z * a).sum(-1)) + g.dst((y * b).sum(-1)), 0.2), z)


def gat_on_edges(g, z, y, a, b):
    return attend(g, gnnc.relu((b * g.dst(y)).sum(-1) + (g.src(z) * a).sum(-1)), z)


def gatv2(g, z, y, a, b):
    return attend(g, (gnnc.leaky_relu(g.src(z) + g.dst(y), 0.1) * (a + b)).sum(-1), z)


def dot(g, z, y, a, b):
    return attend(g, (g.dst(y) * g.src(z * a)).sum(-1) / int(z.shape[-1]) ** 0.5, z + b)


def cooled_dot(g, z, y, a, b):
    return attend(g, 0.7 * (g.src(z * a) * g.dst(y + b)).sum(-1), z)


def attention_inputs(g, row, dtype=torch.float32):
    return randoms((g.num_src_nodes, *row), (g.num_dst_nodes, *row), row, row, dtype=dtype)


@pytest.mark.parametrize(
    ("function", "row", "dtype"),
    [
        (gat, (3, 5), torch.float32),
        (gat, (2, 8), torch.bfloat16),
        (gat_on_edges, (6,), torch.float32),
        (gatv2, (3, 5), torch.float32),
        (dot, (3, 5), torch.float32),
        (cooled_dot, (2, 4), torch.float32),
    ],
)
def test_attention(target, function, row, dtype):
    skip_without("cudnn.dot" if "dot" in function.__name__ else "cudnn.gat", target)
    for g in (make_graph(300), without_edges(3, 4)):
        check(function, target, g, *attention_inputs(g, row, dtype), calls=1)


def test_calls_lie_among_kernels_and_inside_gradients(target):
    skip_without("cudnn.gat", target)

    def loss(weight, g, x, a):
        z = (x @ weight).reshape(-1, 2, 4)
        hidden = gnnc.tanh(gat(g, z, z, a, -a))
        own = gnnc.jit(lambda h: g.sum(g.src(h) * g.dst(h)), backend="gnnc")(hidden)
        return (g.mean(g.src(hidden))[:, 1] * own[:, 0]).sum()

    g = gnnc.CscGraph.from_edges(awkward_edges(np.random.default_rng(0)), 37)
    weight, x, a = (t.detach() for t in randoms((6, 8), (37, 6), (2, 4)))
    check(gnnc.value_and_grad(loss), target, weight, g, x, a, calls=2)


def scores_of(g, z, a):
    return g.src((z * a).sum(-1)) + g.dst((z * a).sum(-1))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda g, z, a: attend(g, scores_of(g, z, a), 2 * z), "the scores are not"),
        (lambda g, z, a: attend(g, gnnc.tanh(scores_of(g, z, a)), z), "the scores are not"),
        (lambda g, z, a: attend(g, gnnc.leaky_relu(scores_of(g, z, a), -1), z), "the scores"),
        (lambda g, z, a: attend(g, gnnc.maximum(scores_of(g, z, a), 1), z), "the scores are not"),
        (lambda g, z, a: attend(g, scores_of(g, z, z), z), "the scores are not"),
        (lambda g, z, a: attend(g, scores_of(g, gnnc.stop_gradient(z), a), z), "the scores"),
        (lambda g, z, a: attend(g, (g.src(z) * g.dst(z)).sum(1), z), "the scores are not"),
        (lambda g, z, a: attend(g, (g.src(z) * g.src(z)).sum(-1), z), "the scores are not"),
        (lambda g, z, a: g.sum(g.softmax(scores_of(g, z, a))[:, None] * g.src(z)), "the messages"),
        (lambda g, z, a: g.max(g.softmax(scores_of(g, z, a))[..., None] * g.src(z)), "is a sum"),
        (lambda g, z, a: g.sum(g.src(z.astype("float64"))), "no float64"),
    ],
)
def test_what_only_looks_like_cudnn_is_refused(function, reason):
    g = gnnc.CscGraph.from_edges(awkward_edges(np.random.default_rng(0)), 37)
    requested = gnnc.jit(function, target="simt", backend="cudnn")
    with pytest.raises(ValueError, match=f"test_cudnn.py.*cuDNN cannot compute.*{reason}"):
        requested(g, *randoms((37, 4, 4), (4, 4)))


def test_bad_requests():
    g, x = make_graph(), torch.ones(SOURCES, 4)
    with pytest.raises(ValueError, match="cuDNN runs only on a GPU, but the target is"):
        gnnc.agg_simple(g, node_features=x, backend="cudnn")
    with pytest.raises(ValueError, match="backend is 'cuda'; use one of gnnc, cudnn"):
        gnnc.agg_simple(g, node_features=x, backend="cuda")
    with pytest.raises(ValueError, match="cuDNN was asked for, but there is no graph reduction"):
        gnnc.jit(lambda x: 2 * x, target="simt", backend="cudnn")(x)


def test_second_derivatives_are_refused(target):
    g, x = make_graph().to(device_of(target)), torch.ones(SOURCES, 4, device=device_of(target))
    function = gnnc.jit(
        lambda x: gnnc.agg_simple(g, node_features=x, backend="cudnn") ** 2, target=target
    )
    with pytest.raises(ValueError, match="cuDNN has no second derivatives"):
        torch.autograd.grad(function(x.requires_grad_()).sum(), x, create_graph=True)


@pytest.mark.gpu
def test_new_pointers_and_sizes_inside_and_outside_a_capture():
    skip_without("cudnn.agg_simple", "cuda")
    graphs = [make_graph(hub).to("cuda") for hub in (0, 40)] + [
        without_edges(SOURCES, 3).to("cuda")
    ]
    for g in graphs * 4:
        x = torch.randn(SOURCES, 16, device="cuda")
        y = gnnc.agg_simple(g, node_features=x, aggr="mean", backend="cudnn")
        assert_close(y, gnnc.agg_simple(g, node_features=x, aggr="mean"))
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        y = gnnc.agg_simple(graphs[0], node_features=x, aggr="mean", backend="cudnn")
    x.normal_()
    captured.replay()
    assert_close(y, gnnc.agg_simple(graphs[0], node_features=x, aggr="mean"))


def faults_in_a_new_process(library):
    """Whether cuDNN is available with this file for its library, and if not then why."""
    code = (
        "import gnnc\n"
        "print(gnnc.is_gnn_agg_simple_available())\n"
        "for name in 'agg_simple', 'gat', 'dot':\n"
        "    print(gnnc._native.routine_fault('cudnn.' + name, 0))"
    )
    environment = os.environ | {"GNNC_CUDNN_LIBRARY": str(library)}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, text=True, timeout=60).splitlines()


def loaded_library(name):
    mapped = [line for line in Path("/proc/self/maps").read_text().splitlines() if name in line]
    return mapped[0].split(maxsplit=5)[5] if mapped else pytest.skip(f"{name} is not loaded")


def test_an_old_cudnn_is_told_which_release_is_needed():
    path, version = loaded_library("/libcudnn.so.9"), torch.backends.cudnn.version()
    if version >= 92600:
        pytest.skip("torch's cuDNN is new enough")
    available, *faults = faults_in_a_new_process(path)
    assert available == "False"
    for fault, release in zip(faults, ("9.26", "9.28", "9.29"), strict=True):
        loaded = f"9.{version // 100 % 100}"
        assert f"needs cuDNN {release} or later, and this process has loaded {loaded}:" in fault
        assert "too old" in fault


def test_a_missing_library_is_named(tmp_path):
    available, fault, *_ = faults_in_a_new_process(tmp_path / "absent.so")
    assert available == "False"
    assert "needs cuDNN 9.26 or later: cannot load" in fault
    assert "absent.so" in fault
    assert "pip install --no-deps --target" in fault


def test_host_and_device_memory_each_reach_only_their_own_library(tmp_path):
    skip_without("cudnn.agg_simple", "simt")
    stand_in = loaded_library("/libgnnc_cudnn_stand_in.so")
    available, fault, *_ = faults_in_a_new_process(stand_in)
    assert available == "False"
    assert "is a stand-in" in fault

    # Another library under the stand-in's name, as if someone had put cuDNN's own there.
    runtime = shutil.copy(loaded_library("/libgnnc_runtime.so"), tmp_path)
    shutil.copy(loaded_library("/libm.so"), tmp_path / Path(stand_in).name)
    code = (
        "import ctypes, sys; runtime = ctypes.CDLL(sys.argv[1])\n"
        "assert runtime.gnnc_routine_check(b'cudnn.agg_simple', -1) != 0\n"
        "runtime.gnnc_last_error.restype = ctypes.c_char_p; print(runtime.gnnc_last_error())"
    )
    said = subprocess.check_output([sys.executable, "-c", code, runtime], text=True, timeout=60)
    assert "is not a stand-in" in said
