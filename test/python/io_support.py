"""Reads to any device, and files as other programs write them."""

import importlib.util

import gnnc
import numpy as np
import pytest
import torch


def host(array):
    if isinstance(array, torch.Tensor):
        return (array.float() if array.dtype == torch.bfloat16 else array).cpu().numpy()
    return array


def read(path, device="cpu", **options):
    array = gnnc.io.read(path, device, **options)
    assert isinstance(array, np.ndarray) if device == "cpu" else array.is_cuda
    return host(array)


def same(actual, expected):
    np.testing.assert_array_equal(host(actual), expected, strict=True)


def sample(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "fb":
        values = rng.normal(size=shape)
        return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, min(limits.max, 2**63 - 1), shape)).astype(dtype)


def write_by_zarr(path, x, **options):
    zarr = pytest.importorskip("zarr")
    options.setdefault("config", {"write_empty_chunks": True})
    # By its string, since zarr 3.1 does not know that NumPy's `longlong` is int64.
    zarr.create_array(path, shape=x.shape, dtype=x.dtype.str, overwrite=True, **options)[...] = x
    return path


def chunk_files(folder):
    return sorted(p for p in folder.rglob("*") if p.is_file() and p.name != "zarr.json")


def has_nvcomp():
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.libnvcomp"))
