"""An accelerated layer. Its class is a subclass of what it was, with the same name.

Its `forward` is compiled whole if it can be. If not, that runs in PyG, and its calls of `propagate`
and `edge_updater` are compiled if they can be.

A module of `models.py`, which holds layers, is accelerated in the same way, and falls back to them.
"""

import copy
import functools
import weakref
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.nn.utils import parametrize
from torch_geometric.nn import MessagePassing

from .._base.current_trace import state as _tracing
from .._dynamo import modules as recorded
from . import compiled, hooks, models
from .calls import METHODS
from .hooks import obstacle
from .refusal import Refusal, is_accelerating, refuse

_WHOLE_GRAPH = "torch.compile or torch.export needs one whole graph"
_COMPILED: dict[str, str | None] = {"forward": None}

# For each method that the last call reached: None if it was compiled, or else why it was not.
_outcomes: "weakref.WeakKeyDictionary[Any, dict[str, str | None]]" = weakref.WeakKeyDictionary()


def _note(layer: Any, method: str, reason: str | None) -> None:
    """A call of `forward` starts anew. Of several calls of another method, a refusal counts."""
    outcomes = {} if method == "forward" else _outcomes.get(layer, {})
    _outcomes[layer] = outcomes | {method: reason or outcomes.get(method)}


def _fall_back(layer: Any, method: str, args: Any, kwargs: Any, refusal: Refusal | None) -> Any:
    result = getattr(layer._gnnc_original, method)(layer, *args, **kwargs)
    if isinstance(refusal, compiled.Untraceable):
        refusal.remember()
    return result


