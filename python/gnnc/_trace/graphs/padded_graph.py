"""The stand-in for a graph that JAX has traced, whose reductions must drop its padding."""

import operator
from typing import Any

from ..._runtime.entry import Origin
from ..arrays.value import Traced
from ..record.tracer import Prepared
from . import edge_reductions
from .graph import TracedGraph

_IS_REAL = operator.attrgetter("_padding.is_real")
_NO_EXPORT = "its graph was made under jax.jit; make the example's graph outside"


class PaddedGraph(TracedGraph):
    _mask: Traced | None = None

    def _is_real(self) -> Traced:
        if self._mask is None:
            tracer = self._active()
            tracer.implied.append(Prepared(_IS_REAL, (self._position,), _NO_EXPORT))
            self._mask = Traced(tracer.argument(f"{self._name}.mask", self.node.dims[2:], "bool"))
        return self._mask

    def _only_real(self, where: Any, messages: Any, axis: int) -> Traced | None:
        edges, axis = self._mark(messages, axis, 2, "a reduction")
        mask = edge_reductions.aligned_mask(where, edges, axis)
        is_real = edge_reductions.aligned_mask(self._is_real(), edges, axis)
        if self._active().asks_for_cudnn:
            return mask
        return is_real if mask is None else mask & is_real

    def _emit(self, op: str, x: Traced, axis: int, count: int, attributes: str = "") -> Traced:
        """cuDNN takes no mask, so it gets a graph whose padding makes the results NaN."""
        if not self._active().asks_for_cudnn:
            return super()._emit(op, x, axis, count, attributes)
        plain = self._child(Origin.UNPADDED, {0: 0, 1: 1, 2: 2})
        plain.node.is_mapped = self.node.is_mapped
        return plain._emit(op, x, axis, count, attributes)

    def _aggregate(self, reducer: str, messages: Any, axis: int, where: Any) -> Traced:
        return super()._aggregate(reducer, messages, axis, self._only_real(where, messages, axis))

    def _softmax(self, scores: Any, axis: int, where: Any, end: str = "dst") -> Traced:
        return super()._softmax(scores, axis, self._only_real(where, scores, axis), end)

    def _degree(self, end: str, weight: Any = None) -> Traced:
        if weight is None:
            ones = self._is_real().astype("float64")
            counts: Traced = self._reduce("sum", end, ones, 0).astype(self.node.dtype)
            return counts
        edges = self._edge(weight, 0)
        kept = edge_reductions.masked(edges, self._only_real(None, edges, 0), 0)
        return super()._degree(end, kept)
