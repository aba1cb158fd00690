"""Functions in CUDA C++. Without a GPU they are still compiled and linked, for an H100."""

import gnnc
import numpy as np
import pytest
import torch
from gnnc import _native, cagra, filters
from gnnc._base.nvidia import add_nvidia_folders
from gnnc._runtime import programs
from search_support import build, clustered, recall, search_on
from support import awkward_edges, tf32_allowed

SOURCE = """
// Not a __device__ function(), and {braces} and %a0 stay text.
__device__ float soft(float x, float k) { return k * x / (1 + fabsf(x)); }
__device__ float by_x(float x, float k) { return k / ((1 + fabsf(x)) * (1 + fabsf(x))); }
"""
soft = gnnc.cuda_function(SOURCE, derivatives=["by_x", None])

FILTER = """
#include <cstdint>
__device__ bool same(uint32_t query, int64_t id, const int64_t *labels, const float *wanted) {
  return labels[id] == wanted[query];
}
"""


def plain_soft(x, k):
    return k * x / (1 + abs(x))


def attention(f):
    def layer(g, x, w):
        hidden = f(g.src(x) - g.dst(x), 2.0)
        alpha = g.softmax(f(hidden.sum(-1), 0.5))
        return g.sum(alpha[:, None] * gnnc.tanh(hidden @ w)) + g.max(gnnc.sin(hidden))

    return layer


def recurrence(f):
    def layer(g, x, w):
        return gnnc.scan(lambda h, _: (f(g.mean(g.src(h)) @ w, 2.0), None), x, length=3)[0]

    return layer


def problem(device, dtype=torch.float32):
    torch.manual_seed(0)
    g = gnnc.CscGraph.from_edges(awkward_edges(np.random.default_rng(0), hub=300).to(device), 37)
    x, w = (torch.randn(rows, 16, device=device, dtype=dtype) / 4 for rows in (37, 16))
    return g, x.requires_grad_(), w


def linked(function, *args, tf32=False):
    """The machine code. A function that is still called keeps its symbol there."""
    add_nvidia_folders()
    source = gnnc.jit(function).mlir(*args, stage="traced")
    if tf32:
        source = source.replace(") {\n", ") attributes {gnn.tf32} {\n", 1)
    return _native.Artifact(programs._request(source, "sm_90").compile()).link(90)


def filtered(source=FILTER):
    rows, queries = clustered(600, 24)
    index = build(rows, graph_degree=8, traversal="int8")

    def search(queries, labels, wanted):
        allows = filters.from_cuda(source, labels, wanted)
        return cagra.search(cagra.SearchParams(), index, queries, 5, filter=allows)

    return search, queries, np.arange(600) % 3, np.ones(len(queries), "float32")


def test_a_filter_leaves_no_call():
    code = linked(*filtered())
    assert b"_search" in code
    assert b"same" not in code
    assert b"gnn_extern" not in code
    kept = FILTER.replace("bool same", "__noinline__ bool same")
    assert b"same" in linked(*filtered(kept))


@pytest.mark.parametrize(
    ("layer", "dtype", "tf32"),
    [
        (attention, torch.bfloat16, False),
        (attention, torch.float32, True),
        (recurrence, torch.half, False),
    ],
)
def test_a_message_function_leaves_no_call(layer, dtype, tf32):
    g, x, w = problem("cpu", dtype)
    code = linked(layer(soft), g, x.detach() if tf32 else x, w, tf32=tf32)
    assert b"_walk" in code
    assert b"soft" not in code


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            FILTER.replace("labels[id]", "lables[id]"),
            r'(?s)source\(4\): error: identifier "lables"',
        ),
        (FILTER.replace("const float", "const double"), "(?s)the call that gnnc makes.*double"),
        (FILTER.split("{")[0] + ";", "(?s)nvJitLink.*Unresolved.*same"),
    ],
)
def test_a_faulty_source_gives_the_compilers_log(source, message):
    with pytest.raises(ValueError, match=message):
        linked(*filtered(source))


