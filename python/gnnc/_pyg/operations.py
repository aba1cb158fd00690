"""torch's calls on stand-ins: what the tracer does, and edits in place and graph indices too."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._base import pytrees
from .._base.dtypes import FLOATS
from .._trace.arrays import elementwise, reductions, shaping, torch_calls, torch_layers
from .._trace.arrays.value import Traced, TracedSize
from .._trace.record.dims import normalize_axis
from .._trace.record.refusals import call_or_explain
from .._trace.record.tracer import Tracer
from . import effects, origins, scatter, session, stand_ins
from .session import Refusal

# These may return a view, which their schemas in aten do not say.
_VIEWS = {
    *("__getitem__", "__iter__", "T", "mT", "data", "as_tensor", "dropout", "type", "type_as"),
    *("half", "bfloat16", "float", "double", "bool", "int", "long"),
}
# These leave a row of `edge_index` fit for scattering.
_SPREADING = {"view", "reshape", "unsqueeze", "expand", "expand_as", "repeat", "contiguous", "long"}
_READING = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy"}
_CONSTRUCTORS = (torch.zeros, torch.ones, torch.full)
# On a GPU, autocast computes and returns these in float32.
_WIDENED = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "__pow__", "__rpow__", "rsqrt"),
    *("reciprocal", "__rtruediv__", "tan", "softplus", "softmax", "log_softmax", "logsumexp"),
    *("sum", "norm", "normalize", "layer_norm", "group_norm", "cosine_similarity"),
}
# Each saves either operand for the other's gradient.
_PRODUCTS = {"linear", "matmul", "mm", "mul", "__matmul__", "__rmatmul__", "__mul__", "__rmul__"}
_AUGMENTED = {
    f"__i{name}__": f"__{name}__"
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}


def as_autocast_widens(x: Traced) -> Traced:
    is_narrow = x.node.dtype in ("float16", "bfloat16")
    is_widened = is_narrow and x.is_cuda and Tracer.current().backend.autocast_dtype()
    return elementwise.convert(x, "float32") if is_widened else x


@functools.cache
def _may_be_view(name: str) -> bool:
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    results = [result for schema in schemas for result in schema.returns]
    return name in _VIEWS or any(r.alias_info and not r.alias_info.is_write for r in results)


def _shape(x: Any) -> tuple[Any, ...]:
    if isinstance(x, stand_ins.Adjacency):
        sources, destinations, _ = x.graph.node.dims
        return tuple(map(stand_ins.size_of, (destinations, sources, *x.weights.dims[1:])))
    return tuple(map(stand_ins.size_of, x.array.dims))


def _sparse_attributes(matrix: Any) -> dict[str, Any]:
    return {
        "layout": torch.sparse_coo,
        "is_sparse": True,
        "dtype": matrix.weights.dtype,
        "device": matrix.weights.device,
        **dict.fromkeys(("indices", "_indices"), lambda: matrix.entries()[0]),
        **dict.fromkeys(("values", "_values"), lambda: matrix.entries()[1]),
    }


@session.noting_failure
def attribute(x: Any, name: str) -> Any:
    session.current()
    if isinstance(x, stand_ins.Adjacency) and name in (sparse := _sparse_attributes(x)):
        return sparse[name]
    match name:
        case "shape":
            return _shape(x)
        case "size":
            return lambda dim=None: _shape(x) if dim is None else _shape(x)[dim]
        case "ndim":
            return len(_shape(x))
        case "dim":
            return lambda: len(_shape(x))
        case "numel" if x.ndim == 1:
            return lambda: _shape(x)[0]
        case "layout":
            return torch.strided
        case "is_sparse" | "is_nested":
            return False
    member = getattr(torch.Tensor, name)
    if inspect.isdatadescriptor(member):
        try:
            return stand_ins.wrap(getattr(x.array, name), x.memory)
        except AttributeError:
            # As an AttributeError, `hasattr` would take it for an answer.
            raise Refusal(f"it reads a tensor's {name}") from None
    return lambda *args, **kwargs: call(member, (x, *args), kwargs, name)


def _is_row(index: Any) -> bool:
    return isinstance(index, stand_ins.StandIn) and index.end is not None and index.ndim == 1


def _is_whole(entry: Any) -> bool:
    return entry is Ellipsis or (isinstance(entry, slice) and entry == slice(None))


def _is_mask(key: Any) -> bool:
    return isinstance(key, stand_ins.StandIn) and key.dtype == torch.bool


def _spread(mask: Any, over: Traced) -> Traced:
    return shaping.padded(mask.array, after=over.ndim - mask.ndim)


def _index_select(input: Any, dim: int, index: Any) -> Any:
    if not _is_row(index):
        return NotImplemented
    rows = stand_ins.unwrap(input)
    result = stand_ins.wrap(index.end.graph._gather(index.end.name, rows, dim))
    if torch.is_grad_enabled():  # or else what is taken from its origin would have a gradient
        result.origin = origins.Gathered(index.end, rows, normalize_axis(dim, rows.ndim))
    return result


def _cat(tensors: Any, dim: int = 0, **options: Any) -> Any:
    if options:
        return NotImplemented
    arrays = stand_ins.unwrap(tensors)
    parts = [getattr(x, "origin", None) or a for x, a in zip(tensors, arrays, strict=True)]
    result = stand_ins.wrap(shaping.concat(arrays, dim))
    if torch.is_grad_enabled():
        result.origin = origins.Joined(parts, normalize_axis(dim, result.ndim))
    return result


def _divide(x: Any, divisor: Any) -> Any:
    """On a GPU torch too multiplies by a number's reciprocal."""
    is_cheaper = type(divisor) in (int, float) and divisor and x.is_cuda and x.is_floating_point()
    return x * (1 / divisor) if is_cheaper else NotImplemented


