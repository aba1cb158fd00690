"""Each stage's text compiles again, and upstream's own tools run what is lowered for them."""

import re
import shutil
import subprocess
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from mlir_support import compiled, edges_and_graph, optimised, output_of, tool

STAGES = "named", "differentiated", "simplified", "fused", "scheduled", "gpugraph", "llvm"
MLIR_OPT = shutil.which("mlir-opt-22")


def attention(g, x, w, weights):
    z = (x @ w).reshape(-1, 2, 4)
    alpha = g.softmax(gnnc.leaky_relu(g.src(z.sum(-1)) + g.dst(z.amax(-1)), 0.2))
    return g.sum(alpha[..., None] * g.src(z) * weights[:, None, None]).reshape(-1, 8)


def edge_network(g, x, w, weights):
    hidden = torch.nn.functional.softplus((g.src(x) * g.dst(x)) @ w)
    return torch.cat([g.max(hidden @ w.T)[:, 2:], g.mean(hidden.sigmoid())[:, :2]], 1)


def recurrence(g, x, w, weights):
    def step(h, row):
        h = (g.min(g.src(h @ w) * weights[:, None]) + row).tanh()
        return h, h.sum(0)

    last, totals = gnnc.scan(step, x, w[:3])
    return last + totals.amin(0)


MODELS = [attention, edge_network, recurrence]


def with_gradients(model):
    def loss(x, w, g, weights):
        return model(g, x, w, weights).square().sum()

    def step(g, x, w, weights):
        value, gradients = gnnc.value_and_grad(loss, (0, 1))(x, w, g, weights)
        return value, *gradients

    return gnnc.jit(step)


def arguments(device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    arrays = (torch.randn(*shape, generator=generator) / 2 for shape in [(9, 8), (8, 8), (20,)])
    return edges_and_graph(device)[1], *(x.to(device, dtype) for x in arrays)


@pytest.mark.parametrize("model", MODELS)
def test_each_stage_compiles_again(model, device, tmp_path):
    step, given = with_gradients(model), arguments(device)
    source, expected = step.mlir(*given, stage="traced"), step(*given)
    machine = "cpu" if device == "cpu" else "sm_80"
    for stage in STAGES:
        text = output_of("gnn-compile", source, f"--target={machine}", f"--stage={stage}")
        torch.testing.assert_close(tuple(compiled(text, tmp_path, machine)(*given)), expected)


@pytest.mark.parametrize("model", MODELS)
def test_each_stage_for_a_gpu_keeps_its_entry(model, tmp_path):
    source = with_gradients(model).mlir(*arguments(), stage="traced")
    for stage in ("simplified", "scheduled", "llvm"):
        text = output_of("gnn-compile", source, "--target=sm_90a", f"--stage={stage}")
        assert compiled(text, tmp_path, "sm_90a").functions == ("step",)


def test_bytecode_is_read(tmp_path):
    step, given = with_gradients(attention), arguments()
    for pipeline in ("--cse", "--gnn-to-llvm"):
        source = step.mlir(*given, stage="traced")
        optimised(source, pipeline, "--emit-bytecode", "-o", tmp_path / "program.mlirbc")
        assert "@step" in tool("gnn-opt", tmp_path / "program.mlirbc").stdout
        tool("gnn-compile", tmp_path / "program.mlirbc", "-o", tmp_path / "a.gnnc", check=True)
        torch.testing.assert_close(tuple(gnnc.load(tmp_path / "a.gnnc")(*given)), step(*given))


LOWERING = """builtin.module(
  one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops},
  convert-linalg-to-loops, expand-strided-metadata, lower-affine, convert-math-to-libm,
  convert-scf-to-cf, convert-to-llvm, reconcile-unrealized-casts)"""


def run_upstream(lowered, name, arrays):
    """The results of a function, each as a vector, as `mlir-runner` prints them."""
    inputs, results = re.search(rf"@{name}\((.*)\) -> (.*) {{", lowered).groups()
    inputs, results = re.findall(r": ([^,]+)", inputs), re.findall(r"tensor<.*?>", results)
    lines = []
    for at, (wanted, array) in enumerate(zip(inputs, arrays, strict=True)):
        if wanted == "index":
            lines.append(f"%x{at} = arith.constant {array} : index")
            continue
        array = np.ascontiguousarray(array)
        own = f"tensor<{''.join(f'{size}x' for size in array.shape)}{wanted[-4:]}"
        lines.append(f'%c{at} = arith.constant dense<"0x{array.tobytes().hex()}"> : {own}')
        lines.append(f"%x{at} = tensor.cast %c{at} : {own} to {wanted}")
    given = ", ".join(f"%x{at}" for at in range(len(inputs)))
    signature = f"({', '.join(inputs)}) -> ({', '.join(results)})"
    lines.append(f"%y:{len(results)} = func.call @{name}({given}) : {signature}")
    for at, result in enumerate(results):
        lines.append(f"%u{at} = tensor.cast %y#{at} : {result} to tensor<*xf64>")
        lines.append(f"func.call @printMemrefF64(%u{at}) : (tensor<*xf64>) -> ()")
    main = "func.func private @printMemrefF64(tensor<*xf64>) func.func @main() {"
    module = "\n".join([lowered.rstrip().removesuffix("}"), main, *lines, "return } }"])

    def run(*command, text):
        finished = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    llvm = run(MLIR_OPT, f"--pass-pipeline={LOWERING}", text=module)
    folder = Path(MLIR_OPT).resolve().parents[1] / "lib"
    libraries = f"--shared-libs={folder}/libmlir_runner_utils.so,{folder}/libmlir_c_runner_utils.so"
    printed = run("mlir-runner-22", "--entry-point-result=void", libraries, text=llvm)
    parts = re.split(r"Unranked Memref.*", printed)[1:]
    return [np.array(re.findall(r"[^\s,\[\]]+", part), float) for part in parts]


@pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt-22 is not installed")
@pytest.mark.parametrize("model", MODELS)
def test_upstream_tools_give_the_same_values_and_gradients(model):
    step, (g, *arrays) = with_gradients(model), arguments(dtype=torch.float64)
    lowered = optimised(step.mlir(g, *arrays, stage="traced"), "--convert-gnn-to-upstream")
    assert "gnn." not in lowered
    parts = [g.offsets, g.indices, g.map_csc_to_coo, g.num_src_nodes, *arrays]
    for found, expected in zip(run_upstream(lowered, "step", parts), step(g, *arrays), strict=True):
        # Six digits are printed.
        np.testing.assert_allclose(found, expected.flatten(), rtol=6e-6, atol=1e-12)
