"""Calls from torch.compile.

Dynamo cannot follow gnnc's tracer, and has no need to: it records one opaque call, which
AOTAutograd then opens up into the operators of `torch.ops.gnnc`. What the function might capture
has to be an input of that call, so Dynamo is led along the way to each such value, and guards it.
"""

import contextlib
import ctypes
import enum
import functools
import itertools
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .._graph.csc import CscGraph
from .._graph.message_passing import MessagePassing
from .._graph.snapshots import Snapshots
from .._jit import function as _jit
from .._jit.method import METHODS
from .._jit.reach import Step, follow, pruned, reach
from . import backend  # noqa: F401  (registers the operators)

_GRAPH, _OBJECT, _METHOD, _NAMED = "gnnc.CscGraph", "gnnc.object", "gnnc.method", "gnnc.named"
_PARTIAL = "gnnc.partial"
_LITERALS = (type(None), bool, int, float, str)
_PASSED = (*_LITERALS, torch.Tensor, np.ndarray, torch.dtype, torch.device, enum.Enum)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)


def _pack(value: Any, objects: list[Any]) -> Any:
    """An FX graph holds only tensors, numbers and containers of them. The rest is in `objects`."""
    if isinstance(value, CscGraph):
        return {_GRAPH: value._state()}
    if isinstance(value, dict):
        return {key: _pack(item, objects) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [_pack(item, objects) for item in value]
        if hasattr(value, "_fields"):
            return {_NAMED: (_pack(type(value), objects), items)}
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, _PASSED):
        return value
    if isinstance(value, METHODS):
        return {_METHOD: (_pack(value.__func__, objects), _pack(value.__self__, objects))}
    if isinstance(value, functools.partial):
        return {_PARTIAL: _pack((value.func, value.args, value.keywords), objects)}
    objects.append(value)
    return {_OBJECT: str(len(objects) - 1)}


def _unpack(value: Any, objects: list[Any]) -> Any:
    if isinstance(value, (tuple, list)):
        items = [_unpack(item, objects) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, dict):
        return value
    if _GRAPH in value:
        return CscGraph._from_state(value[_GRAPH])
    if _OBJECT in value:
        return objects[int(value[_OBJECT])]
    if _METHOD in value:
        return types.MethodType(*_unpack(value[_METHOD], objects))
    if _PARTIAL in value:
        function, args, keywords = _unpack(value[_PARTIAL], objects)
        return functools.partial(function, *args, **keywords)
    if _NAMED in value:
        kind, items = _unpack(value[_NAMED], objects)
        return kind(*items)
    return {key: _unpack(item, objects) for key, item in value.items()}


class _Plan(NamedTuple):
    token: str
    objects: list[Callable[[], Any]]
    steps: tuple[tuple[Any, ...], ...]  # parent, way, key, role, expected value, name


# Dynamo reads attributes when it needs them, but would take a copy of a dict.
_fixed = types.SimpleNamespace()
_plans: dict[str, _Plan] = {}
_numbers = itertools.count()


def _reference(value: Any) -> Callable[[], Any]:
    return weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value


def _can_guard(step: Step) -> bool:
    """Counting an object's attributes is left to eager calls. And Dynamo cannot look at the
    `tuple.__new__` that the methods of a named tuple hold, nor at an `autograd.Function`."""
    is_function = isinstance(step.value, type) and issubclass(step.value, torch.autograd.Function)
    return step.role != "namespace" and step.value is not tuple.__new__ and not is_function


@torch.compiler.assume_constant_result
def _make_plan(token: str, *handles: Any) -> tuple[str, tuple[tuple[Any, ...], ...]]:
    """Runs while Dynamo traces, which cannot pass objects, but holds those with these ids."""
    objects = [ctypes.cast(h, ctypes.py_object).value if type(h) is int else h for h in handles]
    function = _jit.find(token)
    roots = [(function._name, function._function), *((type(o).__name__, o) for o in objects)]
    steps = []
    reached = [s if _can_guard(s) else s._replace(role="passage") for s in reach(roots, ())]
    for parent, way, key, role, value, name, _ in pruned(reached):
        if way == "fixed":
            key = f"at{id(value)}"
            setattr(_fixed, key, (value,))  # bare, it would be taken for a descriptor
        if role == "plain" and type(value) not in _LITERALS:
            role = "object"
        expected = (
            value if role in ("plain", "table") else len(value) if role == "container" else None
        )
        steps.append((parent, way, key, role, expected, name))
    name = str(next(_numbers))
    _plans[name] = _Plan(token, list(map(_reference, objects)), tuple(steps))
    return name, tuple(steps)


def _reachable(steps: tuple[tuple[Any, ...], ...], roots: list[Any]) -> list[Any]:
    """The arrays and graphs. Under Dynamo, looking at any other value guards it."""
    values: list[Any] = []
    found = []
    for parent, way, key, role, expected, name in steps:
        if way == "root":
            value = roots[key]
        elif way == "fixed":
            value = getattr(_fixed, key)[0]
        else:
            value = follow(values[parent], way, key)
        values.append(value)
        if role in ("array", "graph"):
            found.append(value)
        elif (
            (role in ("plain", "table") and value != expected and expected == expected)
            or (role == "container" and len(value) != expected)
            or (role == "object" and isinstance(value, torch.Tensor))
        ):
            raise TypeError(
                f"a jit function reads {name}, which has changed inside torch.compile; "
                "change it before the compiled call, or pass it as an argument"
            )
    return found


@torch.compiler.allow_in_graph
def _opaque_call(name: str, args: Any, kwargs: Any, reachable: Any) -> Any:
    token, references, steps = _plans[name]
    function, objects = _jit.find(token), [reference() for reference in references]
    real = _reachable(steps, [function._function, *objects])
    # The function itself is there so that this is never empty.
    substitutes = dict(zip(map(id, real), _unpack(reachable, []), strict=True)) | {
        id(function): None
    }

    # Removing self loops makes a size that only the device knows. Dynamo wants every such size to
    # show in the results, though here only AOTAutograd, which sees the operator that reads it,
    # needs it.
    fake_mode = detect_fake_mode()
    shapes = fake_mode.shape_env if fake_mode and get_proxy_mode() is None else None
    with shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext():
        return function._call(_unpack(args, objects), _unpack(kwargs, objects), substitutes)


@torch.compiler.disable(reason="a call on snapshots or a partition runs outside the compiled graph")
def _call_eagerly(function: "_jit.JitFunction", args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call(function: "_jit.JitFunction", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    objects: list[Any] = []
    packed = _pack(args, objects), _pack(kwargs, objects)
    # A CscGraph has been packed, so a graph that is left is a partition.
    if any(isinstance(each, (Snapshots, MessagePassing)) for each in objects):
        return _call_eagerly(function, args, kwargs)
    handles = [each if isinstance(each, _FUNCTIONS) else id(each) for each in objects]
    name, steps = _make_plan(function._token, *handles)
    reachable = _reachable(steps, [function._function, *objects]) if steps else []
    if any(isinstance(each, Snapshots) for each in reachable):
        return _call_eagerly(function, args, kwargs)
    return _opaque_call(name, *packed, _pack(reachable, []))
