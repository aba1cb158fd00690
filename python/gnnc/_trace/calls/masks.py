"""`x[mask]` and `nonzero`, whose length depends on the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._base.dtypes import FLOATS
from ..arrays import elementwise, reshaping, shaping
from ..arrays.value import Traced, TracedSize, as_array, records_gradients
from ..graphs.ends import End, end_numbers
from ..graphs.selections import chosen_by


@dataclass(eq=False)
class Selection:
    """What `x[mask]` stands for until it is read. One that is only edited and written back, as in
    `x[mask] -= 1`, is a `where`, and nothing has to count the chosen places."""

    whole: Traced
    mask: Traced

    def edited(self, edit: Callable[[Traced], Traced]) -> Selection:
        whole = self.whole
        if whole.node.dtype in FLOATS:  # so that the others' gradient cannot be 0 times NaN
            spread = shaping.padded(self.mask, after=whole.ndim - self.mask.ndim)
            whole = elementwise.where(spread, whole, 1)
        return Selection(edit(whole), self.mask)

    def __call__(self) -> Traced:
        rows, end = flattened(self.whole, 0, self.mask)
        return end.gather(rows, 0)


def line_up(x: Traced, axis: int, mask: Traced) -> None:
    if x.ndim - axis < mask.ndim:
        raise IndexError(f"a mask of shape {mask.shape} does not fit the shape {x.shape}")
    for own, its in zip(x.dims[axis:], mask.dims, strict=False):
        own.join(its, "a mask")


def flattened(x: Traced, axis: int, mask: Traced) -> tuple[Traced, End]:
    """`x` with the axes of `mask` merged into one, and the places along it that `mask` chooses."""
    if mask.ndim == 0:
        raise TypeError("a mask without axes cannot be traced as an index; use gnnc.where")
    end = _chosen(mask)
    return reshaping.flatten(x, axis, axis + mask.ndim - 1), end


def _chosen(mask: Traced) -> End:
    return chosen_by(reshaping.flatten(mask), mask.node)


def select(x: Traced, mask: Traced) -> Traced:
    line_up(x, 0, mask)
    result, whole = Traced(x.node, x.weak), x.copied()
    whole = whole if records_gradients() else elementwise.stop_gradient(whole)
    result.deferred = Selection(whole, mask.copied())
    return result


def masked_select(x: Traced, mask: Any) -> Traced:
    return Selection(*shaping.broadcast_arrays(x, mask))()


def flat_positions(value: Any) -> Traced:
    return end_numbers(_chosen(elementwise.convert(as_array(value), "bool")), "int64")


def positions(value: Any) -> tuple[Traced, ...]:
    """For each axis, the index of each element that is not 0."""
    x = as_array(value)
    if x.ndim == 0:
        raise ValueError("nonzero needs an array with axes")
    rest, later = flat_positions(x), list[Traced]()
    for dim in x.dims[:0:-1]:
        size = TracedSize(dim).as_count()
        later, rest = [rest % size, *later], rest // size
    return rest, *later


def nonzero(x: Traced, *, as_tuple: bool = False) -> Any:
    indices = positions(x)
    if as_tuple or not x.tracer.backend.is_torch:
        return indices
    result = shaping.stack(indices, 1)
    if x.ndim == 1:
        result.facts["line"] = indices[0]
    return result
