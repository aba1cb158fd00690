"""Programs that torch and JAX export, in this process and in others."""

import base64
import copy
import io
import os
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import gnnc
import gnnc.jax
import gnnc.pyg
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

EXAMPLE = Path(__file__).parents[2] / "examples" / "deploy"
GNNC, TORCH = Path(gnnc.__path__[0]), Path(torch.__path__[0])
NODES, EDGES = Dim("nodes"), Dim("edges")


def mean_with_own_loops(x, edges):
    src, dst = edges[:, edges[0] != edges[1]]
    return x.index_reduce(0, dst, x[src], "mean")


class Network(torch.nn.Module):
    """It has a lookup, a size that only the device knows, a number and an input with strides."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Parameter(torch.randn(5, 4))

    @gnnc.jit
    def convolve(self, g, x, kinds, scale):
        g = g.add_self_loops(replace=True)
        return g.mean(g.src(x * self.table[kinds])) * scale

    def forward(self, x, g, kinds):
        if isinstance(g, torch.Tensor):
            g = gnnc.CscGraph.from_edges(g, x.shape[0])
        return self.convolve(g, x[:, ::2], kinds, x.shape[0]).tanh()

    def expected(self, x, edges, kinds):
        return (mean_with_own_loops(x[:, ::2] * self.table[kinds], edges) * len(x)).tanh()


def problem(nodes, edges, device="cpu"):
    torch.manual_seed(nodes)
    x, kinds = torch.randn(nodes, 8) / nodes, torch.randint(5, (nodes,))
    return x.to(device), torch.randint(nodes, (2, edges)).to(device), kinds.to(device)


def exported(model, device="cpu", **options):
    sizes = {0: NODES}, {1: EDGES}, {0: NODES}
    with torch.no_grad():
        return torch.export.export(model, problem(9, 30, device), dynamic_shapes=sizes, **options)


def reloaded(program):
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(file).module()


def calls_in(module):
    """What gnnc's operators run or derive, in order."""
    return [node.args[0] for node in module.graph.nodes if str(node.target).startswith("gnnc.")]


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr[-5000:]
    return finished


@pytest.mark.parametrize("strict", [False, True])
def test_a_graph_is_an_input_of_any_size(strict):
    model = Network()
    x, edges, kinds = problem(9, 30)
    example = x, gnnc.CscGraph.from_edges(edges, 9), kinds
    model(*example)  # what the graph keeps from this is no part of the program's inputs
    sizes = {0: NODES}, [{0: NODES + 1}, {0: EDGES}, {0: EDGES}, {0: NODES}], {0: NODES}
    module = reloaded(torch.export.export(model, example, dynamic_shapes=sizes, strict=strict))

    x, edges, kinds = problem(70, 5000)
    y = module(x, gnnc.CscGraph.from_edges(edges, 70), kinds)
    torch.testing.assert_close(y, model.expected(x, edges, kinds))
    with pytest.raises(NotImplementedError, match="exported program have no derivative"):
        y.sum().backward()


def test_accelerated_layers_are_exported_with_one_graph():
    class Layers(torch.nn.ModuleList):
        def forward(self, x, edge_index, _kinds):
            for layer in self:
                x = layer(x, edge_index).tanh()
            return x

    torch.manual_seed(0)
    original = Layers([GCNConv(8, 4), GATConv(4, 2, heads=2), SAGEConv(4, 3)])
    module = reloaded(exported(gnnc.pyg.accelerate(copy.deepcopy(original), strict=True)))
    calls = calls_in(module)
    assert (calls.count("conv"), calls.count("from_edges"), calls.count("add_loops")) == (3, 1, 1)
    torch.testing.assert_close(module(*problem(70, 5000)), original(*problem(70, 5000)))


def test_a_gradient_that_make_fx_recorded_is_exported():
    energy = gnnc.jit(lambda g, x: g.sum((g.src(x) - g.dst(x)) ** 2))

    def forces(x, edges):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(energy(gnnc.CscGraph.from_edges(edges, 9), x).sum(), x)[0]

    x, edges, _ = problem(9, 30)
    module = reloaded(torch.export.export(make_fx(forces)(x, edges), (x, edges)))
    assert "gnnc.run.default" not in module.code
    x, edges = (x + 1).square().requires_grad_(), edges.flip(0) // 2
    (expected,) = torch.autograd.grad((x[edges[0]] - x[edges[1]]).square().sum(), x)
    torch.testing.assert_close(module(x, edges), expected)


