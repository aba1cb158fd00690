"""The arrays that the runtime derives from a graph. gnnc/runtime.h says what they hold."""

from typing import NamedTuple

from .._arrays.sizes import Size, smaller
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
)
_FIRST_ARRAYS = {"from_edges": 3, "from_sorted_edges": 3, "by_detours": 1, "with_reverse": 1}
SOURCE_RANGE, UNSORTED = 4, 8  # of gnnc_graph_fault_t


class Counts(NamedTuple):
    src: Size
    dst: Size
    edges: Size


def _split_capacity(edges: Size, on_gpu: bool) -> Size:
    # A GPU wants chunks of 64 edges until there are enough to fill it, and then longer ones, up to
    # 2,048. The 2 keeps the size from being 0 or 1, which torch.compile would specialise on.
    return edges // 2048 + (smaller(edges // 64, 11_000) if on_gpu else 0) + 2


def first_array_of(derivation: str) -> int:
    """Which of the arrays of a gnnc_graph_t is the first that it is given."""
    return _FIRST_ARRAYS.get(derivation, 0)


def outputs_of(
    derivation: str, counts: Counts, index: DType, has_ids: bool, on_gpu: bool
) -> list[tuple[tuple[Size, ...], DType]]:
    src, dst, edges = counts
    shapes: list[tuple[Size, ...]] = [(dst + 1,), (edges,), (edges,)]
    words: list[tuple[Size, ...]] = []
    if derivation == "checked_copy":
        shapes[2], words = (edges if has_ids else 0,), [(3,)]
    elif derivation in ("from_edges", "from_sorted_edges"):
        words = [(3,)]
    elif derivation == "reverse":
        shapes[0] = (src + 1,)
    elif derivation == "edge_list":
        shapes = [(2, edges)]
    elif derivation in ("degrees", "ramp"):
        shapes = [(dst,)]
    elif derivation in ("by_detours", "with_reverse"):
        shapes = [(dst, edges)]
    elif derivation == "work_list":
        capacity = _split_capacity(edges, on_gpu)
        shapes = [(dst + capacity, 4), (capacity, 4)]
    elif derivation == "add_loops":
        shapes[1] = shapes[2] = (edges + smaller(src, dst),)
    else:
        shapes, words = [*shapes, (edges,)], [(1,)]
    return [(shape, index) for shape in shapes] + [(shape, "int64") for shape in words]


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
    )[fault]
