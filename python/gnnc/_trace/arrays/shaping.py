"""Operations that add, reorder, stretch, cut or join axes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from ..._base.dtypes import DType
from ..record.dims import Dim, broadcast, normalize_axes, normalize_axis
from ..record.tracer import Tracer
from . import elementwise, layouts, session
from .value import Guess, Link, Traced, TracedSize, as_array, refusing

# Each piece is an operation of its own, so many of them would take long to compile.
MAX_PIECES = 256

_OVERLAPPING = "an expanded array cannot be edited, since its elements share memory; clone it"


def emit(template: str, x: Traced, dims: Sequence[Dim], dtype: DType | None = None) -> Traced:
    text = template + " : {t0} -> {r}"
    node = Tracer.current().operation(text, [x.node], dims, dtype or x.node.dtype)
    return Traced(node, x.weak, x.whole)


def replaced(dims: Sequence[Dim], axis: int, *new: Dim) -> list[Dim]:
    return [*dims[:axis], *new, *dims[axis + 1 :]]


def may_count_rows(dim: Dim) -> bool:
    """Whether the axis counts nodes or edges, or comes first in arguments and so may yet do."""
    root = dim.root
    if root.is_dynamic or root.is_width:
        return root.is_dynamic
    arrays = [node for node, _ in Tracer.current().arguments if not node.is_graph]
    return not any(inner.root is root for node in arrays for inner in node.inner_dims)


def dim_of(size: Any, purpose: str) -> Dim:
    """The axis that an entry of a shape asks for."""
    if isinstance(size, TracedSize):
        return size.dim
    length = as_int(size, purpose)
    if length < 0:
        raise ValueError(f"{purpose} got the size {length}, which is negative")
    return Dim.given(length, f"a size given to {purpose}")


def as_int(number: Any, purpose: str) -> int:
    if isinstance(number, Traced):
        raise TypeError(
            f"{purpose} needs an int that is known while tracing. If it was passed in, name it in "
            "static_argnames; a count of nodes or edges can be a size only as it is"
        )
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{purpose} needs an int, not {type(number).__name__}")
    return operator.index(number)


def as_shape(sizes: Sequence[Any]) -> list[Any]:
    """The entries of `f(2, 3)` or `f((2, 3))`."""
    return list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)


def arrange(x: Traced, sources: Sequence[int | None]) -> Traced:
    """Each result axis is the named axis of `x`, or a new one of size 1."""
    if list(sources) == list(range(x.ndim)):
        return x
    axes = [sources.index(axis) for axis in range(x.ndim)]
    dims = [Dim.fixed(1) if axis is None else x.dims[axis] for axis in sources]

    def write(_whole: Traced, part: Traced) -> Traced:
        new = [at for at, axis in enumerate(sources) if axis is None]
        ordered = arrange(part, [*axes, *new])
        return with_axes(ordered, x.dims) if new else ordered

    link = Link(x, lambda whole: arrange(whole, sources), write)
    strides = tuple(1 if axis is None else x.eager_strides[axis] for axis in sources)
    return emit(f"gnn.broadcast {{0}} axes {axes}", x, dims).viewing(link, strides)


def with_axes(x: Traced, dims: Sequence[Dim], regroups: bool = False) -> Traced:
    """The same elements in another shape. One that `regroups` merges or splits a dynamic axis."""
    result = emit("gnn.regroup {0}" if regroups else "gnn.reshape {0}", x, dims)
    if not (viewing := session.current().viewing):
        return result
    link = Link(
        x,
        lambda whole: with_axes(whole, dims, regroups),
        lambda _, part: with_axes(part, x.dims, regroups),
    )
    if regroups:  # whose strides depend on sizes that the trace does not know
        return result.viewing(link, None, None if viewing == "always" else Guess(False))
    strides = layouts.reshaped(x.dims, x.eager_strides, dims)
    if viewing == "always" or not layouts.merges_axes(x.dims, dims):
        return result.viewing(link, strides)
    if x.has_layout and strides is None:
        session.current().copies += [x.memory, result.memory]
        return result
    return result.viewing(link, strides, Guess(x.has_layout))


def contiguous(x: Traced) -> Traced:
    result = x.copied()
    if not x.has_layout or layouts.is_contiguous(x.dims, x.eager_strides):
        link = Link(x, lambda whole: whole, lambda _, part: part)
        result.viewing(link, layouts.row_major(x.dims), Guess(x.has_layout)).has_layout = True
    elif session.current().viewing:
        session.current().copies += [x.memory, result.memory]
    return result


def padded(x: Traced, before: int = 0, after: int = 0) -> Traced:
    """With new axes of size 1 at its ends."""
    return arrange(x, [*[None] * before, *range(x.ndim), *[None] * after])


def transpose(value: Any, axes: Sequence[Any] | None = None) -> Traced:
    x = as_array(value)
    if axes is None:
        return arrange(x, range(x.ndim)[::-1])
    order = [normalize_axis(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"the axes are {tuple(axes)}, but must name each of {x.ndim} axes once")
    return arrange(x, order)


def swapaxes(value: Any, first: Any, second: Any) -> Traced:
    x = as_array(value)
    a, b = normalize_axis(first, x.ndim), normalize_axis(second, x.ndim)
    return arrange(x, [b if axis == a else a if axis == b else axis for axis in range(x.ndim)])


def moveaxis(value: Any, source: Any, destination: Any) -> Traced:
    x = as_array(value)
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return arrange(x, order)


def expand_dims(value: Any, axis: Any) -> Traced:
    x = as_array(value)
    rank = x.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    new, old = normalize_axes(axis, rank), iter(range(x.ndim))
    return arrange(x, [None if each in new else next(old) for each in range(rank)])


def squeeze(value: Any, axis: Any = None) -> Traced:
    """Drops those of the axes that have size 1 and count neither nodes nor edges."""
    x = as_array(value)
    dropped = [each for each in normalize_axes(axis, x.ndim) if x.dims[each].can_stretch]
    for each in dropped:
        x.dims[each].width("squeeze")
    kept = [dim for each, dim in enumerate(x.dims) if each not in dropped]
    return with_axes(x, kept) if dropped else x


def stretch(x: Traced, dims: Sequence[Dim], purpose: str) -> Traced:
    """`x` broadcast to exactly these axes."""
    extra = len(dims) - x.ndim
    if extra < 0:
        raise ValueError(f"{purpose} cannot make {len(dims)} axes of shape {x.shape}")
    for own, wanted in zip(x.dims, dims[extra:], strict=True):
        if own.root is wanted.root:
            continue
        if own.can_stretch and (own.root.is_width or wanted.root.hint != 1):
            own.width(purpose)
        else:
            own.join(wanted, purpose)
    if [dim.root for dim in dims] == [dim.root for dim in x.dims]:
        return x
    result = emit(f"gnn.broadcast {{0}} axes {list(range(extra, len(dims)))}", x, dims)
    if not session.current().viewing:
        return result
    kept = {own.root: stride for own, stride in zip(x.dims, x.eager_strides, strict=True)}
    is_spread = any(dim.root not in kept and not dim.can_stretch for dim in dims)
    write = refusing(_OVERLAPPING) if is_spread else lambda _, part: with_axes(part, x.dims)
    link = Link(x, lambda whole: stretch(whole, dims, purpose), write)
    return result.viewing(link, tuple(kept.get(dim.root, int(dim.can_stretch)) for dim in dims))


def broadcast_to(value: Any, shape: Any) -> Traced:
    """As in torch, -1 keeps an axis."""
    x = as_array(value)
    sizes = as_shape([shape])
    dims = [
        x.dims[at]
        if isinstance(size, int) and size == -1 and at >= -x.ndim
        else dim_of(size, "broadcast_to")
        for at, size in enumerate(sizes, -len(sizes))
    ]
    return stretch(x, dims, "broadcast_to")


def broadcast_arrays(*values: Any) -> tuple[Traced, ...]:
    arrays = [as_array(value) for value in values]
    dims = broadcast([x.dims for x in arrays], "broadcasting", Tracer.current().ones_stretch)
    return tuple(stretch(x, dims, "broadcasting") for x in arrays)


def cut(x: Traced, axis: int, start: int, length: int) -> Traced:
    x.dims[axis].width("a slice")
    dims = replaced(x.dims, axis, Dim.fixed(length, "a slice's length"))

    def read(whole: Traced) -> Traced:
        return emit(f"gnn.slice {{0}} axis {axis} from {start}", whole, dims)

    link = Link(x, read, lambda whole, part: spliced(whole, axis, start, part))
    return read(x).viewing(link, x.eager_strides)


def spliced(whole: Traced, axis: int, start: int, part: Traced) -> Traced:
    """`whole`, with `part` in place of what begins at `start`."""
    size, end = whole.dims[axis].width("a slice"), start + part.dims[axis].width("a slice")
    before, after = (
        [cut(whole, axis, a, b - a)] if a < b else [] for a, b in [(0, start), (end, size)]
    )
    joined = concat([*before, part, *after], axis)
    joined.dims[axis].join(whole.dims[axis], "an edit")
    return joined


def resize(x: Traced, axis: int, size: Dim, shortens: bool = False) -> Traced:
    """Cut short, or extended with zeros."""
    return emit(
        f"gnn.resize {{0}} axis {axis}{' shortens' * shortens}", x, replaced(x.dims, axis, size)
    )


def _as_arrays(arrays: Any, purpose: str) -> list[Traced]:
    if not isinstance(arrays, (tuple, list)) or not arrays:
        raise TypeError(f"{purpose} takes a list of one or more arrays")
    parts = [as_array(array) for array in arrays]
    for part in parts:
        if part.ndim != parts[0].ndim:
            raise ValueError(
                f"{purpose} needs equal ranks, but has shapes {parts[0].shape} and {part.shape}"
            )
    return parts


def concat(arrays: Any, axis: Any = 0, purpose: str = "concat") -> Traced:
    parts = _as_arrays(arrays, purpose)
    first = parts[0]
    axis = normalize_axis(axis, first.ndim)
    if len(parts) == 1:
        return Traced(first.node, first.weak)
    total = 0
    for part in parts:
        total += part.dims[axis].width(purpose)
        for each in range(first.ndim):
            if each != axis:
                part.dims[each].join(first.dims[each], purpose)
    dtype, weak = elementwise.common_type(parts)
    dims = replaced(first.dims, axis, Dim.fixed(total, "the joined axis"))
    nodes = [elementwise.convert(part, dtype).node for part in parts]
    template = f"gnn.concat {{all}} axis {axis} : ({{types}}) -> {{r}}"
    return Traced(Tracer.current().operation(template, nodes, dims, dtype), weak)


def stack(arrays: Any, axis: Any = 0) -> Traced:
    return concat([expand_dims(part, axis) for part in _as_arrays(arrays, "stack")], axis, "stack")


def check_pieces(count: int, purpose: str) -> None:
    if count > MAX_PIECES:
        raise ValueError(
            f"{purpose} would make {count} pieces, but at most {MAX_PIECES} are supported; "
            "work on the whole axis, or index it with an array"
        )


def _pieces(x: Traced, axis: int, bounds: Sequence[int | None]) -> list[Traced]:
    check_pieces(len(bounds) + 1, "split")
    positions = range(x.dims[axis].width("split"))
    runs = [positions[start:stop] for start, stop in itertools.pairwise([None, *bounds, None])]
    return [cut(x, axis, run.start, len(run)) for run in runs]


def split(value: Any, sections: Any, axis: Any = 0) -> list[Traced]:
    """NumPy's: into a number of equal pieces, or before each of some positions."""
    x = as_array(value)
    axis = normalize_axis(axis, x.ndim)
    if isinstance(sections, (tuple, list)):
        return _pieces(x, axis, [as_int(position, "split") for position in sections])
    size, count = x.dims[axis].width("split"), as_int(sections, "split")
    if count < 1 or size % count:
        raise ValueError(f"split cannot make {count} equal pieces, as {x.dims[axis].describe()}")
    check_pieces(count, "split")
    return _pieces(x, axis, [size // count * piece for piece in range(1, count)])


def split_by_size(x: Traced, sizes: Any, axis: Any = 0) -> tuple[Traced, ...]:
    """torch's: into pieces of one size, or of each of some sizes."""
    axis = normalize_axis(axis, x.ndim)
    total = x.dims[axis].width("split")
    if not isinstance(sizes, (tuple, list)):
        if (step := as_int(sizes, "split")) < 1:
            raise ValueError(f"split needs a positive size, not {step}")
        return tuple(_pieces(x, axis, range(step, total, step)))
    lengths = [as_int(size, "split") for size in sizes]
    if sum(lengths) != total or min(lengths, default=-1) < 0:
        raise ValueError(f"split has the sizes {lengths}, but {x.dims[axis].describe()}")
    return tuple(_pieces(x, axis, list(itertools.accumulate(lengths))[:-1]))


def split_evenly(x: Traced, sections: Any, axis: Any = 0) -> tuple[Traced, ...]:
    """As `split`, but the first pieces may be longer by one."""
    if not isinstance(sections, (tuple, list)):
        if (count := as_int(sections, "tensor_split")) < 1:
            raise ValueError(f"tensor_split needs a positive number of pieces, not {count}")
        check_pieces(count, "tensor_split")
        size, longer = divmod(x.dims[normalize_axis(axis, x.ndim)].width("tensor_split"), count)
        sections = [size * piece + min(piece, longer) for piece in range(1, count)]
    return tuple(split(x, sections, axis))


def chunk(x: Traced, chunks: Any, axis: Any = 0) -> tuple[Traced, ...]:
    if (count := as_int(chunks, "chunk")) < 1:
        raise ValueError(f"chunk needs a positive number of pieces, not {count}")
    size = x.dims[normalize_axis(axis, x.ndim)].width("chunk")
    return split_by_size(x, -(-size // count) or [0] * count, axis)


def unbind(x: Traced, axis: Any = 0, purpose: str = "unbind") -> tuple[Traced, ...]:
    axis = normalize_axis(axis, x.ndim)
    size = x.dims[axis].width(purpose)
    check_pieces(size, purpose)
    return tuple(squeeze(cut(x, axis, at, 1), axis) for at in range(size))
