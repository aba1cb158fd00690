"""The operations of a graph, which real and traced graphs share."""

from typing import Any

from .._base.current_trace import state
from .deferred import traceable


def _with_ties(reducer: str, ties: str) -> str:
    if ties not in ("first", "share"):
        raise ValueError(f"ties is {ties!r}; use 'first' or 'share'")
    return reducer if ties == "first" else f"{reducer} sharing"


class MessagePassing:
    """Each method works inside `jit`, where it fuses with its neighbours, and on real arrays.

    `axis` is the axis that counts nodes or edges. Edge data is in the caller's edge order.

    `where` is a mask of the edges to use, such as [E] for messages of [E, H, C]. The others leave
    the count, and a destination without any edge gets 0.
    """

    def _in_trace(self) -> Any:
        """This graph in the current trace."""
        return state.tracer.capture_graph(self)

    @traceable("axis")
    def src(self, x: Any, axis: int = 0) -> Any:
        """For each edge, the row of `x` at its source."""
        return self._in_trace()._gather("src", x, axis)

    @traceable("axis")
    def dst(self, x: Any, axis: int = 0) -> Any:
        """For each edge, the row of `x` at its destination."""
        return self._in_trace()._gather("dst", x, axis)

    @traceable("axis")
    def edge(self, e: Any, axis: int = 0) -> Any:
        """`e`, marked as having one row for each edge."""
        return self._in_trace()._edge(e, axis)

    @traceable("axis")
    def sum(self, messages: Any, axis: int = 0, *, where: Any = None) -> Any:
        """For each destination, the sum over its in-edges."""
        return self._in_trace()._aggregate("sum", messages, axis, where)

    @traceable("axis")
    def mean(self, messages: Any, axis: int = 0, *, where: Any = None) -> Any:
        """For each destination, the mean over its in-edges."""
        return self._in_trace()._aggregate("mean", messages, axis, where)

    @traceable("axis")
    def max(self, messages: Any, axis: int = 0, *, where: Any = None, ties: str = "first") -> Any:
        """For each destination, the largest message. Of tied edges, the "first" takes the whole
        gradient, or they "share" it equally."""
        return self._in_trace()._aggregate(_with_ties("max", ties), messages, axis, where)

    @traceable("axis")
    def min(self, messages: Any, axis: int = 0, *, where: Any = None, ties: str = "first") -> Any:
        """For each destination, the smallest message. `ties` is as in `max`."""
        return self._in_trace()._aggregate(_with_ties("min", ties), messages, axis, where)

    @traceable("axis")
    def var(self, messages: Any, axis: int = 0, *, where: Any = None) -> Any:
        """For each destination, the population variance of its messages."""
        return self._in_trace()._aggregate("var", messages, axis, where)

    @traceable("axis")
    def std(self, messages: Any, axis: int = 0, *, where: Any = None) -> Any:
        """The square root of `var`. Where it is 0, so is its gradient."""
        return self._in_trace()._aggregate("std", messages, axis, where)

    @traceable("axis")
    def softmax(self, scores: Any, axis: int = 0, *, where: Any = None) -> Any:
        """For each edge, its share of the exponentials of the scores at its destination.

        An edge that is masked, or has a score of minus infinity, gets 0.
        """
        return self._in_trace()._softmax(scores, axis, where)

    @traceable()
    def in_degree(self, weight: Any = None) -> Any:
        """For each destination, its number of edges (in the index type) or their total `weight`."""
        return self._in_trace()._degree("dst", weight)

    @traceable()
    def out_degree(self, weight: Any = None) -> Any:
        """For each source, its number of edges (in the index type) or their total `weight`."""
        return self._in_trace()._degree("src", weight)

    @traceable()
    def edge_data(self, e: Any, fill: Any = 1.0) -> Any:
        """Carries over edge data of a graph that this one was derived from.

        Rows of removed edges are dropped, and new self loops get `fill`.
        """
        return self._in_trace()._edge_data(e, fill)