def test_bad_input_to_an_exported_program_is_named():
    module, (x, edges, kinds) = exported(Network()).module(), problem(20, 50)
    with pytest.raises(IndexError, match=r"edge_index\[1, 0\] is 20, but there are 20 dest"):
        module(x, torch.tensor([[0, 1], [20, 1]]), kinds)
    with pytest.raises(IndexError, match="index 5, at position 0, is out of bounds"):
        module(x, edges, torch.full((20,), 5))
    with pytest.raises((AssertionError, RuntimeError), match=r"kinds\.size\(\)\[0\] == x\.size"):
        module(x, edges, kinds[1:])
    with pytest.raises(ValueError, match="float64"):
        module(x.double(), edges, kinds)

    (call,) = module.graph.find_nodes(
        op="call_function", target=torch.ops.gnnc.run_artifact.default
    )
    text = call.args[-1]
    assert "x86-64-v2" in gnnc.Artifact(base64.b64decode(text)).targets
    for damaged, reason in [(text[:200], "should hold"), (text[:100] + "?", "not in base64")]:
        call.update_arg(len(call.args) - 1, damaged)
        module.recompile()
        with pytest.raises(ValueError, match=f"cannot read the artifact: it .*{reason}"):
            module(x, edges, kinds)


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_is_refused():
    x, edges, kinds = problem(9, 30)
    model, g = Network(), gnnc.CscGraph.from_edges(edges, 9)
    model(x, g, kinds)
    for function in (lambda x: model(x, edges, kinds), lambda x: model(x, g, kinds), gnnc.relu):
        with pytest.raises(RuntimeError, match=r"jit\.trace cannot record .* use torch\.export"):
            torch.jit.trace(lambda x, function=function: function(x), x)


def save_with_expectation(folder, device):
    model, inputs = Network().to(device), problem(70, 5000, device)
    torch.export.save(exported(model, device), folder / "model.pt2")
    torch.save((inputs, model.expected(*inputs).detach()), folder / "case.pt")
    return folder / "model.pt2", folder / "case.pt"


IN_PYTHON = """
import sys, torch
try:
    torch.export.load(sys.argv[1])
except Exception as error:
    print(error, file=sys.stderr)
import gnnc.torch
inputs, expected = torch.load(sys.argv[2])
torch.testing.assert_close(torch.export.load(sys.argv[1]).module()(*inputs), expected)
assert gnnc.stats().compilations == 0 and hasattr(torch.ops.gnnc, "join_points")
"""


def test_another_process_runs_a_saved_program(tmp_path, monkeypatch):
    files = save_with_expectation(tmp_path, "cpu")
    monkeypatch.setenv("GNNC_CACHE_DIR", str(tmp_path / "empty"))
    assert re.search(r"torch\.ops\.gnnc\..*import", python(IN_PYTHON, *files).stderr)


WITH_THE_CPP_OPERATORS = """
import sys, torch
torch.ops.load_library(sys.argv[3])
module = torch.export.load(sys.argv[1]).module()
(x, edges, kinds), expected = torch.load(sys.argv[2])
torch.set_grad_enabled(False)
if x.is_cuda:
    module(x, edges, kinds)
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    torch.cuda._sleep(100_000_000)  # work on any other stream would not wait for its inputs
torch.testing.assert_close(module(x + 0, edges + 0, kinds + 0), expected)
try:
    assert module(x, edges, kinds + 5).isnan().all()
    module(x, edges, kinds)
except RuntimeError as error:
    print(error)
torch.testing.assert_close(module(x, edges, kinds), expected)
assert "gnnc" not in sys.modules
"""


