"""Traces TorchScript, by repeating its graph's operations as calls in Python."""

import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional

from .._trace.arrays import session
from .._trace.arrays.value import Traced, TracedSize
from .._trace.record.refusals import advice_for
from .._trace.record.tracer import Tracer

_CALLABLES: tuple[Any, ...] = torch._C.ScriptMethod, torch._C.ScriptFunction
# By the numbers that TorchScript has for them.
_DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64))),
    **{5: torch.float16, 6: torch.float32, 7: torch.float64, 11: torch.bool, 15: torch.bfloat16},
}
_IGNORED = {"layout", "pin_memory", "memory_format", "non_blocking", "implicit"}


def _raise(message: str, *_kind: Any) -> None:
    raise ValueError(message)


def _same(value: Any, *_details: Any) -> Any:
    return value


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    piece = slice(start or None, None if type(end) is int and end >= 2**62 else end, step)
    return x[(*[slice(None)] * (dim % x.ndim), piece)]


def _index(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


# These take their arguments in the order of the graph.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("unchecked_cast", "NumToTensor"), _same),
    "Int": lambda x: x if isinstance(x, TracedSize) else int(x),
    "Float": lambda x: x if isinstance(x, Traced) and x.is_number else float(x),
    **dict.fromkeys(("ListUnpack", "TupleUnpack", "list"), list),
    **dict.fromkeys(("TupleIndex", "__getitem__"), operator.getitem),
    "dtype": lambda x: next(number for number, each in _DTYPES.items() if each == x.dtype),
    "device": lambda x: x.device,
    **dict.fromkeys(("Uninitialized", "warn"), lambda *_: None),
    "ListConstruct": lambda *items: list(items),
    "TupleConstruct": lambda *items: items,
    "RaiseException": _raise,
    "Bool": bool,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "__contains__": operator.contains,
    "__range_length": lambda *bounds: len(range(*bounds)),
    "__derive_index": lambda index, start, step: start + index * step,
    "len": len,
    "append": lambda items, item: items.append(item) or items,
    "format": lambda text, *_: text,
    "size": lambda x, *dim: x.size(*dim) if dim else list(x.shape),
    "index": lambda x, indices: x[_index(indices)],
    "einsum": lambda equation, tensors, *_path: torch.einsum(equation, *tensors),
    "tensordot": lambda a, b, *dims: torch.tensordot(a, b, dims),
    "broadcast_tensors": lambda tensors: list(torch.broadcast_tensors(*tensors)),
}
# For numbers and lists.
_PLAIN: dict[str, Callable[..., Any]] = {
    "div": operator.truediv,
    "remainder": operator.mod,
    "add_": operator.iadd,
    "slice": lambda items, *bounds: items[slice(*bounds)],
    "min": min,
    "max": max,
}
_OF_TENSORS: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "rsub": lambda x, other: other - x,
    "linalg_vector_norm": torch.linalg.vector_norm,
    "linalg_cross": torch.linalg.cross,
}


def _function_for(name: str, schema: Any, first: Any) -> Callable[..., Any] | None:
    if not any("Tensor" in str(each.type) for each in (*schema.arguments, *schema.returns)) or (
        isinstance(first, list) and name in ("add", "add_", "slice")
    ):
        return _PLAIN.get(name) or getattr(operator, name, None) or getattr(math, name, None)
    if name in _OF_TENSORS:
        return _OF_TENSORS[name]
    if isinstance(first, torch.Tensor) and name != "where" and hasattr(torch.Tensor, name):
        return lambda x, *args, **options: getattr(x, name)(*args, **options)
    return getattr(torch, name, None) or getattr(functional, name, None)


def _apply(node: Any, inputs: list[Any]) -> Any:
    name = node.kind().partition("::")[2]
    if name in _OPERATIONS:
        return _OPERATIONS[name](*inputs)
    is_known = node.kind().startswith(("aten::", "prim::")) and node.schema() != "(no schema)"
    schema: Any = torch._C.parse_schema(node.schema()) if is_known else None
    function = _function_for(name, schema, inputs[0] if inputs else None) if schema else None
    if function is None:
        raise TypeError(f"TorchScript's {node.kind()} cannot be traced; {advice_for(name)}")

    args, options = [], {}
    for argument, value in zip(schema.arguments, inputs, strict=True):
        if argument.name == "dtype" and type(value) is int:
            value = _DTYPES[value]
        if not argument.kwarg_only and argument.name not in (*_IGNORED, "copy"):
            args.append((argument, value))
        elif argument.name not in _IGNORED and not _is_default(argument, value):
            options[argument.name] = value
    while args and _is_default(*args[-1]):
        args.pop()
    return function(*(value for _, value in args), **options)


def _is_default(argument: Any, value: Any) -> bool:
    default = argument.default_value
    return argument.has_default_value() and type(value) is type(default) and value == default


def _run(block: Any, arguments: Sequence[Any], values: dict[int, Any]) -> list[Any]:
    def assign(variables: Any, results: Sequence[Any]) -> None:
        values.update(zip((each.unique() for each in variables), results, strict=True))

    assign(block.inputs(), arguments)
    for node in block.nodes():
        kind, inputs = node.kind(), [values[each.unique()] for each in node.inputs()]
        if kind == "prim::Constant":
            results = [node.output().toIValue() if node.hasAttribute("value") else None]
        elif kind == "prim::GetAttr":
            results = [inputs[0].getattr(node.s("name"))]
        elif kind == "prim::If":
            results = _run(list(node.blocks())[0 if inputs[0] else 1], [], values)
        elif kind == "prim::Loop":
            (most, goes_on, *results), count = inputs, 0
            while goes_on and count < most:
                goes_on, *results = _run(next(node.blocks()), [count, *results], values)
                count += 1
        else:
            result = _apply(node, inputs)
            is_several = node.outputsSize() > 1 or kind.endswith("Unpack")
            results = list(result) if is_several else [result] * node.outputsSize()
        assign(node.outputs(), results)
    return [values[each.unique()] for each in block.outputs()]


@session.noting_failure
def _trace(script: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = [script.owner, *args] if isinstance(script, torch._C.ScriptMethod) else list(args)
    for argument in script.schema.arguments[len(given) :]:
        if argument.name not in kwargs and not argument.has_default_value():
            raise TypeError(f"{script.name} needs the argument {argument.name}")
        given.append(kwargs.pop(argument.name, argument.default_value))
    if kwargs or len(given) > len(script.schema.arguments):
        raise TypeError(f"{script.name} got more arguments than it takes")
    graph = script.inlined_graph  # which owns the nodes
    return _run(graph, given, {})[0]


def _intercepting(call: Callable[..., Any]) -> Callable[..., Any]:
    def intercept(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _trace(script, args, kwargs) if Tracer.is_active() else call(script, *args, **kwargs)

    return intercept


_lock = threading.Lock()
_originals = {kind: vars(kind)["__call__"] for kind in _CALLABLES}
_traces = 0


@contextmanager
def intercepted() -> Iterator[None]:
    """torch offers no hook for a call that has only real tensors, such as parameters."""
    global _traces
    with _lock:
        _traces += 1
        for kind, call in _originals.items():
            kind.__call__ = _intercepting(call)
    try:
        yield
    finally:
        with _lock:
            _traces -= 1
            for kind, call in () if _traces else _originals.items():
                kind.__call__ = call
