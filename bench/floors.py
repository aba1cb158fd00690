"""The time below which a case cannot go: its least work, at the rates that the machine reaches."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import gnnc
import numpy as np
import torch
from timing import Call, median_ms

_FLOAT, _INDEX = 4, 4


class Work(NamedTuple):
    """The first three are bytes. They may all overlap, so the floor is the longest."""

    memory: float = 0  # each input read once, and each result written once
    gathers: float = 0  # rows that are read for each edge, which a cache may serve
    upload: float = 0
    products: float = 0  # floating-point operations of matrix products
    half_products: float = 0  # the same, of 16-bit factors

    def times(self, count: float) -> "Work":
        return Work(*(part * count for part in self))


def total(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


def layer(
    nodes: int, edges: int, inputs: int, outputs: int, weights: float = 1, tables: float = 1
) -> Work:
    """Forward and backward, with `weights` matrices, gathering `tables` of the lesser width."""
    return Work(
        memory=2 * (nodes * (inputs + outputs) * _FLOAT + edges * _INDEX),
        gathers=2 * edges * tables * min(inputs, outputs) * _FLOAT,
        # The input's gradient is left out, since a first layer needs none.
        products=2 * weights * 2 * nodes * inputs * outputs,
    )


def _best_ms(call: Call, device: str) -> float:
    """A busy moment on a shared machine would raise every floor."""
    return min(median_ms(call, device) for _ in range(3))


def _gather_rate(device: str) -> float:
    """gnnc's own, on the easiest graph: equal degrees, and a table that fits the cache."""
    rows, degree, width = (8192, 512, 128) if device == "cuda" else (512, 64, 64)
    offsets = torch.arange(0, 16_385 * degree, degree, dtype=torch.int32, device=device)
    indices = torch.randint(rows, (16_384 * degree,), dtype=torch.int32, device=device)
    g, x = gnnc.CscGraph(offsets, indices, rows), torch.randn(rows, width, device=device)
    ms = _best_ms(lambda: gnnc.agg_simple(g, node_features=x), device)
    return len(indices) * width * _FLOAT / ms


@functools.cache
def _product_rate(device: str, tf32: bool) -> float:
    """On a CPU the best of three, since no BLAS is tuned for every processor."""
    rows, size = (8192, 8192) if device == "cuda" else (32_768, 256)
    factors = torch.randn(rows, size, device=device), torch.randn(size, size, device=device)
    products: list[Call] = [functools.partial(torch.matmul, *factors)]
    if device == "cpu":
        products.append(functools.partial(np.matmul, *(factor.numpy() for factor in factors)))
        products.append(functools.partial(gnnc.jit(lambda a, b: a @ b), *factors))
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, tf32
    ms = min(_best_ms(product, device) for product in products)
    torch.backends.cuda.matmul.allow_tf32 = before
    return 2 * rows * size**2 / ms


@functools.cache
def _half_product_rate(device: str) -> float:
    """A CPU multiplies 16-bit numbers in float32."""
    if device == "cpu":
        return _product_rate(device, False)
    factor = torch.randn(8192, 8192, device=device, dtype=torch.bfloat16)
    return 2 * len(factor) ** 3 / _best_ms(lambda: factor @ factor, device)


@functools.cache
def _byte_rates(device: str) -> tuple[float, float, float]:
    source = torch.randn(1 << (27 if device == "cuda" else 25), device=device)
    copy = torch.empty_like(source)
    host = source.cpu().pin_memory() if device == "cuda" else source
    return (
        2 * source.nbytes / _best_ms(lambda: copy.copy_(source), device),
        _gather_rate(device),
        source.nbytes / _best_ms(lambda: copy.copy_(host, non_blocking=True), device),
    )


def rates(device: str, tf32: bool) -> Work:
    """How much of each the machine does in a millisecond."""
    products = _product_rate(device, tf32 and device == "cuda"), _half_product_rate(device)
    return Work(*_byte_rates(device), *products)


def floor(work: Work, device: str, tf32: bool) -> tuple[float, str]:
    """In milliseconds, with the name of the part that sets it."""
    times = (part / rate for part, rate in zip(work, rates(device, tf32), strict=True))
    return max(zip(times, Work._fields, strict=True))
