"""Ahead-of-time use: `export`, `gnnc.load`, `gnn-compile` and `gnn-run`."""

import collections
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import gnnc
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from gnnc import _native
from gnnc._base import pytrees
from mlir_support import TOOLS, tool
from support import awkward_edges, sorted_graph, values

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "test" / "formats"


def write_mtx(path, edges, sources, destinations):
    lines = [f"{sources} {destinations} {edges.shape[1]}"]
    lines += [f"{i + 1} {j + 1}" for i, j in edges.T.tolist()]
    path.write_text("\n".join(["%%MatrixMarket matrix coordinate pattern general", *lines]))
    return path


def run_with_tool(artifact, arguments, results, device="cpu"):
    """What gnn-run makes of the same arguments, or its error."""
    options = ["--device", device]
    for number, value in enumerate(arguments):
        path = artifact.with_name(f"in{number}.npy")
        if isinstance(value, gnnc.CscGraph):
            counts = value.num_src_nodes, value.num_dst_nodes
            value = write_mtx(path.with_suffix(".mtx"), value.edge_index, *counts)
        elif isinstance(value, torch.Tensor):
            np.save(path, value.cpu().numpy())
            value = path
        options += ["--input", value]
    outputs = [artifact.with_name(f"out{number}.npy") for number in range(results)]
    finished = tool("gnn-run", artifact, *options, *(f"--output={path}" for path in outputs))
    return finished.stderr if finished.returncode else [np.load(path) for path in outputs]


def assert_same(found, expected):
    found, expected = pytrees.leaves_of(found), pytrees.leaves_of(expected)
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        torch.testing.assert_close(torch.as_tensor(a).cpu(), b.cpu(), rtol=0, atol=0)