def test_the_cpp_operators_use_the_current_stream_and_report_bad_indices(tmp_path, device):
    """A GPU makes the results NaN, and the next call raises."""
    lib, library = GNNC / "lib", tmp_path / "operators.so"
    source = lib / "cmake/gnnc/libtorch/Operators.cpp"
    flags = "-std=c++17", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-Wl,-rpath,{lib}"
    headers = "-isystem", TORCH / "include", "-I", GNNC / "include"
    linked = lib / "libgnnc_runtime.so", TORCH / "lib/libtorch_cpu.so"
    subprocess.run(["c++", *flags, *headers, source, *linked, "-o", library], check=True)
    printed = python(WITH_THE_CPP_OPERATORS, *save_with_expectation(tmp_path, device), library)
    assert re.search(r"gnnc: index \d, at position 0, is out of bounds .* size 5", printed.stdout)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_example_runs_from_cpp(tmp_path, monkeypatch):
    package, build = tmp_path / "model.pt2", tmp_path / "build"
    monkeypatch.setattr(sys, "argv", ["export.py", str(package)])
    example = runpy.run_path(str(EXAMPLE / "export.py"), run_name="export")
    quick = {"cpp.vec_isa_ok": True, "aot_inductor.compile_wrapper_opt_level": "O0"}
    with torch._inductor.config.patch(quick):
        example["main"]()
    prefixes = f"-DCMAKE_PREFIX_PATH={GNNC};{TORCH}"
    tools = os.environ | {"CXX": "clang++-22", "LDFLAGS": "-fuse-ld=lld"}
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", build, prefixes], env=tools, check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    assert b"python" not in re.sub(
        rb"=>.*", b"", subprocess.check_output(["ldd", build / "deploy"])
    )

    def deploy(package, x, edges):
        text = " ".join(map(str, [len(x), *x.flatten().tolist(), *edges.T.flatten().tolist()]))
        command = [build / "deploy", package]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=600)

    torch.manual_seed(0)
    model = example["Model"]()
    x, edges = torch.randn(70, 4), torch.randint(70, (2, 5000))
    expected = model.score(mean_with_own_loops(model.embed(x), edges).relu()).detach()
    finished = deploy(package, x, edges)
    assert finished.returncode == 0, finished.stderr
    torch.testing.assert_close(
        torch.tensor(np.loadtxt(io.StringIO(finished.stdout))).float(), expected
    )
    torch.testing.assert_close(torch._inductor.aoti_load_package(package)(x, edges), expected)

    failed = deploy(package, x, torch.tensor([[0], [70]]))
    assert failed.returncode == 1
    assert "gnnc: the destination at position 0 is 70, but there are 70" in failed.stderr

    damaged = tmp_path / "damaged.pt2"
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(damaged, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb'("R05OQw.{100}).{8}', rb"\1damaged/", old.read(name)))
    failed = deploy(damaged, x, edges)
    assert failed.returncode == 1
    assert "gnnc: cannot read the artifact: its checksum does not match" in failed.stderr


IN_JAX = """
import pathlib, sys, gnnc.jax, jax, numpy as np
folder = pathlib.Path(sys.argv[1])
edges, x = map(jax.numpy.asarray, np.load(folder / "inputs.npz").values())
g, stored = gnnc.CscGraph.from_edges(edges, len(x)), (folder / "function").read_bytes()
np.save(folder / "gradient.npy", jax.export.deserialize(bytearray(stored)).call(g, edges, x))
assert gnnc.stats().compilations == 0
"""


def test_another_process_runs_what_jax_exported(tmp_path, monkeypatch):
    spread = gnnc.jit(lambda g, x: gnnc.tanh(g.sum(g.src(x))))

    def loss(g, edges, x):
        return spread(gnnc.CscGraph.from_edges(edges, 9), spread(g, x)).sum()

    def plain_loss(edges, x):
        for _ in range(2):
            x = jnp.tanh(jax.ops.segment_sum(x[edges[0]], edges[1], 9))
        return x.sum()

    x, edges = (jnp.asarray(each.numpy()) for each in problem(9, 30)[:2])
    arguments = gnnc.CscGraph.from_edges(edges, 9), edges, x
    export = jax.export.export(jax.jit(jax.grad(loss, 2)), disabled_checks=gnnc.jax.CUSTOM_CALLS)
    stored = export(*arguments).serialize()
    (tmp_path / "function").write_bytes(stored)
    np.savez(tmp_path / "inputs.npz", edges[::-1], x)
    monkeypatch.setenv("GNNC_CACHE_DIR", str(tmp_path / "empty"))
    python(IN_JAX, tmp_path)
    expected = jax.grad(plain_loss, 1)(edges[::-1], x)
    np.testing.assert_allclose(np.load(tmp_path / "gradient.npy"), expected, 1e-4, 1e-5)

    damaged = jax.export.deserialize(bytearray(stored.replace(b"GNNC", b"GNNX")))
    with pytest.raises(Exception, match="gnnc: cannot read the artifact: it does not begin"):
        damaged.call(*arguments).block_until_ready()
