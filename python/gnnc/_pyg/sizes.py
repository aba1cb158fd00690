"""What a layer sees as `x.size(0)`. Looking at one must not tie the trace to one graph."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._trace.arrays import shaping
from .._trace.arrays.value import TracedSize
from .._trace.record.dims import Dim
from .._trace.record.tracer import Tracer
from . import session, stand_ins


def _gives(compare: Callable[[int, int], bool], outcome: bool, a: int, b: int) -> bool:
    return compare(a, b) == outcome


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(count: "Count", other: Any) -> Any:
        if type(other) is float:
            return compare(count.dim.observe(), other)
        if not isinstance(other, (Count, int)):
            return NotImplemented
        dim = other.dim if isinstance(other, Count) else Dim.fixed(other)
        outcome = compare(count.dim.root.hint, dim.root.hint)
        if dim.root is not count.dim.root:
            holds = functools.partial(_gives, compare, outcome)
            Tracer.current().conditions.append((count.dim, dim, holds))
        return outcome

    return method


def _arithmetic(name: str) -> Any:
    def method(count: "Count", *other: Any) -> Any:
        if any(isinstance(each, torch.Tensor) for each in other):
            return NotImplemented
        return stand_ins.wrap(getattr(TracedSize, name)(count, *other))

    return method


class Count(TracedSize):
    """A number of nodes or edges. A trace holds wherever its comparisons come out the same."""

    def __index__(self) -> int:
        # torch's parser reads a size and then hands over the object itself. So whether this ties
        # the trace is known only once the instruction is over.
        frame = sys._getframe(1)
        session.current().read_sizes[frame.f_code, frame.f_lasti].append(self.dim)
        return int(self.dim.root.hint or 0)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` asks for last."""
        return int if session.is_asked_by_user() else Count

    def __repr__(self) -> str:
        return str(self.dim.observe()) if session.is_tracing() else super().__repr__()

    def __bool__(self) -> bool:
        return bool(self != 0)

    __hash__ = TracedSize.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__ = __radd__ = _arithmetic("__add__")
    __mul__ = __rmul__ = _arithmetic("__mul__")
    __sub__, __rsub__ = _arithmetic("__sub__"), _arithmetic("__rsub__")
    __truediv__, __rtruediv__ = _arithmetic("__truediv__"), _arithmetic("__rtruediv__")
    __pow__, __rpow__ = _arithmetic("__pow__"), _arithmetic("__rpow__")
    __neg__ = _arithmetic("__neg__")


def size_of(dim: Dim) -> Count | int:
    return Count(dim) if shaping.may_count_rows(dim) else dim.observe()


def require_equal(size: Any, dim: Dim, purpose: str) -> None:
    """`size` is what the layer gave as the length of the axis `dim`."""
    if size is None:
        raise session.Refusal(
            f"{purpose} is not given the number of nodes, and would find it from the indices"
        )
    dim.join(shaping.dim_of(size, purpose), purpose)