def _getitem(x: Any, key: Any) -> Any:
    entries = list(key) if isinstance(key, tuple) else [key]
    while len(entries) > 1 and _is_whole(entries[-1]) and not any(e is ... for e in entries[:-1]):
        entries.pop()
    *before, last = entries or [None]
    if isinstance(x, stand_ins.Edges) and not before and type(last) is int and -2 <= last < 2:
        return x.row(last % 2)
    if all(isinstance(entry, slice) and _is_whole(entry) for entry in before):
        if _is_row(last):
            return _index_select(x, len(before), last)
        if type(last) is int and len(before) < x.ndim and getattr(x, "origin", None):
            part = origins.select(x.origin, len(before), last)
            return NotImplemented if part is None else stand_ins.wrap(part, x.memory)
    if _is_mask(key):
        whole = stand_ins.unwrap(x)
        if whole.node.dtype in FLOATS:  # so that the others' gradient cannot be 0 times NaN
            whole = elementwise.where(_spread(key, whole), whole, 1)
        return stand_ins.Selection(whole, key.array)
    return NotImplemented


def _editable(target: Any) -> Any:
    if not isinstance(target, stand_ins.StandIn):
        raise Refusal("it edits a parameter, a buffer or a constant in place")
    return target


def _setitem(x: Any, key: Any, value: Any) -> None:
    if isinstance(value, stand_ins.Selection) and _is_mask(key) and value.mask is key.array:
        value = value.whole
    elif not (_is_mask(key) and isinstance(value, (int, float))):
        raise Refusal("it assigns to a part of a tensor")
    old = _editable(x).array
    x.overwrite(elementwise.where(_spread(key, old), value, old))


def _rows(x: Any, dim: int = 0) -> Any:
    return (x.row(0), x.row(1)) if isinstance(x, stand_ins.Edges) and dim == 0 else NotImplemented


def _iterate(x: Any) -> Any:
    rows = _rows(x)
    return iter(x.unbind(0) if rows is NotImplemented else rows)


def _flip(x: Any, dims: Any, *more: Any) -> Any:
    if not isinstance(x, stand_ins.Edges) or more or shaping.as_shape([dims]) != [0] or x.sized:
        return NotImplemented
    return stand_ins.Edges(x.graph, not x.flipped, x.index_type)


