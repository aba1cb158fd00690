"""torch's functions and tensor methods, as traced operations.

torch is never imported here: whoever makes one of these calls has loaded it.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.imported import imported_torch
from ..record.refusals import advice_for, call_or_explain
from ..record.tracer import Tracer
from . import (
    activations,
    creation,
    dropout,
    elementwise,
    methods,
    products,
    reductions,
    reshaping,
    shaping,
    torch_layers,
)
from .value import Traced, as_array

_Handler = Callable[..., Any]

_LAYERS = (
    *("linear", "bilinear", "embedding", "prelu", "glu", "one_hot", "pad"),
    *("layer_norm", "rms_norm", "group_norm", "batch_norm"),
    *("normalize", "cosine_similarity", "pairwise_distance"),
)
_LOSSES = (
    *("nll_loss", "cross_entropy", "mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss"),
    "binary_cross_entropy_with_logits",
)
_ACTIVATIONS = (
    *("relu", "leaky_relu", "elu", "celu", "selu", "gelu", "silu", "mish"),
    *("hardtanh", "hardsigmoid", "hardswish"),
)
_SYNONYMS = {
    "absolute": "abs",
    "negative": "neg",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
}
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"),
    *("lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem"),
)


def _on_array(method: _Handler) -> _Handler:
    def handler(input: Any, *args: Any, **kwargs: Any) -> Any:
        return method(as_array(input), *args, **kwargs)

    return handler


def _unnarrowed(loss: _Handler) -> _Handler:
    """Autocast computes and returns a loss in float32."""

    def handler(input: Any, *args: Any, **kwargs: Any) -> Any:
        if Tracer.current().backend.autocast_dtype():
            input, _ = elementwise.widened(input)
        return loss(input, *args, **kwargs)

    return handler


def _where(condition: Any, *choices: Any, **named: Any) -> Any:
    if not choices and not named:
        raise TypeError(f"torch.where(condition) cannot be traced; {advice_for('nonzero')}")
    return elementwise.where(
        condition, *choices, *(named[name] for name in ("input", "other")[len(choices) :])
    )


def _softmax(function: _Handler) -> _Handler:
    def handler(input: Any, dim: Any = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
        if dim is None:
            raise ValueError("a traced softmax needs its axis; pass dim=")
        return function(as_array(input), dim, dtype=dtype)

    return handler


def _filled_like(fill: int) -> _Handler:
    return lambda input, dtype=None, device=None: creation.full_like(input, fill, dtype)


def _filled(fill: int) -> _Handler:
    def handler(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None) -> Any:
        return _full(shaping.as_shape(sizes) if size is None else size, float(fill), dtype)

    return handler


def _full(size: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Any:
    if dtype is None and isinstance(fill_value, float):
        dtype = imported_torch().get_default_dtype()
    return creation.full(size, fill_value, dtype)


def _addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = None, alpha: Any = None) -> Any:
    product = products.matmul(mat1, mat2)
    product = product if alpha is None else product * alpha
    if isinstance(beta, (int, float)) and beta == 0:  # torch then ignores even a NaN
        return product
    return product + (input if beta is None else as_array(input) * beta)


def _vector_norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return reductions.norm(x, ord, dim, keepdim)


def _linalg_norm(value: Any, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    return reductions.vector_or_frobenius_norm(value, ord, dim, keepdim)


def _cross(input: Any, other: Any, dim: int = -1) -> Any:
    a, b = (shaping.unbind(as_array(x), dim) for x in (input, other))
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"cross needs axes of size 3, but has {len(a)} and {len(b)}")
    return shaping.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)


def _tensor_methods() -> dict[str, _Handler]:
    """As a traced array's, but with torch's meaning where NumPy has another."""
    partial = functools.partial
    return {
        **methods.METHODS,
        **{name: methods.METHODS[method] for name, method in _SYNONYMS.items()},
        "max": partial(methods.extreme_as_torch, "max"),
        "min": partial(methods.extreme_as_torch, "min"),
        "var": partial(methods.spread_as_torch, reductions.var),
        "std": partial(methods.spread_as_torch, reductions.std),
        "dot": lambda x, other: products.einsum("i,i->", x, other),
        "bitwise_not": elementwise.invert,
        **{f"bitwise_{way}_shift": partial(elementwise.shift, way) for way in ("left", "right")},
        **{f"bitwise_{op}": partial(elementwise.bitwise, op) for op in ("and", "or", "xor")},
    }


def _functions() -> dict[str, _Handler]:
    """By their names under `torch`."""
    functional: dict[str, _Handler] = {
        **{name: getattr(torch_layers, name) for name in _LAYERS},
        **{name: _unnarrowed(getattr(torch_layers, name)) for name in _LOSSES},
        **{name: getattr(activations, name) for name in _ACTIVATIONS},
        "relu6": lambda x: activations.hardtanh(x, 0, 6),
        "softplus": lambda x, beta=1, threshold=20: activations.softplus(x, beta, threshold),
        "softsign": _on_array(lambda x: x / (1 + abs(x))),
        "logsigmoid": activations.log_sigmoid,
        "softmax": _softmax(methods.METHODS["softmax"]),
        "log_softmax": _softmax(methods.METHODS["log_softmax"]),
        "dropout": lambda x, p=0.5, training=True: dropout.dropout(x, p, training),
    }
    return {
        **{f"nn.functional.{name}": handler for name, handler in functional.items()},
        **dict.fromkeys(
            ("cat", "concat", "concatenate"),
            lambda tensors, dim=0: shaping.concat(tensors, dim),
        ),
        "stack": lambda tensors, dim=0: shaping.stack(tensors, dim),
        "gru_cell": torch_layers.gru_cell,
        "einsum": products.einsum,
        "where": _where,
        "tile": lambda input, dims: reshaping.tile(input, dims),
        "addmm": _addmm,
        "dropout": lambda input, p, train: dropout.dropout(input, p, train),
        "zeros": _filled(0),
        "ones": _filled(1),
        "full": _full,
        "as_tensor": lambda data, dtype=None, device=None: data.to(dtype=dtype),
        "zeros_like": _filled_like(0),
        "ones_like": _filled_like(1),
        "full_like": lambda input, fill_value, dtype=None, device=None: creation.full_like(
            input, fill_value, dtype
        ),
        "linalg.vector_norm": _vector_norm,
        "linalg.norm": _linalg_norm,
        "linalg.cross": _cross,
        "cross": lambda input, other, dim: _cross(input, other, dim),
        "special.expit": activations.sigmoid,
        "special.erf": activations.erf,
        "pow": lambda input, exponent: elementwise.power(input, exponent),
    }


@functools.cache
def _handlers() -> dict[Any, _Handler]:
    torch = imported_torch()
    on_tensor = _tensor_methods()
    handlers = {
        getattr(library, name): _on_array(method)
        # PyG wraps some of torch's functions, and the wrappers call the originals.
        for library in (torch, torch._C._VariableFunctions)
        for name, method in on_tensor.items()
        if inspect.isroutine(getattr(library, name, None))
    }
    for name in _OPERATORS:
        on_tensor[f"__{name}__"] = getattr(operator, f"__{name}__")
        if hasattr(Traced, f"__r{name}__"):
            on_tensor[f"__r{name}__"] = getattr(Traced, f"__r{name}__")
    on_tensor["__iter__"] = iter
    for name, method in on_tensor.items():
        if hasattr(torch.Tensor, name):
            handlers[getattr(torch.Tensor, name)] = _on_array(method)
    for name in ("T", "mT"):
        handlers[getattr(torch.Tensor, name).__get__] = _on_array(operator.attrgetter(name))
    for name, handler in _functions().items():
        handlers[operator.attrgetter(name)(torch)] = handler
    return handlers


def can_trace(function: Any) -> bool:
    return function in _handlers()


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", str(function))
    if not can_trace(function):
        raise TypeError(f"torch's {name} cannot be traced; {advice_for(name)}")
    # torch's Python wrappers pass on every option, including those that nobody set.
    options = {_ALIASES.get(key, key): value for key, value in kwargs.items() if value is not None}
    if "out" in options:
        raise TypeError(f"torch's {name} cannot be traced with out=; use its result instead")
    is_in_place = options.pop("inplace", False)
    result = call_or_explain(f"torch's {name}", _handlers()[function], args, options)
    if is_in_place and isinstance(args[0], Traced):
        args[0].node, args[0].weak = result.node, result.weak
    return result
