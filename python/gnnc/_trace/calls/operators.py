"""Gives `Traced` its operators, its methods, and the protocols of NumPy and torch."""

import functools
from collections.abc import Iterator
from typing import Any

from ..arrays import edits, elementwise, session, shaping, varying
from ..arrays.value import (
    Extremes,
    Traced,
    constant_array,
    count_at_run_time,
    counts_rows,
    float_operand,
    recording_gradients,
)
from ..record.dims import Dim
from ..record.refusals import UnsupportedAttribute, advice_for
from . import dispatch, methods, numpy_calls, selecting, torch_calls

_PROPERTIES = ("T", "mT", "data")


def _call(name: str, *operands: Any) -> Any:
    return dispatch.call(name, f"the operator {name}", methods.OPERATORS[name], operands, {})


def _operator(name: str) -> Any:
    return lambda *operands: _call(name, *operands)


def _augmented(name: str) -> Any:
    handler = methods.OPERATORS[name]
    return lambda *operands: dispatch.call_in_place(name, name, handler, operands, {}, True)


def _set_data(x: Traced, value: Any) -> None:
    with recording_gradients(False):
        edits.overwrite(x, value, is_counted=False)


def _attribute(x: Traced, name: str) -> Any:
    if x.as_pair and name in Extremes._fields:
        return getattr(x.as_pair(), name)
    if x.tracer.backend.is_torch:
        handler = torch_calls.method_named(name.removesuffix("_"), name.endswith("_"))
    else:
        handler = methods.named(name.removesuffix("_"), name.endswith("_") or name == "fill")
    if handler is None:
        raise UnsupportedAttribute(f"a traced array has no .{name}; {advice_for(name)}")
    run = dispatch.call_in_place if name.endswith("_") or name == "fill" else dispatch.call
    return lambda *args, **options: run(
        name.removesuffix("_"), f".{name}", handler, (x, *args), options
    )


def _item(x: Traced, key: Any) -> Any:
    if x.as_pair and type(key) is int and -2 <= key < 2:
        return x.as_pair()[key]
    return _call("getitem", x, key)


def _items(x: Traced) -> Iterator[Traced]:
    if x.as_pair:
        return iter(x.as_pair())
    if not x.dims or x.dims[0].is_dynamic:
        raise TypeError("only an axis of fixed width can be iterated over; use a reduction")
    if x.ndim == 1 and not x.tracer.backend.is_torch:  # NumPy gives scalars
        return iter([each.copied() for each in shaping.unbind(x, 0, "iteration")])
    rows: list[Traced] = dispatch.call(
        "iter", "iteration", selecting.unbind, (x, 0, "iteration"), {}
    )
    return iter(rows)


def _array_ufunc(_x: Traced, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return numpy_calls.call(name, inputs, options)


def _count(dim: Dim) -> Traced:
    ones = shaping.stretch(elementwise.constant(1.0).astype("float64"), [dim], "a size")
    return Traced(ones.sum().node, weak=True, whole=True)


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": _operator(name) for name in methods.OPERATORS if name not in _PROPERTIES},
    **{f"__i{name}__": _augmented(name) for name in methods.BINARY},
    **{name: property(functools.partial(_call, name)) for name in _PROPERTIES},
    "data": property(functools.partial(_call, "data"), _set_data),
    "__getattr__": _attribute,
    "__getitem__": _item,
    "__iter__": session.noting_failure(_items),
    "__hash__": object.__hash__,
    "__copy__": lambda x: x.view_as(x) if x.tracer.backend.is_torch else x.copied(),
    "__deepcopy__": lambda x, _memo: x.copied(),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": lambda _x, function, _types, args, options: numpy_calls.call(
        function.__name__, args, options
    ),
    "__torch_function__": classmethod(
        lambda _kind, function, _types, args=(), kwargs=None: torch_calls.call(
            function, args, kwargs or {}
        )
    ),
}
for _name, _member in _MEMBERS.items():
    setattr(Traced, _name, _member)

constant_array.register(lambda: elementwise.constant)
count_at_run_time.register(lambda: _count)
counts_rows.register(lambda: shaping.may_count_rows)
float_operand.register(lambda: varying.as_float_operand)
