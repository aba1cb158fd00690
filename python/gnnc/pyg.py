"""Compiles the layers of a PyTorch Geometric model, and samples its mini-batches."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch_geometric.nn import MessagePassing

from ._base.public_names import publish as _publish
from ._pyg import graph_modules as _graph_modules
from ._pyg import layer as _layer
from ._pyg.graph_modules import restored as restored_module  # noqa: F401
from ._pyg.layer import blank as blank_layer  # noqa: F401
from ._pyg.loaders import LinkNeighborLoader, NeighborLoader
from ._pyg.models import is_generated as _is_generated
from ._pyg.models import is_ready_made as _is_ready_made

__all__ = ["LinkNeighborLoader", "NeighborLoader", "accelerate", "explain"]

_Model = TypeVar("_Model", bound=torch.nn.Module)


def _layers_of(model: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return ((name, m) for name, m in model.named_modules() if isinstance(m, MessagePassing))


def accelerate(model: _Model, *, strict: bool = False) -> _Model:
    """Has gnnc compile each `MessagePassing` layer of `model` when it is called. Returns `model`.

    Message passing that cannot be compiled runs in PyG, or with `strict` raises
    `NotImplementedError`. So does a model without any such layer, at once.
    """
    layers = [layer for _, layer in _layers_of(model)]
    if strict and not layers:
        raise NotImplementedError(
            f"gnnc has nothing to compile in this {type(model).__name__}, since it has no "
            'MessagePassing layer; use torch.compile(model, backend="gnnc") or gnnc.jit'
        )
    for layer in layers:
        _layer.accelerate(layer, bool(strict))
    for part in filter(_is_ready_made, model.modules()):
        _layer.accelerate(part, bool(strict))
    for part in filter(_is_generated, model.modules()):
        _graph_modules.accelerate(part, bool(strict))
    return model


def explain(model: torch.nn.Module) -> str:
    """A line for each `MessagePassing` layer: how its last call ran, and why if not compiled."""
    lines = [
        f"{name or 'the model'} ({type(layer).__name__}): {_layer.describe(layer)}"
        for name, layer in _layers_of(model)
    ]
    return "\n".join(lines) or "the model has no MessagePassing layer"


_publish(__name__, [*__all__, "blank_layer", "restored_module"])  # pickles name these two
