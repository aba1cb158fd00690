"""Whole processes: imports, the disk cache, threads, forks, the tools and the docs."""

import os
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import gnnc
import pytest
import torch
from gnnc import _native

ROOT = Path(__file__).parents[2]

SCRIPT = """
import sys, numpy as np, gnnc
g = gnnc.CscGraph.from_edges(np.array([[0, 1], [1, 1]]), 2)
x = np.ones((2, 3), np.float32)
if sys.argv[1] == "cuda":
    import torch
    g, x = g.to("cuda"), torch.tensor(x, device="cuda")
assert gnnc.agg_simple(g, node_features=x).tolist() == [[0] * 3, [2] * 3]
print(gnnc.stats().compilations, gnnc.stats().links)
"""


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_numpy_users_load_neither_torch_nor_cuda():
    probe = "print('torch' in sys.modules, 'libcuda' in open('/proc/self/maps').read())"
    assert python("-c", SCRIPT + probe, "cpu").endswith("False False\n")


def test_gradients_need_no_torch():
    script = """
import sys, numpy as np, gnnc
table = np.array([1.0, 2.0])
print(gnnc.grad(lambda x: (x * table)[np.array([1, 1])].sum())(table), "torch" in sys.modules)
"""
    assert python("-c", script) == "[0. 4.] False\n"
    assert python("-c", "import sys; sys.modules['torch'] = None" + script).startswith("[0. 4.]")


def test_a_second_process_compiles_nothing(device, tmp_path):
    def counts():
        return python("-c", SCRIPT, device, GNNC_CACHE_DIR=str(tmp_path)).split()

    cold = ["1", "1" if device == "cuda" else "0"]
    assert counts() == cold
    assert counts() == ["0", "0"]
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert counts() == cold


def test_a_forked_child_can_use_threads():
    script = """
import os, numpy as np, gnnc
gnnc.set_num_threads(4)
x = np.ones((100000, 4), np.float32)
gnnc.relu(x)
if os.fork() == 0:
    os._exit(0 if (gnnc.relu(x) == 1).all() and (gnnc.sqrt(x) == 1).all() else 1)
print(os.wait()[1])
"""
    assert python("-c", script) == "0\n"


@pytest.mark.parametrize(("theirs", "ours", "added"), [(3, 3, 0), (3, 2, 0), (2, 4, 3), (1, 2, 1)])
def test_tensors_are_worked_on_by_torchs_threads_and_also_after_a_fork(theirs, ours, added):
    script = f"""
import os, signal, torch, gnnc
torch.set_num_threads({theirs})
x = torch.randn(100000, 4)
expected = x.relu().numpy()
gnnc.set_num_threads(1)
gnnc.relu(x)
gnnc.set_num_threads({ours})
before = len(os.listdir("/proc/self/task"))
assert (gnnc.relu(x).numpy() == expected).all()
print(len(os.listdir("/proc/self/task")) - before, flush=True)
if os.fork() == 0:
    signal.alarm(30)
    os._exit(0 if (gnnc.relu(x).numpy() == expected).all() else 1)
print(os.wait()[1])
"""
    assert python("-c", script) == f"{added}\n0\n"


def test_a_child_may_import_gnnc_after_its_parent_has_used_torchs_threads():
    script = """
import os, signal, torch
torch.set_num_threads(2)
x = torch.randn(100000, 4)
expected = x.relu().numpy()
if os.fork() == 0:
    signal.alarm(60)
    import gnnc
    gnnc.set_num_threads(2)
    os._exit(0 if (gnnc.relu(x).numpy() == expected).all() else 1)
print(os.wait()[1])
"""
    assert python("-c", script) == "0\n"


def test_torch_compile_may_be_the_first_use_of_torch():
    script = """
import gnnc, torch
@torch.compile(fullgraph=True, backend="aot_eager")
def f(edges, x):
    return gnnc.agg_simple(gnnc.CscGraph.from_edges(edges, 2), node_features=x)
print(f(torch.tensor([[0, 1], [1, 1]]), torch.ones(2, 1)).tolist())
"""
    assert python("-c", script) == "[[0.0], [2.0]]\n"


def test_compiling_releases_the_gil():
    source = gnnc.jit(lambda x: x * x).mlir(torch.ones(2, 2, requires_grad=True), stage="traced")
    request = _native.Request(source, "cpu", "", "")
    state, seen = ["before"], set()

    def compile_it():
        state[0] = "compiling"
        request.compile()
        state[0] = "after"

    # With so long an interval, this thread runs only when the other one gives the GIL up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        (worker := threading.Thread(target=compile_it)).start()
        while state[0] != "after":
            seen.add(state[0])
            time.sleep(0)
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert "compiling" in seen


def mutated(text, rng):
    words = re.findall(r"\w+|\s+|.", text)
    odd = [
        "0",
        "-1",
        "4294967296",
        "9223372036854775807",
        "?",
        "[]",
        "f64",
        "i1",
        "",
        "\0",
        "d1",
        "all",
    ]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([i for i, word in enumerate(words) if word.strip()])
        alike = [w for w in words if w[:1].isdigit() == words[at][0].isdigit() and w[:1].isalnum()]
        words[at] = rng.choice(odd if rng.random() < 0.3 else alike)
    return "".join(words)


@pytest.mark.parametrize("stage", ["traced", "scheduled"])
def test_malformed_programs_give_diagnostics(stage):
    def layer(g, x, w):
        messages = gnnc.concat([g.src(x @ w)[:, 1:], g.dst(x)], 1)
        return g.max(messages * messages.sum(1, keepdims=True)).mean(0)

    g = gnnc.CscGraph.from_edges(torch.tensor([[0], [1]]), 2)
    text = gnnc.jit(layer).mlir(
        g, torch.ones(2, 2), torch.ones(2, 3, requires_grad=True), stage=stage
    )
    text = re.sub(r" loc\(.*", "", text)
    rng, refusals = random.Random(0), []
    for _ in range(int(os.environ.get("GNNC_FUZZ_ROUNDS", 400))):
        try:
            _native.Request(mutated(text, rng), "cpu", "llvm", "").compile()
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 200
    assert all("error: " in refusal for refusal in refusals)


def test_the_tools_are_on_the_path():
    tool = shutil.which("gnn-opt", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    command = [tool, ROOT / "test" / "formats" / "scaled-sum.mlir", "--gnn-to-nvvm"]
    assert (
        "nvvm.kernel" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/tracing.md",
        "docs/jax.md",
        "docs/compile.md",
        "docs/pyg.md",
        "docs/recurrence.md",
        "docs/search.md",
    ],
)
def test_the_examples_in_the_docs_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    python("-c", "\n".join(blocks))
