"""The arrays that the runtime derives from a graph. gnnc/runtime.h says what they hold."""

from typing import NamedTuple

from .. import _native
from .._arrays.sizes import Size
from .._base.dtypes import DType

# In the order of gnnc_derivation_t.
DERIVATIONS = (
    "checked_copy",
    "from_edges",
    "reverse",
    "edge_list",
    "degrees",
    "work_list",
    "add_loops",
    "remove_loops",
    "ramp",
    "by_detours",
    "with_reverse",
    "from_sorted_edges",
    "lookup",
    "cyclic_lookup",
)
_OF_EDGES = ("from_edges", "from_sorted_edges")
_OF_NEIGHBOURS = ("by_detours", "with_reverse", "lookup")
SOURCE_RANGE = 4  # of gnnc_graph_fault_t


class Counts(NamedTuple):
    src: Size
    dst: Size
    edges: Size


def first_array_of(derivation: str) -> int:
    """Which of the arrays of a gnnc_graph_t is the first that it is given."""
    return 3 if derivation in _OF_EDGES else 1 if derivation in _OF_NEIGHBOURS else 0


def outputs_of(
    derivation: str, counts: Counts, index: DType, has_ids: bool, on_gpu: bool
) -> list[tuple[tuple[Size, ...], DType]]:
    outputs = _native.outputs_of_derivation(DERIVATIONS.index(derivation), counts, has_ids, on_gpu)
    return [(shape, "int64" if is_words else index) for shape, is_words in outputs]


def describe_fault(status: list[int], counts: Counts, given: str) -> str | None:
    """What a status of gnnc_graph_fault_t, position and value says, in terms of the array that the
    caller gave: "indices", "edge_index" or "batch"."""
    fault, at, value = status
    if fault and given == "batch":
        return f"batch[{at}] is {value}, but there are {counts.dst} graphs"
    sources = f"edge_index[0, {at}]" if given == "edge_index" else f"indices[{at}]"
    return (
        None,
        f"offsets[0] is {value}, but offsets must start at 0",
        f"offsets[{at}] is {value}, less than the entry before it; offsets must not decrease",
        f"offsets[{at}] is {value}, but offsets must end at the number of edges, {counts.edges}",
        f"{sources} is {value}, but there are {counts.src} source nodes",
        f"edge_index[1, {at}] is {value}, but there are {counts.dst} destination nodes",
        f"map_csc_to_coo[{at}] is {value}, but there are {counts.edges} edges",
        f"map_csc_to_coo[{at}] is {value}, as is an earlier entry; it must be a permutation",
        "a loader's edge_index was written in a way that torch does not count, as through .data",
    )[fault]
