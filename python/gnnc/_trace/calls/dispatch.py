"""Every operator, method and library call passes through here, which gives it eager code's rules
for views, copies and edits in place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..._arrays.exchange import is_torch
from ..._base.dtypes import FLOATS, INDICES
from ..arrays import edits, elementwise, layouts, session
from ..arrays.value import Traced, as_array, captured, records_gradients
from ..record.refusals import call_or_explain, refuse_custom_backward
from ..record.tracer import Tracer
from . import selecting
from .masks import Selection

Handler = Callable[..., Any]

_VIEWS = {
    *("view", "view_as", "unflatten", "squeeze", "unsqueeze", "expand_dims", "detach", "data"),
    *("transpose", "t", "T", "mT", "permute", "swapaxes", "swapdims", "moveaxis", "movedim"),
    *(
        "expand",
        "expand_as",
        "broadcast_to",
        "split",
        "chunk",
        "tensor_split",
        "unbind",
        "narrow",
        "select",
        "iter",
    ),
    *("diagonal", "linalg_diagonal", "broadcast_tensors", "broadcast_arrays"),
}
_VIEWS_IF_POSSIBLE = {"reshape", "reshape_as", "ravel", "contiguous"}
# Where these have nothing to do, torch returns the tensor itself.
_CONVERSIONS = {
    *("to", "type", "type_as", "as_tensor", "dropout", "pos", "cpu"),
    *("half", "bfloat16", "float", "double", "bool", "int", "long"),
}
# Their results are contiguous. Those of other calls may keep an operand's order of axes.
_DENSE = {"linear", "matmul", "rmatmul", "mm", "bmm", "addmm", "index_select", "embedding"}
# With views, these leave an array of indices fit to name whole rows in a scatter.
_SPREADING = {"repeat", "tile", "clone", *_CONVERSIONS}
# On a GPU, torch's autocast computes and returns these in float32.
_WIDENED = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "rpow", "rsqrt"),
    *("acos", "prod"),
    *("reciprocal", "rtruediv", "tan", "softplus", "softmax", "log_softmax", "logsumexp"),
    *("sum", "norm", "normalize", "layer_norm", "group_norm", "cosine_similarity"),
}
# Each saves either operand for the other's gradient.
_PRODUCTS = {"linear", "matmul", "mm", "mul", "rmatmul", "rmul"}
_VIEWS_IN_PLACE = "it changes a tensor's {} in place, which cannot be traced; write x = x.{}(...)"


def as_autocast_widens(x: Any) -> Any:
    if not (session.current().follows_torch and isinstance(x, Traced) and x.is_cuda):
        return x
    is_narrow = x.node.dtype in ("float16", "bfloat16")
    is_widened = is_narrow and Tracer.current().backend.autocast_dtype()
    return elementwise.convert(x, "float32") if is_widened else x


def _arrays_in(values: Any) -> Iterator[Traced]:
    for value in values:
        if isinstance(value, Traced) and not value.absence:
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _arrays_in(value)


def _is_computed(result: Any) -> bool:
    return isinstance(result, Traced) and not (result.absence or result.deferred)


def _viewing(name: str, args: Sequence[Any], arrays: Sequence[Traced]) -> session.Viewing:
    has_tensors = Tracer.current().backend.is_torch
    if name == "getitem":
        return "always" if selecting.is_basic(args[1]) else None
    if (
        name in _VIEWS
        or (name == "einsum" and len(arrays) == 1)
        or (name, has_tensors) == ("flip", False)
    ):
        return "always"
    return (
        "if possible" if name in _VIEWS_IF_POSSIBLE or (name == "flatten" and has_tensors) else None
    )


def is_immutable(x: Traced) -> bool:
    """Numbers, NumPy's scalars and JAX's arrays are."""
    backend = x.tracer.backend
    is_scalar = not (backend.is_torch or x.is_cuda or x.dims or x.link or x.memory.is_callers)
    return x.is_number or backend.is_jax or is_scalar


def _is_numpy_scalar(name: str, args: Sequence[Any], result: Traced) -> bool:
    if name != "getitem" or result.dims or is_torch(result) or result.is_cuda:
        return False
    return not any(entry is Ellipsis for entry in (args[1] if type(args[1]) is tuple else args[1:]))


def _note_product(name: str, operands: Sequence[Any], result: Traced) -> None:
    """torch saves a copy instead where it converts an operand, and may where it folds axes."""
    if records_gradients() and all(isinstance(each, Traced) for each in operands):
        for x, other in operands, operands[::-1]:
            if name in ("mul", "rmul") or (x.ndim, x.node.dtype) == (2, result.node.dtype):
                session.current().products.append((x.node, other.node))


def _note_line(result: Traced, source: Traced) -> None:
    """Notes that `result` repeats one line of indices along its other axes."""
    if source.node.dtype not in INDICES or result.node.dtype not in INDICES or result is source:
        return
    line = source.copied() if source.ndim == 1 else source.facts.get("line")
    if line is not None and [dim.root for dim in result.dims].count(line.dims[0].root) == 1:
        result.facts.update(line.facts if result.ndim == 1 else {"line": line})


def _own(result: Any, arrays: Sequence[Traced], is_in_order: bool) -> Any:
    """`result` in memory of its own."""
    if isinstance(result, (list, tuple)):
        items = [_own(item, arrays, is_in_order) for item in result]
        return getattr(result, "_make", type(result))(items)
    if not _is_computed(result):
        return result
    copy, dtype = result.copied(), result.node.dtype
    if (
        session.current().follows_torch
        and dtype in FLOATS
        and any(x.node is copy.node for x in arrays)
    ):
        # Returned beside its original, a copy has a gradient of its own.
        copy = elementwise.emit_map("the copy", [(copy, dtype)], dtype, copy.weak, lambda x: x)
    copy.has_layout = is_in_order or copy.ndim < 2
    return copy


@session.noting_failure
def call(
    name: str, label: str, handler: Handler, args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """`name` has no underscores around it, and `label` is what errors call it."""
    if session.current().is_in_call:
        return handler(*args, **options)
    # An assignment does not read a deferred value, if it can do without.
    arrays = list(_arrays_in(args[:2] if name == "setitem" else [*args, *options.values()]))
    viewing = _viewing(name, args, arrays)
    with session.calling(viewing):
        if name in _WIDENED:
            args = [as_autocast_widens(each) for each in args]
        result = call_or_explain(label, handler, args, options)
        session.current().viewing = None
        first = arrays[0] if arrays else None
        if first is not None and _is_computed(result):
            is_same = (result.node, result.weak) == (first.node, first.weak)
            if is_same and name in _CONVERSIONS and is_torch(first) and not options.get("copy"):
                refuse_custom_backward()
                return first
            if viewing or name in _SPREADING:
                _note_line(result, first)
            if name in _PRODUCTS and len(args) > 1:
                _note_product(name, args[:2], result)
            if viewing and (is_immutable(first) or _is_numpy_scalar(name, args, result)):
                viewing = None
        if viewing:
            return result
        is_in_order = all(
            x.has_layout and layouts.is_in_order(x.dims, x.eager_strides) for x in arrays
        )
        return _own(result, arrays, is_in_order or name in _DENSE)


def editable(array: Any) -> Traced:
    if isinstance(array, Traced):
        return array
    now = session.current()
    now.edited.add(now.constant_views.get(id(array), (id(array),))[0])
    return captured(array)


@session.noting_failure
def call_in_place(
    name: str,
    label: str,
    handler: Handler,
    args: Sequence[Any],
    options: Mapping[str, Any],
    is_operator: bool = False,
) -> Any:
    """Writes the result to the first argument. Where eager code has no such edit, an operator such
    as `+=` makes a new array instead."""
    target, *others = args
    if name in _VIEWS:
        raise TypeError(_VIEWS_IN_PLACE.format("history" if name == "detach" else "shape", name))
    if isinstance(target.deferred, Selection) and not any(getattr(x, "ndim", 0) for x in others):
        target.deferred = target.deferred.edited(
            lambda whole: call(name, label, handler, [whole, *others], options)
        )
        return target
    result = as_array(call(name, label, handler, args, options))
    fits = edits.can_hold(target, result)
    if is_operator and not session.current().follows_torch:
        is_expanded = 0 in target.eager_strides
        if is_immutable(target) or is_expanded or not fits:
            return result
    if not fits:
        raise TypeError(f"{label} cannot write {result!r} to {target!r} in place")
    edits.overwrite(target, result)
    return target
