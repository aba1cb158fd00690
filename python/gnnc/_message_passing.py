"""The operations of a graph, which real and traced graphs share."""

from typing import Any

from ._deferred import traceable


class MessagePassing:
    """Each method works inside `jit`, where it fuses with its neighbours, and on real arrays.

    `axis` is the axis that counts nodes or edges. Edge data is in the caller's edge order.
    """

    def _gather(self, end: str, x: Any, axis: int) -> Any:
        raise _captured()

    def _reduce(self, reducer: str, end: str, messages: Any, axis: int) -> Any:
        raise _captured()

    def _edge(self, e: Any, axis: int) -> Any:
        raise _captured()

    def _degree(self, end: str) -> Any:
        raise _captured()

    def _edge_data(self, e: Any, fill: Any) -> Any:
        raise _captured()

    @traceable("axis")
    def src(self, x: Any, axis: int = 0) -> Any:
        """For each edge, the row of `x` at its source."""
        return self._gather("src", x, axis)

    @traceable("axis")
    def dst(self, x: Any, axis: int = 0) -> Any:
        """For each edge, the row of `x` at its destination."""
        return self._gather("dst", x, axis)

    @traceable("axis")
    def edge(self, e: Any, axis: int = 0) -> Any:
        """`e`, marked as having one row for each edge."""
        return self._edge(e, axis)

    @traceable("axis")
    def sum(self, messages: Any, axis: int = 0) -> Any:
        """For each destination, the sum over its in-edges."""
        return self._reduce("sum", "dst", messages, axis)

    @traceable("axis")
    def mean(self, messages: Any, axis: int = 0) -> Any:
        """For each destination, the mean over its in-edges, or 0 without any."""
        return self._reduce("mean", "dst", messages, axis)

    @traceable("axis")
    def max(self, messages: Any, axis: int = 0) -> Any:
        """For each destination, the largest message, or 0 without any. The first of a tie wins."""
        return self._reduce("max", "dst", messages, axis)

    @traceable("axis")
    def min(self, messages: Any, axis: int = 0) -> Any:
        """For each destination, the smallest message, or 0 without any. The first of a tie wins."""
        return self._reduce("min", "dst", messages, axis)

    @traceable()
    def in_degree(self, weight: Any = None) -> Any:
        """For each destination, its number of edges (in the index type) or their total `weight`."""
        return self._degree("dst") if weight is None else self._reduce("sum", "dst", weight, 0)

    @traceable()
    def out_degree(self, weight: Any = None) -> Any:
        """For each source, its number of edges (in the index type) or their total `weight`."""
        return self._degree("src") if weight is None else self._reduce("sum", "src", weight, 0)

    @traceable()
    def edge_data(self, e: Any, fill: Any = 1.0) -> Any:
        """Carries over floating-point edge data of a graph that this one was derived from.

        Rows of removed edges are dropped, and new self loops get `fill`.
        """
        return self._edge_data(e, fill)


def _captured() -> TypeError:
    return TypeError("this graph is not an argument of the jit function; pass it as one")