def _call_model(model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    layers = models.layers_of(model)
    try:
        result = models.run(model, layers, args, kwargs)
    except Refusal as error:
        refusal = error.bare()
    else:
        _outcomes.update(dict.fromkeys(layers, _COMPILED))
        return result
    return _fall_back(model, "forward", args, kwargs, refusal)


@torch.compiler.disable(reason="an accelerated layer keeps its graph, and so runs by itself")
def _call(layer: Any, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if _tracing.tracer is not None:
        if is_accelerating() and (hindrance := obstacle(layer)):
            refuse(f"a {type(layer).__name__} in it runs in PyG, since {hindrance}")
        return _fall_back(layer, method, args, kwargs, None)
    if not isinstance(layer, MessagePassing):
        return _call_model(layer, args, kwargs)
    hindrance = obstacle(layer)
    try:
        if hindrance:
            raise Refusal(hindrance)
        result = compiled.run(layer, method, args, kwargs)
    except Refusal as error:
        _note(layer, method, reason := str(error))
        if layer._gnnc_is_strict and (hindrance or method != "forward"):
            message = f"gnnc cannot compile this {type(layer).__name__}, since {reason}"
            raise NotImplementedError(message) from error
        refusal = error.bare()
    else:
        _note(layer, method, None)
        return result
    return _fall_back(layer, method, args, kwargs, refusal)


@torch.compiler.assume_constant_result
def _can_break_graph() -> bool:
    """Runs while Dynamo traces."""
    translator = InstructionTranslator.current_tx()
    return not (translator.one_graph or translator.error_on_graph_break)


@torch.compiler.assume_constant_result
def _note_whole_graph(identity: int) -> None:
    for layer in list(_outcomes):
        if id(layer) == identity:
            _outcomes[layer] = dict.fromkeys(METHODS[:2], _WHOLE_GRAPH)


@torch.compiler.assume_constant_result
def _can_join(identity: int) -> bool:
    """Whether gnnc, as Dynamo's backend, may trace the layer with what is around it."""
    module = recorded.recordable(identity)
    layers = [each for each in module.modules() if each in _outcomes] if module is not None else []
    if module is None or hooks.are_global() or any(map(obstacle, layers)):
        return False
    for layer in layers:
        _note(layer, "forward", None)
    return True


def accelerated_method(kind: type, method: str) -> Any:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() and method == "forward" and _can_join(id(self)):
            if not getattr(self, "_explain", None):  # which Dynamo now guards
                return recorded.record(self, args, kwargs)
        elif torch.compiler.is_dynamo_compiling() and not _can_break_graph():
            _note_whole_graph(id(self))
            if self._gnnc_is_strict:
                raise NotImplementedError(f"gnnc cannot compile a layer, since {_WHOLE_GRAPH}")
            return getattr(kind, method)(self, *args, **kwargs)
        return _call(self, method, args, kwargs)

    # Dynamo may inline it. As a frame of its own, it would be compiled for each class of layer.
    skip_code(call.__code__)
    return functools.update_wrapper(call, getattr(kind, method))


def blank(kind: type, is_strict: bool) -> Any:
    """Pickles name this function, as `gnnc.pyg.blank_layer`."""
    return object.__new__(_accelerated_class(kind, is_strict))


def _reduce(self: Any, _protocol: int) -> Any:
    return blank, (self._gnnc_original, self._gnnc_is_strict), self.__getstate__()


def _set_state(self: Any, state: Any) -> None:
    # PyG generates methods for the class here, and must do so for its own.
    kind, is_strict = self._gnnc_original, self._gnnc_is_strict
    self.__class__ = kind
    self.__setstate__(state)
    accelerate(self, is_strict)


def _as_original(self: Any) -> Any:
    plain = copy.copy(self)
    plain.__class__ = self._gnnc_original
    return plain


@functools.cache
def _accelerated_class(kind: type, is_strict: bool) -> type:
    methods = {name: accelerated_method(kind, name) for name in METHODS if hasattr(kind, name)}
    if "propagate" in methods:  # PyG goes back to this one after an explanation
        methods["_jinja_propagate"] = methods["propagate"]
    members = {
        **methods,
        "_gnnc_original": kind,
        "_gnnc_is_strict": is_strict,
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__doc__": kind.__doc__,
        "__reduce_ex__": _reduce,
        "__setstate__": _set_state,
        "__prepare_scriptable__": _as_original,
    }
    accelerated: type = type(kind)(kind.__name__, (kind,), members)
    return accelerated


def _class_for(layer: Any, is_strict: bool) -> type:
    kind: Any = type(layer)
    if parametrize.is_parametrized(layer):
        # torch has made a subclass, and edits and drops it as the layer's own class.
        (base,) = kind.__bases__
        base = _accelerated_class(vars(base).get("_gnnc_original", base), is_strict)
        members = dict(vars(kind))
    elif hasattr(kind, "_gnnc_original") and "_gnnc_original" not in vars(kind):
        # Something else has made a subclass since, as `fully_shard` does.
        if kind._gnnc_is_strict == is_strict:
            return kind
        base, members = kind, {"_gnnc_is_strict": is_strict}
    else:
        return _accelerated_class(vars(kind).get("_gnnc_original", kind), is_strict)
    made: type = type(kind)(kind.__name__, (base,), members)
    return made


def accelerate(layer: Any, is_strict: bool) -> None:
    layer.__class__ = _class_for(layer, is_strict)
    _outcomes[layer] = {}
    compiled.forget(layer)
    recorded.register(layer)


def describe(layer: Any) -> str:
    if not hasattr(layer, "_gnnc_original"):
        return "not accelerated"
    outcomes = dict(_outcomes.get(layer, {}))
    if not outcomes:
        reason = obstacle(layer)
        return f"runs in PyG, since {reason}" if reason else "not called yet"
    whole = outcomes.pop("forward", None)
    refused = {method: reason for method, reason in outcomes.items() if reason}
    if not whole and not refused:
        return "compiled"
    if len(refused) == len(outcomes):
        return f"runs in PyG, since {next(iter(refused.values()), whole)}"
    parts = " and ".join(method for method in outcomes if method not in refused)
    rest = next(iter(refused.values()), whole)
    return f"compiled in part ({parts}); the rest runs in PyG, since {rest}"
