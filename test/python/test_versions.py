"""Other releases of torch, PyG and NVIDIA's libraries than those that are installed."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from gnnc._base import versions
from gnnc._cli import doctor


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


def test_a_torch_without_the_exchange_api_is_read_through_ordinary_dlpack(device):
    script = f"""
import torch, gnnc
torch.Tensor.__dlpack_c_exchange_api__ = None
g = gnnc.CscGraph.from_edges(torch.tensor([[0, 1], [1, 0]], device="{device}"), 2)
f = gnnc.jit(lambda g, x: g.sum(g.src(x * x)))
for _ in range(3):
    x = torch.randn(3, 8, device="{device}")[1:, :4].requires_grad_()
    y = f(g, x)
    torch.testing.assert_close(y, x.flip(0) ** 2)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)
assert gnnc._native.describe_array(x)[3] == (2, 4)
assert gnnc._native.describe_array(x.detach().to_sparse()) is None
"""
    finished = python("-c", script)
    assert finished.returncode == 0, finished.stderr


def test_an_older_torch_is_told_which_release_is_needed():
    script = "import torch, gnnc; torch.__version__ = '2.8.0+cu128'; gnnc.relu(torch.ones(2))"
    assert "gnnc needs torch 2.9 or later, but this is 2.8.0+cu128" in python("-c", script).stderr


def test_the_oldest_releases_are_those_of_the_extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for package, oldest in versions._OLDEST.items():
        assert project["optional-dependencies"][package] == [f"{package}>={oldest}"]
    assert versions.too_old("torch", "2.10.0a0+git12") is None


def test_the_doctor_notices_a_pyg_that_does_not_fit_its_torch(tmp_path):
    (tmp_path / "torch_geometric.py").write_text("raise AttributeError('torch.jit has no script')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    finished = python("-m", "gnnc", "doctor", PYTHONPATH=path)
    assert finished.returncode == 1
    (line,) = (line for line in finished.stdout.splitlines() if "MISFIT" in line)
    assert "cannot be imported with torch" in line
    assert "torch.jit has no script" in line


@pytest.mark.parametrize(("nvrtc", "fits"), [((13, 0), True), ((13, 1), True), ((13, 2), False)])
def test_the_doctor_notices_an_nvrtc_newer_than_nvjitlink(nvrtc, fits, monkeypatch):
    monkeypatch.setattr(doctor, "_release", lambda name, _: nvrtc if "nvrtc" in name else (13, 1))
    misfit = doctor._linker_misfit()
    assert misfit is None if fits else "nvidia-cuda-nvrtc==13.1.*" in misfit


def test_nvrtc_gets_the_builtins_beside_it():
    script = r"""
import pathlib, re, sys, gnnc, numpy as np
twice = gnnc.cuda_function("__device__ float twice(float x) { return 2 * x; }")
path = pathlib.Path(sys.argv[1], "f")
gnnc.jit(lambda x: twice(x)).export(path, np.ones(4, "float32"), targets="sm_90")
gnnc._base.nvidia.add_nvidia_folders()
gnnc._native.Artifact(path.read_bytes()).link(90)
files = set(re.findall(r"(/\S+)/(libnvrtc[-\w]*)\.so", open("/proc/self/maps").read()))
print(len({folder for folder, _ in files}), sorted(name for _, name in files))
"""
    finished = python("-c", script, os.environ["GNNC_CACHE_DIR"])
    assert finished.stdout == "1 ['libnvrtc', 'libnvrtc-builtins']\n", finished.stderr
