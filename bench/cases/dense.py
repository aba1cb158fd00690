"""Dense products, against the BLAS of torch and NumPy."""

import functools
from typing import Any

import gnnc
import torch
from floors import Work
from timing import Call

from .base import Case, Cases


@gnnc.jit
def _linear(x: Any, weight: Any) -> Any:
    return x @ weight


@gnnc.jit
def _weight_gradient(x: Any, cotangent: Any) -> Any:
    return x.T @ cotangent


def _dense(kind: str, rows: int, depth: int, columns: int, device: str) -> Case:
    x, weight = torch.randn(rows, depth, device=device), torch.randn(depth, columns, device=device)
    ours: Call = functools.partial(_linear, x, weight)
    factors = (x, weight)
    if kind == "linear-backward":
        factors = (x.T, torch.randn(rows, columns, device=device))
        ours = functools.partial(_weight_gradient, x, factors[1])
    peers = {"torch": lambda: functools.partial(torch.matmul, *factors)}
    if device == "cpu":
        peers["numpy"] = lambda: lambda: factors[0].numpy() @ factors[1].numpy()
    memory = x.nbytes + weight.nbytes + rows * columns * x.itemsize
    return Case(ours, peers, Work(memory, products=2 * rows * depth * columns), {})


def cases(device: str) -> Cases:
    for kind in ("linear", "linear-backward"):
        for shape in ((2708, 1433, 16), (169_343, 128, 128), (169_343, 256, 40)):
            yield (
                f"{kind}/{'x'.join(map(str, shape))}",
                functools.partial(_dense, kind, *shape, device),
            )
