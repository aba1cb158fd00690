"""The ends of a graph's edges, and the arrays that list them."""

from typing import Any, NamedTuple

from ..._base.dtypes import DType
from ..arrays import creation, shaping
from ..arrays.value import Traced
from ..record.dims import Dim


class End(NamedTuple):
    """The "src" or the "dst" of each edge."""

    graph: Any
    name: str

    @property
    def nodes(self) -> Dim:
        count: Dim = self.graph.node.dims[self.name == "dst"]
        return count

    def gather(self, rows: Traced, axis: int) -> Traced:
        result: Traced = self.graph._gather(self.name, rows, axis)
        return result

    def reduce(self, reducer: str, messages: Traced, axis: int) -> Traced:
        """As in torch, tied extremes share the gradient."""
        ties = " sharing" * (reducer in ("max", "min"))
        result: Traced = self.graph._reduce(reducer + ties, self.name, messages, axis)
        return result


def edge_list(graph: Any, dtype: DType, is_flipped: bool = False) -> Traced:
    result = shaping.stack([end_numbers(end, dtype) for end in ends_of(graph, is_flipped)])
    result.facts["rows"] = ends_of(graph, is_flipped)
    return result


def ends_of(graph: Any, is_flipped: bool = False) -> tuple[End, End]:
    source, destination = End(graph, "src"), End(graph, "dst")
    return (destination, source) if is_flipped else (source, destination)


def end_numbers(end: End, dtype: DType) -> Traced:
    result = end.gather(creation.iota(end.nodes, dtype), 0)
    result.facts["end"] = end
    return result