@pytest.mark.parametrize("layer", [attention, recurrence])
def test_a_function_is_exported_for_gpus_alone(device, layer, tmp_path):
    g, x, w = problem(device)
    x, path = x.detach(), tmp_path / "layer.gnnc"
    gnnc.jit(layer(soft)).export(path, g, x, w, targets="sm_80")
    loaded = gnnc.load(path)
    assert loaded.targets == ("sm_80",)
    if device == "cuda":
        expected = gnnc.jit(layer(plain_soft))(g, x, w)
        torch.testing.assert_close(loaded(g, x, w), expected, rtol=1e-4, atol=1e-4)
        return
    add_nvidia_folders()
    assert b"_walk" in _native.Artifact(path.read_bytes()).link(90)
    with pytest.raises(ValueError, match="no code for the CPU"):
        loaded(g, x, w)


def test_a_search_with_a_filter_is_exported(tmp_path):
    search, *arguments = filtered()
    gnnc.jit(search).export(tmp_path / "search.gnnc", *arguments, targets="sm_90")
    assert gnnc.load(tmp_path / "search.gnnc").targets == ("sm_90",)


def test_misuse_is_named():
    g, x, w = problem("cpu")
    with pytest.raises(ValueError, match="soft needs a GPU, not"):
        soft(x.detach(), 1.0)
    with pytest.raises(ValueError, match="soft cannot be interpreted"):
        gnnc.jit(attention(soft), target="reference")(g, x, w)
    with pytest.raises(ValueError, match="needs a derivative of the CUDA function soft"):
        linked(lambda x: soft(1.0, x), x)
    with pytest.raises(TypeError, match="takes 2 arguments, but got 1"):
        soft(x)
    with pytest.raises(ValueError, match="functions by_x, soft; pass the name"):
        gnnc.cuda_function(SOURCE)
    with pytest.raises(ValueError, match="must be the name of a function"):
        gnnc.cuda_function(SOURCE, "soft(0); //")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("layer", "dtype", "tolerance"),
    [
        (attention, torch.float32, 1e-5),
        (attention, torch.bfloat16, 2e-2),
        (recurrence, torch.float32, 1e-5),
        (recurrence, torch.float16, 2e-3),
    ],
)
def test_results_and_gradients_match_the_traced_function(layer, dtype, tolerance):
    g, x, w = problem("cuda", dtype)
    results = [gnnc.jit(layer(f))(g, x, w) for f in (soft, plain_soft)]
    for pair in (results, [torch.autograd.grad(y.square().sum(), x)[0] for y in results]):
        torch.testing.assert_close(*pair, rtol=0, atol=tolerance * pair[1].abs().max().item())


@pytest.mark.gpu
def test_a_function_feeds_tensor_cores():
    g, x, w = problem("cuda")
    with tf32_allowed(), torch.no_grad():
        results = [gnnc.jit(attention(f))(g, x, w) for f in (soft, plain_soft)]
    torch.testing.assert_close(*results, rtol=0, atol=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ["single_cta", "multi_cta"])
def test_a_filter_reads_its_arrays_at_each_search(algo):
    rows, queries = clustered(2000, 24)
    index = build(rows, device="cuda", graph_degree=16)
    labels = torch.arange(2000, device="cuda").sqrt().long() % 30
    wanted = torch.zeros(len(queries), device="cuda")
    allows, counts = filters.from_cuda(FILTER, labels, wanted), []
    for first in (0, 15):
        wanted.copy_(first + torch.arange(len(queries)))
        result = search_on("cuda", index, queries, 5, allows, algo=algo)
        allowed = (labels == wanted[:, None]).cpu().numpy()
        assert recall("sqeuclidean", queries, rows, result, allowed) >= 0.99
        counts.append(gnnc.stats())
    assert counts[0] == counts[1]


@pytest.mark.gpu
def test_a_metric_is_summed_over_the_dimensions():
    rows, queries = clustered(2000, 24)
    metric = gnnc.cuda_function("__device__ float apart(float a, float b) { return fabsf(a - b); }")
    index = build(rows, device="cuda", graph_degree=16, metric=metric)
    assert recall("l1", queries, rows, search_on("cuda", index, queries, 5)) >= 0.99


@pytest.mark.gpu
def test_a_faulty_source_leaves_the_gpu_usable():
    x = torch.ones(4, device="cuda")
    with pytest.raises(ValueError, match="error"):
        gnnc.cuda_function("__device__ float broken(float x) { return y; }")(x)
    assert soft(x, 4.0).tolist() == [2.0] * 4
