"""Awkward graphs and inputs, and comparison with the reference interpreter."""

import contextlib
import re

import gnnc
import numpy as np
import torch

# Two units in the last place for 16-bit results, which are rounded once from float32.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def device_of(target):
    return "cuda" if target == "cuda" else "cpu"


@contextlib.contextmanager
def tf32_allowed(allowed=True):
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def awkward_edges(rng, num_src=37, num_dst=37, num_edges=150, hub=0):
    """Unsorted edges with duplicates, loops and nodes without any, and a hub at each end."""
    src = rng.integers(0, max(num_src - 2, 1), num_edges + 2 * hub)
    dst = rng.integers(0, max(num_dst - 3, 1), num_edges + 2 * hub)
    dst[:hub], src[hub : 2 * hub] = dst[0], src[-1]
    src[-4:] = dst[-4:] = np.minimum(src[-4:], dst[-4:])
    edges = np.stack([src, dst])
    edges[:, -8:-4] = edges[:, -9:-8]
    return torch.tensor(rng.permutation(edges, axis=1))


def sorted_graph(edges, num_src, num_dst):
    """The same edges in CSC order, so that the graph needs no map."""
    order = edges[1].argsort(stable=True)
    offsets = torch.zeros(num_dst + 1, dtype=edges.dtype)
    offsets[1:] = edges[1].bincount(minlength=num_dst).cumsum(0)
    return gnnc.CscGraph(offsets, edges[0, order], num_src)


def values(rng, *shape, dtype=torch.float32, grad=True):
    """Multiples of 1/8: ties are common, and every precision agrees on which values tie."""
    return torch.tensor(rng.integers(-16, 17, shape) / 8, dtype=dtype).requires_grad_(grad)


def in_layout(tensor, layout):
    """The same values, somewhere awkward in memory."""
    data = tensor.detach()
    if layout == "contiguous" or data.ndim == 0:
        return tensor
    if layout == "unaligned":
        placed = data.new_empty(data.numel() + 1)[1:].view(data.shape)
    elif layout == "row-strided":
        placed = data.new_empty(data.shape[0], 3, *data.shape[1:])[:, 1]
    else:
        placed = data.new_empty(data.shape[::-1]).permute(*range(data.ndim)[::-1])
    return placed.copy_(data).requires_grad_(tensor.requires_grad)


LAYOUTS = ("contiguous", "unaligned", "row-strided", "transposed")


def results_and_gradients(function, target, arguments, dtype=None, layout="contiguous"):
    def place(value):
        if isinstance(value, gnnc.CscGraph):
            return value.to(device_of(target))
        if not isinstance(value, torch.Tensor):
            return value
        moved = value.detach().to(device_of(target), dtype if value.is_floating_point() else None)
        return in_layout(moved.requires_grad_(value.requires_grad), layout)

    placed = [place(value) for value in arguments]
    results = gnnc.jit(function, target=target)(*placed)
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    inputs = [x for x in placed if isinstance(x, torch.Tensor) and x.requires_grad]
    outputs = [y for y in results if y.requires_grad]
    if outputs:
        rng = np.random.default_rng(0)
        seeds = [values(rng, *y.shape, dtype=y.dtype, grad=False).to(y.device) for y in outputs]
        results += torch.autograd.grad(outputs, inputs, [in_layout(s, layout) for s in seeds])
    return [result.detach().cpu() for result in results]


@contextlib.contextmanager
def assert_no_wait():
    """Launches are plain, since CUDA itself sometimes waits when it instantiates a graph."""
    mode = gnnc.dag.get_launch_mode()
    gnnc.dag.set_launch_mode("plain")
    try:
        torch.cuda._sleep(2_000_000_000)
        (slept := torch.cuda.Event()).record()
        yield
        assert not slept.query()
    finally:
        gnnc.dag.set_launch_mode(mode)


def assert_close(actual, expected, tolerance=None):
    """NaN and infinities must match exactly. Errors are relative to the largest finite value."""
    if not actual.is_floating_point():
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        return
    tolerance = tolerance or TOLERANCE[actual.dtype]
    finite = expected[expected.isfinite()]
    scale = max(finite.abs().max().item(), 1) if finite.numel() else 1
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=0, atol=tolerance * scale, equal_nan=True
    )


def assert_matches_reference(function, target, *arguments, layout="contiguous"):
    actual = results_and_gradients(function, target, arguments, layout=layout)
    expected = results_and_gradients(function, "reference", arguments, torch.float64)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def block_summaries(function, *arguments):
    """What each block kernel of forward and backward says of itself."""
    text = gnnc.jit(function, target="simt").mlir(*arguments, stage="gpugraph")
    return re.findall(r'"(tiles of .*?) KiB', text)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient
