"""Modules that Dynamo records as one call, since gnnc's tracer takes more of their code.

Dynamo would break its graph where a layer of PyG removes self loops. The trace that makes such a
call watches the module, as any `jit` function does, so Dynamo need not guard all its attributes.
"""

import weakref
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.utils import _pytree

from .._jit.function import JitFunction
from .._trace.arrays import session
from .._trace.arrays.value import TracedSize
from .._trace.record.dims import Dim
from .nodes import SYMBOLIC, example_like, key_of, making_examples

BACKEND = "gnnc"

_modules: "weakref.WeakValueDictionary[int, torch.nn.Module]" = weakref.WeakValueDictionary()


def register(module: torch.nn.Module) -> None:
    _modules[id(module)] = module


def module_of(node: fx.Node) -> torch.nn.Module | None:
    identity: Any = node.args[0] if node.target is _call_whole else None
    return _modules.get(identity)


def buffers_of(node: fx.Node) -> list[fx.Node]:
    buffers: Any = node.args[3] if module_of(node) is not None else []
    return list(buffers)


def recordable(identity: int) -> torch.nn.Module | None:
    """The module with this id, if Dynamo is tracing for gnnc and has not changed it. An assignment
    would take effect only after the graph has run."""
    output = InstructionTranslator.current_tx().output
    backend = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
    if getattr(backend, "compiler_name", None) != BACKEND or identity not in _modules:
        return None
    parts = list(_modules[identity].modules())
    owned = [*parts, *(table for m in parts for table in (m._parameters, m._buffers, m._modules))]
    known = (output.side_effects.id_to_variable.get(id(each)) for each in owned)
    is_changed = any(each and output.side_effects.is_modified(each) for each in known)
    return parts[0] if output.current_tracer.parent is None and not is_changed else None


def record(module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    """Dynamo traces this, and so guards the mode and sees the buffers, which the call may edit."""
    return _call_whole(id(module), args, kwargs, list(module.buffers()), module.training)


@torch.compiler.allow_in_graph
def _call_whole(identity: int, args: Any, kwargs: Any, _buffers: Any, _is_training: bool) -> Any:
    module, leaves = _modules[identity], _pytree.tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if not any(map(is_fake, tensors)):
        return module.forward(*args, **kwargs)
    try:
        outline = _Outline(args, kwargs, tensors)
        with making_examples():
            JitFunction(outline, None, ())._prepare((module, *map(example_like, tensors)), {}, {})
    except _Found as found:
        results = found.args[0]
    except (TypeError, ValueError) as error:
        raise NotImplementedError(str(error)) from None  # at which Dynamo breaks the graph

    def made(result: _Result) -> torch.Tensor:
        x = tensors[0].new_empty(result.shape, dtype=result.dtype)
        is_learnt = any(each.requires_grad for each in (*tensors, *module.parameters()))
        return x.requires_grad_(is_learnt and x.is_floating_point()).clone()

    return _pytree.tree_map_only(_Result, made, results)


@dataclass
class _Result:
    shape: list[Any]
    dtype: torch.dtype


class _Found(Exception):
    """Ends the trace, of which nothing else is wanted."""


class _Outline:
    """A `jit` function that finds what a call returns, in the symbolic sizes of its arguments."""

    def __init__(self, args: Any, kwargs: Any, tensors: list[torch.Tensor]) -> None:
        if any(type(x) is not FakeTensor for x in tensors):
            raise TypeError("it is given a subclass of Tensor")
        self._arguments, self._tensors = (args, kwargs), tensors

    def __call__(self, module: Any, *stand_ins: Any) -> NoReturn:
        session.current().follows_torch = True
        pairs = list(zip(self._tensors, stand_ins, strict=True))
        axes = [axis for x, own in pairs for axis in zip(x.shape, own.dims, strict=True)]
        remaining = iter(stand_ins)

        def given(leaf: Any) -> Any:
            if not isinstance(leaf, SYMBOLIC):
                return next(remaining) if isinstance(leaf, torch.Tensor) else leaf
            for size, dim in axes:
                if key_of(size) == key_of(leaf):
                    return TracedSize(dim)
            raise TypeError("it is given a number that changes")

        def size_of(dim: Dim) -> Any:
            sizes = [size for size, own in axes if own.root is dim.root]
            if not sizes and dim.is_dynamic and not dim.root.is_observed:
                raise TypeError("the size of a result depends on the edges")
            return sizes[0] if sizes else dim.peek()

        args, kwargs = _pytree.tree_map(given, self._arguments)
        results = module.forward(*args, **kwargs)
        if any(x.memory.edits for x in stand_ins):
            raise TypeError("it edits an argument")
        raise _Found(
            _pytree.tree_map_only(
                torch.Tensor, lambda x: _Result(list(map(size_of, x.dims)), x.dtype), results
            )
        )
