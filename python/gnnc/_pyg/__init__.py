"""Runs PyG's layers by tracing their own code. docs/architecture.md says how."""

import contextlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from .._jit.first_call import taking_layers
from .._jit.reach import Step


def _is_pygs(value: Any) -> bool:
    is_function = isinstance(value, types.FunctionType)
    return is_function and str(value.__globals__.get("__name__")).startswith("torch_geometric.")


def _redirected(steps: Sequence[Step]) -> contextlib.AbstractContextManager[None]:
    if "torch_geometric" not in sys.modules or not any(_is_pygs(step.value) for step in steps):
        return contextlib.nullcontext()
    from . import relations  # noqa: F401 (it adds to the replacements)
    from .redirection import redirected
    from .utilities import REPLACEMENTS

    return redirected(REPLACEMENTS, {id(step.value) for step in steps})


@taking_layers.register
def _taking_layers() -> Callable[..., Any]:
    return _redirected