def sample(nodes, device="cpu", hub=0, seed=0):
    rng = np.random.default_rng(seed)
    edges = awkward_edges(rng, nodes, nodes, 4 * nodes, hub)
    x, w = (
        torch.tensor(rng.normal(size=s), dtype=torch.float32) for s in [(nodes, 4), len(edges.T)]
    )
    ids = torch.tensor(rng.integers(-nodes, nodes - 1, nodes // 2))
    return [each.to(device) for each in (gnnc.CscGraph.from_edges(edges, nodes), x, w, ids)]


def attention(g, x, w, ids):
    z = x @ np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    alpha = g.softmax(gnnc.leaky_relu(g.src(z.sum(-1)) + g.dst(z[:, 0]) * w, 0.2))
    return g.sum(alpha[:, None] * g.src(z)), alpha


def derived_graphs(g, x, w, ids):
    h = g.add_self_loops(replace=True)
    carried = h.edge_data(w, fill=x[:, 1])
    back = h.reverse()
    return back.sum(carried[:, None] * back.src(x)) / g.num_edges, carried, back.edge_index


def lookups(g, x, w, ids):
    return x[ids], g.sum(w)[ids + 1], x[gnnc.stack([ids, ids + 1], 1)]


def loss(x, g, w, ids):
    return (g.sum(w[:, None] * g.src(gnnc.dropout(x, 0.25, key=7)))[ids] ** 2).sum()


def gradient(g, x, w, ids):
    return gnnc.value_and_grad(loss, (0, 2))(x, g, w, ids)


@pytest.mark.parametrize("function", [attention, derived_graphs, lookups, gradient])
def test_an_export_repeats_the_function_at_other_sizes(function, device, tmp_path):
    f, path = gnnc.jit(function), tmp_path / "f.gnnc"
    f.export(path, *sample(9, device))
    arguments = sample(40, device, hub=5000, seed=1)
    expected = f(*arguments)

    before = gnnc.stats().compilations
    loaded = gnnc.load(path)
    loaded(*sample(40, device, hub=5000, seed=2))  # whose checks the next call reuses
    assert_same(loaded(*arguments), expected)
    assert gnnc.stats().compilations == before
    count = len(pytrees.leaves_of(expected))
    assert_same(run_with_tool(path, arguments, count, device), expected)


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    """Exported for a graph in CSC order, on a machine that need have no GPU."""

    @gnnc.jit
    def weighted(g, x, w, scale):
        return g.sum(w[:, None] * g.src(x)) * scale

    path = tmp_path_factory.mktemp("export") / "weighted.gnnc"
    g, x, w, _ = sample(9)
    weighted.export(path, sorted_graph(g.edge_index, 9, 9), x, w, 1.0, targets=["sm_80", "sm_120"])
    return path


def weighted_sum(g, x, w, scale):
    src, dst = g.edge_index
    return torch.zeros_like(x).index_add_(0, dst, w[:, None] * x[src]) * scale


def test_one_artifact_serves_any_device_and_order_of_edges(weighted, device):
    f = gnnc.load(weighted)
    assert (f.functions, f.targets) == (("weighted",), ("sm_80", "sm_120", "x86-64-v2"))
    g, x, w, _ = sample(30, device)
    for graph in (g, sorted_graph(g.edge_index.cpu(), 30, 30).to(device)):
        torch.testing.assert_close(f(graph, x, w, scale=3), weighted_sum(graph, x, w, 3))


def test_numpy_arrays_and_empty_graphs(weighted):
    g = gnnc.CscGraph.from_edges(np.zeros((2, 0), np.int64), 3)
    y = gnnc.load(weighted)(g, np.ones((4, 3), np.float32).T, np.ones(0, np.float32), 2.0)
    np.testing.assert_array_equal(y, np.zeros((3, 4), np.float32), strict=True)


@pytest.mark.gpu
def test_cupy_arrays_and_capture(weighted):
    cupy = pytest.importorskip("cupy")
    f, (g, x, w, _) = gnnc.load(weighted), sample(30, "cuda")
    expected = f(g, x, w, 2.0)
    arrays = [cupy.from_dlpack(each) for each in (g.edge_index, x, w)]
    y = f(gnnc.CscGraph.from_edges(arrays[0], 30), *arrays[1:], 2.0)
    assert isinstance(y, cupy.ndarray)
    assert_same(y.get(), expected)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = f(g, x, w, 2.0)
    x *= 2
    graph.replay()
    assert_same(y, 2 * expected)


def test_wrong_arguments_are_named(weighted):
    f, (g, x, w, _) = gnnc.load(weighted), sample(9)
    with torch.no_grad():
        assert_same(f(g, x.clone().requires_grad_(), w, 1.0), f(g, x, w, 1))
    narrow = gnnc.CscGraph.from_edges(g.edge_index.int(), 9)
    for arguments, error, words in [
        ((g, x, w), TypeError, "missing a required argument: 'scale'"),
        ((x, x, w, 1.0), TypeError, "g must be a graph, but is an array"),
        ((g, [x], w, 1.0), TypeError, "x must be an array, a number or a graph, not a list"),
        ((g, x, w, "1"), TypeError, "scale must be a number, but is a str"),
        ((g, x.double(), w, 1.0), TypeError, "x must be float32, but is float64"),
        ((narrow, x, w, 1.0), TypeError, "g must be int64, but is int32"),
        ((g, x[:, 0], w, 1.0), ValueError, "x must have 2 axes, but has 1"),
        ((g, x[:, :3], w, 1.0), ValueError, "axis 1 of x is 3, but must be 4"),
        ((g, x[:8], w, 1.0), ValueError, "x is 8, but the number of sources of g is 9"),
        ((g, x.clone().requires_grad_(), w, 1.0), ValueError, "x requires a gradient"),
    ]:
        with pytest.raises(error, match=re.escape(words)):
            f(*arguments)
    with pytest.raises(TypeError, match="a jit function cannot call it"):
        gnnc.jit(lambda x: f(g, x, w, 1.0))(x)


def test_torch_compile_calls_a_loaded_function(weighted):
    f, (g, x, w, _) = gnnc.load(weighted), sample(9)
    compiled = torch.compile(lambda x: f(g, x + 1, w, 2.0) * 2, backend="eager")
    assert_same(compiled(x), f(g, x + 1, w, 2.0) * 2)


Pair = collections.namedtuple("Pair", "first second")


def test_structures_keywords_and_static_arguments(tmp_path):
    @gnnc.jit(static_argnames="power")
    def f(tables, skipped=1.0, shift=0, *, power, mode="plus"):
        a, (b, nothing) = tables["a"], tables["user", "buys"]
        return {"pair": Pair(a**power + shift, nothing), 3: [a + b if mode == "plus" else a - b]}

    a, b, path = np.arange(3.0), np.ones(3), tmp_path / "f.gnnc"
    f.export(path, {"a": a, ("user", "buys"): (b, None)}, shift=1, power=2, mode="minus")
    loaded, tables = gnnc.load(path), {("user", "buys"): [b[:2], None], "a": a[1:]}
    result = loaded(tables, mode="minus", power=2, shift=10)
    assert (result["pair"].first.tolist(), result["pair"].second) == ([11, 14], None)
    assert [each.tolist() for each in result[3]] == [[0, 1]]

    with pytest.raises(ValueError, match="power is 3, but the function was exported for 2"):
        loaded(tables, shift=1, power=3, mode="minus")
    with pytest.raises(TypeError, match="shift must be an int"):
        loaded(tables, shift=0.5, power=2, mode="minus")
    with pytest.raises(TypeError, match="too many positional"):
        loaded(tables, 5, power=2, mode="minus")
    with pytest.raises(TypeError, match="tables must be a dict with the keys"):
        loaded({"a": a}, shift=1, power=2, mode="minus")


class Network(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.graph, self.linear = graph, torch.nn.Linear(4, 3)
        self.gain = torch.nn.Parameter(torch.tensor([1, 2, 3], dtype=torch.bfloat16))

    @gnnc.jit
    def forward(self, x, p):
        return gnnc.dropout(self.graph.max(self.graph.src(self.linear(x))) * self.gain, p)


def test_a_module_is_stored_as_it_was(device, tmp_path):
    g, x, *_ = sample(20, device)
    model, path = Network(g).to(device), tmp_path / "model.gnnc"
    model.forward.export(path, x, 0.5)
    torch.manual_seed(3)
    expected = model(x, 0.5).detach()
    torch.nn.init.zeros_(model.linear.weight)

    loaded = gnnc.load(path)
    torch.manual_seed(3)
    assert_same(loaded(x, 0.5), expected)
    assert not torch.equal(loaded(x, 0.5), expected)
    torch.manual_seed(3)
    key = int(torch.randint(2**63 - 1, (), device=device))
    assert_same(run_with_tool(path, [x, 0.5, key], 1, device), expected)

    with pytest.raises(TypeError, match="the artifact holds self"):
        loaded(model, x, 0.5)
    with pytest.raises(ValueError, match="from torch's generator"):
        loaded(x.cpu().numpy(), 0.5)
    with pytest.raises(ValueError, match="p is 2"):
        loaded(x, 2)
    assert "p is 2, but must be from 0 to 1" in run_with_tool(path, [x, 2, key], 1, device)


def test_what_a_trace_assumed_is_checked(tmp_path):
    @gnnc.jit(target="cpu")
    def f(pool, x, ids, p, seen):
        y = gnnc.dropout(pool.sum(pool.src(x)), p, key=1)
        return y[ids] * len(seen), x[: pool.num_dst_nodes]

    def pooling(batch, graphs):
        return gnnc.CscGraph.from_batch(torch.tensor(batch), graphs)

    path, x = tmp_path / "f.gnnc", values(np.random.default_rng(0), 3, 4, grad=False)
    good = [pooling([1, 0, 1], 2), x, torch.tensor([1, -2]), torch.tensor(0.0), x[:, 0]]
    f.export(path, *good, targets="x86-64-v2")
    expected = torch.stack([x[0] + x[2], x[1]]) * 3, x[:2]
    assert_same(gnnc.load(path)(*good), expected)
    assert_same(run_with_tool(path, good, 2), expected)

    for position, wrong, words in [
        (0, gnnc.CscGraph.from_edges(torch.tensor([[0, 0, 1], [1, 0, 1]]), (3, 2)), "pool must"),
        (0, pooling([1, 0, 1], 5), "takes 5 entries of an axis that has 3"),
        (2, torch.tensor([0, 2]), "index 2, at position 1, is out of bounds"),
        (3, torch.tensor(1.5), "probability must be from 0 to 1"),
        (4, x[0], "axis 0 of seen is 4, but"),
    ]:
        arguments = [*good[:position], wrong, *good[position + 1 :]]
        with pytest.raises(ValueError, match=words):
            gnnc.load(path)(*arguments)
        assert words in run_with_tool(path, arguments, 2)


def test_a_refused_export_leaves_the_old_file(tmp_path):
    g, x, w, _ = sample(9)
    path, double = tmp_path / "f.gnnc", gnnc.jit(lambda x: x * 2)
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="self loops inside the function"):
        gnnc.jit(lambda h, w: h.sum(h.edge_data(w))).export(path, g.add_self_loops(), w)
    with pytest.raises(TypeError, match="cannot export a dict with the key"):
        gnnc.jit(lambda x: {float: x * 2}).export(path, x)
    with pytest.raises(ValueError, match="unknown target 'sm_70'"):
        double.export(path, x, targets="sm_70")
    with pytest.raises(TypeError, match="targets must name"):
        double.export(path, x, targets=w)
    with pytest.raises(TypeError, match="takes a path first"):
        double.export(x)
    with pytest.raises(FileNotFoundError, match="absent"):
        double.export(tmp_path / "absent" / "f.gnnc", x)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            double.export(path, x)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("f.gnnc", b"old")]


def test_bad_files_are_refused(weighted, tmp_path):
    good, path = weighted.read_bytes(), tmp_path / "bad.gnnc"
    for contents, words in [
        (b"", "truncated"),
        (good[:-1], "should hold"),
        (good[:999] + bytes([good[999] ^ 1]) + good[1000:], "checksum"),
        (good[:4] + b"\x02" + good[5:], "format version 2"),
        (b"func.func @f() {}" * 9, "does not begin with GNNC"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=f"bad.gnnc: .*{words}"):
            gnnc.load(path)
        assert re.search(f"bad.gnnc: .*{words}", tool("gnn-run", path, "--describe").stderr)

    native = _native.Artifact(good)
    parts = [(native.part(2), native.entries(2)[0])]
    for call, words in [('{"version": 2}', "in version 2; this gnnc reads 1"), ("[", "malformed")]:
        path.write_bytes(_native.join_artifacts(parts, [], call))
        with pytest.raises(ValueError, match=words):
            gnnc.load(path)


def test_version_1_goes_on_loading():
    g = gnnc.CscGraph.from_edges(np.array([[0, 1, 2], [1, 1, 0]], np.int32), 3)
    x, w = np.arange(1, 7, dtype=np.float32).reshape(3, 2), np.array([2, 5, 3], np.float32)
    result = gnnc.load(FORMATS / "exported-v1.gnnc")(g, x, w, np.array([0, -2], np.int32), 0.5)
    assert result["picked"].tolist() == [[7.5, 14], [7.5, 13]]
    assert result["sent"].tolist() == [2, 1, 2]


PROGRAM = """
func.func @spread(%g: !gnn.graph<i64>, %x: tensor<?x4xf32> {gnn.differentiable})
    -> tensor<?x4xf32> {
  %messages = gnn.gather src %g, %x : !gnn.graph<i64>, tensor<?x4xf32> -> tensor<?x4xf32>
  %y = gnn.reduce sum dst %g, %messages : !gnn.graph<i64>, tensor<?x4xf32> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
func.func @total(%g: !gnn.graph<i64>, %w: tensor<?xf32>) -> tensor<?xf32> {
  %y = gnn.reduce sum dst %g, %w : !gnn.graph<i64>, tensor<?xf32> -> tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @mapped(%g: !gnn.graph<i64, mapped>, %w: tensor<?xf64>) -> tensor<?xf64> {
  %y = gnn.reduce sum dst %g, %w : !gnn.graph<i64, mapped>, tensor<?xf64> -> tensor<?xf64>
  return %y : tensor<?xf64>
}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "program.gnnc"
    targets = "--target=sm_80,x86-64-v2", "--target=x86-64-v2"
    finished = tool("gnn-compile", "-", *targets, "-o", path, input=PROGRAM)
    assert finished.returncode == 0, finished.stderr
    return path


def test_loading_a_program_of_several_functions(compiled, device):
    program, (g, x, w, _) = gnnc.load(compiled), sample(30, device)
    assert program.functions == ("spread_forward", "spread_backward", "total", "mapped")
    assert program.targets == ("sm_80", "x86-64-v2")
    ones = torch.ones_like(w)
    y = program["spread_forward"](g, x)
    torch.testing.assert_close(y, weighted_sum(g, x, ones, 1))
    gradient = program["spread_backward"](g, x, y, x)
    torch.testing.assert_close(gradient, weighted_sum(g.reverse(), x, ones, 1))

    with pytest.raises(ValueError, match="must be sorted by destination"):
        program["total"](g, w)
    with pytest.raises(TypeError, match=r"call artifact\[name\]"):
        program(g, x)
    with pytest.raises(TypeError, match=r"total\(arg0, arg1\) got 1 arguments"):
        program["total"](g)


STAGED = """
!ids = tensor<?xi64, ["k"]>
!lookup = !gnn.graph<i64, lookup, ["n", 1, "k"]>
func.func @evens(%table: tensor<?xf32, ["n"]>, %ids: !ids, %faults: tensor<1xi32>, %rows: !lookup)
    -> (tensor<?xf32, ["k"]>, !ids {gnn.indices_of = 3}, tensor<1xi32> {gnn.check = "at fault"}) {
  %twice = gnn.map %ids : (!ids) -> !ids {
  ^bb0(%id: i64):
    %sum = arith.addi %id, %id : i64
    gnn.yield %sum : i64
  }
  %y = gnn.gather src %rows, %table : !lookup, tensor<?xf32, ["n"]> -> tensor<?xf32, ["k"]>
  return %y, %twice, %faults : tensor<?xf32, ["k"]>, !ids, tensor<1xi32>
}
"""


def test_a_written_program_may_compute_indices_and_check_its_data(tmp_path):
    path = tmp_path / "staged.gnnc"
    finished = tool("gnn-compile", "-", "--target=cpu", "-o", path, input=STAGED)
    assert finished.returncode == 0, finished.stderr
    program, table, ids = gnnc.load(path), np.arange(7, dtype="float32"), np.array([3, 0, -1])
    np.testing.assert_array_equal(program(table, ids, np.int32([0])), table[2 * ids])
    with pytest.raises(ValueError, match="at fault"):
        program(table, ids, np.int32([1]))
    with pytest.raises(ValueError, match="out of bounds"):
        program(table, ids + 1, np.int32([0]))


def test_gnn_run_reads_what_scipy_writes(compiled, device, tmp_path):
    matrix = scipy.sparse.random(12, 12, 0.3, random_state=0)
    mtx, x, y = tmp_path / "graph.mtx", tmp_path / "x.npy", tmp_path / "y.npy"
    features = np.arange(48, dtype=np.float32).reshape(4, 12).T
    np.save(x, features)
    for stored in (matrix + matrix.T, matrix - matrix.T, matrix):
        scipy.io.mmwrite(mtx, stored, symmetry=None)
        finished = tool(
            "gnn-run", compiled, "-d", device, "-fmapped", "-i", mtx, "-i", mtx, "-o", y
        )
        assert finished.returncode == 0, finished.stderr
        np.testing.assert_allclose(np.load(y), stored.toarray().sum(0), atol=1e-12)
    tool("gnn-run", compiled, "-d", device, "-fspread_forward", "-i", mtx, "-i", x, "-o", y)
    np.testing.assert_array_equal(np.load(y), (matrix.toarray() != 0).T @ features)


def test_gnn_run_reads_every_format(compiled, device, tmp_path):
    def run(function, *inputs, options=()):
        given = [f"--input={tmp_path / name}" for name in inputs]
        y = tmp_path / "y.zarr"
        finished = tool(
            "gnn-run", compiled, "-d", device, "-f", function, *given, *options, "-o", y
        )
        assert finished.returncode == 0, finished.stderr
        return gnnc.io.read(y).tolist()

    x = np.arange(12, dtype="float32").reshape(3, 4)
    np.savez_compressed(tmp_path / "x.npz", x=x, other=x.T)
    gnnc.io.write(tmp_path / "x.zarr", x, compression="gzip")
    (tmp_path / "x.fbin").write_bytes(np.int32(x.shape).tobytes() + x.tobytes())
    np.c_[np.full(3, 4, "int32").view("float32"), x].tofile(tmp_path / "x.fvecs")
    (tmp_path / "g.csv").write_text("from;to;weight\r\n0;1;0,5\r\n2;0;3\r\n")
    gnnc.io.write(tmp_path / "g.zarr", gnnc.io.read_graph(tmp_path / "g.csv"))
    scipy.sparse.save_npz(
        tmp_path / "g.npz", scipy.sparse.coo_array(([0.5, 3], ([0, 2], [1, 0])), (3, 3))
    )
    for name in ("x.npz:x", "x.zarr", "x.fbin", "x.fvecs"):
        assert run("spread_forward", "g.csv", name) == [x[2].tolist(), x[0].tolist(), [0] * 4]
    np.savetxt(tmp_path / "x.txt", x)
    assert run("spread_forward", "g.csv", "x.txt") == [x[2].tolist(), x[0].tolist(), [0] * 4]
    (tmp_path / "w.csv").write_text("0\n7\n")
    assert run("mapped", "g.csv", "w.csv", options=["--table-header=no"]) == [7, 0, 0]
    (tmp_path / "w.csv").write_text("0\n7\n8\n")
    np.save(tmp_path / "w.npy", [7.0, 8.0])
    for name in ("w.csv", "w.npy"):
        assert run("mapped", "g.csv", name, options=["--table-header=yes"]) == [8, 7, 0]
    for name in ("g.csv", "g.zarr", "g.npz"):
        assert run("mapped", name, name) == [3, 0.5, 0]
    assert run("mapped", "g.csv", "g.csv", options=["--nodes=4", "--undirected"]) == [
        3.5,
        0.5,
        3,
        0,
    ]
    (tmp_path / "wide").write_text("0 1 2 3\n9 1 0 7\n")
    assert run("mapped", "wide", "wide", options=["--columns=1,2,3", "--header=yes"]) == [7, 0]
    given = tmp_path / "g.csv"
    assert (
        "writes only"
        in tool("gnn-run", compiled, "-fmapped", "-i", given, "-i", given, "-o", given).stderr
    )
    (tmp_path / "names").write_text("b a\nc a\n")
    assert run("mapped", "names", "names", options=["--relabel"]) == [2, 0, 0]


def test_gnn_run_describes_and_draws(compiled, weighted):
    lines = tool("gnn-run", weighted, "--describe").stdout.splitlines()
    assert [line for line in lines if line.startswith("target")] == [
        f"target {name}" for name in ("sm_80", "sm_120", "x86-64-v2")
    ]
    assert lines[1] == (
        "  weighted(g: graph of int64[n0, n1, e0], x: float32[n0, 4], w: float32[e0], "
        "scale: number) -> (result0: float32[n1, 4])"
    )
    # There is one CUDA target, so this needs no driver.
    assert tool("gnn-run", compiled, "--dot", "-ftotal", "-dcuda").stdout.startswith("digraph")


def test_gnn_run_explains_mistakes_and_keeps_the_old_output(compiled, tmp_path):
    g, _, w, _ = sample(9)
    mtx, npy, y = (
        write_mtx(tmp_path / "g.mtx", g.edge_index, 9, 9),
        tmp_path / "w.npy",
        tmp_path / "y",
    )
    np.save(npy, w.numpy())
    y.write_text("old")
    for arguments, words in [
        (["-i", mtx, "-i", npy], "name one of the artifact's functions: spread_forward,"),
        (["-fother"], "no function 'other'"),
        (["-ftotal", "-i", mtx], "expected 2 --input and 1 --output, but got 1 and 1"),
        (["-ftotal", "-i", npy, "-i", mtx], "but edges must be [2, E] or [E, 2]"),
        (["-ftotal", "-i", mtx, "-i", tmp_path / "absent"], "absent: No such file"),
        (["-ftotal", "-i", mtx, "-i", npy], "must be sorted by destination"),
        (["-fmapped", "-i", mtx, "-i", npy], "arg1 must be float64, but is float32"),
        (["--device", "tpu"], "use cpu, cuda or cuda:N"),
    ]:
        finished = tool("gnn-run", compiled, *arguments, "-o", y)
        assert (finished.returncode, words in finished.stderr) == (1, True), finished.stderr
    assert y.read_text() == "old"


def test_the_runtime_is_small_and_needs_neither_llvm_nor_cuda():
    def libraries(path):
        listed = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
        return dict(re.findall(r"^\s*lib([\w+]+)\.so\S* => (\S+)", listed, re.MULTILINE))

    needed = libraries(TOOLS / "gnn-run")
    runtime = Path(needed.pop("gnnc_runtime"))
    assert set(needed) <= {"c", "m", "dl", "pthread", "gcc_s", "stdc++"}
    assert runtime.stat().st_size < 2_000_000
    assert not re.search(rb"_ZN4(llvm|mlir)|cudaLaunchKernel", runtime.read_bytes())
    assert not list(Path(gnnc.__file__).parent.rglob("*.a"))


def test_only_files_of_arrays_need_the_io_library(tmp_path):
    folder = Path(gnnc.__file__).parent / "lib"
    runtime = shutil.copy(folder / "libgnnc_runtime.so", tmp_path)
    x = np.ones((2, 3), np.float32)
    gnnc.jit(lambda x: x + x).export(tmp_path / "f.gnnc", x)
    np.save(tmp_path / "x.npy", x)
    code = """if True:
        import ctypes, shutil, sys
        runtime, handle = ctypes.CDLL(sys.argv[1]), ctypes.byref(ctypes.c_void_p())
        assert runtime.gnnc_module_open(b"f.gnnc", handle) == 0
        assert runtime.gnnc_array_file_open(b"x.npy", None, handle) != 0
        runtime.gnnc_last_error.restype = ctypes.c_char_p
        assert b"cannot load libgnnc_io.so" in runtime.gnnc_last_error()
        shutil.copy(sys.argv[2], ".")
        assert runtime.gnnc_array_file_open(b"x.npy", None, handle) == 0
    """
    command = [sys.executable, "-c", code, runtime, folder / "libgnnc_io.so"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "embedding.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "sm_90" in gnnc.load("layer.gnnc").targets
