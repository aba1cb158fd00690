"""Calls from torch.compile.

Dynamo cannot follow gnnc's tracer, and has no need to: it records one opaque call, which
AOTAutograd then opens up into the operators of `torch.ops.gnnc`.
"""

import contextlib
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .. import _jit
from .._graph import CscGraph
from . import backend  # noqa: F401  (registers the operators)

_GRAPH = "gnnc.CscGraph"


def _pack(value: Any) -> Any:
    """An FX graph holds only tensors, numbers and containers of them."""
    if isinstance(value, CscGraph):
        return {_GRAPH: value._state()}
    if isinstance(value, dict):
        return {key: _pack(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)) and not hasattr(value, "_fields"):
        items = [_pack(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _unpack(value: Any) -> Any:
    if isinstance(value, dict):
        if _GRAPH in value:
            return CscGraph._from_state(value[_GRAPH])
        return {key: _unpack(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)) and not hasattr(value, "_fields"):
        items = [_unpack(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


@torch.compiler.allow_in_graph
def _opaque_call(token: str, args: Any, kwargs: Any) -> Any:
    # Removing self loops makes a size that only the device knows. Dynamo wants every such size to
    # show in the results, though here only AOTAutograd, which sees the operator that reads it,
    # needs it.
    fake_mode = detect_fake_mode()
    shapes = fake_mode.shape_env if fake_mode and get_proxy_mode() is None else None
    with shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext():
        return _jit.find(token)._call(_unpack(args), _unpack(kwargs))


def call(token: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _opaque_call(token, _pack(args), _pack(kwargs))
