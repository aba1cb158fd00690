"""Finds torch if the user has imported it, in a way that Dynamo can trace."""

import sys
from typing import Any


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# Dynamo would copy `sys.modules`, and fail if another thread imports meanwhile. This is the mark of
# `torch.compiler.assume_constant_result`, which cannot be called without importing torch.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def imported_torch() -> Any:
    """The module, or None."""
    if not _has_torch():
        return None
    import torch

    return torch
