"""The programs in examples/ and bench/, run as a user would."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def run(script, *arguments, flags=()):
    command = [sys.executable, *flags, ROOT / script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def accuracy_of(finished):
    assert finished.returncode == 0, finished.stderr
    return float(re.search(r"test accuracy: ([\d.]+)%", finished.stdout)[1])


def test_the_demo_learns_digits_without_torch():
    finished = run("examples/gcn.py", flags=["-X", "importtime"])
    assert accuracy_of(finished) > 90
    imported = re.findall(r"\| +(\S+)$", finished.stderr, re.MULTILINE)
    assert "gnnc" in imported
    assert "torch" not in imported


def test_gcn_on_cora(cora):
    assert accuracy_of(run("examples/gcn.py", cora, "--seeds", 5)) >= 80.5


def test_gat_learns_digits(device):
    assert accuracy_of(run("examples/gat.py", "--device", device, "--epochs", 150)) > 90


@pytest.mark.gpu
def test_gat_on_cora(cora):
    assert accuracy_of(run("examples/gat.py", cora, "--device", "cuda", "--seeds", 5)) >= 82


def test_sampled_sage_learns_digits(device):
    assert accuracy_of(run("examples/sampled.py", "--device", device, "--epochs", 30)) > 90


def test_sampling_loses_under_a_point_on_cora(cora):
    common = "examples/sampled.py", cora, "--seeds", 2, "--epochs", 30
    whole = accuracy_of(run(*common, "--fan-out", -1, "--batch-size", 140))
    assert accuracy_of(run(*common)) > max(whole - 1, 77)


def test_an_incomplete_archive_is_named(tmp_path):
    np.savez(tmp_path / "data.npz", y=np.zeros(3))
    finished = run("examples/gcn.py", tmp_path / "data.npz")
    assert finished.returncode == 2
    assert re.search("data.npz lacks an array.*x_shape", finished.stderr)


def test_forces_are_learned_with_one_compilation(device):
    finished = run("examples/forces.py", "--device", device, "--steps", 200)
    assert finished.returncode == 0, finished.stderr
    edges, errors = zip(
        *re.findall(r"(\d+) edges, force error ([\d.]+)%", finished.stdout), strict=True
    )
    assert len(set(edges)) > 1
    assert float(errors[-1]) < float(errors[0]) / 4
    assert "compilations after the first step: 0\n" in finished.stdout


def test_a_mesh_graph_net_learns_diffusion(device, tmp_path):
    options = "--steps", 200, "--blocks", 1, "--checkpoint", "--plot", tmp_path / "mesh.png"
    finished = run("examples/mesh.py", "--device", device, *options)
    assert finished.returncode == 0, finished.stderr
    assert "200/200" in finished.stderr
    assert float(re.search(r"([\d.]+)% of the true change", finished.stdout)[1]) < 30
    assert (tmp_path / "mesh.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_agrees_with_its_peer(tmp_path):
    options = "--device", "cpu", "--graph", "cora", "--only", "gat/", "--json", tmp_path / "rows"
    finished = run("bench/run.py", *options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    (row,) = json.loads((tmp_path / "rows").read_text())
    assert (row["case"], list(row["peers"])) == ("gat/cora", ["pyg"])
    assert set(row["errors"]["pyg"]) == {"result", "input gradient", "weight gradients"}
    assert not row["differs"]


def test_the_applications_agree_with_torch_and_name_missing_peers(tmp_path):
    cases = ["edge-network/70-tf32", "mace-conv/medium"]
    options = "--small", "--skip-peer", "torch.compile", "--json", tmp_path / "rows"
    finished = run("bench/run.py", "--device", "cpu", "--only", *cases, *options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    rows = json.loads((tmp_path / "rows").read_text())
    assert [row["case"] for row in rows] == cases
    for row in rows:
        assert set(row["errors"]["torch"]) == {"results", "input gradients", "weight gradients"}
        assert not row["differs"]
    assert "cuequivariance" in rows[1]["peers"] | rows[1]["failed"]


def test_a_model_agrees_with_its_peer_as_an_artifact_and_under_jax(tmp_path):
    pytest.importorskip("jax")
    cases, rows = ["paper/egnn/small/jax", "paper/gns/small/artifact"], tmp_path / "rows"
    finished = run("bench/run.py", "--device", "cpu", "--only", *cases, "--small", "--json", rows)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    found = json.loads(rows.read_text())
    assert [(*row["errors"], *row["differs"]) for row in found] == [("jax.jit",), ("torch",)]

    assert run("bench/plot.py", rows, tmp_path / "plot.svg").returncode == 0
    assert ">paper/gns<" in (tmp_path / "plot.svg").read_text()
