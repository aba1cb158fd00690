"""The state of a scan, whose type and axes must be those of its next value."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from ..._arrays.exchange import has_dlpack
from ..._base import pytrees
from ..._base.dtypes import FLOATS
from ..._graph.message_passing import MessagePassing
from ..._graph.snapshots import Snapshots
from ..arrays import elementwise, shaping
from ..arrays.value import Operand, Traced, TracedSize, as_array, as_operand
from ..graphs.snapshots import TracedSnapshots
from ..record.dims import Dim
from ..record.tracer import MAX_RANK, Tracer


def arrays_in(tree: Any, name: str) -> dict[str, Operand]:
    """The leaves other than None, by their paths."""
    leaves: list[tuple[str, Any]] = []
    pytrees.flatten(tree, name, leaves)
    return {path: as_leaf(path, leaf) for path, leaf in leaves if leaf is not None}


def as_leaf(path: str, leaf: Any) -> Operand:
    if isinstance(leaf, (MessagePassing, Snapshots, TracedSnapshots)):
        raise TypeError(
            f"{path} is a graph, but scan passes only arrays and numbers from step to step; let "
            "the step use the graph directly, or put gnnc.Snapshots(graphs) in xs"
        )
    if not isinstance(leaf, (Traced, TracedSize, Real, np.bool_)) and not has_dlpack(leaf):
        raise TypeError(
            f"scan needs arrays, numbers or None, but {path} is a {type(leaf).__name__}"
        )
    return as_operand(leaf)


def with_arrays(tree: Any, arrays: Iterable[Any]) -> Any:
    """The inverse of `arrays_in`."""
    remaining = iter(arrays)
    return pytrees.map_leaves(lambda leaf: None if leaf is None else next(remaining), tree)


def check_stackable(path: str, x: Traced) -> None:
    if x.ndim >= MAX_RANK:
        raise ValueError(f"{path} has {x.ndim} axes, but a scan takes at most {MAX_RANK - 1}")


class Carry:
    """One array of the state."""

    def __init__(self, path: str, given: Operand) -> None:
        self._path, self._given = path, given
        self._is_weak = given.weak if isinstance(given, Traced) else not isinstance(given, bool)
        if self._is_weak and elementwise.is_whole(given):
            # Only the step can tell whether it is to be an integer.
            node = elementwise.convert(given, "float64").node
            self.initial = Traced(node, weak=True, whole=True)
        elif self._is_weak:
            self.initial = elementwise.convert(given, *elementwise.common_type([given]))
        else:
            self.initial = as_array(given)
        check_stackable(path, self.initial)

    def adapt(self, after: Operand) -> bool:
        """Changes the initial value to suit the next. If it did, the step must be traced again."""
        before, dims = self.initial, after.dims if isinstance(after, Traced) else ()
        if len(dims) != before.ndim or any(map(Dim.differs_from, before.dims, dims)):
            raise ValueError(
                f"{self._path} has shape {before.shape}, but the step returns it with shape "
                f"{tuple(map(TracedSize, dims))}; a state keeps its shape from step to step"
            )
        # Beside a graph's only node, a size of 1 that Python chose counts the nodes.
        wanted = [
            new if old.can_stretch and old.root.is_width and new.is_dynamic else old
            for old, new in zip(before.dims, dims, strict=True)
        ]
        dtype, weak = elementwise.common_type([before, after])
        can_widen = self._is_weak or self._is_mixed_precision(after)
        if before.whole or (can_widen and (dtype, weak) != (before.node.dtype, before.weak)):
            self.initial = elementwise.convert(self._given, dtype, weak)
        self.initial = shaping.stretch(self.initial, wanted, self._path)
        return self.initial is not before

    def _is_mixed_precision(self, after: Operand) -> bool:
        """Under autocast the user does not choose the types, so the wider one is carried."""
        floats = isinstance(after, Traced) and {after.node.dtype, self.initial.node.dtype} <= {
            *FLOATS
        }
        return floats and Tracer.current().backend.autocast_dtype() is not None

    def fitted(self, after: Operand) -> Traced:
        """The next value, in exactly the type of the initial one."""
        dtype = self.initial.node.dtype
        can_convert = not isinstance(after, Traced) or after.weak or self._is_mixed_precision(after)
        found = elementwise.common_type([self.initial, after] if can_convert else [after])[0]
        if found != dtype:
            raise TypeError(
                f"{self._path} is {dtype}, but the step returns it as {found}; convert one of them "
                "with astype"
            )
        result = elementwise.convert(after, dtype)
        for old, new in zip(self.initial.dims, result.dims, strict=True):
            old.join(new, f"carrying {self._path} to the next step")
        return result