def _scatter_add(input: Any, dim: int, index: Any, src: Any) -> Any:
    base, messages = stand_ins.unwrap((input, src))
    axis = normalize_axis(dim, base.ndim)
    end = scatter.end_of(index)
    spread = index.array.dims
    if spread[axis].root is not end.graph.node.dims[2].root:
        raise Refusal("it scatters by an index whose edges are on another axis")
    for ours, theirs in zip(spread, messages.dims, strict=True):
        ours.join(theirs, "scatter_add")
    return _added(base, scatter.reduce(end, "sum", messages, axis))


def _index_add(input: Any, dim: int, index: Any, source: Any) -> Any:
    base, messages = stand_ins.unwrap((input, source))
    return _added(base, scatter.reduce(scatter.end_of(index), "sum", messages, dim))


def _added(base: Traced, total: Traced) -> Any:
    for ours, theirs in zip(base.dims, total.dims, strict=True):
        ours.join(theirs, "a scatter")
    return stand_ins.wrap(base + total)


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if not training:
        statistics = stand_ins.unwrap((running_mean, running_var))
        session.current().uses.statistics.update(
            each.node for each in statistics if each is not None
        )
        return NotImplemented
    if input.size(0) <= 1:
        raise Refusal("it normalises a batch of fewer than two rows")
    x, restore = elementwise.widened(input.array)
    axes = [axis for axis in range(x.ndim) if axis != 1]
    mean, variance = torch_layers.moments(x, axes)
    if running_mean is not None:
        count = TracedSize(x.dims[0]).at_run_time()
        for dim in x.dims[2:]:
            count = count * dim.width("batch_norm")
        unbiased = variance * (count / (count - 1))
        for buffer, now in (running_mean, mean), (running_var, unbiased):
            statistic = reductions.sum(elementwise.stop_gradient(now), axes).astype(buffer.dtype)
            effects.update("blend", buffer, momentum, statistic)
    parameters = stand_ins.unwrap((weight, bias))
    return stand_ins.wrap(restore(torch_layers.normalized(x, mean, variance, eps, *parameters)))


# Each gives NotImplemented where the tracer's own handler serves.
_HANDLERS: dict[str, Callable[..., Any]] = {
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "__iter__": _iterate,
    "__len__": lambda x: int(x.size(0)),
    "__truediv__": _divide,
    "cat": _cat,
    "unbind": _rows,
    "flip": _flip,
    "index_select": _index_select,
    "scatter_add": _scatter_add,
    "index_add": _index_add,
    "batch_norm": _batch_norm,
}


def _is_counter(tensor: Any) -> bool:
    return id(tensor) in session.current().buffers and tensor.dtype == torch.int64


