"""`gnnc.checkpoint`."""

import functools
import types
from collections.abc import Callable
from typing import Any

from .._arrays.exchange import is_jax
from .._base import pytrees
from .._base.current_trace import state
from .._base.imported import imported_torch


class _Checkpointed(functools.partial[Any]):
    """`jit` searches a partial function for what it captures. This one also binds as a method."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return checkpoint, self.args


def checkpoint(block: Callable[..., Any]) -> Callable[..., Any]:
    """`block`, but a gradient keeps only what the block reads, and computes the rest again.

    Inside `jit`, backward then holds the values of one block at a time. Outside, this is
    `torch.utils.checkpoint` or `jax.checkpoint`, whichever suits the arguments.
    """
    if not callable(block):
        raise TypeError(f"checkpoint needs a function, not {type(block).__name__}")
    torch = imported_torch()
    if torch is not None and torch.compiler.is_dynamo_compiling():
        return functools.partial(_run_block, block)  # Dynamo follows no subclass of it
    return functools.update_wrapper(_Checkpointed(_run_block, block), block, updated=())


def _run_block(block: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    torch = imported_torch()
    if torch is None or not torch.compiler.is_dynamo_compiling():
        if state.tracer is not None:
            return block(*args, **kwargs)  # the tracer knows a block by this frame
        if any(map(is_jax, pytrees.leaves_of((args, kwargs)))):
            import jax

            # As a closure, the block may take graphs and other values that JAX cannot trace.
            return jax.checkpoint(lambda: block(*args, **kwargs))()
        if torch is None or not torch.is_grad_enabled():
            return block(*args, **kwargs)
    from torch.utils.checkpoint import checkpoint as torch_checkpoint

    return torch_checkpoint(functools.partial(block, **kwargs), *args, use_reentrant=False)
