"""Edits in place. Each makes a new value of the array, and of all that it is a view of."""

from typing import Any

from ..._base.dtypes import FLOATS, DType
from ..record.tracer import Tracer
from . import elementwise, session, shaping
from .value import Link, Traced, as_array, as_operand, recording_gradients, records_gradients

_FROM_A_STEP = (
    "the step of a scan edits an array from outside it, although it runs many times; carry the "
    "array in the state, or edit a copy"
)


def _unrecorded(new: Traced, old: Traced) -> Traced:
    """The value of `new` with the gradient of `old`, as after an edit that autograd misses."""
    if old.node.dtype not in FLOATS:
        return new
    zero = elementwise.where(elementwise.isfinite(old), elementwise.stop_gradient(old) - old, 0)
    return elementwise.convert(elementwise.stop_gradient(new) - zero, new.node.dtype, new.weak)


def detach(x: Traced, is_counted: bool = True) -> Traced:
    link = Link(
        x, elementwise.stop_gradient, lambda old, new: _unrecorded(new, old), True, is_counted
    )
    return elementwise.stop_gradient(x).copied().viewing(link, x.eager_strides)


def _category(dtype: DType) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def can_hold(target: Traced, result: Traced) -> bool:
    """Whether eager code can write the result of an operation to `target`."""
    if result.ndim > target.ndim or _category(result.node.dtype) > _category(target.node.dtype):
        return False
    pairs = zip(target.dims[::-1], result.dims[::-1], strict=False)
    return not any(own.differs_from(new) and not new.can_stretch for own, new in pairs)


def fitted(value: Any, old: Traced) -> Traced:
    """`value` in the type and the shape of `old`, which if weak takes the type of `value`."""
    new = as_operand(value)
    dtype, weak = elementwise.common_type([old, new]) if old.weak else (old.node.dtype, False)
    new = elementwise.convert(new, dtype, weak)
    if new.ndim > old.ndim:
        new = shaping.squeeze(new, list(range(new.ndim - old.ndim)))
    return shaping.stretch(new, old.dims, "an edit in place")


def overwrite(target: Traced, value: Any, is_counted: bool = True) -> None:
    memory, scopes, is_recorded = target.memory, Tracer.current().scopes, records_gradients()
    if memory.refusal:
        raise TypeError(memory.refusal)
    if memory.scope is not (scopes[-1] if scopes else None):
        raise TypeError(_FROM_A_STEP)
    with session.calling(), recording_gradients():
        old = as_array(target).copied()
        new = fitted(value, old)
        if memory.may_have_gradient and not is_recorded:
            new = _unrecorded(new, old)
        changes = [(target, new)]
        while link := changes[-1][0].link:
            is_recorded &= not link.is_detached
            is_counted &= link.is_counted
            changes.append((link.parent, link.write(link.parent.present(), changes[-1][1])))
        for each, its_value in changes[::-1]:
            each.become(its_value, len(memory.edits) + 1)
    memory.edits.append(target.guesses)
    memory.has_history |= is_recorded
    memory.is_counted |= is_counted
