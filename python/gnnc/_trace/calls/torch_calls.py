"""torch's functions and tensor methods, as traced operations.

torch is never imported here: whoever makes one of these calls has loaded it.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..._arrays.exchange import is_torch
from ..._base.imported import imported_torch
from ..arrays import (
    activations,
    creation,
    dropout,
    elementwise,
    products,
    reductions,
    reshaping,
    session,
    shaping,
)
from ..arrays.value import Traced, as_array, captured
from ..record.refusals import advice_for, refuse_custom_backward
from ..record.tracer import Tracer
from . import dispatch, masks, methods, selecting, torch_layers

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
        return masks.positions(condition)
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


@functools.cache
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


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    if not isinstance(data, Traced):
        raise TypeError("a list of traced values cannot become a tensor; use torch.stack")
    if dtype is None and data.is_number:
        dtype = imported_torch().int64 if data.whole else imported_torch().get_default_dtype()
    return data.to(dtype=dtype)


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
        **dict.fromkeys(("cat", "concat", "concatenate"), selecting.concat),
        "stack": lambda tensors, dim=0: shaping.stack(tensors, dim),
        "gru_cell": torch_layers.gru_cell,
        "einsum": products.einsum,
        "where": _where,
        "tile": lambda input, dims: reshaping.tile(input, dims),
        "addmm": _addmm,
        "dropout": lambda input, p, train: dropout.dropout(input, p, train),
        **dict.fromkeys(("zeros", "empty"), _filled(0)),
        "ones": _filled(1),
        "full": _full,
        "arange": lambda start, end=None, step=1, dtype=None, device=None: creation.arange(
            start, end, step, dtype
        ),
        "as_tensor": _as_tensor,
        "tensor": lambda data, dtype=None, device=None: _as_tensor(data, dtype).detach().clone(),
        **dict.fromkeys(("zeros_like", "empty_like"), _filled_like(0)),
        "ones_like": _filled_like(1),
        "full_like": lambda input, fill_value, dtype=None, device=None: creation.full_like(
            input, fill_value, dtype
        ),
        "linalg.vector_norm": _vector_norm,
        "linalg.norm": _linalg_norm,
        "linalg.cross": lambda input, other, dim=-1: products.cross(input, other, dim),
        "linalg.diagonal": lambda x, offset=0, dim1=-2, dim2=-1: reductions.diagonal(
            x, offset, dim1, dim2
        ),
        "tensordot": lambda a, b, dims=2: products.tensordot(a, b, dims),
        "broadcast_tensors": shaping.broadcast_arrays,
        "special.sinc": activations.sinc,
        "special.expit": activations.sigmoid,
        "special.erf": activations.erf,
        "numel": lambda input: methods.METHODS["numel"](input),
        "pow": lambda input, exponent: elementwise.power(input, exponent),
    }


def method_named(name: str, is_in_place: bool) -> _Handler | None:
    """A traced array's own methods take NumPy's spellings too."""
    own, torchs = methods.named(name, is_in_place), _tensor_methods().get(name)
    is_torchs = session.current().follows_torch and own is methods.METHODS.get(name)
    return torchs if is_torchs else own or torchs


@functools.cache
def _handlers() -> dict[Any, _Handler]:
    """A function in place has the handler that gives what it writes."""
    torch, handlers = imported_torch(), {}
    # PyG wraps some of torch's functions, and the wrappers call the originals.
    for library in (torch, torch._C._VariableFunctions, torch.Tensor, torch.nn.functional):
        for name in dir(library):
            pure = name.removesuffix("_")
            method = _tensor_methods().get(pure)
            if name != pure and (method is None or pure == "copy"):
                method = methods.named(pure, True)
            if method and inspect.isroutine(function := getattr(library, name)):
                handlers[function] = _on_array(method)
    for name, handler in _functions().items():
        handlers[operator.attrgetter(name)(torch)] = handler
        library, _, last = f"torch.{name}".rpartition(".")
        if in_place := getattr(sys.modules[library], f"{last}_", None):
            handlers[in_place] = handler
    return handlers


def is_known(function: Any) -> bool:
    return function in _handlers()


def _as_stand_ins(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_stand_ins, value))
    is_real = isinstance(value, imported_torch().Tensor) and not isinstance(value, Traced)
    return captured(value) if is_real else value


@functools.cache
def _operators() -> dict[Any, str]:
    tensor, names = imported_torch().Tensor, (name for name in vars(Traced) if name[:2] == "__")
    return {getattr(tensor, n): n for n in names if inspect.isroutine(getattr(tensor, n, None))}


def _name_of(function: Any) -> str:
    """Some of a tensor's operators bear the names of methods."""
    return _operators().get(function) or getattr(function, "__name__", str(function))


def is_edit(function: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it writes to its first argument."""
    name = _name_of(function)
    if name.startswith("__"):
        return name in ("__setitem__", "__set__") or (
            name[2] == "i" and name[3:-2] in methods.BINARY
        )
    return name.endswith("_") or bool(kwargs.get("inplace"))


def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = _name_of(function)
    if name in ("__get__", "__set__"):
        return (getattr if name == "__get__" else setattr)(
            args[0], function.__self__.__name__, *args[1:]
        )
    if name.startswith("__") and name in vars(Traced) and not kwargs:
        return getattr(Traced, name)(*args)
    if function not in _handlers():
        refuse_custom_backward()
        raise TypeError(f"torch's {name} cannot be traced; {advice_for(name)}")
    # torch's Python wrappers pass on every option, including those that nobody set.
    options = {
        methods.TORCH_KEYWORDS.get(key, key): value
        for key, value in kwargs.items()
        if value is not None and key != "inplace"
    }
    run = dispatch.call_in_place if is_edit(function, kwargs) else dispatch.call
    return run(name.removesuffix("_"), f"torch's {name}", _handlers()[function], args, options)


@session.noting_failure
def call(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], keeps_real: bool = True
) -> Any:
    """Where eager torch would return the real tensor that it was given, so by default does this."""
    options = dict(kwargs)
    out = options.pop("out", None)
    is_in_place = is_edit(function, options) and args and is_torch(args[0])
    first = dispatch.editable(args[0]) if is_in_place else None
    operands = _as_stand_ins(tuple(args) if first is None else (first, *args[1:]))
    result = _call(function, operands, {key: _as_stand_ins(each) for key, each in options.items()})
    if out is not None:
        dispatch.call_in_place("out", "out=", lambda _: result, [dispatch.editable(out)], {})
        return out
    return args[0] if keeps_real and args and result is operands[0] else result
