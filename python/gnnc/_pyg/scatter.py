"""Reductions at either end of a graph's edges, with PyG's names and types."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._base.dtypes import FLOATS
from .._trace.arrays.value import Traced
from .._trace.graphs.graph import TracedGraph
from .session import Refusal

_REDUCERS = {
    **dict.fromkeys(("sum", "add"), "sum"),
    **dict.fromkeys(("max", "amax"), "max sharing"),
    **dict.fromkeys(("min", "amin"), "min sharing"),
    "mean": "mean",
}


class End(NamedTuple):
    """One row of an `edge_index`: the "src" or the "dst" of each edge."""

    graph: TracedGraph
    name: str

    @property
    def nodes(self) -> Any:
        return self.graph.node.dims[self.name == "dst"]


def end_of(index: Any) -> End:
    end: End | None = getattr(index, "end", None)
    if end is None:
        raise Refusal("it reduces by an index that is not a row of its edge_index")
    return end


def reduce(end: End, name: str, messages: Traced, axis: int) -> Traced:
    if name not in _REDUCERS:
        raise Refusal(f"gnnc has no reduction {name!r}")
    dtype = messages.node.dtype
    if dtype not in FLOATS and (name == "mean" or dtype == "bool"):
        raise Refusal(f"it takes the {name} of {dtype} values")
    total = end.graph._reduce(_REDUCERS[name], end.name, messages, axis)
    result: Traced = total if dtype in FLOATS else total.astype(dtype)
    return result
