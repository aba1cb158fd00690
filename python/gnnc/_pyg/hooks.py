"""Finds hooks. In a trace one would run only once, and see no values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.nn.utils import parametrize

from .refusal import is_accelerating, refuse

_OF_MODULES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_OF_LAYERS = tuple(
    f"_{stage}_forward{when}_hooks"
    for stage in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for when in ("_pre", "")
)


def obstacle(layer: Any) -> str | None:
    """What makes PyG's own message passing necessary, whatever the arguments."""
    attributes = vars(layer)
    if attributes.get("_explain"):
        return "an explainer masks its messages"
    if any(map(attributes.get, _OF_LAYERS)):
        return "its message passing has a hook"
    return None


def has_any(module: Any) -> bool:
    return any(map(vars(module).get, _OF_MODULES))


def _refuse(module: Any, _inputs: Any) -> None:
    if not is_accelerating():
        return
    if parametrize._cache_enabled and isinstance(module, parametrize.ParametrizationList):
        refuse("its parametrizations are being cached")
    if obstacle(module) or has_any(module):
        is_lazy = any(map(torch.nn.parameter.is_lazy, module._parameters.values()))
        problem = "is not initialised yet" if is_lazy else "has a hook"
        refuse(f"a {type(module).__name__} in it {problem}")


@contextmanager
def refusing() -> Iterator[None]:
    """Stops a trace just before it would call a module with a hook."""
    with modules.register_module_forward_pre_hook(_refuse):
        yield


def are_global() -> bool:
    return bool(
        modules._global_forward_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
        or {*modules._global_forward_pre_hooks.values()} - {_refuse}
    )