def _edit(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    target, *others = args
    is_by_number = not kwargs and len(others) == 1 and type(others[0]) in (int, float)
    if is_by_number and isinstance(target, stand_ins.Selection):
        target.whole = call(function, (stand_ins.wrap(target.whole), *others), {}, name).array
    elif is_by_number and name == "add" and _is_counter(target):
        effects.update("count", target, others[0])
    else:
        result = call(function, args, kwargs, name)
        if not torch.can_cast(result.dtype, _editable(target).dtype):
            raise Refusal(f"it writes {result.dtype} values to a tensor of {target.dtype}")
        target.overwrite(result.array)
    return target


def _without_edit(name: str) -> str | None:
    """The call that returns what `name` would write in place."""
    is_in_place = name.endswith("_") and not name.endswith("__")
    return name[:-1] if is_in_place else _AUGMENTED.get(name)


def _note_product(name: str, operands: Any, result: Traced) -> None:
    """torch saves a copy instead where it converts an operand, and may where it folds axes."""
    if torch.is_grad_enabled() and all(isinstance(each, Traced) for each in operands):
        for x, other in operands, operands[::-1]:
            if name.strip("_") in ("mul", "rmul") or (x.ndim, x.node.dtype) == (
                2,
                result.node.dtype,
            ):
                session.current().uses.products.append((x.node, other.node))


def _distinct(result: Any, operands: Any) -> Any:
    """A copy is a value of its own, since it has its own gradient and may be edited."""
    is_copy = isinstance(result, Traced) and any(
        isinstance(each, Traced) and each.node is result.node
        for each in pytrees.leaves_of(operands)
    )
    if not is_copy:
        return result
    dtype = result.node.dtype
    return elementwise.emit_map("the copy", [(result, dtype)], dtype, result.weak, lambda x: x)


@session.noting_failure
def call(function: Any, args: Any, kwargs: dict[str, Any], name: str = "") -> Any:
    name = name or getattr(function, "__name__", "")
    if kwargs.get("inplace"):
        return _edit(function, name, args, kwargs | {"inplace": False})
    if pure := _without_edit(name):
        function = getattr(torch.Tensor, pure, None) or getattr(torch.nn.functional, pure, function)
        return _edit(function, pure, args, kwargs)
    if name in _HANDLERS:
        result = call_or_explain(f"torch's {name}", _HANDLERS[name], args, kwargs)
        if result is not NotImplemented:
            return result
    if name == "__set__":
        raise Refusal(f"it assigns to a tensor's {function.__self__.__name__}")
    if name in _READING:
        raise Refusal("its Python code depends on a tensor's values")
    if not torch_calls.can_trace(function):
        raise Refusal(f"torch's {name} cannot be traced")

    arrays, options = stand_ins.unwrap((args, kwargs))
    if name in _WIDENED:
        arrays = [as_autocast_widens(x) if isinstance(x, Traced) else x for x in arrays]
    result = torch_calls.call(function, arrays, options)
    if name in _PRODUCTS and len(args) > 1:
        _note_product(name, arrays[:2], result)
    elif not _may_be_view(name):
        result = _distinct(result, arrays)
    first = args[0] if args else None
    if name == "einsum" and len(operands := pytrees.leaves_of(args[1:])) == 1:
        return stand_ins.wrap(result, getattr(operands[0], "memory", stand_ins.Memory(True)))
    if not isinstance(first, stand_ins.StandIn):
        return stand_ins.wrap(result, stand_ins.Memory(True) if _may_be_view(name) else None)
    result = stand_ins.wrap(result, first.memory if _may_be_view(name) else None)
    if name in _SPREADING and (name != "repeat" or first.ndim > 1):
        result.end = first.end
    return result


def _restores_grad_mode(caller: FrameType) -> bool:
    """Whether it ends a block such as `no_grad`, rather than choosing a mode itself."""
    frames = filter(None, (caller, caller.f_back))
    return any(frame.f_code.co_name == "__exit__" for frame in frames)


class Tracing(TorchFunctionMode):
    """Goes on top of the tracer's own mode, and has what that gives made into stand-ins."""

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not session.is_tracing():
            return function(*args, **kwargs)
        name, current = getattr(function, "__name__", ""), session.current()
        if name == "_set_grad_enabled" and args[0] and not _restores_grad_mode(sys._getframe(1)):
            # One trace serves every mode, so under `no_grad` its results would have no gradient.
            session.refuse("it turns gradients on")
        leaves = pytrees.leaves_of((args, kwargs))
        is_traced = function in _CONSTRUCTORS or any(
            isinstance(leaf, stand_ins.StandIn) or id(leaf) in current.updated for leaf in leaves
        )
        if is_traced or (args and id(args[0]) in current.buffers and _without_edit(name)):
            result = call(function, args, kwargs)
        else:
            memory = stand_ins.Memory(name == "__get__" or _may_be_view(name))
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                session.note_failure(error)
                raise
            if not any(isinstance(leaf, Traced) for leaf in pytrees.leaves_of(result)):
                return result
            result = stand_ins.wrap(result, memory)
        if any(isinstance(leaf, stand_ins.Count) for leaf in leaves):
            caller = sys._getframe(1)
            current.read_sizes.pop((caller.f_code, caller.f_lasti), None)
        return result


stand_ins.attribute_of.register(lambda: attribute)
stand_ins.call_on_stand_ins.register(lambda: call)
