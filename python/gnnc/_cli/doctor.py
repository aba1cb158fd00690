"""Shows which driver, libraries and packages gnnc finds, and tries a layer on each device."""

import ctypes
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._base.nvidia import add_nvidia_folders
from .._base.versions import too_old
from .._graph.csc import CscGraph
from .._io.places import backend_for
from .._jit.function import jit
from .._runtime.backend import backend_of


class _Need(NamedTuple):
    name: str
    candidates: tuple[str, ...]
    purpose: str
    install: str


_LIBRARIES = (
    _Need("nvJitLink", ("libnvJitLink.so.13",), "any work on a GPU", "'gnnc[cuda]'"),
    _Need("cuBLASLt", ("libcublasLt.so.13",), "matrix products on a GPU", "'gnnc[cuda]'"),
    _Need("NVRTC", ("libnvrtc.so.13",), "functions in CUDA C++", "'gnnc[cuda]'"),
    _Need("nvCOMP", ("libnvcomp.so.6", "libnvcomp.so.5"), "decoding on a GPU", "'gnnc[nvcomp]'"),
    _Need("cuFile", ("libcufile.so.0",), "GPUDirect Storage", "nvidia-cufile"),
)
_PACKAGES = (
    _Need("torch", ("torch",), "tensors, gnnc.nn and gnnc.distributed", "'gnnc[torch]'"),
    _Need("PyG", ("torch_geometric",), "gnnc.pyg", "torch_geometric"),
    _Need("JAX", ("jax",), "JAX's arrays", "'gnnc[jax]'"),
    _Need("CuPy", ("cupy", "cupy-cuda13x"), "GPU arrays without torch", "cupy-cuda13x"),
)
# The wheels for CUDA 12 and 13 have the same files, so a plain install would break a torch.
_NO_CUDNN = (
    "missing. For backend='cudnn': pip install --no-deps --target ~/cudnn "
    "'nvidia-cudnn-cu13>=9.29', and set "
    "GNNC_CUDNN_LIBRARY=~/cudnn/nvidia/cudnn/lib/libcudnn_ext.so.9"
)


def _show(name: str, finding: str) -> None:
    print(f"  {name:11}{finding}", flush=True)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _library(name: str) -> str | None:
    path = _native.find_library(name)
    return None if path is None else os.fsdecode(path)


def _show_need(need: _Need, find: Callable[[str], str | None]) -> None:
    found = next(filter(None, map(find, need.candidates)), None)
    _show(need.name, found or f"missing. For {need.purpose}: pip install {need.install}")


def _show_driver() -> int:
    """Returns the number of GPUs."""
    path = _library("libcuda.so.1")
    if path is None:
        _show("driver", "missing. For a GPU, install NVIDIA's driver, release 580 or later")
        return 0
    driver, number = ctypes.CDLL(path), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    _show("driver", f"{path}, for CUDA {number.value // 1000}.{number.value % 1000 // 10}")
    try:
        _native.cuda_capability(0)
    except (RuntimeError, ValueError) as error:
        _show("GPUs", f"none can be used: {error}")
        return 0
    driver.cuDeviceGetCount(ctypes.byref(number))
    for device in range(number.value):
        name, handle = ctypes.create_string_buffer(256), ctypes.c_int()
        driver.cuDeviceGet(ctypes.byref(handle), device)
        driver.cuDeviceGetName(name, len(name), handle)
        _show(f"cuda:{device}", f"{name.value.decode()}, sm_{_native.cuda_capability(device)}")
    return number.value


def _release(name: str, function: str) -> tuple[int, int] | None:
    if (path := _library(name)) is None:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    getattr(ctypes.CDLL(path), function)(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _linker_misfit() -> str | None:
    compiler = _release("libnvrtc.so.13", "nvrtcVersion")
    linker = _release("libnvJitLink.so.13", "nvJitLinkVersion")
    if not compiler or not linker or compiler <= linker:
        return None
    newer, older = (f"{major}.{minor}" for major, minor in (compiler, linker))
    return (
        f"nvJitLink {older} cannot link what the newer NVRTC {newer} compiles; "
        f"run pip install 'nvidia-cuda-nvrtc=={older}.*'"
    )


def _pyg_misfit() -> str | None:
    """Neither package declares which releases of the other it fits, so this tries them."""
    pyg, torch = _version("torch_geometric"), _version("torch")
    if not pyg:
        return None
    command = [sys.executable, "-P", "-c", "import torch_geometric.nn"]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if tried.returncode == 0:
        return None
    cause = (tried.stderr.strip() or f"status {tried.returncode}").splitlines()[-1]
    return (
        f"PyG {pyg} cannot be imported with torch {torch or 'missing'} ({cause}); "
        "upgrade PyG, or run pip install 'torch==2.11.*'"
    )


def _show_misfits() -> bool:
    """Returns whether there are none."""
    old = [too_old(name, found) for name in ("torch", "jax") if (found := _version(name))]
    misfits = list(filter(None, [*old, _pyg_misfit(), _linker_misfit()]))
    for misfit in misfits:
        _show("MISFIT", misfit)
    if not misfits:
        print("  they fit together")
    return not misfits


def _layer(g: CscGraph, x: Any, w: Any) -> Any:
    return g.sum(g.src(x @ w))


def _try_layer(device: str) -> bool:
    x = np.arange(12, dtype="float32").reshape(3, 4)
    try:
        edges, *arrays = map(backend_for(device).adopt, (np.array([[0, 1, 2], [1, 2, 0]]), x, x.T))
        y = jit(_layer)(CscGraph.from_edges(edges, 3), *arrays)
        is_right = np.array_equal(backend_of(y).to_numpy(y), (x @ x.T)[[2, 0, 1]])
    except Exception as error:
        _show(device, f"FAILED: {error}")
        return False
    _show(device, "works" if is_right else "FAILED: the result is wrong")
    return is_right


def examine() -> bool:
    """Whether the versions fit, and a layer ran on each device. What is missing may not matter."""
    add_nvidia_folders()
    python, threads = platform.python_version(), _native.get_num_threads()
    print(f"gnnc {_version('gnnc')}, Python {python}, NumPy {np.__version__}, {threads} threads")
    print("NVIDIA")
    gpus = _show_driver()
    for need in _LIBRARIES:
        _show_need(need, _library)
    has_cudnn = _native.routine_fault("cudnn.agg_simple", 0) is None
    _show("cuDNN", (_library("libcudnn_ext.so.9") or "found") if has_cudnn else _NO_CUDNN)
    print("Packages")
    for need in _PACKAGES:
        _show_need(need, _version)
    graphviz = _Need("Graphviz", ("pygraphviz",), "pictures of DAGs", "'gnnc[draw]'")
    _show_need(graphviz, lambda package: shutil.which("dot") or _version(package))
    print("Versions")
    fit = _show_misfits()
    print("A layer")
    results = [_try_layer(device) for device in ("cpu", *(f"cuda:{n}" for n in range(gpus)))]
    return fit and all(results)
