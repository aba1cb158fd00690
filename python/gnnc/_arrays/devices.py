"""Devices and streams, as the runtime numbers them."""

import operator
import re
import sys
from typing import Any

from .._base.imported import imported_torch

CPU = -1


def label_of(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def _active_torch() -> Any:
    torch = imported_torch()
    return torch if torch is not None and torch.cuda.is_initialized() else None


def device_number(device: Any) -> int:
    """From "cpu", "cuda", "cuda:1", or a device of torch or CuPy."""
    name = f"cuda:{device.id}" if hasattr(device, "id") else str(device)
    if name == "cpu":
        return CPU
    parts = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if not parts:
        raise ValueError(f"device is {device!r}; use 'cpu', 'cuda' or one like 'cuda:1'")
    if parts[1]:
        return int(parts[1])
    if torch := _active_torch():
        return int(torch.cuda.current_device())
    return int(cupy.cuda.Device().id) if (cupy := sys.modules.get("cupy")) else 0


def current_stream(device: int) -> int:
    """For work that has no array to say whose stream is meant."""
    if torch := _active_torch():
        return int(torch.cuda.current_stream(device).cuda_stream)
    return int(cupy.cuda.get_current_stream(device).ptr) if (cupy := sys.modules.get("cupy")) else 0


def stream_handle(stream: Any, device: int) -> int:
    if device == CPU:
        raise ValueError("the CPU has no streams")
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if not hasattr(stream, "__index__") or stream < 0:
        raise TypeError(f"stream is {stream!r}; pass one of torch or CuPy, or a CUstream's address")
    return operator.index(stream)
